"""From logits to scores, and from scores to answers.

Truth and answers are class numbers, values, or for multi-label a row of 0 and 1 each.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetide.spec import Spec

Array = NDArray[Any]


def scores_of(logits: Array, spec: Spec) -> Array:
    """Probabilities by label, or for regression the values."""
    logits = logits.astype(np.float64)
    if spec.task == "regression":
        return logits[:, 0]
    total = np.logaddexp.reduce(logits, 1, keepdims=True) if spec.is_single_label else None
    return np.asarray(np.exp(logits - (np.logaddexp(logits, 0) if total is None else total)))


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


def marks_of(answers: Array, spec: Spec) -> Array:
    """Answers or truth as a yes or no for each label. A value has the one column, of yes."""
    if spec.task == "regression":
        return np.ones((len(answers), 1), bool)
    is_marked = answers[:, None] == np.arange(len(spec.labels)) if spec.is_single_label else answers
    return np.asarray(is_marked, bool)


def are_right(truth: Array, answers: Array) -> Array:
    return np.asarray((truth == answers).reshape(len(truth), -1).all(axis=1))


def confidence_of(scores: Array, answers: Array, spec: Spec) -> Array:
    """How likely the scores make it that a row's answer is wholly right."""
    if spec.is_single_label:
        return np.asarray(scores[np.arange(len(scores)), answers])
    return np.asarray(np.where(answers == 1, scores, 1 - scores).prod(axis=1))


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


def in_words(value: Any, spec: Spec) -> str | list[str] | float:
    """A truth or an answer as the user knows it."""
    if spec.task == "multilabel":
        return [spec.labels[index] for index in np.flatnonzero(value)]
    return spec.labels[value] if spec.labels else float(f"{value:.4g}")
