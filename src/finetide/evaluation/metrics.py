"""Every metric, from weighted counts: on all rows alike, or on thousands of resamples at once.

They agree with scikit-learn's and SciPy's, which take one weighting at a time and would make the
bootstrap far too slow.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from finetide.evaluation.scores import Array, answers_of, are_right, confidence_of, scores_of
from finetide.spec import Spec

CALIBRATION_BINS = 10
LEAST_PROBABILITY = 1e-15  # keeps the loss of a sure mistake finite


@dataclass(frozen=True)
class ClassCounts:
    """Weighted counts of rows, each as [weightings, classes]."""

    hits: Array  # that have the class and were given it
    true: Array  # that have it
    answered: Array  # that were given it


def all_metrics(truth: Array, scores: Array, answers: Array, spec: Spec) -> dict[str, float]:
    values = {name: metric_of(name, truth, answers, spec) for name in spec.metrics}
    if spec.task == "regression":
        values["mae"] = float(np.abs(scores - truth).mean())
    elif spec.task == "multilabel" or spec.positive_index is not None:
        values["precision"] = metric_of("precision", truth, answers, spec)
        values["recall"] = metric_of("recall", truth, answers, spec)
        values["average_precision"] = _average_precision(*positives(truth, scores, spec))

    values["loss"] = loss_of(truth, scores, spec)
    if spec.task != "regression":
        confidence = confidence_of(scores, answers, spec)
        values["calibration_error"] = calibration_error(confidence, are_right(truth, answers))
    return values


def metric_of(name: str, truth: Array, answers: Array, spec: Spec) -> float:
    [value] = weighted_metric(name, truth, answers, spec, weights=np.ones((1, len(truth))))
    return float(value)


def metric_of_logits(name: str, truth: Array, logits: Array, spec: Spec) -> float:
    """The metric of a model's raw outputs, or NaN if its training has diverged."""
    if not np.isfinite(logits).all():
        return math.nan
    return metric_of(name, truth, answers_of(scores_of(logits, spec), spec), spec)


def weighted_metric(name: str, truth: Array, answers: Array, spec: Spec, weights: Array) -> Array:
    """The metric for each line of `weights`, which is [weightings, rows].

    A class number of -1 is an answer outside `spec`, and always wrong.
    """
    if spec.task == "regression":
        return _correlation(truth, answers, weights, of_ranks=name == "spearman")

    rows = weights.sum(1)
    if name == "accuracy" or (name == "micro_f1" and spec.is_single_label):
        return ratio(weights @ are_right(truth, answers), rows)

    counts = class_counts(truth, answers, spec, weights)
    if name != "mcc":
        return _share_of_hits(name, counts, spec)
    if spec.is_single_label:
        return _mcc(counts, rows)
    cells = rows * len(spec.labels)
    return _mcc(_as_yes_and_no(counts, cells), cells)


def class_counts(truth: Array, answers: Array, spec: Spec, weights: Array) -> ClassCounts:
    if spec.is_single_label:
        hits = np.where(truth == answers, truth, -1)
    else:
        hits = np.logical_and(truth, answers)
    return ClassCounts(
        hits=_weight_by_class(hits, spec, weights),
        true=_weight_by_class(truth, spec, weights),
        answered=_weight_by_class(answers, spec, weights),
    )


def ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient, or 0 where there is nothing to divide by."""
    zeros = np.zeros(numerator.shape)
    return np.asarray(np.divide(numerator, denominator, out=zeros, where=denominator > 0))


def _weight_by_class(labels: Array, spec: Spec, weights: Array) -> Array:
    """[weightings, classes]: the total weight of the rows that have each class."""
    if not spec.is_single_label:
        return np.asarray(weights @ sparse.csr_array(labels, dtype=np.float64))

    rows = np.flatnonzero(labels >= 0)
    if len(weights) == 1:  # building a sparse matrix would take far longer than the sum
        return np.bincount(labels[rows], weights[0, rows], minlength=len(spec.labels))[None]
    shape = (len(labels), len(spec.labels))
    indicators = sparse.csr_array((np.ones(len(rows)), (rows, labels[rows])), shape=shape)
    return np.asarray(weights @ indicators)


def _share_of_hits(name: str, counts: ClassCounts, spec: Spec) -> Array:
    """Precision is hits / answered, recall hits / true, and F1 hits / the mean of those two counts.

    They are about the positive class if there is one. If not, multi-label pools its counts (the
    micro average), and a single label averages over the classes (the macro average).
    """
    if name == "precision":
        totals = counts.answered
    elif name == "recall":
        totals = counts.true
    else:
        totals = (counts.true + counts.answered) / 2

    if name in ("f1", "precision", "recall") and spec.positive_index is not None:
        return ratio(counts.hits, totals)[:, spec.positive_index]
    if not spec.is_single_label and name != "macro_f1":
        return ratio(counts.hits.sum(1), totals.sum(1))

    # A class with no rows is not measured, so the average leaves it out.
    measured_classes = (counts.true > 0).sum(1)
    return ratio(ratio(counts.hits, totals).sum(1), measured_classes)


def _as_yes_and_no(counts: ClassCounts, cells: Array) -> ClassCounts:
    """Multi-label counts as those of two classes, with each label of each row as one answer."""
    hits = counts.hits.sum(1)
    true = counts.true.sum(1)
    answered = counts.answered.sum(1)
    return ClassCounts(
        hits=np.column_stack([hits, cells - true - answered + hits]),
        true=np.column_stack([true, cells - true]),
        answered=np.column_stack([answered, cells - answered]),
    )


def _mcc(counts: ClassCounts, rows: Array) -> Array:
    """Matthews' correlation coefficient for any number of classes.

    That is (c · n - Σ t · a) / √((n² - Σ t²) (n² - Σ a²)), where c of the n rows are right, and a
    class has t rows and a answers (Gorodkin, "Comparing two K-category assignments by a K-category
    correlation coefficient", 2004). Answers outside the spec count as one more class.
    """
    covariance = counts.hits.sum(1) * rows - (counts.true * counts.answered).sum(1)
    outside = rows - counts.answered.sum(1)
    truth_variance = rows**2 - (counts.true**2).sum(1)
    answer_variance = rows**2 - (counts.answered**2).sum(1) - outside**2

    product = truth_variance * answer_variance
    is_rounding = product <= 1e-12 * rows**4
    return ratio(covariance, np.sqrt(np.where(is_rounding, 0, product)))


def _correlation(first: Array, second: Array, weights: Array, *, of_ranks: bool) -> Array:
    """Pearson's r = Σ w·x·y / √(Σ w·x² · Σ w·y²) for centred x and y; of ranks, Spearman's."""

    def centred(values: Array) -> Array:
        values = values.astype(np.float64) - values[0]  # a constant becomes exactly 0
        if of_ranks and values.any():
            values = _weighted_ranks(values, weights)
        means = ratio((weights * values).sum(1), weights.sum(1))
        return np.asarray(values - means[:, None])

    x = centred(first)
    y = centred(second)
    variances = (weights * x**2).sum(1) * (weights * y**2).sum(1)
    return ratio((weights * x * y).sum(1), np.sqrt(variances))


def _weighted_ranks(values: Array, weights: Array) -> Array:
    """For each weighting, the weight of all lower values and half that of the equal ones."""
    _, levels = np.unique(values, return_inverse=True)
    level_weights = np.stack([np.bincount(levels, weighting) for weighting in weights])
    return np.asarray((level_weights.cumsum(1) - level_weights / 2)[:, levels])


def calibration_error(confidence: Array, is_right: Array) -> float:
    """The expected calibration error: Σ (bin's share of the rows) · |confidence - accuracy|.

    The bins are of equal width (Guo et al., "On Calibration of Modern Neural Networks", 2017).
    """
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    gaps = np.bincount(bins, weights=confidence - is_right)
    return float(np.abs(gaps).sum() / len(confidence))


def _average_precision(is_positive: Array, scores: Array) -> float:
    """The mean, over the positive rows, of the precision with that row's score as the threshold."""
    thresholds = np.sort(scores[is_positive])
    if not len(thresholds):
        return 0.0

    hits = len(thresholds) - np.searchsorted(thresholds, thresholds)
    answered = len(scores) - np.searchsorted(np.sort(scores), thresholds)
    return float((hits / answered).mean())


def loss_of(truth: Array, scores: Array, spec: Spec) -> float:
    """The cross-entropy, which is the mean of -log p(truth), or the mean squared error."""
    if spec.task == "regression":
        return float(((scores - truth) ** 2).mean())

    # One copy is changed in place, as multi-label scores may fill much of the memory.
    if spec.is_single_label:
        likelihoods = scores[np.arange(len(truth)), truth]
    else:
        likelihoods = 1 - scores
        np.copyto(likelihoods, scores, where=truth == 1)
    likelihoods.clip(LEAST_PROBABILITY, out=likelihoods)
    return float(-np.log(likelihoods, out=likelihoods).mean())


def rows_by_class(truth: Array, spec: Spec) -> Array:
    if truth.ndim == 1:
        return np.bincount(truth, minlength=len(spec.labels))
    return np.asarray(truth.sum(0))


def positives(truth: Array, scores: Array, spec: Spec) -> tuple[Array, Array]:
    """Truth and scores as one yes-or-no question: the positive label's, or all labels' pooled."""
    positive = spec.positive_index
    if positive is None:
        return truth.ravel() == 1, scores.ravel()

    is_positive = truth == positive if spec.is_single_label else truth[:, positive] == 1
    return is_positive, scores[:, positive]
