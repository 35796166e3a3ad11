"""The evaluate step, which fits a model's thresholds and scores it, and the steps that serve it."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.evaluation.estimate import Measured
from finetide.evaluation.held_out import Assessment, assess, threshold_rule
from finetide.evaluation.outlier_score import OutlierScore, rows_to_fit, strata_of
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

        scores, left_out = fit_tfidf(
            dataset, None if config.data.time else blocks, metric, balanced
        )
        validation = Predictions(row_numbers_of(dataset, "validation"), scores["validation"])
        test = Predictions(row_numbers_of(dataset, dataset.held_out), scores[dataset.held_out])
        assessment = assess(dataset, validation, test, left_out, blocks, rule)
        _save(folder, assessment, left_out.with_rows(test.rows, test.scores))

    settings = {"limit": dataset.limit, "balanced": balanced, "threshold": rule, "metric": metric}
    settings["positive"] = dataset.spec.positive_label
    ref = context.store.run(
        Step("yardstick", 4, build, {"rows": dataset.digest("context")}, settings)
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
    is_pretraining = dataset.spec.task == "mlm"

    def build(folder: Path) -> None:
        if is_pretraining:
            after = language_model_figures(context, trained, trained.folder)
            before = language_model_figures(context, trained, None)
            _save(folder, Assessment(dataset.spec, after, before, [], None), None)
            return

        predictions = trained.result.predictions
        assert predictions
        blocks = find_blocks(context, dataset)
        left_out = representative_predictions(
            predictions.honest(), dataset, blocks, trained.result.learned
        )
        validation = trained.predictions_for(dataset, "validation")
        test = trained.predictions_for(dataset, dataset.held_out)
        if target:
            outlier_score = _fit_outlier_score(trained, dataset)
            outlier_score.save(folder)
            left_out = _with_distances(left_out, outlier_score)
            validation = _with_distances(validation, outlier_score)
            test = _with_distances(test, outlier_score)

        usable = left_out if len(left_out.rows) else None
        assessment = assess(dataset, validation, test, usable, blocks, rule, target)
        _save(folder, assessment, predictions.honest().with_rows(test.rows, test.scores))

    inputs = {"model": trained.ref.digest(), "rows": dataset.digest("context")}
    settings = {"threshold": rule, "target": target, "limit": dataset.limit}
    settings["positive"] = dataset.spec.positive_label
    folder = context.store.folder(context.store.run(Step("evaluate", 3, build, inputs, settings)))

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


def _fit_outlier_score(trained: TrainedModel, dataset: Dataset) -> OutlierScore:
    """On training rows: those that the trainer gave features for, or else any."""
    assert trained.result.predictions
    train_rows = row_numbers_of(dataset, "train")
    known = trained.result.predictions.among(train_rows)
    rows = known.rows if len(known.rows) else train_rows
    groups = strata_of(dataset.truth("train")[rows], dataset.spec)
    chosen = rows_to_fit(groups)

    if len(known.rows) and known.features is not None:
        features = known.features[chosen]
    else:
        features = trained.model().features(dataset.texts_at(rows[chosen]))
    return OutlierScore.fit(features, groups[chosen])


def _with_distances(predictions: Predictions, outlier_score: OutlierScore) -> Predictions:
    assert predictions.features is not None
    return replace(predictions, distances=outlier_score.distances(predictions.features))


def _save(folder: Path, assessment: Assessment, predictions: Predictions | None) -> None:
    write_json(folder / ASSESSMENT_FILE, asdict(assessment))
    (predictions or Predictions(np.empty(0, int), np.empty(0))).save(folder)


def _load(folder: Path) -> AssessedPredictions:
    assessment = ASSESSMENT.validate_python(read_json(folder / ASSESSMENT_FILE))
    return AssessedPredictions(assessment, Predictions.load(folder))
