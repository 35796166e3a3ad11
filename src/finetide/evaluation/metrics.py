"""Every metric, from weighted counts: on all rows alike, or on thousands of resamples at once."""

import math

import numpy as np
from scipy import sparse

from finetide.evaluation.scores import Array, answers_of, are_right, confidence_of, scores_of
from finetide.spec import Spec


def metric_of(name: str, truth: Array, answers: Array, spec: Spec) -> float:
    return float(weighted(name, truth, answers, spec, np.ones((1, len(truth))))[0])


def weighted(name: str, truth: Array, answers: Array, spec: Spec, weights: Array) -> Array:
    """The metric for each line of row weights. A class number of -1 is an answer outside `spec`.

    A class with no rows is not measured, so macro-F1 leaves it out.
    """
    rows = weights.sum(1)
    if spec.task == "regression":
        return _correlation(truth, answers, weights, ranks=name == "spearman")
    if name == "accuracy" or (name == "micro_f1" and spec.is_single_label):
        return ratio(weights @ are_right(truth, answers), rows)
    hits, true, said = class_counts(truth, answers, spec, weights)
    if name == "mcc":
        return _mcc(hits, true, said, rows[:, None], spec)
    whole = {"precision": said, "recall": true}.get(name, (true + said) / 2)
    if name in ("f1", "precision", "recall") and spec.positive_index is not None:
        return ratio(hits, whole)[:, spec.positive_index]
    if not (spec.is_single_label or name == "macro_f1"):
        return ratio(hits.sum(1), whole.sum(1))
    counted = true > 0
    return ratio(ratio(hits, whole).sum(1), counted.sum(1))


def class_counts(truth: Array, answers: Array, spec: Spec, weights: Array) -> list[Array]:
    """Each class's right answers, its rows, and all its answers: [weightings, classes]."""
    is_true, is_said = (_indicators(marks, spec) for marks in (truth, answers))
    return [weights @ part for part in (is_true.multiply(is_said), is_true, is_said)]


def ratio(above: Array, below: Array) -> Array:
    return np.asarray(np.divide(above, below, out=np.zeros(above.shape), where=below > 0))


def _indicators(labels: Array, spec: Spec) -> sparse.csr_array:
    if not spec.is_single_label:
        return sparse.csr_array(labels, dtype=np.float64)
    known = np.flatnonzero(labels >= 0)
    shape = (len(labels), len(spec.labels))
    return sparse.csr_array((np.ones(len(known)), (known, labels[known])), shape=shape)


def _mcc(hits: Array, true: Array, said: Array, rows: Array, spec: Spec) -> Array:
    if not spec.is_single_label:  # every label of every row is one yes-or-no answer
        rows = rows * len(spec.labels)
        hits, true, said = (part.sum(1, keepdims=True) for part in (hits, true, said))
        hits = np.hstack([hits, rows - true - said + hits])
        true, said = np.hstack([true, rows - true]), np.hstack([said, rows - said])
    rows = rows[:, 0]
    covariance, outside = hits.sum(1) * rows - (true * said).sum(1), rows - said.sum(1)
    spread = (rows**2 - (true**2).sum(1)) * (rows**2 - (said**2).sum(1) - outside**2)
    return ratio(covariance, np.sqrt(spread * (spread > 1e-12 * rows**4)))


def _correlation(first: Array, second: Array, weights: Array, ranks: bool) -> Array:
    def centred(values: Array) -> Array:
        values = values.astype(np.float64) - values[0]  # a constant becomes exactly 0
        if ranks and values.any():
            order = np.unique(values, return_inverse=True)[1]
            ties = np.stack([np.bincount(order, line) for line in weights])
            values = (ties.cumsum(1) - ties / 2)[:, order]
        return np.asarray(values - ratio((weights * values).sum(1), weights.sum(1))[:, None])

    first, second = centred(first), centred(second)
    spreads = (weights * first**2).sum(1) * (weights * second**2).sum(1)
    return ratio((weights * first * second).sum(1), np.sqrt(spreads))


def calibration_error(confidence: Array, is_right: Array) -> float:
    """How far confidence is from accuracy on average, among rows in the same tenth of its range."""
    tenths = np.minimum(confidence * 10, 9).astype(int)
    return float(np.abs(np.bincount(tenths, confidence - is_right)).sum() / len(tenths))


def rows_by_class(truth: Array, spec: Spec) -> Array:
    return np.bincount(truth, minlength=len(spec.labels)) if truth.ndim == 1 else truth.sum(0)


def _average_precision(is_positive: Array, scores: Array) -> float:
    """The precision at each positive's score. Only the positives need a rank."""
    found = np.sort(scores[is_positive])
    above = len(scores) - np.searchsorted(np.sort(scores), found)
    return float(((len(found) - np.searchsorted(found, found)) / above).mean()) if len(found) else 0


def all_metrics(truth: Array, scores: Array, answers: Array, spec: Spec) -> dict[str, float]:
    values = {name: metric_of(name, truth, answers, spec) for name in spec.metrics}
    if spec.task == "regression":
        values["mae"] = float(np.abs(scores - truth).mean())
    elif spec.task == "multilabel" or spec.positive_index is not None:
        values |= {name: metric_of(name, truth, answers, spec) for name in ("precision", "recall")}
        values["average_precision"] = float(_average_precision(*positives(truth, scores, spec)))
    values["loss"] = loss_of(truth, scores, spec)
    if spec.task != "regression":
        confidence = confidence_of(scores, answers, spec)
        values["calibration_error"] = calibration_error(confidence, are_right(truth, answers))
    return values


def positives(truth: Array, scores: Array, spec: Spec) -> tuple[Array, Array]:
    """Truth and scores as one yes-or-no question: the positive label's, or all labels' pooled."""
    index = spec.positive_index
    if index is None:
        return truth.ravel() == 1, scores.ravel()
    return (truth == index if spec.is_single_label else truth[:, index] == 1), scores[:, index]


def metric_of_logits(name: str, truth: Array, logits: Array, spec: Spec) -> float:
    if not np.isfinite(logits).all():
        return math.nan
    return metric_of(name, truth, answers_of(scores_of(logits, spec), spec), spec)


def loss_of(truth: Array, scores: Array, spec: Spec) -> float:
    if spec.task == "regression":
        return float(((scores - truth) ** 2).mean())
    if spec.is_single_label:
        of_truth = scores[np.arange(len(truth)), truth]
    else:
        np.copyto(of_truth := 1 - scores, scores, where=truth == 1)
    return float(-np.log(of_truth.clip(1e-15, out=of_truth), out=of_truth).mean())
