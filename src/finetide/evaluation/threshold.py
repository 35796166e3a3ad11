"""Fitting decision thresholds on validation or left-out rows."""

from dataclasses import replace

import numpy as np

from finetide.config.sections import Threshold
from finetide.evaluation.metrics import metric_of, positives
from finetide.evaluation.scores import Array, answers_of
from finetide.spec import Spec
from finetide.system.text import quoted

BEST_F1 = "best_f1"
MIN_POSITIVES = 5  # a label with fewer in validation takes the threshold of all labels together
HALF_TRUST = 20  # positives, at which a label's own threshold and the pooled one weigh alike
MIN_HITS = 10  # positive rows, or half of all, that a precision must rest on

# The values that `with_left_out_thresholds` tries.
SHARE_POWERS = np.linspace(0, 0.6, 7)
ANSWERS_PER_LABEL = np.linspace(0.6, 1.6, 21)  # labels given, for each one that the rows have


def with_thresholds(
    rule: Threshold,
    truth: Array,
    scores: Array,
    spec: Spec,
    by_label: bool,
    are_left_out: bool = False,
) -> tuple[Spec, list[str]]:
    """The spec with its thresholds, and a sentence for each precision that is out of reach.

    `by_label` gives each label of a multi-label task a threshold of its own.
    """
    if isinstance(rule, dict):
        return replace(spec, thresholds=rule), []
    if not isinstance(rule, str):
        return replace(spec, threshold=rule), []

    is_multilabel = spec.task == "multilabel"
    if are_left_out and is_multilabel and rule == BEST_F1 and not spec.positive_label:
        return with_left_out_thresholds(truth, scores, spec), []

    threshold, miss = fit_threshold(rule, *positives(truth, scores, spec))
    spec = replace(spec, threshold=threshold)
    misses = [miss] if miss else []
    if threshold is None or not (by_label and is_multilabel):
        return spec, misses

    # A rule with a positive label is about that label alone.
    label_rule = BEST_F1 if spec.positive_label else rule
    thresholds, label_misses = _fit_each_label(label_rule, truth, scores, spec, threshold)
    if spec.positive_label:
        thresholds[spec.positive_label] = threshold
    return replace(spec, thresholds=thresholds), misses + label_misses


def _fit_each_label(
    rule: str, truth: Array, scores: Array, spec: Spec, fallback: float
) -> tuple[dict[str, float], list[str]]:
    """Each label's threshold, and the misses.

    A best-F1 threshold from n positives is noisy, so it gets the weight n / (n + HALF_TRUST), and
    that of all labels pooled gets the rest. One that promises a precision is not moved.
    """
    pooled, _ = fit_threshold(rule, truth.ravel() == 1, scores.ravel())
    pooled = pooled or fallback

    thresholds = dict.fromkeys(spec.labels, pooled)
    misses = []
    for label, is_positive, label_scores in zip(spec.labels, truth.T == 1, scores.T, strict=True):
        count = int(is_positive.sum())
        if count < MIN_POSITIVES:
            continue

        own, miss = fit_threshold(rule, is_positive, label_scores)
        trust = count / (count + HALF_TRUST) if rule == BEST_F1 else 1
        thresholds[label] = trust * (own or pooled) + (1 - trust) * pooled
        if miss:
            misses.append(f"for {quoted(label)}, {miss}")
    return thresholds, misses


def fit_threshold(rule: str, is_positive: Array, scores: Array) -> tuple[float | None, str | None]:
    """The threshold of one yes-or-no question, and a sentence if it misses the rule's precision."""
    from sklearn.metrics import precision_recall_curve

    if not is_positive.any():
        lack = f"no held-out row is positive, so {rule} cannot be checked"
        return None, None if rule == BEST_F1 else lack

    # The candidates rise. The curve's last point has none.
    precision, recall, candidates = precision_recall_curve(is_positive, scores)
    precision = precision[:-1]
    recall = recall[:-1]

    miss = None
    if rule == BEST_F1:
        best = np.argmax(2 * precision * recall / (precision + recall).clip(1e-12))
    else:
        wanted = float(rule.removeprefix("precision>="))
        # The surest row or two are often right by luck, which shows nothing.
        hits = np.round(recall * is_positive.sum())
        precision = np.where(hits >= min(MIN_HITS, is_positive.sum() / 2), precision, 0)
        is_enough = precision >= min(wanted, precision.max())
        has_most_recall = is_enough & (recall == recall[is_enough].max())
        best = np.argmax(precision * has_most_recall)
        if precision[best] < wanted:
            miss = f"no threshold gives {rule}, and the best is {precision[best]:.3f}"

    # Midway to the next score below, so that rounding cannot move a row across it.
    next_below = candidates[best - 1] if best else 0
    return float((candidates[best] + next_below) / 2), miss


def with_left_out_thresholds(truth: Array, scores: Array, spec: Spec) -> Spec:
    """Multi-label thresholds of the form c · share^p, where `share` is a label's of the rows.

    With few rows a label cannot have its own threshold, and under a common one rare labels are
    never given. c and p are those with the highest sum of micro-F1 and macro-F1.
    """
    shares = (truth.sum(0) + 1) / (len(truth) + 1)
    answer_counts = (truth.sum() * ANSWERS_PER_LABEL).round().clip(1, scores.size)

    best_f1 = -1.0
    best_thresholds = np.full(len(shares), 0.5)
    for power in SHARE_POWERS:
        relative = scores / shares**power
        ranked = np.append(np.sort(relative, axis=None)[::-1], 0)
        for count in np.unique(answer_counts.astype(int)):
            common = (ranked[count - 1] + ranked[count]) / 2  # which gives so many labels
            answers = relative >= common
            f1 = sum(metric_of(name, truth, answers, spec) for name in ("micro_f1", "macro_f1"))
            if f1 > best_f1:
                best_f1 = f1
                best_thresholds = np.minimum(common * shares**power, 1)
    return replace(spec, thresholds=dict(zip(spec.labels, best_thresholds.tolist(), strict=True)))


def metric_at_best(metric: str, truth: Array, scores: Array, spec: Spec) -> float:
    """The figure to compare models by: for multi-label, each at the thresholds that suit it."""
    decided = with_left_out_thresholds(truth, scores, spec) if truth.ndim == 2 else spec
    return metric_of(metric, truth, answers_of(scores, decided), spec)
