"""The gate step: one stored decision for a version, its test rows and the gate's settings."""

from finetide.decision import Decision
from finetide.files import digest_of_json
from finetide.registry.champion import settle
from finetide.registry.versions import CHAMPION, Registry, Version
from finetide.steps.outcome import Outcome
from finetide.store.store import Store


def gate(store: Store, outcome: Outcome, version: Version) -> tuple[Decision, bool]:
    """The decision, and whether it had been made before."""
    registry = Registry()
    rows = outcome.validated.digest(f"{outcome.held_out}.arrow")
    settings = [
        outcome.config.gate.model_dump(),
        outcome.request.metric,
        outcome.spec.positive_index,
    ]
    key = digest_of_json([rows, settings])[:16]
    version = registry.get(str(version))
    if decision := version.decision(key):
        return decision, True
    unopposed = Decision("promoted", True, f"Version {version.version} is the champion already.")
    if CHAMPION in version.aliases and version.decision():  # its own verdict and report stay
        return unopposed, True

    from finetide.evaluation.report import render_report
    from finetide.steps.contest import hold_contest

    while not decision:  # again, if another run or a person changed the champion meanwhile
        champion = registry.champion(version.name)
        if champion == version:  # crowned before it was judged, so only the report is missing
            proposal, findings = unopposed, hold_contest(store, registry, outcome, version, None)[1]
        else:
            proposal, findings = hold_contest(store, registry, outcome, version, champion)
        # The report first, so that no stored decision lacks one.
        registry.store_report(version, render_report(findings, proposal))
        decision = settle(registry, version, champion, key, proposal)
    if decision != proposal:
        registry.store_report(version, render_report(findings, decision))
    return decision, False
