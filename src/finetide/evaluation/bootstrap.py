"""A metric on thousands of resamples of the rows at once.

scikit-learn takes milliseconds a resample, so here the same metrics come from weighted counts.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats

from finetide.evaluation.metrics import Array, are_right
from finetide.spec import Spec

RESAMPLES = 2000
_CELLS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Evidence:
    """Two models' answers for the same rows, in the terms of one spec."""

    spec: Spec
    truth: Array
    challenger: Array
    champion: Array


def resampled(
    metric: str, truth: Array, answers: Array, spec: Spec, resamples: int = RESAMPLES
) -> Array:
    """The metric on each resample. The seed is fixed, so models on the same rows are paired."""
    rng, rows = np.random.default_rng(0), len(truth)
    at_once = max(_CELLS_AT_ONCE // max(rows, len(spec.labels)), 1)
    sizes = [min(at_once, resamples - done) for done in range(0, resamples, at_once)]
    draws = (rng.integers(rows, size=(size, rows)) for size in sizes)
    return np.concatenate([on_draws(metric, truth, answers, spec, draw) for draw in draws])


def on_all_rows(metric: str, truth: Array, answers: Array, spec: Spec) -> float:
    return float(on_draws(metric, truth, answers, spec, np.arange(len(truth))[None])[0])


def on_draws(metric: str, truth: Array, answers: Array, spec: Spec, draws: Array) -> Array:
    """The metric for each list of row numbers. A class number of -1 is an answer outside `spec`."""
    if spec.task == "regression":
        return _correlation(truth[draws], answers[draws], ranks=metric == "spearman")
    rows = draws.shape[1]
    if metric == "accuracy" or (metric == "micro_f1" and spec.is_single_label):
        return np.asarray(are_right(truth, answers)[draws].mean(axis=1))
    weights = np.stack([np.bincount(draw, minlength=len(truth)) for draw in draws])
    is_true, is_said = _indicators(truth, spec), _indicators(answers, spec)
    hits, true, said = weights @ is_true.multiply(is_said), weights @ is_true, weights @ is_said

    if metric == "mcc":
        if not spec.is_single_label:  # every label of every row is one yes-or-no answer
            rows *= len(spec.labels)
            hits, true, said = (part.sum(1, keepdims=True) for part in (hits, true, said))
            hits = np.hstack([hits, rows - true - said + hits])
            true, said = np.hstack([true, rows - true]), np.hstack([said, rows - said])
        covariance = hits.sum(1) * rows - (true * said).sum(1)
        outside = rows - said.sum(1)
        spread = (rows**2 - (true**2).sum(1)) * (rows**2 - (said**2).sum(1) - outside**2)
        return _ratio(covariance, np.sqrt(spread))
    f1 = _ratio(2 * hits, true + said)
    if metric == "f1" and spec.positive_index is not None:
        return f1[:, spec.positive_index]
    if spec.is_single_label or metric == "macro_f1":
        return _ratio(f1.sum(1), (true > 0).sum(1))
    return _ratio(2 * hits.sum(1), (true + said).sum(1))


def _indicators(labels: Array, spec: Spec) -> sparse.csr_array:
    if not spec.is_single_label:
        return sparse.csr_array(labels, dtype=np.float64)
    known = np.flatnonzero(labels >= 0)
    shape = (len(labels), len(spec.labels))
    return sparse.csr_array((np.ones(len(known)), (known, labels[known])), shape=shape)


def _correlation(first: Array, second: Array, ranks: bool) -> Array:
    def centred(values: Array) -> Array:
        values = stats.rankdata(values, axis=1) if ranks else values.astype(np.float64)
        values = values - values[:, :1]  # a constant becomes exactly 0
        return np.asarray(values - values.mean(axis=1, keepdims=True))

    first, second = centred(first), centred(second)
    return _ratio((first * second).sum(1), np.sqrt((first**2).sum(1) * (second**2).sum(1)))


def _ratio(above: Array, below: Array) -> Array:
    return np.asarray(np.divide(above, below, out=np.zeros(above.shape), where=below > 0))
