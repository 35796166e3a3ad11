"""Any model's figures on a data set's held-out rows, beside the trivial answer's."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from finetide.config.sections import Threshold
from finetide.data.dataset import Dataset
from finetide.evaluation.abstaining import LEFT_OUT_RISK, RISK, automation
from finetide.evaluation.metrics import all_metrics
from finetide.evaluation.outlier_score import limit_for
from finetide.evaluation.scores import Array, answers_of, trivial_answers, trivial_scores
from finetide.evaluation.threshold import with_thresholds
from finetide.system.files import plain

Judged = tuple[Array, Array, Array | None]  # some rows' truth, scores and distances


def assess(
    judge: Callable[[str], tuple[Array, Array | None]],
    dataset: Dataset,
    rule: Threshold,
    by_label: bool,
    target: float | None = None,
    left_out: Callable[[bool], Judged] | None = None,
) -> tuple[dict[str, Any], Array]:
    """The figures, and the test rows' scores. `judge` gives a split's scores and distances.

    Thresholds and the certificate go by the `left_out` rows, or else by the validation rows. For
    the certificate, whose rows must be independent, it is asked for one from each block.
    """
    splits = {"validation": "validation", "test": dataset.held_out}
    judged = {split: judge(split) for split in set(splits.values())}
    known = left_out(False) if left_out else (dataset.truth("validation"), *judged["validation"])
    spec, unmet = with_thresholds(rule, *known[:2], dataset.spec, by_label, bool(left_out))
    distances = judged["validation"][1]
    spec = replace(spec, max_distance=None if distances is None else limit_for(distances))
    metrics, baseline = {}, {}
    for name, split in splits.items():
        truth, ours = dataset.truth(split), judged[split][0]
        metrics[name] = all_metrics(truth, ours, answers_of(ours, spec), spec)
        trivial = trivial_scores(dataset.truth("train"), len(truth), spec)
        baseline[name] = all_metrics(truth, trivial, trivial_answers(trivial, spec), spec)
    found: dict[str, Any] = {"metrics": metrics, "baseline": baseline, "unmet": unmet}
    found |= {key: getattr(spec, key) for key in ("threshold", "thresholds", "max_distance")}
    if spec.labels:
        test = dataset.truth(dataset.held_out), *judged[dataset.held_out]
        known, risk = (left_out(True), LEFT_OUT_RISK) if left_out else (known, RISK)
        found["automation"] = plain(automation(spec, target, known, test, risk))
    return found, judged[dataset.held_out][0]
