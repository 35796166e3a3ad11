"""Scoring the champion on a challenger's test rows, and proposing a decision."""

from dataclasses import replace

import numpy as np

from finetide.arrow import read_table, texts_of, truth_of
from finetide.decision import Decision
from finetide.evaluation import gate
from finetide.evaluation.evidence import Evidence, on_shared_classes
from finetide.evaluation.metrics import Array, answers_of, trivial_answers, trivial_scores
from finetide.evaluation.report import Findings, HeldOut
from finetide.inference import predictor
from finetide.inference.loading import load
from finetide.registry.rows import used_as
from finetide.registry.versions import ROWS_FILE, Registry, Version
from finetide.spec import Spec
from finetide.steps.evaluate import SCORES_FILE, held_out_loss
from finetide.steps.outcome import Outcome
from finetide.steps.train import Request
from finetide.store.store import Store
from finetide.tokenizer import load_tokenizer


def hold_contest(
    store: Store, registry: Registry, outcome: Outcome, version: Version, rival: Version | None
) -> tuple[Decision, Findings]:
    record = registry.record(version) | {"metrics": outcome.evaluation.metrics}
    findings = Findings(str(version), record)
    if rival:
        findings = replace(findings, champion=str(rival), champion_record=registry.record(rival))
    if outcome.spec.task == "mlm":
        decision = _by_loss(store, registry, outcome, rival)
    else:
        held_out = _held_out(store, outcome)
        decision, evidence = _by_test_rows(store, registry, outcome, held_out, version, rival)
        findings = replace(findings, held_out=held_out, evidence=evidence)
    return decision, findings


def _held_out(store: Store, outcome: Outcome) -> HeldOut:
    spec, validated = outcome.spec, store.folder(outcome.validated)
    rows = read_table(validated / f"{outcome.held_out}.arrow")
    scores = np.load(store.folder(outcome.evaluated) / SCORES_FILE)
    train_labels = read_table(validated / "train.arrow")["label"][: outcome.config.data.limit]
    trivial = trivial_answers(trivial_scores(truth_of(train_labels, spec), len(rows), spec), spec)
    lines = read_table(validated / "rows" / f"{outcome.held_out}.arrow")["line"].to_pylist()
    truth, answers = truth_of(rows["label"], spec), answers_of(scores, spec)
    return HeldOut(outcome.held_out, spec, texts_of(rows), lines, truth, scores, answers, trivial)


def _by_test_rows(
    store: Store,
    registry: Registry,
    outcome: Outcome,
    rows: HeldOut,
    version: Version,
    champion: Version | None,
) -> tuple[Decision, Evidence | None]:
    spec, metric = outcome.spec, outcome.request.metric
    trivial = Evidence(spec, rows.truth, rows.answers, rows.trivial)
    if not champion:
        return gate.against_baseline(trivial, metric, "there is no champion to compare with"), None
    theirs = Spec(**registry.record(champion)["spec"])
    if spec.labels and not set(spec.labels) & set(theirs.labels):
        why = f"it has no class in common with version {champion.version}"
        return gate.against_baseline(trivial, metric, why), None

    hashes = read_table(store.folder(outcome.validated) / "rows" / f"{rows.split}.arrow")["hash"]
    fresh = ~np.isin(
        hashes, np.concatenate([_trained_on(registry, v) for v in (version, champion)])
    )
    answers = _answers(registry, champion, rows.texts, outcome.request)
    evidence, new = on_shared_classes(
        spec, rows.truth[fresh], rows.answers[fresh], theirs, answers[fresh]
    )
    return gate.against_champion(
        evidence, metric, outcome.config.gate, champion.version, new
    ), evidence


def _trained_on(registry: Registry, version: Version) -> Array:
    rows = read_table(registry.artifact(version, ROWS_FILE))
    return np.asarray(used_as(rows, "train", "ancestor")["hash"])


def _answers(
    registry: Registry, version: Version, texts: list[list[str]], request: Request
) -> Array:
    loaded = load(
        registry.model_folder(version),
        "classifier",
        request.scoring_device,
        request.trust_remote_code,
    )
    return answers_of(predictor.scores(loaded, texts), predictor.spec_of(loaded))


def _by_loss(
    store: Store, registry: Registry, outcome: Outcome, champion: Version | None
) -> Decision:
    loss = outcome.evaluation.metrics["validation"]["loss"]
    rivals = {"its base": outcome.evaluation.baseline["validation"]["loss"]}
    if champion:
        folders = (registry.model_folder(champion), store.folder(outcome.trained) / "model")
        theirs, ours = (
            load_tokenizer(f, outcome.request.trust_remote_code).get_vocab() for f in folders
        )
        if theirs != ours:
            reason = (
                f"Not promoted: version {champion.version} has another vocabulary, so their "
                "losses cannot be compared; `finetide models promote` decides by hand."
            )
            return Decision("inconclusive", False, reason)
        rivals[f"version {champion.version}"] = held_out_loss(store, outcome.request, folders[0])
    return gate.against_losses(loss, rivals)
