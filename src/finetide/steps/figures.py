"""From what the evaluate step stored to the rows that measure a model, and to its record."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.evaluation.advice import advice
from finetide.evaluation.bootstrap import Evidence
from finetide.evaluation.estimate import Measured, classes_of, figures_by_level
from finetide.evaluation.held_out import Assessment, threshold_rule
from finetide.evaluation.machine_rows import has_machine_labels
from finetide.evaluation.metrics import all_metrics
from finetide.evaluation.predictions import (
    Predictions,
    representative_predictions,
    rivals_training_rows,
)
from finetide.evaluation.record import (
    LEFT_OUT,
    BaseCheckpoint,
    ColumnUse,
    DataProfile,
    Record,
    StockFigures,
)
from finetide.evaluation.scores import Array, answers_of, trivial_answers, trivial_scores
from finetide.models.encoders.base import Base
from finetide.registry import packaging
from finetide.registry.versions import Registry
from finetide.spec import SPLITS
from finetide.steps.choose_parent import settings_digest
from finetide.steps.context import Context
from finetide.steps.select import rows_in
from finetide.steps.train import TrainedModel


@dataclass(frozen=True)
class AssessedPredictions:
    """A model's figures, and its honest scores for all rows that it has such scores for."""

    assessment: Assessment
    predictions: Predictions


def measured_rows(
    own: AssessedPredictions,
    tfidf: AssessedPredictions,
    dataset: Dataset,
    blocks: Array,
    trained: TrainedModel,
) -> Measured:
    spec = own.assessment.spec
    truth = dataset.truth(*SPLITS)
    predictions = representative_predictions(
        own.predictions, dataset, blocks, trained.result.learned
    )
    rows = predictions.rows
    answers = answers_of(predictions.scores, spec)

    shared, places, tfidf_places = np.intersect1d(rows, tfidf.predictions.rows, return_indices=True)
    tfidf_answers = answers_of(tfidf.predictions.scores[tfidf_places], tfidf.assessment.spec)
    trivial = trivial_scores(truth[rivals_training_rows(dataset)], len(rows), spec)
    return Measured(
        dataset=dataset,
        method=predictions.method,
        spec=spec,
        rows=rows,
        blocks=blocks[rows],
        truth=truth[rows],
        scores=predictions.scores,
        answers=answers,
        trivial=trivial_answers(trivial, spec),
        tfidf=Evidence(spec, truth[shared], answers[places], tfidf_answers, blocks[shared]),
        all_blocks=blocks,
        takeover_curve=own.assessment.takeover_curve,
    )


def record_of(
    context: Context,
    trained: TrainedModel,
    dataset: Dataset,
    config: Config,
    own: AssessedPredictions,
    tfidf: AssessedPredictions | None,
    measured: Measured | None,
) -> Record:
    plan = trained.plan
    registry = context.registry
    config = plan.written_into(config)
    config.evaluate.threshold = threshold_rule(config.evaluate.threshold, dataset.spec)
    rows = rows_in(context.store, trained.request.rows)

    parents = []
    full_rate = trained.result.log.learning_rate
    if plan.parent:
        parent = registry.get(plan.parent.model.checkpoint)
        parents = [str(parent), *registry.record(parent).parents]
        full_rate = registry.record(parent).training.full_learning_rate

    record = Record(
        spec=replace(own.assessment.spec, kind=trained.result.kind),
        metric=plan.metric,
        base=_lineage(registry, plan.base),
        parents=parents,
        data=DataProfile(digest=_data_digest(dataset), rows=rows, **dataset.profile()),
        config=config.shareable(),
        settings_digest=settings_digest(config, plan.base),
        training=trained.result.log.model_copy(update={"full_learning_rate": full_rate}),
        candidates=trained.result.trials,
        flow_run_id=context.flow_run_id,
        libraries=packaging.library_versions(),
        metrics=own.assessment.metrics,
        baseline=own.assessment.baseline,
        yardstick=tfidf.assessment.metrics if tfidf else None,
        unmeasured=dataset.absent_classes(dataset.held_out),
        columns=_columns_of(trained),
        automation=own.assessment.abstention,
        sure_paths=own.assessment.sure_paths,
        takeover=own.assessment.takeover,
        unmet=own.assessment.unmet,
    )
    if not measured:
        return record
    record = record.model_copy(update=_figures_on(measured, record, trained))
    return record.model_copy(update={"advice": advice(record, measured)})


def _data_digest(dataset: Dataset) -> str:
    """The data is other data too if a column changes, or a person confirms a machine's label."""
    parts = ["columns"] if dataset.spec.columns else []
    if has_machine_labels(dataset):
        parts.append("context")
    return dataset.digest(*parts)


def _columns_of(trained: TrainedModel) -> list[ColumnUse]:
    weights = trained.result.log.column_weights
    kinds = trained.request.spec.columns or {}
    return [ColumnUse(name, kind, used=weights.get(name, 0) > 0) for name, kind in kinds.items()]


def _lineage(registry: Registry, base: Base) -> BaseCheckpoint:
    earlier = registry.record(registry.get(base.checkpoint)).base if base.is_registered else None
    return BaseCheckpoint(checkpoint=base.checkpoint, revision=base.revision, base=earlier)


def _figures_on(measured: Measured, record: Record, trained: TrainedModel) -> dict[str, Any]:
    """The fields of a record that rest on the measured rows."""
    truth = measured.truth
    figures: dict[str, Any] = {
        "estimate": measured.estimate(record.metric),
        "measured_headline": measured.headline(record.metric),
        "classes": classes_of(truth, measured.answers, record.spec),
        "levels": figures_by_level(
            truth, measured.answers, record.spec, measured.method, measured.blocks
        ),
    }
    if record.config["effort"] == "thorough" and measured.method in LEFT_OUT:
        figures["out_of_fold"] = all_metrics(truth, measured.scores, measured.answers, record.spec)

    stock = trained.result.stock_predictions
    both = stock and measured.beside(stock, record.metric)
    if both:
        figures["training"] = record.training.model_copy(
            update={"stock_alone": StockFigures(**both)}
        )
    return figures
