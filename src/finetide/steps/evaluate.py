"""The evaluate step: metrics on validation and test beside a baseline, and the threshold."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from finetide.candidate import SCORES_FILE, Evaluation, Fitted
from finetide.data.dataset import Dataset
from finetide.store.store import Step, Store


def evaluate(store: Store, fitted: Fitted, dataset: Dataset, threshold: float | str | None) -> Step:
    def build(folder: Path) -> None:
        if fitted.masking:
            _masked(store, fitted, folder).save()
        else:
            _supervised(fitted, dataset, threshold, folder).save()

    inputs = {
        "model": fitted.trained.digest("model"),
        "rows": fitted.data.digest("train", "validation", "test"),
    }
    if fitted.masking:
        inputs["base"] = fitted.base.digest()
    settings = {"threshold": threshold, "positive": fitted.spec.positive_index}
    return Step("evaluate", 1, build, inputs, settings)


def _supervised(
    fitted: Fitted, dataset: Dataset, rule: float | str | None, folder: Path
) -> Evaluation:
    from finetide.evaluation import metrics as m
    from finetide.evaluation.threshold import fit_threshold
    from finetide.inference.classifier import load_classifier

    classifier = load_classifier(fitted.folder, fitted.scoring_device, fitted.trust_remote_code)
    spec, splits = dataset.spec, {"validation": "validation", "test": dataset.held_out}
    scores = {split: classifier.scores(dataset.texts(split)) for split in set(splits.values())}
    np.save(folder / SCORES_FILE, scores[dataset.held_out])

    threshold, warning = fit_threshold(
        rule, dataset.truth("validation"), scores["validation"], spec
    )
    spec, metrics, baseline = replace(spec, threshold=threshold), {}, {}
    for name, split in splits.items():
        truth, ours = dataset.truth(split), scores[split]
        metrics[name] = m.all_metrics(truth, ours, m.answers_of(ours, spec), spec)
        trivial = m.trivial_scores(dataset.truth("train"), len(truth), spec)
        baseline[name] = m.all_metrics(truth, trivial, m.trivial_answers(trivial, spec), spec)
    return Evaluation(folder, metrics, baseline, threshold, [warning] if warning else [])


def _masked(store: Store, fitted: Fitted, folder: Path) -> Evaluation:
    from finetide.training.learner import held_out_loss

    job, device = fitted.job(store), fitted.scoring_device
    after, before = (
        {"validation": {"loss": loss, "perplexity": math.exp(min(loss, 700))}}
        for loss in (held_out_loss(job, model, device) for model in (fitted.folder, None))
    )
    return Evaluation(folder, after, before)
