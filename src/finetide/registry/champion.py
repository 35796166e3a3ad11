"""Decisions, and moving the champion alias: by the gate, or by a person, whose word is final."""

import json
import logging
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from finetide.errors import UserError
from finetide.registry.connection import exclusively
from finetide.registry.versions import CHAMPION, Registry, Version
from finetide.system.text import markdown

Verdict = Literal["promoted", "worse", "inconclusive", "held"]
STALE_AFTER = 3  # refusals
_LATEST = "finetide.gate"  # and below it every decision, as KEY.NUMBER
_UNANNOUNCED = "finetide.unannounced"
_EARLIER = "finetide.earlier_champions"  # a stack, for rollback
_HELD = "finetide.held_through"  # a person chose among the versions up to this one

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    promote: bool  # an inconclusive verdict can go either way
    reason: str  # with its figures
    # Format 1 stored none of these.
    summary: str = ""  # why, in plain words
    against: int | None = None  # the champion of the time
    date: str = ""

    def adding(self, sentence: str) -> "Decision":
        return replace(self, reason=f"{self.reason} {sentence}")

    def in_brief(self) -> str:
        if self.verdict != "inconclusive":
            return self.verdict
        return f"inconclusive, {'promoted' if self.promote else 'not promoted'}"


def decision_of(version: Version) -> Decision | None:
    """The gate's latest."""
    stored = version.tags.get(_LATEST)
    return Decision(**json.loads(stored)) if stored else None


def decisions_of(version: Version, key: str = "") -> list[Decision]:
    """Those about the test rows and settings that `key` stands for, or all; the oldest first."""
    tags = sorted(
        (tag for tag in version.tags if tag.startswith(f"{_LATEST}.{key}")),
        key=lambda tag: int(tag.split(".")[3]) if tag.count(".") == 3 else 0,
    )
    return [Decision(**json.loads(version.tags[tag])) for tag in tags]


def standing(version: Version, champion: Version | None, key: str) -> Decision | None:
    """What an earlier decision still says today, if it does. Else the version is to be judged."""
    earlier = next(reversed(decisions_of(version, key)), None)
    when = f"On {earlier.date[:10]}" if earlier and earlier.date else "Earlier"
    if champion == version and decision_of(version):
        told = f" {when}: {earlier.reason}" if earlier and earlier.promote else ""
        return replace(unopposed(version), reason=unopposed(version).reason + told)
    if not earlier or earlier.promote:  # and yet it is not the champion
        return None
    if earlier.date and earlier.against != (champion and champion.version):
        return None
    return replace(
        earlier, reason=f"Nothing has changed since it was judged. {when}: {earlier.reason}"
    )


def unopposed(version: Version) -> Decision:
    reason = f"Version {version.version} is the champion already."
    return Decision("promoted", True, reason, "A person chose it before it was judged.")


def announce_once(registry: Registry, version: Version, tell: Callable[[Decision], None]) -> None:
    """Pass on a decision that has not been, even if the run that made it broke off."""
    if stored := registry.get(str(version)).tags.get(_UNANNOUNCED):
        tell(Decision(**json.loads(stored)))
        registry.client.delete_model_version_tag(version.name, str(version.version), _UNANNOUNCED)


def settle(
    registry: Registry, version: Version, against: Version | None, key: str, decision: Decision
) -> Decision | None:
    """Carry out and store a decision. None if the champion is no longer the one it was about."""
    name = version.name
    with exclusively(registry.uri, name):
        version, champion = registry.get(str(version)), registry.champion(name)
        if stored := standing(version, champion, key):  # another run got in first
            return stored
        if champion != against:
            return None
        decision = dated(decision, champion)
        if decision.promote and champion != version:
            if version.version <= int(registry.model(name).tags.get(_HELD, 0)):
                summary = f"a person chose the champion after version {version.version} was made"
                reason = f"Not promoted, because {summary}, though the gate would have passed it."
                summary = f"It passed, but {summary}."
                decision = replace(
                    decision, verdict="held", promote=False, reason=reason, summary=summary
                )
            else:
                _crown(registry, version, champion)
        registry.describe(version, markdown(f"{decision.date[:10]}: {decision.reason}"))
        # The key's tag last, as it says that the decision is made.
        for tag in (_UNANNOUNCED, _LATEST, f"{_LATEST}.{key}.{len(decisions_of(version)) + 1}"):
            registry.tag(version, tag, json.dumps(asdict(decision)))
    return decision


def dated(decision: Decision, champion: Version | None) -> Decision:
    date = decision.date or datetime.now(UTC).isoformat(timespec="seconds")
    return replace(decision, date=date, against=champion.version if champion else None)


def staleness(registry: Registry, version: Version, hashes: NDArray[np.uint64]) -> str | None:
    """Why the champion may be out of date, after a run that has these rows left it in place."""
    champion = registry.champion(version.name)
    if not champion or champion == version:
        return None
    later = [v for v in registry.versions(version.name) if v.version > champion.version]
    refused = sum(1 for one in later if (made := decision_of(one)) and not made.promote)
    seen = 1 if champion.is_imported else np.isin(hashes, registry.rows(champion)["hash"]).mean()
    signs = [f"{refused} newer versions have been refused"] * (refused >= STALE_AFTER)
    signs += [f"it was made with only {seen:.0%} of today's rows"] * bool(seen < 0.5)
    if not signs:
        return None
    return (
        f"The champion, version {champion.version}, may be out of date: {' and '.join(signs)}. "
        f"Read the report, and if version {version.version} looks right, run "
        f"`finetide models promote {version.name} {version.version}`."
    )


def promote(registry: Registry, name: str, which: str) -> Version:
    with exclusively(registry.uri, name):
        version, champion = registry.get(f"{name}@{which}"), registry.champion(name)
        version.require_weights()
        _hold(registry, name)
        if version != champion:
            _crown(registry, version, champion)
    return version


def rollback(registry: Registry, name: str) -> Version:
    with exclusively(registry.uri, name):
        champion = registry.get(name)
        if not (earlier := earlier_champions(registry, name)):
            raise UserError(
                f"'{name}' had no champion before version {champion.version} that can still be "
                f"used. `finetide models promote {name} VERSION` makes any version champion."
            )
        _hold(registry, name)
        registry.client.set_registered_model_alias(name, CHAMPION, str(earlier[-1].version))
        _remember(registry, name, earlier[:-1])
        _tell_reports(registry, earlier[-1], champion)
    return earlier[-1]


def earlier_champions(registry: Registry, name: str) -> list[Version]:
    """Those that rollbacks would reach, the next one last."""
    usable = {v.version: v for v in registry.versions(name) if not v.is_pruned}
    numbers = json.loads(registry.model(name).tags.get(_EARLIER, "[]"))
    earlier = [usable[number] for number in numbers if number in usable]
    # The alias and this list are written in the order in which a kill between the two leaves the
    # champion itself on top, and never loses one.
    while earlier and CHAMPION in earlier[-1].aliases:
        earlier.pop()
    return earlier


def _hold(registry: Registry, name: str) -> None:
    registry.client.set_registered_model_tag(name, _HELD, registry.get(f"{name}@latest").version)


def _crown(registry: Registry, version: Version, outgoing: Version | None) -> None:
    if outgoing:
        _remember(registry, version.name, [*earlier_champions(registry, version.name), outgoing])
    registry.client.set_registered_model_alias(version.name, CHAMPION, str(version.version))
    _tell_reports(registry, version, outgoing)


def _tell_reports(registry: Registry, champion: Version, outgoing: Version | None) -> None:
    for version in filter(None, (champion, outgoing)):
        try:
            if report := registry.report(version):
                page = with_standing(report.read_text("utf-8"), version == champion)
                registry.store_report(version, page)
        except Exception as error:  # the alias has moved, and that must not look like a failure
            log.warning("The report of %s could not be brought up to date: %s", version, error)


def with_standing(page: str, is_champion: bool) -> str:
    """The one line of a report that changes after the gate. Earlier releases' have none yet."""
    words = "This version is in use." if is_champion else "This version is not in use."
    line = f'<p id="standing" class="verdict{" promoted" * is_champion}"><b>{words}</b></p>'
    return re.sub(r'</h1>(<p id="standing".*?</p>)?', f"</h1>{line}", page, count=1)


def _remember(registry: Registry, name: str, earlier: list[Version]) -> None:
    numbers = [version.version for version in earlier[-500:]]  # a tag holds 5,000 characters
    registry.client.set_registered_model_tag(name, _EARLIER, json.dumps(numbers))
