"""The evaluate step, which fits a model's thresholds and scores it, and its yardstick."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.evaluation.estimate import Measured
from finetide.evaluation.held_out import Judged, assess
from finetide.evaluation.outlier_score import OutlierScore, groups_of, rows_to_fit
from finetide.evaluation.predictions import Predictions, measuring, numbers_of
from finetide.evaluation.record import Record
from finetide.evaluation.scores import Array
from finetide.models.finetuning.mlm import pretraining
from finetide.models.finetuning.recipes import recipe_of
from finetide.models.model import load
from finetide.models.plan import Result
from finetide.spec import SPLITS
from finetide.steps.context import Context, step
from finetide.steps.embed import find_blocks
from finetide.steps.figures import FIGURES_FILE, SCORES_FILE, honest_rows, measured_rows, record_of
from finetide.steps.ridge import FEATURES_FILE
from finetide.store.store import Step
from finetide.system.files import write_json

Judge = Callable[[str], tuple[Array, Array | None]]


@step
def yardstick(context: Context, dataset: Dataset, blocks: Array, config: Config) -> Path:
    """TF-IDF with a linear model, on the same splits."""
    balanced, rule = config.train.class_weights == "balanced", config.evaluate.threshold
    if rule is None and dataset.spec.task == "multilabel":  # at 0.5 it would seldom answer at all
        rule = "best_f1"
    metric = config.metric or dataset.spec.metrics[0]

    def build(folder: Path) -> None:
        from finetide.evaluation.tfidf import fit_tfidf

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
    recipe = recipe_of(candidate.config.recipe)
    rule, target = config.threshold, config.target_accuracy
    by_label = dataset.spec.task == "multilabel" and recipe.adapts

    def build(folder: Path) -> None:
        if candidate.masking:
            job, device = candidate.job(store), candidate.scoring_device
            after, before = (pretraining.figures(job, at, device) for at in (result.folder, None))
            return write_json(folder / FIGURES_FILE, {"metrics": after, "baseline": before})
        judging = _ridge_judge if recipe.is_ridge else _judge
        judge, known = judging(context, result, dataset, folder)
        return _save(folder, *assess(judge, dataset, rule, by_label, target, known))

    rows = dataset.digest("context") if recipe.is_ridge else candidate.data.digest(*SPLITS)
    inputs = {"model": result.trained.digest("model"), "rows": rows}
    if candidate.masking:
        inputs["base"] = candidate.base.digest()
    settings = {"threshold": rule, "positive": candidate.spec.positive_index}
    settings |= {"by_label": True} if by_label else {}
    settings |= {"target": target} if target else {}
    folder = store.folder(store.run(Step("evaluate", 2, build, inputs, settings)))
    measured = measured_rows(context, result, dataset, folder, tfidf) if tfidf else None
    return record_of(context, result, dataset, folder, tfidf, measured), folder, measured


def _judge(context: Context, result: Result, dataset: Dataset, folder: Path) -> tuple[Judge, None]:
    candidate, familiarity = result.candidate, None
    model = load(result.folder, candidate.scoring_device, candidate.trust_remote_code)
    if result.config.evaluate.target_accuracy:
        chosen = rows_to_fit(groups := groups_of(dataset.truth("train"), dataset.spec))
        features = model.features([[s[n] for n in chosen] for s in dataset.texts("train")])
        (familiarity := OutlierScore.fit(features, groups[chosen])).save(folder)

    def judge(split: str) -> tuple[Array, Array | None]:
        outputs = model.outputs(dataset.texts(split))
        return outputs.scores, familiarity.distances(outputs.features) if familiarity else None

    return judge, None


def _ridge_judge(
    context: Context, result: Result, dataset: Dataset, folder: Path
) -> tuple[Judge, Callable[[bool], Judged]]:
    """Rows that it has learned from are judged by their left-out scores."""
    trained, truth, familiarity = result.folder.parent, dataset.truth(*SPLITS), None
    model, table = load(result.folder), Predictions.load(trained)
    features = np.load(trained / FEATURES_FILE)
    if result.config.evaluate.target_accuracy:
        own = np.flatnonzero(table.rows < len(dataset.table("train")))
        chosen = rows_to_fit(groups := groups_of(truth[table.rows[own]], dataset.spec))
        (familiarity := OutlierScore.fit(features[own[chosen]], groups[chosen])).save(folder)

    def distances(rows: Array) -> Array | None:
        return familiarity.distances(features[np.isin(table.rows, rows)]) if familiarity else None

    def judge(split: str) -> tuple[Array, Array | None]:
        if split in result.learned:
            return table.among(rows := numbers_of(dataset, split)).scores, distances(rows)
        outputs = model.outputs(dataset.texts(split))
        return outputs.scores, familiarity.distances(outputs.features) if familiarity else None

    def left_out(once_a_block: bool) -> Judged:
        known = measuring(honest_rows(result), dataset, blocks, result.learned)
        if once_a_block:
            known = known.on(np.sort(np.unique(blocks[known.rows], return_index=True)[1]))
        return truth[known.rows], known.scores, distances(known.rows)

    blocks = find_blocks(context, dataset)
    return judge, left_out


def _save(folder: Path, figures: dict[str, Any], scores: Array) -> None:
    write_json(folder / FIGURES_FILE, figures)
    np.save(folder / SCORES_FILE, scores)
