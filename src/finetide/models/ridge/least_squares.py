"""Ridge regression, with the exact answer that each row would get from a fit without its block."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from finetide.evaluation.scores import Array

CHUNK_ROWS = 1500


@dataclass(frozen=True)
class LeastSquares:
    """One eigendecomposition serves every penalty. No more than a chunk of rows is in memory."""

    features: Callable[[Array], Array]  # of the rows with these numbers
    targets: Any  # sparse, [rows, outputs]
    spreads: Array
    directions: Array
    moments: Array  # of the targets, along the directions

    @classmethod
    def of(cls, features: Callable[[Array], Array], targets: Any) -> "LeastSquares":
        rows, targets = np.arange(targets.shape[0]), sparse.csr_array(targets)
        gram, moments = np.zeros(()), np.zeros(())
        for chunk in np.array_split(rows, -(-len(rows) // CHUNK_ROWS)):
            part = features(chunk)
            gram, moments = gram + part.T @ part, moments + (targets[chunk].T @ part).T
        spreads, directions = linalg.eigh(gram, overwrite_a=True, driver="evd")
        return cls(features, targets, spreads.clip(0), directions, directions.T @ moments)

    def weights(self, penalty: float) -> Array:
        return np.asarray(self.directions @ (self.moments / (self.spreads + penalty)[:, None]))

    def left_out(
        self,
        rows: Array,
        blocks: Array,
        penalties: Sequence[float],
        as_new: Callable[[Array, Array], Array] | None = None,
    ) -> list[Array]:
        """For each penalty. `blocks` has a number for each of these rows; a block must be whole.

        `as_new(rows, blocks)` gives the features that rows are scored by, where those differ
        from the ones that they were learned by.
        """
        found = [np.empty((len(rows), self.targets.shape[1]), np.float32) for _ in penalties]
        for places in _whole_blocks(blocks):
            turned = self.features(rows[places]) @ self.directions
            asked = as_new(rows[places], blocks[places]) @ self.directions if as_new else turned
            targets = self.targets[rows[places]].toarray()
            _, starts, sizes = np.unique(blocks[places], return_index=True, return_counts=True)
            for answers, penalty in zip(found, penalties, strict=True):
                scale = (self.spreads + penalty) ** -0.5
                white, asked_white = turned * scale, asked * scale
                weights = self.moments * scale[:, None]
                residuals = targets - white @ weights
                # Taking rows out lowers the weights by `white.T @ errors`.
                errors = residuals / (1 - np.einsum("ij,ij->i", white, white))[:, None]
                falls = errors * np.einsum("ij,ij->i", asked_white, white)[:, None]
                for start, size in zip(starts[sizes > 1], sizes[sizes > 1], strict=True):
                    block = slice(start, start + size)
                    change = white[block].T @ _without(white[block], residuals[block])
                    falls[block] = asked_white[block] @ change
                answers[places] = asked_white @ weights - falls
        return found


def _without(white: Array, residuals: Array) -> Array:
    """A block's errors once it is taken out, by the smaller of two equal forms."""
    rows, width = white.shape
    if rows <= width:
        return np.linalg.solve(np.eye(rows) - white @ white.T, residuals)
    change = np.linalg.solve(np.eye(width) - white.T @ white, white.T @ residuals)
    return np.asarray(residuals + white @ change)


def _whole_blocks(blocks: Array) -> Iterator[Array]:
    order = np.argsort(blocks, kind="stable")
    ends = np.searchsorted(blocks[order], blocks[order][CHUNK_ROWS::CHUNK_ROWS])
    return filter(len, np.split(order, ends))
