"""From logits to scores, from scores to answers, and from answers to metrics.

Truth and answers are class numbers, values, or for multi-label a row of 0 and 1 each.
"""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from finetide.spec import Spec

Array = NDArray[Any]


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
        return (scores >= cuts).astype(np.int8)
    if spec.threshold is None or spec.positive_index is None:
        return np.asarray(scores.argmax(axis=1))
    positive = spec.positive_index
    return np.where(scores[:, positive] >= spec.threshold, positive, 1 - positive)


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


def metric_of(name: str, truth: Array, answers: Array, spec: Spec) -> float:
    from scipy import stats
    from sklearn import metrics

    if name in ("pearson", "spearman"):
        if np.ptp(truth) == 0 or np.ptp(answers) == 0:
            return 0.0
        correlation = stats.pearsonr if name == "pearson" else stats.spearmanr
        return float(correlation(truth.astype(np.float64), answers).statistic)
    with warnings.catch_warnings(action="ignore"):  # about absent classes, which count as 0
        if name == "accuracy":
            return float(metrics.accuracy_score(truth, answers))
        if name == "mcc":
            return float(metrics.matthews_corrcoef(truth.ravel(), answers.ravel()))
        if name in ("macro_f1", "micro_f1"):
            return float(metrics.f1_score(truth, answers, average=name.removesuffix("_f1")))
        labels = None if spec.positive_index is None else [spec.positive_index]
        average = "macro" if spec.is_single_label else "micro"
        measure = getattr(metrics, f"{name}_score")  # f1, precision or recall
        return float(measure(truth, answers, labels=labels, average=average))


def all_metrics(truth: Array, scores: Array, answers: Array, spec: Spec) -> dict[str, float]:
    from sklearn.metrics import average_precision_score

    values = {name: metric_of(name, truth, answers, spec) for name in spec.metrics}
    if spec.task == "regression":
        errors = scores - truth
        return values | {"mae": float(np.abs(errors).mean()), "loss": float((errors**2).mean())}
    if spec.task == "multilabel" or spec.positive_index is not None:
        values |= {name: metric_of(name, truth, answers, spec) for name in ("precision", "recall")}
        is_positive, score = positives(truth, scores, spec)
        values["average_precision"] = (
            float(average_precision_score(is_positive, score)) if is_positive.any() else 0.0
        )
    if spec.is_single_label:
        of_truth = scores[np.arange(len(truth)), truth]
    else:
        of_truth = np.where(truth == 1, scores, 1 - scores)
    return values | {"loss": float(-np.log(of_truth.clip(1e-15)).mean())}


def positives(truth: Array, scores: Array, spec: Spec) -> tuple[Array, Array]:
    """Truth and scores as one yes-or-no question: the positive label's, or all labels' pooled."""
    index = spec.positive_index
    if index is None:
        return truth.ravel() == 1, scores.ravel()
    return (truth == index if spec.is_single_label else truth[:, index] == 1), scores[:, index]
