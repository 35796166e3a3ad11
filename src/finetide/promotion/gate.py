"""Judging a version: the champion is scored on its test rows, and the decision carried out."""

from dataclasses import replace

import numpy as np

from finetide.candidate import SCORES_FILE, Evaluation, Fitted
from finetide.config.sections import GateConfig
from finetide.data.dataset import Dataset
from finetide.encoder.loading import load_tokenizer
from finetide.evaluation.bootstrap import Evidence
from finetide.evaluation.metrics import Array, answers_of, trivial_answers, trivial_scores
from finetide.evaluation.report import Findings, HeldOut, render_report
from finetide.inference.classifier import load_classifier
from finetide.promotion import rules
from finetide.promotion.champion import Decision, settle, unopposed
from finetide.registry.record import used_as
from finetide.registry.versions import Registry, Version
from finetide.store.store import Store
from finetide.training.start import held_out_loss


def judge(
    version: Version,
    fitted: Fitted,
    evaluation: Evaluation,
    dataset: Dataset,
    config: GateConfig,
    key: str,
) -> Decision:
    registry, decision = Registry(), None
    record = replace(registry.record(version), metrics=evaluation.metrics, advice=evaluation.advice)
    record = replace(record, yardstick=evaluation.yardstick)
    rows = None if fitted.masking else _held_out(dataset, evaluation)
    while not decision:  # again, if another run or a person changed the champion meanwhile
        champion, findings = registry.champion(version.name), Findings(str(version), record, rows)
        if champion == version:  # crowned before it was judged, so only the report is missing
            proposal = unopposed(version)
        else:
            if rows:
                hashes = dataset.hashes(rows.split)
                proposal, evidence = _by_rows(version, champion, fitted, rows, hashes, config)
            else:
                proposal, evidence = _by_loss(champion, fitted, evaluation), None
            if champion:
                theirs = registry.record(champion)
                findings = Findings(str(version), record, rows, str(champion), theirs, evidence)
        # The report first, so that no stored decision lacks one.
        registry.store_report(version, render_report(findings, proposal.verdict, proposal.reason))
        decision = settle(registry, version, champion, key, proposal)
    if decision != proposal:
        registry.store_report(version, render_report(findings, decision.verdict, decision.reason))
    return decision


def _held_out(dataset: Dataset, evaluation: Evaluation) -> HeldOut:
    split, spec = dataset.held_out, evaluation.decided(dataset.spec)
    truth, scores = dataset.truth(split), np.load(evaluation.folder / SCORES_FILE)
    trivial = trivial_answers(trivial_scores(dataset.truth("train"), len(truth), spec), spec)
    texts, origins = dataset.texts(split), dataset.origins(split)
    return HeldOut(split, spec, texts, origins, truth, scores, answers_of(scores, spec), trivial)


def _by_rows(
    version: Version,
    champion: Version | None,
    fitted: Fitted,
    rows: HeldOut,
    hashes: Array,
    config: GateConfig,
) -> tuple[Decision, Evidence | None]:
    registry, spec, metric = Registry(), rows.spec, fitted.metric
    trivial = Evidence(spec, rows.truth, rows.answers, rows.trivial)
    if not champion:
        return rules.against_baseline(trivial, metric, "there is no champion to compare with"), None
    if spec.labels and not set(spec.labels) & set(registry.record(champion).spec.labels):
        why = f"it has no class in common with version {champion.version}"
        return rules.against_baseline(trivial, metric, why), None

    seen = [used_as(registry.rows(v), "train", "ancestor")["hash"] for v in (version, champion)]
    fresh = ~np.isin(hashes, np.concatenate(seen))
    folder = registry.model_folder(champion)
    theirs = load_classifier(folder, fitted.scoring_device, fitted.trust_remote_code)
    answers = answers_of(theirs.scores(rows.texts), theirs.spec)
    evidence, new = rules.on_shared_classes(
        spec, rows.truth[fresh], rows.answers[fresh], theirs.spec, answers[fresh]
    )
    return rules.against_champion(evidence, metric, config, champion.version, new), evidence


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
