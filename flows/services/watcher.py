"""Watching sources, and telling Prefect once their files have changed and come to rest."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.config.sections import OPERATIONAL
from finetide.data.sources.finding import snapshot
from finetide.registry.versions import Registry
from finetide.system import workspace
from finetide.system.files import digest_of_json, replacing
from finetide.tasks import events

POLL_SECONDS = 2
log = logging.getLogger(__name__)


@dataclass
class Watch:
    config: Config
    settle_seconds: float
    announced: str | None = None  # the digest of the files and settings that last led to an event
    seen: str | None = None  # their digest at the last look
    seen_since: float = 0.0
    trouble: str | None = None  # the last look's error, which is logged only once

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
            sources.append(DataConfig(source=config.pretrain.source))

        snapshots = [snapshot(source) for source in sources]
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
        except Exception as error:  # a source or the server is down; the next look tries again
            if repr(error) != self.trouble:
                log.warning("Watching for '%s' fails for now: %s", self.config.name, error)
            self.trouble = repr(error)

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
