"""Calibration: turning a model's raw outputs into logits whose probabilities can be believed."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

from finetide.evaluation.scores import Array
from finetide.spec import Spec

LEAST_WEIGHT = 1e-3  # of an output: a negative one would turn the model's answers around


def fit_calibration(
    outputs: Sequence[Array], priors: Sequence[Array], truth: Array, spec: Spec
) -> tuple[Array, float]:
    """A weight for each of the outputs and then for each prior, and the mean loss with them.

    An output has a value for each row and label, and a prior one for each label. The logits are

        z = Σ w · output + Σ v · prior,  with every w positive,

    and the weights minimise the cross-entropy of z, or a regression's squared error. The rows must
    be ones that the model did not learn from. With one output, 1 / w is the temperature of Guo et
    al. ("On Calibration of Modern Neural Networks", 2017).
    """
    rows = len(truth)
    targets = _targets(truth, outputs[0].shape, spec)
    parts = [*outputs, *priors]
    # The optimiser works on parts of one size, so that one tolerance suits them all.
    sizes = np.array([np.sqrt(np.mean(np.square(part))) or 1 for part in parts], np.float64)

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        loss, residuals = _loss_and_residuals(
            calibrated_logits(weights / sizes, parts), targets, spec
        )
        gradient = np.array([(residuals * part).sum() for part in parts]) / sizes
        return loss / rows, gradient / rows

    start = np.full(len(parts), 0.5)
    bounds = [(LEAST_WEIGHT, None)] * len(outputs) + [(None, None)] * len(priors)
    best = optimize.minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-7)
    return best.x / sizes, float(best.fun)


def calibrated_logits(weights: Array, parts: Sequence[Array]) -> Array:
    """The calibrated logits of some outputs and priors, in the order in which they were fitted."""
    return np.asarray(sum(weight * part for weight, part in zip(weights, parts, strict=True)))


def _targets(truth: Array, shape: tuple[int, ...], spec: Spec) -> Array:
    """Labels that are a little less than certain, or a few right rows would make every score 1.

    Among P positives and N negatives, they are (P + 1) / (P + 2) and 1 / (N + 2) (Platt,
    "Probabilistic Outputs for Support Vector Machines", 1999). A single label among n rows
    likewise shares 1 / (n + 2) out among all classes.
    """
    if not spec.labels:
        return np.asarray(truth[:, None], np.float64)

    if spec.is_single_label:
        rows, classes = shape
        doubt = 1 / (rows + 2)
        targets = np.full(shape, doubt / classes)
        targets[np.arange(rows), truth] += 1 - doubt
        return targets

    positives = truth.sum()
    negatives = truth.size - positives
    if_positive = (positives + 1) / (positives + 2)
    if_negative = 1 / (negatives + 2)
    return np.asarray(np.where(truth == 1, if_positive, if_negative))


def _loss_and_residuals(logits: Array, targets: Array, spec: Spec) -> tuple[float, Array]:
    """The summed loss, and its derivative by the logits, which is scores - targets in each case."""
    if spec.is_single_label:
        log_scores = special.log_softmax(logits, axis=1)
        return -(targets * log_scores).sum(), np.exp(log_scores) - targets

    if spec.labels:
        loss = (np.logaddexp(0, logits) - targets * logits).sum()
        return loss, special.expit(logits) - targets

    residuals = logits - targets
    return np.square(residuals).sum() / 2, residuals
