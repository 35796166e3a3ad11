"""Any model's figures on a data set's held-out rows, beside the trivial answer's."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from finetide.config.sections import Threshold
from finetide.data.dataset import Dataset
from finetide.evaluation.abstaining import automation
from finetide.evaluation.familiarity import limit_for
from finetide.evaluation.metrics import all_metrics
from finetide.evaluation.scores import Array, answers_of, trivial_answers, trivial_scores
from finetide.evaluation.threshold import with_thresholds
from finetide.system.files import plain


def assess(
    judge: Callable[[str], tuple[Array, Array | None]],
    dataset: Dataset,
    rule: Threshold,
    by_label: bool,
    target: float | None = None,
) -> tuple[dict[str, Any], Array]:
    """The figures, and the test rows' scores. `judge` gives a split's scores and distances."""
    splits = {"validation": "validation", "test": dataset.held_out}
    judged = {split: judge(split) for split in set(splits.values())}
    scores, distances = judged["validation"]
    truth = dataset.truth("validation")
    spec, warnings = with_thresholds(rule, truth, scores, dataset.spec, by_label)
    spec = replace(spec, max_distance=None if distances is None else limit_for(distances))
    metrics, baseline = {}, {}
    for name, split in splits.items():
        truth, ours = dataset.truth(split), judged[split][0]
        metrics[name] = all_metrics(truth, ours, answers_of(ours, spec), spec)
        trivial = trivial_scores(dataset.truth("train"), len(truth), spec)
        baseline[name] = all_metrics(truth, trivial, trivial_answers(trivial, spec), spec)
    found: dict[str, Any] = {"metrics": metrics, "baseline": baseline, "warnings": warnings}
    found |= {key: getattr(spec, key) for key in ("threshold", "thresholds", "max_distance")}
    if spec.labels:
        validation, test = ((dataset.truth(split), *judged[split]) for split in splits.values())
        found["automation"] = plain(automation(spec, target, validation, test))
    return found, judged[dataset.held_out][0]
