"""Ridge regression, with the exact answer that each row would get from a fit without its block.

For features X, targets Y and a penalty λ, the weights are W = (XᵀX + λI)⁻¹ XᵀY. With the
eigendecomposition XᵀX = Q Λ Qᵀ, that is Q (Λ + λI)⁻¹ Qᵀ XᵀY, so one decomposition serves every
penalty (Rifkin and Lippert, "Notes on Regularized Least Squares", 2007).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from finetide.evaluation.scores import Array

CHUNK_ROWS = 1500  # whose features are in memory at once


@dataclass(frozen=True)
class LeastSquares:
    features: Callable[[Array], Array]  # of the rows with these numbers
    targets: Any  # Y, as a sparse [rows, outputs]
    eigenvalues: Array  # Λ
    eigenvectors: Array  # Q
    projected_targets: Array  # Qᵀ XᵀY

    @classmethod
    def fit(cls, features: Callable[[Array], Array], targets: Any) -> Self:
        targets = sparse.csr_array(targets)
        rows = np.arange(targets.shape[0])
        gram = np.zeros(())  # XᵀX
        covariance = np.zeros(())  # XᵀY
        for chunk in np.array_split(rows, -(-len(rows) // CHUNK_ROWS)):
            part = features(chunk)
            gram = gram + part.T @ part
            covariance = covariance + (targets[chunk].T @ part).T

        eigenvalues, eigenvectors = linalg.eigh(gram, overwrite_a=True, driver="evd")
        projected_targets = eigenvectors.T @ covariance
        return cls(features, targets, eigenvalues.clip(0), eigenvectors, projected_targets)

    def weights(self, penalty: float) -> Array:
        shrunk = self.projected_targets / (self.eigenvalues + penalty)[:, None]
        return np.asarray(self.eigenvectors @ shrunk)

    def left_out(
        self,
        rows: Array,
        blocks: Array,
        penalties: Sequence[float],
        as_new: Callable[[Array, Array], Array] | None = None,
    ) -> list[Array]:
        """For each penalty, each row's outputs from a fit without the rows of its block.

        `blocks` has a number for each of these rows, and a block must be whole.
        `as_new(rows, blocks)` gives the features that rows are scored by, where those differ
        from the ones that they were learned by.
        """
        shape = (len(rows), self.targets.shape[1])
        outputs = [np.empty(shape, np.float32) for _ in penalties]
        for places in _chunks_of_whole_blocks(blocks):
            learned = self.features(rows[places]) @ self.eigenvectors
            scored = as_new(rows[places], blocks[places]) @ self.eigenvectors if as_new else learned
            targets = self.targets[rows[places]].toarray()
            for output, penalty in zip(outputs, penalties, strict=True):
                scale = (self.eigenvalues + penalty) ** -0.5
                weights = self.projected_targets * scale[:, None]
                output[places] = _leave_blocks_out(
                    learned * scale, scored * scale, targets, weights, blocks[places]
                )
        return outputs


def left_out_by_kernel(kernel: Array, targets: Array, blocks: Array, penalty: float) -> Array:
    """The same from the kernel among few rows, which is quicker where only one penalty is tried.

    With A = (K + λI)⁻¹, a block b that is left out has the errors (A_bb)⁻¹ (A Y)_b.
    `blocks` has a number for each of the first rows, which are those that get outputs.
    """
    inverse = linalg.inv(kernel + penalty * np.eye(len(kernel)), assume_a="pos")
    dual = inverse @ targets
    errors = dual / np.diag(inverse)[:, None]
    for block in np.flatnonzero(np.bincount(blocks) > 1):
        rows = np.flatnonzero(blocks == block)
        errors[rows] = np.linalg.solve(inverse[np.ix_(rows, rows)], dual[rows])
    return np.asarray(targets - errors)[: len(blocks)]


def _leave_blocks_out(
    whitened: Array, scored: Array, targets: Array, weights: Array, blocks: Array
) -> Array:
    """The outputs for the `scored` features, with each block taken out of the fit in turn.

    In whitened features Z = X Q (Λ + λI)^-½, a block with the residuals E has the errors
    (I - Z Zᵀ)⁻¹ E once it is left out, and leaving it out lowers the weights by Zᵀ times those.
    For a block of one row, the error is e / (1 - h), where h = z zᵀ is the row's leverage.
    """
    residuals = targets - whitened @ weights
    leverage = np.einsum("ij,ij->i", whitened, whitened)
    errors = residuals / (1 - leverage)[:, None]
    falls = errors * np.einsum("ij,ij->i", scored, whitened)[:, None]

    _, starts, sizes = np.unique(blocks, return_index=True, return_counts=True)
    for start, size in zip(starts[sizes > 1], sizes[sizes > 1], strict=True):
        block = slice(start, start + size)
        falls[block] = scored[block] @ _fall_in_weights(whitened[block], residuals[block])
    return np.asarray(scored @ weights - falls)


def _fall_in_weights(whitened: Array, residuals: Array) -> Array:
    """Zᵀ (I - Z Zᵀ)⁻¹ E, which equals (I - ZᵀZ)⁻¹ Zᵀ E. The smaller system is solved."""
    rows, width = whitened.shape
    if rows <= width:
        errors = np.linalg.solve(np.eye(rows) - whitened @ whitened.T, residuals)
        return np.asarray(whitened.T @ errors)
    return np.linalg.solve(np.eye(width) - whitened.T @ whitened, whitened.T @ residuals)


def _chunks_of_whole_blocks(blocks: Array) -> Iterator[Array]:
    """The rows' places, sorted by block, and cut only between blocks."""
    order = np.argsort(blocks, kind="stable")
    in_order = blocks[order]
    cuts = np.searchsorted(in_order, in_order[CHUNK_ROWS::CHUNK_ROWS])
    return filter(len, np.split(order, cuts))
