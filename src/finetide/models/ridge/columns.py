"""The columns beside the text, as more terms of the ridge's kernel.

Each value has a position. A number's is its rank among the labelled rows, from 0 to 1, so that
units and outliers do not matter. A category's is its code, which lies far from any other. By one
column, two rows are then alike by

    weight · exp(-3 · |the distance between their positions|)

A column's weight is 0 unless it lowers the loss on left-out rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from finetide.data.beside import Columns
from finetide.evaluation.scores import Array
from finetide.spec import Spec

STEEPNESS = 3.0
FAR = 10.0  # a distance at which the likeness is as good as 0
MISSING = -FAR  # the position of a missing value
QUANTILES = 64  # of a number, which its rank is counted among
WEIGHTS = (0.1, 0.5)
LEAST_GAIN = 0.005  # of the left-out loss


@dataclass(frozen=True)
class ColumnKernel:
    index: int  # among the spec's columns
    weight: float
    quantiles: Array | None  # a category has none
    basis: Array  # the positions of the basis's rows

    @classmethod
    def fit(cls, spec: Spec, basis: Columns, index: int, weight: float) -> Self:
        values = basis[:, index]
        known = values[~np.isnan(values)]
        quantiles = None
        if list((spec.columns or {}).values())[index] == "number":
            levels = (np.arange(QUANTILES) + 0.5) / QUANTILES
            quantiles = np.quantile(known if len(known) else [0.0], levels)
        return cls(index, weight, quantiles, _positions(values, quantiles))

    def likeness(self, columns: Columns) -> Array:
        """As [rows, basis]."""
        return self._likeness(_positions(columns[:, self.index], self.quantiles))

    def own_likeness(self) -> Array:
        return self._likeness(self.basis)

    def _likeness(self, positions: Array) -> Array:
        distances = np.abs(positions[:, None] - self.basis).clip(max=FAR)
        return np.asarray(self.weight * np.exp(-STEEPNESS * distances))


def _positions(values: Array, quantiles: Array | None) -> Array:
    positions = values
    if quantiles is not None:
        below = np.searchsorted(quantiles, values, "left")
        up_to = np.searchsorted(quantiles, values, "right")
        positions = (below + up_to) / (2 * len(quantiles))
    return np.where(np.isnan(values), MISSING, positions)


def best_weights(by_text: Array, by_column: list[Array], loss: Callable[[Array], float]) -> Array:
    """Each column's weight, given the kernels among the labelled rows and the loss of a kernel.

    Columns join one at a time, the most promising first, and only as far as each lowers the loss.
    """
    weights = np.zeros(len(by_column))
    kernel = by_text
    least_loss = loss(kernel)
    for index in _promising(by_text, by_column, loss, least_loss):
        for weight in WEIGHTS:
            tried = kernel + (weight - weights[index]) * by_column[index]
            tried_loss = loss(tried)
            if tried_loss > least_loss * (1 - LEAST_GAIN):
                break
            kernel = tried
            least_loss = tried_loss
            weights[index] = weight
    return weights


def _promising(
    by_text: Array, by_column: list[Array], loss: Callable[[Array], float], text_loss: float
) -> Iterator[int]:
    """The columns that help the text at all, the best first."""
    losses = [loss(by_text + WEIGHTS[0] * likeness) for likeness in by_column]
    return (int(index) for index in np.argsort(losses) if losses[index] < text_loss)
