"""Judging a version: the champion is scored on its test rows, and the decision carried out."""

from dataclasses import asdict, replace

import numpy as np

from finetide.candidate import Evaluation, Fitted
from finetide.config.sections import Config
from finetide.data.dataset import Dataset
from finetide.display.text import listed, quoted
from finetide.encoder.loading import load_tokenizer
from finetide.evaluation.bootstrap import Evidence
from finetide.evaluation.metrics import answers_of, trivial_answers, trivial_scores
from finetide.evaluation.report import Findings, HeldOut, render_report
from finetide.inference.classifier import load_classifier
from finetide.promotion import rules
from finetide.promotion.champion import Decision, dated, decisions_of, settle, unopposed
from finetide.promotion.changes import changes_since, is_update, of_imported
from finetide.promotion.rules import Scored
from finetide.registry.record import rows_of, used_as
from finetide.registry.versions import Registry, Version
from finetide.store.store import Store
from finetide.training.start import held_out_loss


def judge(
    version: Version,
    fitted: Fitted,
    evaluation: Evaluation,
    dataset: Dataset,
    config: Config,
    key: str,
) -> Decision:
    registry, decision = Registry(), None
    record = replace(registry.record(version), metrics=evaluation.metrics)
    record = replace(record, yardstick=evaluation.yardstick, advice=evaluation.advice)
    record = replace(record, automation=evaluation.automation)
    rows = None if fitted.masking else _held_out(dataset, evaluation)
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
            proposal, evidence = _by_rows(version, champion, fitted, rows, dataset, config)
            findings = replace(findings, evidence=evidence)
            if rows.tfidf is not None:
                rival = Evidence(rows.spec, rows.truth, rows.answers, rows.tfidf)
                if lost := rules.against_yardstick(rival, fitted.metric, config.gate):
                    proposal = replace(proposal, reason=f"{proposal.reason} {lost}")
        else:
            proposal = _by_loss(champion, fitted, evaluation)
        report(proposal := dated(proposal, champion))  # first, so that no stored decision lacks one
        decision = settle(registry, version, champion, key, proposal)
    if decision != proposal:  # a person's choice stood in the way, or another run was faster
        *earlier, latest = decisions_of(registry.get(str(version)))
        report(latest)
    return decision


def _held_out(dataset: Dataset, evaluation: Evaluation) -> HeldOut:
    split, spec, tfidf = dataset.held_out, evaluation.decided(dataset.spec), evaluation.tfidf
    truth, scores = dataset.truth(split), evaluation.test_scores()
    return HeldOut(
        split,
        spec,
        dataset.texts(split),
        dataset.origins(split),
        truth,
        scores,
        answers_of(scores, spec),
        trivial_answers(trivial_scores(dataset.truth("train"), len(truth), spec), spec),
        answers_of(tfidf.test_scores(), tfidf.decided(spec)) if tfidf else None,
    )


def _by_rows(
    version: Version,
    champion: Version | None,
    fitted: Fitted,
    rows: HeldOut,
    dataset: Dataset,
    config: Config,
) -> tuple[Decision, Evidence | None]:
    registry, spec, metric, evidence = Registry(), rows.spec, fitted.metric, None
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
        classifier = load_classifier(folder, fitted.scoring_device, fitted.trust_remote_code)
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


def _by_loss(champion: Version | None, fitted: Fitted, evaluation: Evaluation) -> Decision:
    rivals = {"its base": evaluation.baseline["validation"]["loss"]}
    if champion:
        folder = Registry().model_folder(champion)
        theirs, ours = (
            load_tokenizer(f, fitted.trust_remote_code).get_vocab() for f in (folder, fitted.folder)
        )
        if theirs != ours:
            reason = (
                f"Not promoted: version {champion.version} has another vocabulary, so their "
                "losses cannot be compared; `finetide models promote` decides by hand."
            )
            return Decision("inconclusive", False, reason)
        loss = held_out_loss(fitted.job(Store()), folder, fitted.scoring_device)
        rivals[f"version {champion.version}"] = loss
    return rules.against_losses(evaluation.metrics["validation"]["loss"], rivals)
