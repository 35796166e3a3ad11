"""The evaluate step, which makes a model's record, and the yardstick that it is held against."""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.evaluation.bootstrap import Evidence
from finetide.evaluation.estimate import Measured, classes_of
from finetide.evaluation.familiarity import Familiarity, groups_of, rows_to_fit
from finetide.evaluation.held_out import Judged, assess
from finetide.evaluation.left_out import LeftOut, measuring, numbers_of
from finetide.evaluation.metrics import all_metrics
from finetide.evaluation.scores import Array, answers_of, trivial_answers, trivial_scores
from finetide.evaluation.threshold import with_thresholds
from finetide.inference.model import load
from finetide.mlm import pretraining
from finetide.registry import packaging
from finetide.registry.record import Automation, Record
from finetide.selection.advice import advice
from finetide.selection.candidate import Result
from finetide.spec import SPLITS, Spec
from finetide.steps.choose_parent import settings_digest
from finetide.steps.context import Context, step
from finetide.steps.embed import find_blocks
from finetide.steps.ridge import FEATURES_FILE, HONEST_FILE, STOCK
from finetide.steps.select import rows_in
from finetide.store.store import Step
from finetide.system.files import read_json, write_json
from finetide.training.recipes import recipe_of

FIGURES_FILE, SCORES_FILE = "evaluation.json", "test-scores.npy"
Judge = Callable[[str], tuple[Array, Array | None]]

log = logging.getLogger(__name__)


@step
def yardstick(context: Context, dataset: Dataset, blocks: Array, config: Config) -> Path:
    """TF-IDF with a linear model, on the same splits."""
    balanced, rule = config.train.class_weights == "balanced", config.evaluate.threshold
    if rule is None and dataset.spec.task == "multilabel":  # at 0.5 it would seldom answer at all
        rule = "best_f1"
    metric = config.metric or dataset.spec.metrics[0]

    def build(folder: Path) -> None:
        from finetide.linear.tfidf import fit_tfidf

        scores, table = fit_tfidf(dataset, None if config.data.time else blocks, metric, balanced)
        known = dataset.truth(*SPLITS)[table.rows], table.scores, None
        _save(
            folder, *assess(lambda s: (scores[s], None), dataset, rule, True, None, lambda _: known)
        )
        table.save(folder)

    settings = {"limit": dataset.limit, "balanced": balanced, "threshold": rule, "metric": metric}
    settings |= {"positive": dataset.spec.positive_index}
    wanted = Step("yardstick", 3, build, {"rows": dataset.digest("context")}, settings)
    return context.store.folder(context.store.run(wanted))


@step
def evaluate(
    context: Context, result: Result, dataset: Dataset, tfidf: Path | None
) -> tuple[Record, Path, Measured | None]:
    """The record, the folder of what was fitted here, and the rows that measure the model."""
    store, candidate, config = context.store, result.candidate, result.config.evaluate
    recipe, rule, target = (
        recipe_of(candidate.config.recipe),
        config.threshold,
        config.target_accuracy,
    )
    by_label = dataset.spec.task == "multilabel" and recipe.adapts

    def build(folder: Path) -> None:
        if candidate.masking:
            job, device = candidate.job(store), candidate.scoring_device
            after, before = (pretraining.figures(job, at, device) for at in (result.folder, None))
            return write_json(folder / FIGURES_FILE, {"metrics": after, "baseline": before})
        judge, known = (_ridge_judge if recipe.is_ridge else _judge)(
            context, result, dataset, folder
        )
        return _save(folder, *assess(judge, dataset, rule, by_label, target, known))

    rows = dataset.digest("context") if recipe.is_ridge else candidate.data.digest(*SPLITS)
    inputs = {"model": result.trained.digest("model"), "rows": rows}
    if candidate.masking:
        inputs["base"] = candidate.base.digest()
    settings = {"threshold": rule, "positive": candidate.spec.positive_index}
    settings |= {"by_label": True} if by_label else {}
    settings |= {"target": target} if target else {}
    folder = store.folder(store.run(Step("evaluate", 1, build, inputs, settings)))
    measured = _measured(context, result, dataset, folder, tfidf) if tfidf else None
    return _record(context, result, dataset, folder, tfidf, measured), folder, measured


def _judge(context: Context, result: Result, dataset: Dataset, folder: Path) -> tuple[Judge, None]:
    candidate, familiarity = result.candidate, None
    model = load(result.folder, candidate.scoring_device, candidate.trust_remote_code)
    if result.config.evaluate.target_accuracy:
        chosen = rows_to_fit(groups := groups_of(dataset.truth("train"), dataset.spec))
        features = model.features([[s[n] for n in chosen] for s in dataset.texts("train")])
        (familiarity := Familiarity.fit(features, groups[chosen])).save(folder)

    def judge(split: str) -> tuple[Array, Array | None]:
        outputs = model.outputs(dataset.texts(split))
        return outputs.scores, familiarity.distances(outputs.features) if familiarity else None

    return judge, None


def _ridge_judge(
    context: Context, result: Result, dataset: Dataset, folder: Path
) -> tuple[Judge, Callable[[bool], Judged]]:
    """Rows that it has learned from are judged by their left-out scores."""
    trained, truth, familiarity = result.folder.parent, dataset.truth(*SPLITS), None
    model, table, features = (
        load(result.folder),
        LeftOut.load(trained),
        np.load(trained / FEATURES_FILE),
    )
    if result.config.evaluate.target_accuracy:
        own = np.flatnonzero(table.rows < len(dataset.table("train")))
        chosen = rows_to_fit(groups := groups_of(truth[table.rows[own]], dataset.spec))
        (familiarity := Familiarity.fit(features[own[chosen]], groups[chosen])).save(folder)

    def distances(rows: Array) -> Array | None:
        return familiarity.distances(features[np.isin(table.rows, rows)]) if familiarity else None

    def judge(split: str) -> tuple[Array, Array | None]:
        if split in result.learned:
            return table.among(rows := numbers_of(dataset, split)).scores, distances(rows)
        outputs = model.outputs(dataset.texts(split))
        return outputs.scores, familiarity.distances(outputs.features) if familiarity else None

    def left_out(once_a_block: bool) -> Judged:
        known = measuring(_honest(result), dataset, blocks, result.learned)
        if once_a_block:
            known = known.on(np.sort(np.unique(blocks[known.rows], return_index=True)[1]))
        return truth[known.rows], known.scores, distances(known.rows)

    blocks = find_blocks(context, dataset)
    return judge, left_out


def _honest(result: Result) -> LeftOut:
    """With data.time, only the latest rows were scored without all that came after them."""
    table, latest = LeftOut.load(result.folder.parent), result.folder.parent / HONEST_FILE
    return table.among(np.load(latest)) if latest.exists() else table


def _measured(
    context: Context, result: Result, dataset: Dataset, folder: Path, tfidf: Path
) -> Measured:
    spec, truth = decided(dataset.spec, folder), dataset.truth(*SPLITS)
    held_out, blocks = numbers_of(dataset, dataset.held_out), find_blocks(context, dataset)
    table, method = LeftOut(held_out, np.load(folder / SCORES_FILE)), "held-out"
    answering = spec
    if recipe_of(result.config.train.recipe).is_ridge:
        table = _honest(result).with_rows(table.rows, table.scores)
        method = "later" if result.config.data.time else "left-out"
    elif result.out_of_fold is not None:
        scores, answering = _out_of_fold(result, dataset)
        table, method = LeftOut(np.arange(len(truth)), scores), "folds"
    table = measuring(table, dataset, blocks, SPLITS if method == "folds" else result.learned)
    rows, answers = table.rows, answers_of(table.scores, answering)
    theirs = LeftOut.load(tfidf).with_rows(held_out, np.load(tfidf / SCORES_FILE))
    shared, ours, others = np.intersect1d(rows, theirs.rows, return_indices=True)
    rival = answers_of(theirs.scores[others], decided(dataset.spec, tfidf))
    return Measured(
        *(dataset, method, spec, rows, blocks[rows], truth[rows], table.scores, answers),
        trivial=trivial_answers(trivial_scores(dataset.truth("train"), len(rows), spec), spec),
        tfidf=Evidence(spec, truth[shared], answers[ours], rival, blocks[shared]),
    )


def _out_of_fold(result: Result, dataset: Dataset) -> tuple[Array, Spec]:
    """The folds' models are not calibrated, so the final model's thresholds do not suit them."""
    from finetide.evaluation.links import calibrated

    spec, truth, rule = dataset.spec, dataset.truth(*SPLITS), result.config.evaluate.threshold
    scores = calibrated(result.out_of_fold, truth, spec) if spec.labels else result.out_of_fold
    known = len(dataset.truth("train", "validation"))
    return scores, with_thresholds(rule, truth[:known], scores[:known], spec, True, True)[0]


def _save(folder: Path, figures: dict[str, Any], scores: Array) -> None:
    write_json(folder / FIGURES_FILE, figures)
    np.save(folder / SCORES_FILE, scores)


def decided(spec: Spec, folder: Path) -> Spec:
    """With the thresholds that an evaluation chose."""
    found = read_json(folder / FIGURES_FILE)
    spec = replace(spec, **{k: found.get(k) for k in ("threshold", "thresholds", "max_distance")})
    if spec.max_distance is None:  # only a target accuracy gives one
        return spec
    return replace(spec, min_confidence=found["automation"]["threshold"])


def _record(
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
        spec, stock = replace(spec, kind="ridge"), LeftOut.load(result.folder.parent / STOCK)
        training = training | {"stock_alone": measured.beside(stock, candidate.metric)}
    for warning in found.get("warnings", ()):
        log.warning("%s", warning)
    base: dict[str, Any] = {key: getattr(candidate.base, key) for key in ("checkpoint", "revision")}
    if candidate.base.is_registered:
        base["base"] = registry.record(registry.get(candidate.base.checkpoint)).base
    parents, full_rate = [], result.training["learning_rate"]
    if candidate.parent:
        earlier = registry.record(parent := registry.get(candidate.start.checkpoint))
        parents, full_rate = [str(parent), *earlier.parents], earlier.training["full_learning_rate"]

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
        data={"digest": dataset.digest(), "rows": rows, **dataset.profile()},
        base=base,
        parents=parents,
        config=config.shareable(),
        settings_digest=settings_digest(config, candidate.base),
        training=training | {"full_learning_rate": full_rate},
        flow_run_id=context.flow_run_id,
        libraries=packaging.library_versions(),
        yardstick=read_json(tfidf / FIGURES_FILE)["metrics"] if tfidf else None,
        out_of_fold=out_of_fold,
        candidates=list(map(asdict, result.trials)),
        automation=Automation(**values) if (values := found.get("automation")) else None,
        unmeasured=absent,
    )
    if not measured:
        return record
    classes = classes_of(measured.truth, measured.answers, spec)
    record = replace(record, estimate=measured.estimate(candidate.metric), classes=classes)
    return replace(record, advice=advice(record, config, measured))
