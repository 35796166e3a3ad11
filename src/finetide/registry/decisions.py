"""The gate's decisions, which are kept as tags of the version that they are about."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace

from finetide.evaluation.decision import Decision
from finetide.registry import migrations
from finetide.registry.entries import GATE
from finetide.registry.versions import Registry, Version
from finetide.system.text import markdown

_UNANNOUNCED = "finetide.unannounced"


def decision_of(version: Version) -> Decision | None:
    """The gate's latest decision about a version."""
    return version.decision


def decisions_of(version: Version, key: str = "") -> list[Decision]:
    """A version's decisions, the oldest first. A `key` picks those on some rows and settings."""
    tags = [tag for tag in version.tags if tag.startswith(f"{GATE}.{key}")]
    tags.sort(key=migrations.decision_number)
    return [_parsed(version.tags[tag]) for tag in tags]


def store_decision(registry: Registry, version: Version, key: str, decision: Decision) -> None:
    registry.describe(version, markdown(f"{decision.date[:10]}: {decision.reason}"))

    # The numbered tag comes last, as it says that the decision is made.
    numbered = f"{GATE}.{key}.{len(decisions_of(version)) + 1}"
    for tag in (_UNANNOUNCED, GATE, numbered):
        registry.tag(version, tag, json.dumps(asdict(decision)))


def standing_decision(version: Version, champion: Version | None, key: str) -> Decision | None:
    """What an earlier decision still says today, or None if the version is to be judged."""
    decisions = decisions_of(version, key)
    last = decisions[-1] if decisions else None

    if version == champion and version.decision:
        decision = unopposed(version)
        return decision.adding(_recalled(last)) if last and last.promote else decision

    # A version that was promoted, and is not the champion, has been replaced since.
    if not last or last.promote:
        return None
    if not migrations.was_against(last, champion.version if champion else None):
        return None
    return replace(last, reason=f"Nothing has changed since it was judged. {_recalled(last)}")


def unopposed(version: Version) -> Decision:
    """The decision about a version that is the champion already."""
    reason = f"Version {version.version} is the champion already."
    return Decision("promoted", True, reason, "A person chose it before it was judged.")


def announce_once(registry: Registry, version: Version, tell: Callable[[Decision], None]) -> None:
    """Pass on a decision that has not been, even if the run that made it broke off."""
    stored = registry.get(str(version)).tags.get(_UNANNOUNCED)
    if stored:
        tell(_parsed(stored))
        registry.untag(version, _UNANNOUNCED)


def _recalled(decision: Decision) -> str:
    when = f"On {decision.date[:10]}" if decision.date else "Earlier"
    return f"{when}: {decision.reason}"


def _parsed(tag: str) -> Decision:
    return Decision(**json.loads(tag))
