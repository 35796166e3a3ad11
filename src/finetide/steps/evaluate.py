"""The evaluate step, which fits a model's thresholds and scores it, and the steps that serve it."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter
from threadpoolctl import threadpool_limits

from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.evaluation.estimate import Measured
from finetide.evaluation.held_out import (
    Assessment,
    HeldOut,
    assess,
    threshold_rule,
    with_confidence,
)
from finetide.evaluation.machine_rows import has_machine_labels, machine_rows, unknown_share
from finetide.evaluation.outlier_score import (
    OutlierScore,
    out_of_fold_distances,
    rows_to_fit,
    strata_of,
)
from finetide.evaluation.predictions import (
    Predictions,
    blocks_of,
    representative_predictions,
    row_numbers_of,
)
from finetide.evaluation.record import Metrics, Record
from finetide.evaluation.scores import Array
from finetide.models.finetuning.mlm import pretraining
from finetide.models.finetuning.trainer import job_for
from finetide.models.planning import metric_for
from finetide.spec import SPLITS
from finetide.steps.context import Context, step
from finetide.steps.figures import AssessedPredictions, measured_rows, record_of
from finetide.steps.train import TrainedModel
from finetide.store.store import Step
from finetide.system.files import read_json, write_json

ASSESSMENT = TypeAdapter(Assessment)
ASSESSMENT_FILE = "assessment.json"
BLOCKS_FILE = "blocks.npy"


@dataclass(frozen=True)
class Evaluation:
    record: Record
    measured: Measured | None  # a language model has no such rows
    folder: Path  # holds what was fitted to the model after its training


@step
def find_blocks(context: Context, dataset: Dataset) -> Array:
    """Find the rows that have to be left out together: repeats, near-duplicates and groups."""

    def build(folder: Path) -> None:
        hashes = dataset.hashes(*SPLITS)
        texts = dataset.texts_at(np.arange(len(hashes)))
        np.save(folder / BLOCKS_FILE, blocks_of(texts, hashes, dataset.context(*SPLITS)["group"]))

    inputs = {"rows": dataset.digest("context")}
    ref = context.store.run(Step("blocks", 1, build, inputs, {"limit": dataset.limit}))
    return np.asarray(np.load(context.store.folder(ref) / BLOCKS_FILE))


@step
def yardstick(
    context: Context, dataset: Dataset, blocks: Array, config: Config
) -> AssessedPredictions:
    """Fit TF-IDF with a linear model, on the same splits."""
    balanced = config.train.class_weights == "balanced"
    rule = threshold_rule(config.evaluate.threshold, dataset.spec)
    metric = metric_for(config, dataset.spec)

    def build(folder: Path) -> None:
        from finetide.evaluation.tfidf import fit_tfidf

        # On matrices this small, threads mostly wait for each other, and a training needs cores.
        with threadpool_limits(1):
            fold_blocks = None if config.data.time else blocks
            scores, left_out = fit_tfidf(dataset, fold_blocks, metric, balanced)
        validation = Predictions(row_numbers_of(dataset, "validation"), scores["validation"])
        test = Predictions(row_numbers_of(dataset, dataset.held_out), scores[dataset.held_out])
        assessment = assess(HeldOut(dataset, blocks, validation, test, left_out), rule)
        _save(folder, assessment, left_out.with_rows(test.rows, test.scores))

    settings = {"limit": dataset.limit, "balanced": balanced, "threshold": rule, "metric": metric}
    settings["positive"] = dataset.spec.positive_label
    ref = context.store.run(
        Step("yardstick", 6, build, {"rows": dataset.digest("context")}, settings)
    )
    return _load(context.store.folder(ref))


@step
def evaluate(
    context: Context,
    trained: TrainedModel,
    dataset: Dataset,
    config: Config,
    tfidf: AssessedPredictions | None,
) -> Evaluation:
    """Fit the model's thresholds, score it on rows that it has not seen, and make its record."""
    rule = threshold_rule(config.evaluate.threshold, dataset.spec)
    target = config.evaluate.target_accuracy
    margin = config.evaluate.machine_margin
    is_pretraining = dataset.spec.task == "mlm"

    def build(folder: Path) -> None:
        if is_pretraining:
            after = language_model_figures(context, trained, trained.folder)
            before = language_model_figures(context, trained, None)
            _save(folder, Assessment(dataset.spec, after, before, []), None)
            return

        rows, scored = _held_out(trained, dataset, find_blocks(context, dataset), target, folder)
        assessment = assess(rows, rule)
        if dataset.spec.labels:
            assessment = with_confidence(assessment, rows, target, margin)
        _save(folder, assessment, replace(scored, distances=None))

    inputs = {"model": trained.ref.digest(), "rows": dataset.digest("context", "columns")}
    settings = {"threshold": rule, "target": target, "margin": margin, "limit": dataset.limit}
    settings["positive"] = dataset.spec.positive_label
    settings["unknown_share"] = unknown_share(dataset)
    folder = context.store.folder(context.store.run(Step("evaluate", 5, build, inputs, settings)))

    own = _load(folder)
    measured = None
    if tfidf:
        measured = measured_rows(own, tfidf, dataset, find_blocks(context, dataset), trained)
    record = record_of(context, trained, dataset, config, own, tfidf, measured)
    return Evaluation(record, measured, folder)


def language_model_figures(context: Context, trained: TrainedModel, model: Path | None) -> Metrics:
    """Any model's loss on this pretraining's validation rows. None is the one it started from."""
    job = job_for(trained.request, context.store)
    return pretraining.figures(job, model, trained.scoring_device)


def _held_out(
    trained: TrainedModel, dataset: Dataset, blocks: Array, target: float | None, folder: Path
) -> tuple[HeldOut, Predictions]:
    """The rows by their use, and all honest scores. A target's outlier score is saved."""
    predictions = trained.result.predictions
    assert predictions
    validation = trained.predictions_for(dataset, "validation")
    test = trained.predictions_for(dataset, dataset.held_out)
    if target:
        outlier_score, predictions = _fit_outlier_score(trained, dataset)
        outlier_score.save(folder)
        validation = _with_distances(validation, outlier_score)
        test = _with_distances(test, outlier_score)

    learned = trained.result.learned
    left_out = representative_predictions(predictions.honest(), dataset, blocks, learned)
    usable = left_out if len(left_out.rows) else None
    scored = predictions.honest().with_rows(test.rows, test.scores, test.distances)
    compared = scored
    if not usable:  # the validation rows then choose, as they do for the other thresholds
        compared = scored.with_rows(validation.rows, validation.scores, validation.distances)
    machine = machine_rows(compared, dataset, blocks, learned)
    return HeldOut(dataset, blocks, validation, test, usable, machine), scored


def _fit_outlier_score(trained: TrainedModel, dataset: Dataset) -> tuple[OutlierScore, Predictions]:
    """The score, and the trainer's predictions with their distances by it.

    It is fitted on training rows: those that the trainer gave features for, or else any.
    """
    predictions = trained.result.predictions
    assert predictions
    train_rows = row_numbers_of(dataset, "train")
    known = np.flatnonzero(np.isin(predictions.rows, train_rows))
    rows = predictions.rows[known] if len(known) else train_rows
    groups = strata_of(dataset.truth("train")[rows], dataset.spec)
    chosen = rows_to_fit(groups)

    if len(known) and predictions.features is not None:
        features = predictions.features[known[chosen]]
    else:
        features = trained.model().features(dataset.texts_at(rows[chosen]))
    outlier_score = OutlierScore.fit(features, groups[chosen])
    predictions = _with_distances(predictions, outlier_score)

    # The verdict's local share rests on these rows, which look too familiar to their own score.
    if len(known) > 1 and has_machine_labels(dataset):
        assert predictions.distances is not None
        predictions.distances[known[chosen]] = out_of_fold_distances(features, groups[chosen])
    return outlier_score, predictions


def _with_distances(predictions: Predictions, outlier_score: OutlierScore) -> Predictions:
    assert predictions.features is not None
    return replace(predictions, distances=outlier_score.distances(predictions.features))


def _save(folder: Path, assessment: Assessment, predictions: Predictions | None) -> None:
    write_json(folder / ASSESSMENT_FILE, asdict(assessment))
    (predictions or Predictions(np.empty(0, int), np.empty(0))).save(folder)


def _load(folder: Path) -> AssessedPredictions:
    assessment = ASSESSMENT.validate_python(read_json(folder / ASSESSMENT_FILE))
    return AssessedPredictions(assessment, Predictions.load(folder))
