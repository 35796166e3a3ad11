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

    def left_out(self, rows: Array, blocks: Array, penalties: Sequence[float]) -> list[Array]:
        """For each penalty. `blocks` has a number for each of these rows; a block must be whole."""
        found = [np.empty((len(rows), self.targets.shape[1]), np.float32) for _ in penalties]
        for places in _whole_blocks(blocks):
            turned = self.features(rows[places]) @ self.directions
            targets = self.targets[rows[places]].toarray()
            _, starts, sizes = np.unique(blocks[places], return_index=True, return_counts=True)
            for answers, penalty in zip(found, penalties, strict=True):
                scale = (self.spreads + penalty) ** -0.5
                white = turned * scale
                residuals = targets - white @ (self.moments * scale[:, None])
                errors = residuals / (1 - np.einsum("ij,ij->i", white, white))[:, None]
                for start, size in zip(starts[sizes > 1], sizes[sizes > 1], strict=True):
                    block = slice(start, start + size)
                    errors[block] = _without(white[block], residuals[block])
                answers[places] = targets - errors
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
