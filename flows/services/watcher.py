"""Watching sources, and telling Prefect once their files or rows have changed and come to rest."""

import logging
import math
import time
from dataclasses import dataclass, field
from pathlib import Path

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.config.sections import OPERATIONAL
from finetide.data.readers.database_copies import stamp
from finetide.data.sources.finding import snapshot
from finetide.data.sources.queries import Selection, selections_of
from finetide.errors import UserError
from finetide.registry.versions import Registry
from finetide.system import workspace
from finetide.system.files import digest_of_json, replacing
from finetide.tasks import events

POLL_SECONDS = 2
log = logging.getLogger(__name__)


@dataclass
class Poll:
    """A database's rows, which are read again only when an interval is over."""

    selection: Selection
    due: float = -math.inf
    stamp: str | None = None

    def look(self, now: float, interval: float) -> str | None:
        """What the last reading found."""
        if now >= self.due:
            started = time.monotonic()
            self.stamp = self._read()
            # From the reading's end, so that a slow query leaves the database some rest.
            self.due = now + (time.monotonic() - started) + interval
        return self.stamp

    def _read(self) -> str | None:
        """A failure is a change too. It gets a run, which says why where people are looking."""
        try:
            return stamp(self.selection)
        except UserError as mistake:
            return str(mistake)
        except Exception as error:  # an outage, whose wording may differ each time
            return type(error).__name__


@dataclass
class Watch:
    config: Config
    settle_seconds: float
    announced: str | None = None  # the digest of the files and settings that last led to an event
    seen: str | None = None  # their digest at the last look
    seen_since: float = 0.0
    trouble: str | None = None  # the last look's error, which is logged only once
    polls: dict[Selection, Poll] = field(default_factory=dict)

    def recall(self) -> None:
        """Start from what was last announced, so that changes made while down get their run."""
        has_model = bool(Registry().versions(str(self.config.name)))
        if has_model and self._memory.exists():
            self.announced = self._memory.read_text()

    def look(self, now: float) -> bool:
        """Look once, and say whether that led to an event."""
        config = self.config
        sources = [config.data] if config.data.source else []
        if config.pretrain and config.pretrain.source:
            # Without a source of its own, `data` says how to read that of `pretrain`.
            how = DataConfig(poll_seconds=config.data.poll_seconds) if sources else config.data
            sources.append(how.model_copy(update={"source": config.pretrain.source}))

        snapshots = [self._snapshot(source, now) for source in sources]
        settings = config.model_dump(mode="json", exclude=OPERATIONAL)
        state = digest_of_json([snapshots, settings])
        if state != self.seen:
            self.seen = state
            self.seen_since = now

        is_waiting_for_files = self.announced is None and {} in snapshots
        has_settled = now - self.seen_since >= self.settle_seconds
        if state == self.announced or is_waiting_for_files or not has_settled:
            return False

        events.emit(events.DATA_CHANGED, str(config.name))
        with replacing(self._memory) as draft:
            draft.write_text(state)
        self.announced = state
        return True

    def poll(self) -> None:
        """Look, and log what came of it."""
        try:
            if self.look(time.monotonic()):
                log.info("Asked for a run of '%s'.", self.config.name)
            self.trouble = None
        except Exception as error:  # a bucket or the server is down; the next look tries again
            if repr(error) != self.trouble:
                log.warning("Watching for '%s' fails for now: %s", self.config.name, error)
            self.trouble = repr(error)

    def _snapshot(self, data: DataConfig, now: float) -> dict[str, str] | None:
        """A change stamp for each file, and for each query or table that has rows."""
        files = snapshot(data)
        selections = selections_of(data)
        if not selections:
            return files
        if data.poll_seconds is None:
            return files or None  # there is no waiting for files, as the rows may be there

        stamps = dict(files or {})
        for role, selection in selections.items():
            poll = self.polls.setdefault(selection, Poll(selection))
            found = poll.look(now, data.poll_seconds)
            if found:
                stamps[role] = found
        return stamps if stamps or "train" in selections else files

    @property
    def _memory(self) -> Path:
        return workspace.home() / "watched" / str(self.config.name)


def watch(configs: list[Config], settle_seconds: float) -> None:
    watches = [Watch(config, settle_seconds) for config in configs]
    for watched in watches:
        watched.recall()
        log.info("Watching for '%s'.", watched.config.name)

    while True:
        for watched in watches:
            watched.poll()
        time.sleep(POLL_SECONDS)
