"""The evaluate step, which makes a model's record, and the yardstick that it is held against."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.evaluation.familiarity import Familiarity, groups_of, rows_to_fit
from finetide.evaluation.metrics import all_metrics
from finetide.evaluation.scores import Array, answers_of
from finetide.inference.model import load
from finetide.mlm import pretraining
from finetide.registry import packaging
from finetide.registry.record import Automation, Record
from finetide.selection.advice import advice
from finetide.selection.candidate import Result
from finetide.spec import SPLITS, Spec
from finetide.steps.choose_parent import settings_digest
from finetide.steps.context import Context, step
from finetide.steps.select import rows_in
from finetide.store.store import Step
from finetide.system.files import read_json, write_json
from finetide.training.recipes import recipe_of

FIGURES_FILE, SCORES_FILE = "evaluation.json", "test-scores.npy"

log = logging.getLogger(__name__)


@step
def yardstick(context: Context, dataset: Dataset, config: Config) -> Path:
    """TF-IDF with a linear model, on the same splits."""
    balanced, rule = config.train.class_weights == "balanced", config.evaluate.threshold
    if rule is None and dataset.spec.task == "multilabel":  # at 0.5 it would seldom answer at all
        rule = "best_f1"

    def build(folder: Path) -> None:
        from finetide.evaluation.held_out import assess
        from finetide.linear.tfidf import fit_tfidf

        scores = fit_tfidf(dataset, balanced)
        _save(folder, *assess(lambda s: (scores(dataset.texts(s)), None), dataset, rule, True))

    settings = {"limit": dataset.limit, "balanced": balanced, "threshold": rule}
    settings |= {"positive": dataset.spec.positive_index}
    wanted = Step("yardstick", 2, build, {"rows": dataset.digest()}, settings)
    return context.store.folder(context.store.run(wanted))


@step
def evaluate(
    context: Context, result: Result, dataset: Dataset, tfidf: Path | None
) -> tuple[Record, Path]:
    """The record, and the folder with the test rows' scores."""
    store, candidate, config = context.store, result.candidate, result.config.evaluate
    by_label = dataset.spec.task == "multilabel" and recipe_of(candidate.config.recipe).adapts
    rule, target = config.threshold, config.target_accuracy

    def build(folder: Path) -> None:
        from finetide.evaluation.held_out import assess

        device = candidate.scoring_device
        if candidate.masking:
            job = candidate.job(store)
            after, before = (pretraining.figures(job, at, device) for at in (result.folder, None))
            return write_json(folder / FIGURES_FILE, {"metrics": after, "baseline": before})
        model, familiarity = load(result.folder, device, candidate.trust_remote_code), None
        if target:
            chosen = rows_to_fit(groups := groups_of(dataset.truth("train"), dataset.spec))
            features = model.features([[s[n] for n in chosen] for s in dataset.texts("train")])
            (familiarity := Familiarity.fit(features, groups[chosen])).save(folder)

        def judge(split: str) -> tuple[Array, Array | None]:
            outputs = model.outputs(dataset.texts(split))
            return outputs.scores, familiarity.distances(outputs.features) if familiarity else None

        return _save(folder, *assess(judge, dataset, rule, by_label, target))

    inputs = {"model": result.trained.digest("model"), "rows": candidate.data.digest(*SPLITS)}
    if candidate.masking:
        inputs["base"] = candidate.base.digest()
    settings = {"threshold": rule, "positive": candidate.spec.positive_index}
    settings |= {"by_label": True} if by_label else {}
    settings |= {"target": target} if target else {}
    folder = store.folder(store.run(Step("evaluate", 1, build, inputs, settings)))
    return _record(context, result, dataset, folder, tfidf), folder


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
    context: Context, result: Result, dataset: Dataset, folder: Path, tfidf: Path | None
) -> Record:
    candidate, config, registry = result.candidate, result.config, context.registry
    found, spec = read_json(folder / FIGURES_FILE), decided(dataset.spec, folder)
    for warning in found.get("warnings", ()):
        log.warning("%s", warning)
    base: dict[str, Any] = {key: getattr(candidate.base, key) for key in ("checkpoint", "revision")}
    if candidate.base.is_registered:
        base["base"] = registry.record(registry.get(candidate.base.checkpoint)).base
    parents, full_rate = [], result.training["learning_rate"]
    if candidate.parent:
        earlier = registry.record(parent := registry.get(candidate.start.checkpoint))
        parents, full_rate = [str(parent), *earlier.parents], earlier.training["full_learning_rate"]

    def figures(scores: Array, *splits: str) -> dict[str, float]:
        return all_metrics(dataset.truth(*splits), scores, answers_of(scores, spec), spec)

    if absent := dataset.absent_classes(dataset.held_out):  # format 1 counted them as failures
        found["metrics"]["test"] = figures(np.load(folder / SCORES_FILE), dataset.held_out)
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
        training=result.training | {"full_learning_rate": full_rate},
        flow_run_id=context.flow_run_id,
        libraries=packaging.library_versions(),
        yardstick=read_json(tfidf / FIGURES_FILE)["metrics"] if tfidf else None,
        out_of_fold=None if result.out_of_fold is None else figures(result.out_of_fold, *SPLITS),
        candidates=list(map(asdict, result.trials)),
        automation=Automation(**values) if (values := found.get("automation")) else None,
        unmeasured=absent,
    )
    return record if candidate.masking else replace(record, advice=advice(record, config, dataset))
