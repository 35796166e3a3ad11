"""Judging a version: the champion is scored on its test rows, and the decision carried out."""

from dataclasses import asdict, replace

import numpy as np

from finetide.config.sections import Config
from finetide.data.dataset import Dataset
from finetide.display.text import listed, quoted
from finetide.evaluation.bootstrap import Evidence
from finetide.evaluation.report import Findings, HeldOut, render_report
from finetide.inference.model import load
from finetide.mlm import pretraining
from finetide.promotion import rules
from finetide.promotion.champion import Decision, dated, decisions_of, settle, unopposed
from finetide.promotion.changes import changes_since, is_update, of_imported
from finetide.promotion.rules import Scored
from finetide.registry.record import Record, rows_of, used_as
from finetide.registry.versions import Registry, Version
from finetide.selection.candidate import Candidate, Result
from finetide.store.store import Store


def judge(
    registry: Registry,
    store: Store,
    version: Version,
    result: Result,
    record: Record,
    rows: HeldOut | None,
    dataset: Dataset,
    key: str,
) -> Decision:
    decision, config, fitted = None, result.config, result.candidate
    earlier = decisions_of(registry.get(str(version)))

    def report(made: Decision) -> None:
        registry.store_report(version, render_report(findings, list(map(asdict, [*earlier, made]))))

    while not decision:  # again, if another run or a person changed the champion meanwhile
        champion, findings = registry.champion(version.name), Findings(str(version), record, rows)
        if champion and champion != version:
            theirs = registry.record(champion)
            findings = replace(findings, champion=str(champion), champion_record=theirs)
        if champion == version:  # crowned before it was judged, so only the report is missing
            proposal = unopposed(version)
        elif rows:
            proposal, evidence = _by_rows(
                registry, version, champion, fitted, rows, dataset, config
            )
            findings = replace(findings, evidence=evidence)
            if rows.tfidf is not None:
                rival = Evidence(rows.spec, rows.truth, rows.answers, rows.tfidf)
                if lost := rules.against_yardstick(rival, fitted.metric, config.gate):
                    proposal = replace(proposal, reason=f"{proposal.reason} {lost}")
        else:
            proposal = _by_loss(registry, store, champion, result, record)
        report(proposal := dated(proposal, champion))  # first, so that no stored decision lacks one
        decision = settle(registry, version, champion, key, proposal)
    if decision != proposal:  # a person's choice stood in the way, or another run was faster
        *earlier, latest = decisions_of(registry.get(str(version)))
        report(latest)
    return decision


def _by_rows(
    registry: Registry,
    version: Version,
    champion: Version | None,
    fitted: Candidate,
    rows: HeldOut,
    dataset: Dataset,
    config: Config,
) -> tuple[Decision, Evidence | None]:
    spec, metric, evidence = rows.spec, fitted.metric, None
    trivial = Evidence(spec, rows.truth, rows.answers, rows.trivial)
    if not champion:
        why = "there is no champion to compare with"
        return rules.against_chance(trivial, metric, config.gate, why), None

    record, then = registry.record(champion), registry.rows(champion)
    changes = changes_since(then, rows_of(dataset), record.spec, spec, config.data.label_map)
    if champion.is_imported:
        changes = of_imported(changes, record.spec, spec)
    if spec.labels and not changes.renames and changes.gone == record.spec.labels:
        why = f"it has no class in common with version {champion.version}"
        decision = rules.against_chance(trivial, metric, config.gate, why)
    else:
        seen = [used_as(one, "train", "ancestor")["hash"] for one in (registry.rows(version), then)]
        fresh = ~np.isin(dataset.hashes(rows.split), np.concatenate(seen))
        folder = registry.model_folder(champion)
        classifier = load(folder, fitted.scoring_device, fitted.trust_remote_code)
        theirs = Scored.of(classifier.spec, classifier.scores(rows.texts)).on(fresh)
        ours = Scored(spec, rows.scores, rows.answers).on(fresh)
        update = is_update(registry.record(version), record)
        comparison = rules.compare(rows.truth[fresh], ours, theirs, update, changes.renames)
        comparison = replace(comparison, relabelled=changes.relabelled)
        if champion.is_imported:  # its own names for the classes are no reason to replace it
            comparison = replace(comparison, gone=tuple(changes.gone))
        decision = rules.against_champion(comparison, metric, config.gate, champion.version)
        evidence = comparison.evidence
        if champion.is_imported:
            caveat = f"Version {champion.version} was imported, and may have seen these rows."
            decision = replace(decision, reason=f"{decision.reason} {caveat}")
    if changes.doubts:
        return rules.held(decision, changes.doubts, version.name, version.version), evidence
    if renames := [f"{quoted(old)} as {quoted(new)}" for old, new in changes.renames.items()]:
        reason = f"{decision.reason} The champion's answers were read with {listed(renames)}."
        decision = replace(decision, reason=reason)
    return decision, evidence


def _by_loss(
    registry: Registry, store: Store, champion: Version | None, result: Result, record: Record
) -> Decision:
    rivals, candidate = {"its base": record.baseline["validation"]["loss"]}, result.candidate
    if champion:
        folder = registry.model_folder(champion)
        if not pretraining.share_vocabulary(folder, result.folder, candidate.trust_remote_code):
            reason = (
                f"Not promoted: version {champion.version} has another vocabulary, so their "
                "losses cannot be compared; `finetide models promote` decides by hand."
            )
            return Decision("inconclusive", False, reason)
        theirs = pretraining.figures(candidate.job(store), folder, candidate.scoring_device)
        rivals[f"version {champion.version}"] = theirs["validation"]["loss"]
    return rules.against_losses(record.metrics["validation"]["loss"], rivals)
