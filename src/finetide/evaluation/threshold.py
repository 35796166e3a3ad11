"""Fitting decision thresholds on validation or left-out rows."""

from dataclasses import replace

import numpy as np

from finetide.config.sections import Threshold
from finetide.evaluation.metrics import metric_of, positives
from finetide.evaluation.scores import Array, answers_of
from finetide.spec import Spec
from finetide.system.text import quoted

MIN_POSITIVES = 5  # a label with fewer in validation takes the threshold of all labels together
TRUST_AT = 20  # with this many, a label's best F1 threshold is half its own and half theirs
MIN_FOUND = 10  # positive rows, or half of all, that a precision must rest on


def with_thresholds(
    rule: Threshold,
    truth: Array,
    scores: Array,
    spec: Spec,
    by_label: bool,
    are_left_out: bool = False,
) -> tuple[Spec, list[str]]:
    """The spec with its thresholds, and a sentence for each precision that is out of reach."""
    if isinstance(rule, dict):
        return replace(spec, thresholds=rule), []
    if not isinstance(rule, str):
        return replace(spec, threshold=rule), []
    if are_left_out and rule == "best_f1" and spec.task == "multilabel" and not spec.positive_label:
        return with_left_out_thresholds(truth, scores, spec), []
    threshold, miss = fit_threshold(rule, *positives(truth, scores, spec))
    spec, misses = replace(spec, threshold=threshold), [miss] if miss else []
    if not by_label or spec.task != "multilabel" or threshold is None:
        return spec, misses
    if spec.positive_label:  # the rule is about that label alone
        rule = "best_f1"
    pooled = fit_threshold(rule, truth.ravel() == 1, scores.ravel())[0] or threshold
    thresholds = {}
    for label, is_positive, score in zip(spec.labels, truth.T == 1, scores.T, strict=True):
        count, own = int(is_positive.sum()), pooled
        if count >= MIN_POSITIVES:
            fitted, miss = fit_threshold(rule, is_positive, score)
            trust = count / (count + TRUST_AT) if rule == "best_f1" else 1
            own = trust * (fitted or pooled) + (1 - trust) * pooled
            misses += [f"for {quoted(label)}, {miss}"] if miss else []
        thresholds[label] = threshold if label == spec.positive_label else own
    return replace(spec, thresholds=thresholds), misses


def fit_threshold(rule: str, is_positive: Array, score: Array) -> tuple[float | None, str | None]:
    from sklearn.metrics import precision_recall_curve

    if not is_positive.any():
        lack = f"no held-out row is positive, so {rule} cannot be checked"
        return None, None if rule == "best_f1" else lack
    precision, recall, cuts = precision_recall_curve(is_positive, score)
    precision, recall, miss = precision[:-1], recall[:-1], None
    if rule == "best_f1":
        best = np.argmax(2 * precision * recall / (precision + recall).clip(1e-12))
    else:
        wanted = float(rule.removeprefix("precision>="))
        # The surest row or two are often right by luck, which shows nothing.
        positive_rows = is_positive.sum()
        found = np.round(recall * positive_rows)
        precision = np.where(found >= min(MIN_FOUND, positive_rows / 2), precision, 0)
        best = np.argmax(precision >= min(wanted, precision.max()))  # the first has most recall
        if precision[best] < wanted:
            miss = f"no threshold gives {rule}, and the best is {precision[best]:.3f}"
    # Midway to the next score below, so that rounding cannot move a row across it.
    return float((cuts[best] + (cuts[best - 1] if best else 0)) / 2), miss


def with_left_out_thresholds(truth: Array, scores: Array, spec: Spec) -> Spec:
    """For multi-label: one threshold, times a power of each label's share of the rows.

    With few rows a label cannot have its own, and under a common one rare labels are never given.
    """
    shares, best, chosen = (truth.sum(0) + 1) / (len(truth) + 1), -1.0, np.full(truth.shape[1], 0.5)
    for power in np.linspace(0, 0.6, 7):
        relative = scores / shares**power
        ranked = np.append(np.sort(relative, None)[::-1], 0)
        counts = (truth.sum() * np.linspace(0.6, 1.6, 21)).round().clip(1, relative.size)
        for count in np.unique(counts.astype(int)):  # of answers; the cut lies midway to the next
            cut = (ranked[count - 1] + ranked[count]) / 2
            f1 = sum(metric_of(m, truth, relative >= cut, spec) for m in ("micro_f1", "macro_f1"))
            if f1 > best:
                best, chosen = f1, np.minimum(cut * shares**power, 1)
    return replace(spec, thresholds=dict(zip(spec.labels, chosen.tolist(), strict=True)))


def metric_at_best(metric: str, truth: Array, scores: Array, spec: Spec) -> float:
    """To compare models by: for multi-label, each at the thresholds that suit it."""
    decided = with_left_out_thresholds(truth, scores, spec) if truth.ndim == 2 else spec
    return metric_of(metric, truth, answers_of(scores, decided), spec)
