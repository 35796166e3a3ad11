"""Calibrated logits: the weighted sum of raw outputs that has the least loss on left-out rows."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

from finetide.evaluation.scores import Array, scores_of
from finetide.spec import Spec


def fit_calibration(
    outputs: Sequence[Array], priors: Sequence[Array], truth: Array, spec: Spec
) -> tuple[Array, float]:
    """A weight for each of the outputs, never negative, then for each prior; and the loss.

    An output has a value for each row and label, and a prior for each label.
    """
    shape, rows = outputs[0].shape, len(truth)
    # As in Platt scaling, a label is a little less than certain: else a few rows that are all
    # right would make every score 1.
    if spec.is_single_label:
        targets = np.full(shape, 1 / (rows + 2) / shape[1])
        targets[np.arange(rows), truth] += 1 - 1 / (rows + 2)
    elif spec.labels:
        yes = truth.sum()
        targets = np.where(truth == 1, (yes + 1) / (yes + 2), 1 / (truth.size - yes + 2))
    else:
        targets = truth[:, None].astype(np.float64)
    parts = [*outputs, *priors]
    sizes = np.array([np.sqrt(np.mean(np.square(part))) or 1 for part in parts], np.float64)

    def loss(weights: Array) -> tuple[float, Array]:
        logits = linked(weights / sizes, parts)
        if spec.is_single_label:
            logs = special.log_softmax(logits, 1)
            total, errors = -(targets * logs).sum(), np.exp(logs) - targets
        elif spec.labels:
            total = (np.logaddexp(0, logits) - targets * logits).sum()
            errors = special.expit(logits) - targets
        else:
            errors = logits - targets
            total = np.square(errors).sum() / 2
        return total / rows, np.array([(errors * part).sum() for part in parts]) / sizes / rows

    bounds = [(1e-3, None)] * len(outputs) + [(None, None)] * len(priors)
    best = optimize.minimize(loss, np.full(len(parts), 0.5), jac=True, bounds=bounds, tol=1e-7)
    return best.x / sizes, float(best.fun)


def linked(weights: Array, parts: Sequence[Array]) -> Array:
    return np.asarray(sum(weight * part for weight, part in zip(weights, parts, strict=True)))


def calibrated(scores: Array, truth: Array, spec: Spec) -> Array:
    """Probabilities at the temperature that suits these rows."""
    scores = scores.clip(1e-12, 1 - 1e-12)
    logits = np.log(scores) if spec.is_single_label else special.logit(scores)
    return scores_of(logits * fit_calibration([logits], [], truth, spec)[0], spec)
