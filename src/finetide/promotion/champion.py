"""Decisions, and moving the champion alias: by the gate, or by a person, whose word is final."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Literal

from finetide.errors import UserError
from finetide.registry.connection import exclusively
from finetide.registry.versions import CHAMPION, Registry, Version

Verdict = Literal["promoted", "worse", "inconclusive"]
_UNANNOUNCED = "finetide.unannounced"
_EARLIER = "finetide.earlier_champions"  # a stack, for rollback
_HELD = "finetide.held_through"  # a person chose among the versions up to this one


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    promote: bool  # an inconclusive verdict can go either way
    reason: str  # one sentence, with its figures


def unopposed(version: Version) -> Decision:
    return Decision("promoted", True, f"Version {version.version} is the champion already.")


def decision_of(version: Version, key: str | None = None) -> Decision | None:
    """The gate's decision under a key, or its latest."""
    stored = version.tags.get(f"finetide.gate.{key}" if key else "finetide.gate")
    return Decision(**json.loads(stored)) if stored else None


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
        if stored := decision_of(registry.get(str(version)), key):
            return stored
        champion = registry.champion(name)
        if champion != against:
            return None
        if decision.promote and champion != version:
            if version.version <= int(registry.model(name).tags.get(_HELD, 0)):
                reason = (
                    f"Not promoted, because a person chose the champion after "
                    f"version {version.version} was made; otherwise: {decision.reason}"
                )
                decision = replace(decision, promote=False, reason=reason)
            else:
                _crown(registry, version, _earlier(registry, name, champion))
        # The key's tag last, as it says that the decision is made.
        for tag in (_UNANNOUNCED, "finetide.gate", f"finetide.gate.{key}"):
            registry.tag(version, tag, json.dumps(asdict(decision)))
    return decision


def promote(registry: Registry, name: str, which: str) -> Version:
    with exclusively(registry.uri, name):
        version, champion = registry.get(f"{name}@{which}"), registry.champion(name)
        _hold(registry, name)
        if version != champion:
            _crown(registry, version, _earlier(registry, name, champion))
    return version


def rollback(registry: Registry, name: str) -> Version:
    with exclusively(registry.uri, name):
        champion = registry.get(name)
        others = {v.version: v for v in registry.versions(name) if v.version != champion.version}
        earlier = _earlier(registry, name)
        while earlier and earlier[-1] not in others:  # deleted in MLflow, or the champion itself
            earlier.pop()
        if not earlier:
            raise UserError(
                f"'{name}' had no champion before version {champion.version}. "
                f"`finetide models promote {name} VERSION` makes any version champion."
            )
        _hold(registry, name)
        _crown(registry, others[earlier[-1]], earlier[:-1])
    return others[earlier[-1]]


def _earlier(registry: Registry, name: str, outgoing: Version | None = None) -> list[int]:
    earlier: list[int] = json.loads(registry.model(name).tags.get(_EARLIER, "[]"))
    return [*earlier, outgoing.version] if outgoing else earlier


def _hold(registry: Registry, name: str) -> None:
    registry.client.set_registered_model_tag(name, _HELD, registry.get(f"{name}@latest").version)


def _crown(registry: Registry, version: Version, earlier: list[int]) -> None:
    registry.client.set_registered_model_alias(version.name, CHAMPION, str(version.version))
    # MLflow limits a tag to 5,000 characters.
    registry.client.set_registered_model_tag(version.name, _EARLIER, json.dumps(earlier[-500:]))
