"""Moving the champion alias: by the gate, or by a person, whose word is final."""

import json
from dataclasses import replace

from finetide.decision import Decision
from finetide.errors import UserError
from finetide.registry.connection import exclusively
from finetide.registry.versions import CHAMPION, Registry, Version

_EARLIER = "finetide.earlier_champions"  # a stack, for rollback
_HELD = "finetide.held_through"  # a person chose among the versions up to this one


def settle(
    registry: Registry, version: Version, against: Version | None, key: str, decision: Decision
) -> Decision | None:
    """Carry out and store a decision. None if the champion is no longer the one it was about."""
    name = version.name
    with exclusively(registry.uri, name):
        if stored := registry.get(str(version)).decision(key):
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
        registry.store_decision(version, key, decision)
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
