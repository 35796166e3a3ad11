"""A metric on thousands of resamples of the rows."""

from dataclasses import dataclass

import numpy as np

from finetide.evaluation.metrics import weighted
from finetide.evaluation.scores import Array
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
    counts = (np.stack([np.bincount(one, minlength=rows) for one in draw]) for draw in draws)
    return np.concatenate([weighted(metric, truth, answers, spec, one) for one in counts])
