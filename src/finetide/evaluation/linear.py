"""A linear model for any task, which gives logits as a transformer's output layer does."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

from finetide.evaluation.scores import Array
from finetide.spec import Spec

ABSENT_LOGIT = -20.0  # the logit of a class that no training row has


@dataclass(frozen=True)
class Linear:
    weight: Array  # [outputs, features]
    bias: Array

    def logits(self, features: Any) -> Array:
        return np.asarray(features @ self.weight.T + self.bias)


def fit_linear(
    features: Any,
    truth: Array,
    spec: Spec,
    inverse_penalty: float,
    balanced: bool,
    classifier: Any = None,
) -> Linear:
    """Fit a logistic regression, or for values a ridge.

    `inverse_penalty` is scikit-learn's C. `classifier` takes the logistic regression's place: it is
    given the features and the classes, and returns a fitted linear model of scikit-learn's.
    """
    if spec.task == "regression":
        ridge = Ridge(1 / inverse_penalty).fit(features, truth)
        return Linear(ridge.coef_.reshape(1, -1), np.reshape(ridge.intercept_, 1))

    fit = classifier or partial(
        _logistic_regression, inverse_penalty=inverse_penalty, balanced=balanced
    )
    layer = Linear(
        weight=np.zeros((len(spec.labels), features.shape[1]), dtype=np.float32),
        bias=np.full(len(spec.labels), ABSENT_LOGIT, dtype=np.float32),
    )
    if spec.task == "multilabel":
        for label, has_label in enumerate(truth.T):
            if has_label.all():
                layer.bias[label] = -ABSENT_LOGIT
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


def _logistic_regression(
    features: Any, classes: Array, inverse_penalty: float, balanced: bool
) -> Any:
    class_weight = "balanced" if balanced else None
    model = LogisticRegression(
        C=inverse_penalty, class_weight=class_weight, solver="newton-cg", tol=3e-4
    )
    with warnings.catch_warnings(action="ignore"):  # of many classes, and slow convergence
        return model.fit(features, classes)
