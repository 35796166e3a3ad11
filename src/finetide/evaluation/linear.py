"""A linear output layer for any task, in the form that a transformer's has."""

import math
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold

from finetide.evaluation.metrics import loss_of
from finetide.evaluation.scores import Array, scores_of
from finetide.spec import Spec

NEVER = -20.0  # the logit of a class that no training row has
INVERSE_PENALTIES = (0.02, 0.1, 0.5, 2.5)  # scikit-learn's C, for features of an encoder's size


@dataclass(frozen=True)
class Linear:
    weight: Array  # [outputs, features]
    bias: Array

    def logits(self, features: Any) -> Array:
        return np.asarray(features @ self.weight.T + self.bias)


def fit_linear(
    features: Any, truth: Array, spec: Spec, c: float, balanced: bool, instead: Any = None
) -> Linear:
    """Fit a logistic regression, or for values a ridge.

    `c` is the inverse of the penalty on large weights. `instead` fits another linear classifier,
    given the features and the classes.
    """
    if spec.task == "regression":
        ridge = Ridge(1 / c).fit(features, truth)
        return Linear(ridge.coef_.reshape(1, -1), np.reshape(ridge.intercept_, 1))

    fit = instead or partial(_logistic_regression, c=c, balanced=balanced)
    layer = Linear(
        weight=np.zeros((len(spec.labels), features.shape[1]), dtype=np.float32),
        bias=np.full(len(spec.labels), NEVER, dtype=np.float32),
    )
    if spec.task == "multilabel":
        for label, has_label in enumerate(truth.T):
            if has_label.all():
                layer.bias[label] = -NEVER
            elif has_label.any():
                model = fit(features, has_label)
                layer.weight[label] = model.coef_[0]
                layer.bias[label] = model.intercept_[0]
        return layer

    present = np.unique(truth)
    if len(present) == 1:
        layer.bias[present] = 0
        return layer

    # For two classes scikit-learn gives one logit z, and the softmax of (-z/2, z/2) is its sigmoid.
    model = fit(features, truth)
    factors = np.array([-0.5, 0.5]) if len(present) == 2 else np.ones(len(present))
    layer.weight[present] = factors[:, None] * model.coef_
    layer.bias[present] = factors * model.intercept_
    return layer


def _logistic_regression(features: Any, classes: Array, c: float, balanced: bool) -> Any:
    class_weight = "balanced" if balanced else None
    model = LogisticRegression(C=c, class_weight=class_weight, solver="newton-cg", tol=3e-4)
    with warnings.catch_warnings(action="ignore"):  # of many classes, and slow convergence
        return model.fit(features, classes)


def best_penalty(
    features: Array, truth: Array, spec: Spec, balanced: bool, held_out: int = 0
) -> tuple[float, Array]:
    """The `c` with least loss on the last `held_out` rows, else over folds; and its logits."""
    rows = np.arange(len(truth))
    parts = [(rows[:-held_out], rows[-held_out:])]
    if not held_out:
        parts = list(KFold(min(4, len(rows)), shuffle=True, random_state=0).split(rows))
    least, best = math.inf, (INVERSE_PENALTIES[0], np.empty(0))
    for c in INVERSE_PENALTIES:
        logits = np.zeros((len(rows), len(spec.labels) or 1))
        for known, unknown in parts:
            linear = fit_linear(features[known], truth[known], spec, c, balanced)
            logits[unknown] = linear.logits(features[unknown])
        loss = loss_of(truth[-held_out:], scores_of(logits[-held_out:], spec), spec)
        if loss >= least:
            break
        least, best = loss, (c, logits[-held_out:])
    return best
