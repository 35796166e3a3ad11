"""From what the evaluate step stored to the rows that measure a model, and to its record."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from finetide.data.dataset import Dataset
from finetide.evaluation.advice import advice
from finetide.evaluation.bootstrap import Evidence
from finetide.evaluation.estimate import Measured, classes_of
from finetide.evaluation.metrics import all_metrics
from finetide.evaluation.predictions import Predictions, measuring, numbers_of
from finetide.evaluation.record import BaseCheckpoint, DataProfile, Record, TrainingLog
from finetide.evaluation.scores import Array, answers_of, trivial_answers, trivial_scores
from finetide.evaluation.threshold import with_thresholds
from finetide.models.finetuning.recipes import recipe_of
from finetide.models.plan import Result
from finetide.registry import packaging
from finetide.spec import SPLITS, Spec
from finetide.steps.choose_parent import settings_digest
from finetide.steps.context import Context
from finetide.steps.embed import find_blocks
from finetide.steps.ridge import HONEST_FILE, STOCK
from finetide.steps.select import rows_in
from finetide.system.files import read_json

FIGURES_FILE, SCORES_FILE = "evaluation.json", "test-scores.npy"


def honest_rows(result: Result) -> Predictions:
    """With data.time, only the latest rows were scored without all that came after them."""
    table, latest = Predictions.load(result.folder.parent), result.folder.parent / HONEST_FILE
    return table.among(np.load(latest)) if latest.exists() else table


def measured_rows(
    context: Context, result: Result, dataset: Dataset, folder: Path, tfidf: Path
) -> Measured:
    spec, truth = decided(dataset.spec, folder), dataset.truth(*SPLITS)
    held_out, blocks = numbers_of(dataset, dataset.held_out), find_blocks(context, dataset)
    table, method = Predictions(held_out, np.load(folder / SCORES_FILE)), "held-out"
    answering = spec
    if recipe_of(result.config.train.recipe).is_ridge:
        table = honest_rows(result).with_rows(table.rows, table.scores)
        method = "later" if result.config.data.time else "left-out"
    elif result.out_of_fold is not None:
        scores, answering = _out_of_fold(result, dataset)
        table, method = Predictions(np.arange(len(truth)), scores), "folds"
    table = measuring(table, dataset, blocks, SPLITS if method == "folds" else result.learned)
    rows, answers = table.rows, answers_of(table.scores, answering)
    theirs = Predictions.load(tfidf).with_rows(held_out, np.load(tfidf / SCORES_FILE))
    shared, ours, others = np.intersect1d(rows, theirs.rows, return_indices=True)
    rival = answers_of(theirs.scores[others], decided(dataset.spec, tfidf))
    return Measured(
        *(dataset, method, spec, rows, blocks[rows], truth[rows], table.scores, answers),
        trivial=trivial_answers(trivial_scores(dataset.truth("train"), len(rows), spec), spec),
        tfidf=Evidence(spec, truth[shared], answers[ours], rival, blocks[shared]),
        all_blocks=blocks,
    )


def _out_of_fold(result: Result, dataset: Dataset) -> tuple[Array, Spec]:
    """The folds' models are not calibrated, so the final model's thresholds do not suit them."""
    from finetide.evaluation.calibration import calibrated

    spec, truth, rule = dataset.spec, dataset.truth(*SPLITS), result.config.evaluate.threshold
    scores = calibrated(result.out_of_fold, truth, spec) if spec.labels else result.out_of_fold
    known = len(dataset.truth("train", "validation"))
    return scores, with_thresholds(rule, truth[:known], scores[:known], spec, True, True)[0]


def decided(spec: Spec, folder: Path) -> Spec:
    """With the thresholds that an evaluation chose."""
    found = read_json(folder / FIGURES_FILE)
    spec = replace(spec, **{k: found.get(k) for k in ("threshold", "thresholds", "max_distance")})
    if spec.max_distance is None:  # only a target accuracy gives one
        return spec
    return replace(spec, min_confidence=found["automation"]["threshold"])


def record_of(
    context: Context,
    result: Result,
    dataset: Dataset,
    folder: Path,
    tfidf: Path | None,
    measured: Measured | None,
) -> Record:
    candidate, config, registry = result.candidate, result.config, context.registry
    found, spec = read_json(folder / FIGURES_FILE), decided(dataset.spec, folder)
    training, out_of_fold = result.training, None
    if recipe_of(config.train.recipe).is_ridge and measured:
        spec, stock = replace(spec, kind="ridge"), Predictions.load(result.folder.parent / STOCK)
        training = training | {"stock_alone": measured.beside(stock, candidate.metric) or None}
    earlier_base = None
    if candidate.base.is_registered:
        earlier_base = registry.record(registry.get(candidate.base.checkpoint)).base
    parents, full_rate = [], result.training["learning_rate"]
    if candidate.parent:
        earlier = registry.record(parent := registry.get(candidate.start.checkpoint))
        parents, full_rate = [str(parent), *earlier.parents], earlier.training.full_learning_rate

    def figures(scores: Array, spec: Spec, *splits: str) -> dict[str, float]:
        return all_metrics(dataset.truth(*splits), scores, answers_of(scores, spec), spec)

    if absent := dataset.absent_classes(dataset.held_out):  # format 1 counted them as failures
        found["metrics"]["test"] = figures(np.load(folder / SCORES_FILE), spec, dataset.held_out)
    if result.out_of_fold is not None:
        out_of_fold = figures(*_out_of_fold(result, dataset), *SPLITS)
    rows = rows_in(context.store, candidate.data)
    record = Record(
        spec=spec,
        metric=candidate.metric,
        metrics=found["metrics"],
        baseline=found["baseline"],
        data=DataProfile(digest=dataset.digest(), rows=rows, **dataset.profile()),
        base=BaseCheckpoint(
            checkpoint=candidate.base.checkpoint,
            revision=candidate.base.revision,
            base=earlier_base,
        ),
        parents=parents,
        config=config.shareable(),
        settings_digest=settings_digest(config, candidate.base),
        training=TrainingLog(**training, full_learning_rate=full_rate),
        flow_run_id=context.flow_run_id,
        libraries=packaging.library_versions(),
        yardstick=read_json(tfidf / FIGURES_FILE)["metrics"] if tfidf else None,
        out_of_fold=out_of_fold,
        candidates=result.trials,
        automation=found.get("automation"),
        unmeasured=absent,
        unmet=found.get("unmet", []),
    )
    if not measured:
        return record
    classes = classes_of(measured.truth, measured.answers, spec)
    record = record.model_copy(
        update={"estimate": measured.estimate(candidate.metric), "classes": classes}
    )
    return record.model_copy(update={"advice": advice(record, config, measured)})
