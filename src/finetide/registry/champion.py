"""Moving the champion alias: by the gate, or by a person, whose word is final."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from finetide.errors import UserError
from finetide.evaluation.decision import Decision
from finetide.registry.connection import exclusively
from finetide.registry.decisions import standing_decision, store_decision
from finetide.registry.promotions import store_promotion
from finetide.registry.reports import update_reports, write_report
from finetide.registry.versions import CHAMPION, Registry, Version

STALE_AFTER_REFUSALS = 3
STALE_BELOW_SHARE = 0.5  # of today's rows that the champion was made with
REMEMBERED_CHAMPIONS = 500  # a tag holds 5,000 characters

# Tags of the registered model.
_EARLIER = "finetide.earlier_champions"  # a stack, for rollback
_HELD = "finetide.held_through"  # a person chose among the versions up to this one


def settle(
    registry: Registry, version: Version, against: Version | None, key: str, decision: Decision
) -> Decision | None:
    """Carry out and store a decision. None if the champion is no longer the one it was about."""
    with exclusively(registry.uri, version.name):
        version = registry.get(str(version))
        champion = registry.champion(version.name)
        rival_decision = standing_decision(version, champion, key)
        if rival_decision:  # another run got in first
            return rival_decision
        if champion != against:
            return None

        now = datetime.now(UTC).isoformat(timespec="seconds")
        decision = replace(decision, date=now, against=champion.version if champion else None)
        if decision.promote and version != champion and _is_held(registry, version):
            decision = _overruled(decision, version)

        # The report comes first, so that no stored decision lacks one.
        write_report(registry, version, pending=decision)
        if decision.promote and version != champion:
            _crown(registry, version, champion, pending=decision)
        store_decision(registry, version, key, decision)
    return decision


def promote(registry: Registry, name: str, which: str) -> Version:
    with exclusively(registry.uri, name):
        version = registry.get(f"{name}@{which}")
        version.require_weights()
        _hold(registry, name)

        champion = registry.champion(name)
        if version != champion:
            _crown(registry, version, champion)
    return version


def rollback(registry: Registry, name: str) -> Version:
    with exclusively(registry.uri, name):
        champion = registry.get(name)
        earlier = earlier_champions(registry, name)
        if not earlier:
            raise UserError(
                f"'{name}' had no champion before version {champion.version} that can still be "
                f"used. `finetide models promote {name} VERSION` makes any version champion."
            )

        restored = earlier.pop()
        _hold(registry, name)
        registry.client.set_registered_model_alias(name, CHAMPION, str(restored.version))
        _remember(registry, name, earlier)
        store_promotion(registry, restored, "rollback")
        update_reports(registry, restored, champion)
    return restored


def earlier_champions(registry: Registry, name: str) -> list[Version]:
    """Those that rollbacks would reach, the next one last."""
    usable = {
        version.version: version for version in registry.versions(name) if not version.is_pruned
    }
    numbers = json.loads(registry.tags_of(name).get(_EARLIER, "[]"))
    earlier = [usable[number] for number in numbers if number in usable]

    # The alias and this list are written one after the other. A kill between the two loses no
    # earlier champion, but may leave the present one at the end of the list.
    while earlier and CHAMPION in earlier[-1].aliases:
        earlier.pop()
    return earlier


def staleness(registry: Registry, version: Version, hashes: NDArray[np.uint64]) -> str | None:
    """Why the champion may be out of date, after a run that has these rows left it in place."""
    champion = registry.champion(version.name)
    if not champion or champion == version:
        return None

    signs = []
    newer = [other for other in registry.versions(version.name) if other.version > champion.version]
    refusals = sum(not other.decision.promote for other in newer if other.decision)
    if refusals >= STALE_AFTER_REFUSALS:
        signs.append(f"{refusals} newer versions have been refused")
    if not champion.is_imported:
        share = np.isin(hashes, registry.rows(champion)["hash"]).mean()
        if share < STALE_BELOW_SHARE:
            signs.append(f"it was made with only {share:.0%} of today's rows")

    if not signs:
        return None
    return (
        f"The champion, version {champion.version}, may be out of date: {' and '.join(signs)}. "
        f"Read the report, and if version {version.version} looks right, run "
        f"`finetide models promote {version.name} {version.version}`."
    )


def _hold(registry: Registry, name: str) -> None:
    """Keep the gate from promoting any of the versions that a person has chosen among."""
    latest = registry.get(f"{name}@latest")
    registry.client.set_registered_model_tag(name, _HELD, latest.version)


def _is_held(registry: Registry, version: Version) -> bool:
    return version.version <= int(registry.tags_of(version.name).get(_HELD, 0))


def _overruled(decision: Decision, version: Version) -> Decision:
    why = f"a person chose the champion after version {version.version} was made"
    return replace(
        decision,
        verdict="held",
        promote=False,
        reason=f"Not promoted, because {why}, though the gate would have passed it.",
        summary=f"{why.capitalize()}.",
    )


def _crown(
    registry: Registry, version: Version, outgoing: Version | None, pending: Decision | None = None
) -> None:
    """`pending` is the gate's decision. Without one, the choice is a person's."""
    if outgoing:
        _remember(registry, version.name, [*earlier_champions(registry, version.name), outgoing])
    registry.client.set_registered_model_alias(version.name, CHAMPION, str(version.version))

    store_promotion(registry, version, "gate" if pending else "promote")
    update_reports(registry, version, outgoing, pending)


def _remember(registry: Registry, name: str, earlier: list[Version]) -> None:
    numbers = [version.version for version in earlier[-REMEMBERED_CHAMPIONS:]]
    registry.client.set_registered_model_tag(name, _EARLIER, json.dumps(numbers))
