"""From logits to scores, and from scores to answers.

Truth and answers are class numbers, values, or for multi-label a row of 0 and 1 each.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetide.spec import Spec

Array = NDArray[Any]


def scores_of(logits: Array, spec: Spec) -> Array:
    """The softmax of the logits, for multi-label their sigmoid, and for regression the values."""
    logits = logits.astype(np.float64)
    if spec.task == "regression":
        return logits[:, 0]

    if spec.is_single_label:
        log_totals = np.logaddexp.reduce(logits, axis=1, keepdims=True)
    else:
        log_totals = np.logaddexp(logits, 0)
    return np.asarray(np.exp(logits - log_totals))


def answers_of(scores: Array, spec: Spec) -> Array:
    """What a model with this spec's thresholds answers."""
    if spec.task == "regression":
        return scores
    if spec.task == "multilabel":
        return (scores >= _thresholds_by_label(spec)).astype(np.int8)

    positive = spec.positive_index
    if spec.threshold is None or positive is None:
        return np.asarray(scores.argmax(axis=1))
    return np.where(scores[:, positive] >= spec.threshold, positive, 1 - positive)


def _thresholds_by_label(spec: Spec) -> Array:
    thresholds = np.full(len(spec.labels), 0.5)
    if spec.threshold is not None:
        applies_to = slice(None) if spec.positive_index is None else spec.positive_index
        thresholds[applies_to] = spec.threshold
    for label, threshold in (spec.thresholds or {}).items():
        thresholds[spec.labels.index(label)] = threshold
    return thresholds


def marks_of(answers: Array, spec: Spec) -> Array:
    """Answers or truth as a yes or no for each label. A value has the one column, of yes."""
    if spec.task == "regression":
        return np.ones((len(answers), 1), bool)
    if spec.is_single_label:
        return np.asarray(answers[:, None] == np.arange(len(spec.labels)))
    return np.asarray(answers, bool)


def are_right(truth: Array, answers: Array) -> Array:
    """Whether each row's answer is wholly right."""
    return np.asarray((truth == answers).reshape(len(truth), -1).all(axis=1))


def confidence_of(scores: Array, answers: Array, spec: Spec) -> Array:
    """How likely the scores make it that a row's answer is wholly right."""
    if spec.is_single_label:
        return np.asarray(scores[np.arange(len(scores)), answers])

    by_label = np.where(answers == 1, scores, 1 - scores)
    return np.asarray(by_label.prod(axis=1))


def familiar_confidence(scores: Array, distances: Array | None, spec: Spec) -> Array:
    """Each answer's confidence, or 0 for a text that is unlike the training rows."""
    confidence = confidence_of(scores, answers_of(scores, spec), spec)
    if distances is None or spec.max_distance is None:
        return confidence
    return np.where(distances <= spec.max_distance, confidence, 0)


def trivial_scores(train_truth: Array, rows: int, spec: Spec) -> Array:
    """The scores of a model that ignores the text: the mean, or each label's share."""
    if spec.task == "regression":
        return np.full(rows, train_truth.mean(), dtype=np.float64)

    if spec.is_single_label:
        shares = np.bincount(train_truth, minlength=len(spec.labels)) / len(train_truth)
    else:
        shares = train_truth.mean(axis=0)
    return np.tile(shares, (rows, 1))


def trivial_answers(scores: Array, spec: Spec) -> Array:
    """The answers to `trivial_scores`: always the mean, or the most frequent label."""
    if spec.task == "regression":
        return scores

    commonest = np.asarray(scores.argmax(axis=1))
    if spec.is_single_label:
        return commonest
    return np.asarray(np.eye(len(spec.labels), dtype=np.int8)[commonest])


def in_words(value: Any, spec: Spec) -> str | list[str] | float:
    """A truth or an answer as the user knows it."""
    if spec.task == "multilabel":
        return [spec.labels[number] for number in np.flatnonzero(value)]
    return spec.labels[value] if spec.labels else float(f"{value:.4g}")
