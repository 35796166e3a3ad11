"""Kernel ridge regression over words and sentence vectors.

Two texts are alike by

    k(a, b) = s · cos(words) + (1 - s) · 1.5 · mean over the encoders of exp(cos(vectors) - 1) + 1

where s is the words' share. On unit vectors, the middle term is a Gaussian kernel, and the last
gives the model a bias. The share and the penalty are chosen on left-out rows.

A row's features are its likeness to a basis of rows, whitened by the basis's own kernel. With all
rows in the basis, a plain ridge on those is exact. With fewer, it is Nyström's approximation
(Williams and Seeger, "Using the Nyström Method to Speed Up Kernel Machines", 2001).
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg

from finetide.evaluation.outlier_score import rows_to_fit, strata_of
from finetide.evaluation.scores import Array
from finetide.models.ridge.examples import Calibration, Examples
from finetide.models.ridge.least_squares import LeastSquares
from finetide.models.ridge.words import NO_BLOCK, Words

PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)
WORD_SHARES = (0.1, 0.35, 0.7)
BASIS_ROWS = 3000
SEARCHED_ROWS = 1200  # that choose the share and the penalty
MAX_WORD_WEIGHTS = 20_000_000  # tokens times outputs, which bounds a model's size
VECTOR_SCALE = 1.5
JITTER = 1e-3  # repeated texts would make the basis's kernel singular


@dataclass(frozen=True)
class Likeness:
    """The kernel's two parts, each as [rows, basis]."""

    by_words: Array
    by_vectors: Array

    def mixed(self, word_share: float) -> Array:
        return word_share * self.by_words + (1 - word_share) * self.by_vectors + 1


@dataclass(frozen=True)
class Kernel:
    words: Words
    centres: list[Array]  # by encoder
    basis_words: Any
    basis_vectors: list[Array]

    @classmethod
    def fit(cls, examples: Examples) -> Self:
        basis = rows_to_fit(strata_of(examples.truth, examples.spec), BASIS_ROWS)
        blocks = np.full(len(examples.truth), NO_BLOCK)
        blocks[: len(examples.blocks)] = examples.blocks
        tokens = [examples.tokens[row] for row in basis]
        most_words = MAX_WORD_WEIGHTS // examples.targets.shape[1]
        words = Words.fit(tokens, blocks[basis], blocks.max() + 1, most_words)

        vectors = [by_row[basis] for by_row in examples.vectors]
        centres = [_unit(by_row).mean(0) for by_row in vectors]
        return cls(words, centres, words.transform(tokens), list(map(_centred, vectors, centres)))

    def features(self, examples: Examples, rows: Array) -> list[Array]:
        """Each encoder's vectors for these rows, centred and of length 1."""
        return list(map(_centred, (by_row[rows] for by_row in examples.vectors), self.centres))

    def likeness(self, examples: Examples, rows: Array, folds: Array | None = None) -> Likeness:
        """With `folds`, the rows are taken to be left out, each with the others of its fold."""
        tokens = [examples.tokens[row] for row in rows]
        if folds is None:
            words = self.words.transform(tokens)
        else:
            words = self.words.transform_left_out(tokens, examples.blocks[rows], folds)
        return self._likeness(words, self.features(examples, rows))

    def own_likeness(self) -> Likeness:
        return self._likeness(self.basis_words, self.basis_vectors)

    def _likeness(self, words: Any, vectors: list[Array]) -> Likeness:
        pairs = zip(vectors, self.basis_vectors, strict=True)
        gaussians = sum(np.exp(rows @ basis.T - 1) for rows, basis in pairs)
        by_vectors = np.asarray(gaussians * VECTOR_SCALE / len(vectors))
        return Likeness((words @ self.basis_words.T).toarray(), by_vectors)


@dataclass(frozen=True)
class Weights:
    """A ridge as a graph applies it."""

    by_token: Array
    by_basis_row: Array  # of exp(cos) with that row's vector, summed over the encoders
    bias: Array


@dataclass(frozen=True)
class Ridge:
    examples: Examples
    kernel: Kernel
    word_share: float
    penalty: float
    cholesky: Array  # the lower factor of the basis's own kernel
    solution: LeastSquares

    @property
    def settings(self) -> tuple[float, float]:
        return self.word_share, self.penalty

    def outputs(self, examples: Examples, rows: Array) -> Array:
        """For rows that it has not learned from."""
        features = self._whitened(self.kernel.likeness(examples, rows))
        return np.asarray(features @ self.solution.weights(self.penalty))

    def left_out(self, rows: Array, blocks: Array) -> Array:
        def as_new(rows: Array, folds: Array) -> Array:
            return self._whitened(self.kernel.likeness(self.examples, rows, folds))

        [outputs] = self.solution.left_out(rows, blocks, [self.penalty], as_new)
        return outputs

    def features(self, rows: Array) -> Array:
        return np.hstack(self.kernel.features(self.examples, rows))

    def weights(self) -> Weights:
        weights = self.solution.weights(self.penalty)
        dual = linalg.solve_triangular(self.cholesky, weights, lower=True, trans="T")
        by_token = self.word_share * (self.kernel.basis_words.T @ dual)
        vector_share = (1 - self.word_share) * VECTOR_SCALE / np.e / len(self.kernel.centres)
        return Weights(by_token, vector_share * dual, dual.sum(0))

    def _whitened(self, likeness: Likeness) -> Array:
        return _whiten(self.cholesky, likeness.mixed(self.word_share))


def fit(examples: Examples, settings: tuple[float, float] | None = None) -> Ridge:
    """`settings` are the words' share and the penalty. By default, the best ones."""
    word_share, penalty = settings or _best_settings(examples.only(examples.some(SEARCHED_ROWS)))
    kernel = Kernel.fit(examples)
    cholesky = _cholesky(kernel.own_likeness().mixed(word_share))

    def features(rows: Array) -> Array:
        return _whiten(cholesky, kernel.likeness(examples, rows).mixed(word_share))

    solution = LeastSquares.fit(features, examples.targets)
    return Ridge(examples, kernel, word_share, penalty, cholesky, solution)


def _best_settings(examples: Examples) -> tuple[float, float]:
    """Those whose left-out outputs have the least loss, once they are calibrated."""
    kernel = Kernel.fit(examples)
    own_likeness = kernel.own_likeness()
    likeness = kernel.likeness(examples, np.arange(len(examples.truth)))
    labelled = np.arange(len(examples.blocks))

    losses = {}
    for share in WORD_SHARES:
        features = _whiten(_cholesky(own_likeness.mixed(share)), likeness.mixed(share))
        solution = LeastSquares.fit(features.__getitem__, examples.targets)
        by_penalty = solution.left_out(labelled, examples.blocks, PENALTIES)
        for penalty, outputs in zip(PENALTIES, by_penalty, strict=True):
            losses[share, penalty] = Calibration.fit(examples, labelled, outputs).loss
    return min(losses, key=losses.__getitem__)


def _centred(vectors: Array, centre: Array) -> Array:
    """Sentence vectors all point much the same way, and what tells them apart is the rest."""
    return _unit(_unit(vectors) - centre)


def _unit(vectors: Array) -> Array:
    vectors = vectors.astype(np.float64)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))


def _cholesky(kernel: Array) -> Array:
    kernel[np.diag_indices_from(kernel)] += JITTER
    return np.asarray(linalg.cholesky(kernel, lower=True, overwrite_a=True))


def _whiten(cholesky: Array, likeness: Array) -> Array:
    """Features whose dot products are the kernel."""
    return np.asarray(linalg.solve_triangular(cholesky, likeness.T, lower=True, overwrite_b=True).T)
