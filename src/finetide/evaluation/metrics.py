"""From logits to scores, from scores to answers, and from answers to metrics.

Truth and answers are class numbers, values, or for multi-label a row of 0 and 1 each.
"""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from finetide.spec import Spec

Array = NDArray[Any]
# Scores, and each row's distance from the training rows if the model measures that.
Judged = tuple[Array, Array | None]


def scores_of(logits: Array, spec: Spec) -> Array:
    """Probabilities by label, or for regression the values."""
    logits = logits.astype(np.float64)
    if spec.task == "regression":
        return logits[:, 0]
    return np.asarray(
        special.softmax(logits, axis=1) if spec.is_single_label else special.expit(logits)
    )


def answers_of(scores: Array, spec: Spec) -> Array:
    if spec.task == "regression":
        return scores
    if spec.task == "multilabel":
        cuts = np.full(len(spec.labels), 0.5)
        if spec.threshold is not None:
            cuts[slice(None) if spec.positive_index is None else spec.positive_index] = (
                spec.threshold
            )
        for label, cut in (spec.thresholds or {}).items():
            cuts[spec.labels.index(label)] = cut
        return (scores >= cuts).astype(np.int8)
    if spec.threshold is None or spec.positive_index is None:
        return np.asarray(scores.argmax(axis=1))
    positive = spec.positive_index
    return np.where(scores[:, positive] >= spec.threshold, positive, 1 - positive)


def are_right(truth: Array, answers: Array) -> Array:
    return np.asarray((truth == answers).reshape(len(truth), -1).all(axis=1))


def confidence_of(scores: Array, answers: Array, spec: Spec) -> Array:
    """How likely the scores make it that a row's answer is wholly right."""
    if spec.is_single_label:
        return np.asarray(scores[np.arange(len(scores)), answers])
    return np.asarray(np.where(answers == 1, scores, 1 - scores).prod(axis=1))


def calibration_error(confidence: Array, is_right: Array) -> float:
    """How far confidence is from accuracy on average, among rows in the same tenth of its range."""
    tenths = np.minimum(confidence * 10, 9).astype(int)
    return float(np.abs(np.bincount(tenths, confidence - is_right)).sum() / len(tenths))


def trivial_scores(train_truth: Array, rows: int, spec: Spec) -> Array:
    """The scores of a model that ignores the text: the mean, or each label's share."""
    if spec.task == "regression":
        return np.full(rows, train_truth.mean(), dtype=np.float64)
    if spec.is_single_label:
        train_truth = np.bincount(train_truth, minlength=len(spec.labels))[None] / len(train_truth)
    return np.tile(train_truth.mean(axis=0), (rows, 1))


def trivial_answers(scores: Array, spec: Spec) -> Array:
    """Always the mean, or the most frequent label."""
    if spec.task == "regression":
        return scores
    most = scores.argmax(axis=1)
    return np.asarray(
        most if spec.is_single_label else np.eye(len(spec.labels), dtype=np.int8)[most]
    )


def rows_by_class(truth: Array, spec: Spec) -> Array:
    return np.bincount(truth, minlength=len(spec.labels)) if truth.ndim == 1 else truth.sum(0)


def metric_of(
    name: str, truth: Array, answers: Array, spec: Spec, absent_as_zero: bool = False
) -> float:
    """A class with no rows is not measured, so macro-F1 leaves it out unless told otherwise."""
    from scipy import stats
    from sklearn import metrics

    if name in ("pearson", "spearman"):
        if np.ptp(truth) == 0 or np.ptp(answers) == 0:
            return 0.0
        correlation = stats.pearsonr if name == "pearson" else stats.spearmanr
        return float(correlation(truth.astype(np.float64), answers).statistic)
    with warnings.catch_warnings(action="ignore"):  # about classes that are never answered
        if name == "accuracy":
            return float(are_right(truth, answers).mean())
        if name == "mcc":
            return _mcc(truth, answers)
        labels, average = None, "macro" if spec.is_single_label else "micro"
        if name in ("macro_f1", "micro_f1"):
            name, average = "f1", name.removesuffix("_f1")
        elif spec.positive_index is not None:
            labels = [spec.positive_index]
        if average == "macro" and not (labels or absent_as_zero):
            labels = np.flatnonzero(rows_by_class(truth, spec)).tolist() or None
        measure = getattr(metrics, f"{name}_score")  # f1, precision or recall
        return float(measure(lean(truth), lean(answers), labels=labels, average=average))


def lean(marks: Array) -> Any:
    """scikit-learn sorts a dense table of labels several times, only to see what it holds."""
    return sparse.csr_array(marks) if marks.ndim == 2 and marks.shape[1] > 1 else marks


def _mcc(truth: Array, answers: Array) -> float:
    """From the counts of pairs. scikit-learn's takes a cell for every two classes."""
    if truth.ndim == 2:  # every label of every row is one yes-or-no answer
        true, said = (np.array([m.size - m.sum(), m.sum()], float) for m in (truth, answers))
    else:
        classes = max(truth.max(), answers.max()) + 2  # an answer may be -1, for none of them
        true, said = (np.bincount(m + 1, minlength=classes).astype(float) for m in (truth, answers))
    cells = float(truth.size)
    spread = (cells**2 - true @ true) * (cells**2 - said @ said)
    covariance = np.count_nonzero(truth == answers) * cells - true @ said
    return float(covariance / math.sqrt(spread)) if spread else 0.0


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


def metric_of_logits(name: str, truth: Array, logits: Array, spec: Spec, **options: bool) -> float:
    if not np.isfinite(logits).all():
        return math.nan
    return metric_of(name, truth, answers_of(scores_of(logits, spec), spec), spec, **options)


def loss_of(truth: Array, scores: Array, spec: Spec) -> float:
    if spec.task == "regression":
        return float(((scores - truth) ** 2).mean())
    if spec.is_single_label:
        of_truth = scores[np.arange(len(truth)), truth]
    else:
        np.copyto(of_truth := 1 - scores, scores, where=truth == 1)
    return float(-np.log(of_truth.clip(1e-15, out=of_truth), out=of_truth).mean())
