"""Kernel ridge regression over words and sentence vectors.

Two texts are alike by

    k(a, b) = s · cos(words) + (1 - s) · 1.5 · mean over the encoders of exp(cos(vectors) - 1) + 1

where s is the words' share. On unit vectors, the middle term is a Gaussian kernel, and the last
gives the model a bias. The share and the penalty are chosen on left-out rows.
Each column beside the text adds a term of its own, which `columns.py` has.

A row's features are its likeness to a basis of rows, whitened by the basis's own kernel. With all
rows in the basis, a plain ridge on those is exact. With fewer, it is Nyström's approximation
(Williams and Seeger, "Using the Nyström Method to Speed Up Kernel Machines", 2001).
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg

from finetide.evaluation.outlier_score import rows_to_fit, strata_of
from finetide.evaluation.scores import Array
from finetide.models.ridge.columns import ColumnKernel, best_weights
from finetide.models.ridge.examples import Calibration, Examples
from finetide.models.ridge.least_squares import LeastSquares, left_out_by_kernel
from finetide.models.ridge.words import NO_BLOCK, Words

PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)
WORD_SHARES = (0.1, 0.35, 0.7)
BASIS_ROWS = 3000
SEARCHED_ROWS = 1200  # that choose the share and the penalty
MAX_WORD_WEIGHTS = 20_000_000  # tokens times outputs, which bounds a model's size
VECTOR_SCALE = 1.5
JITTER = 1e-3  # repeated texts would make the basis's kernel singular


class Settings(NamedTuple):
    word_share: float
    penalty: float
    column_weights: tuple[float, ...] = ()  # in the order of the spec's columns


@dataclass(frozen=True)
class Likeness:
    """The kernel's parts, each as [rows, basis]."""

    by_words: Array
    by_vectors: Array
    by_columns: Array | float

    def mixed(self, word_share: float) -> Array:
        by_text = word_share * self.by_words + (1 - word_share) * self.by_vectors
        return by_text + self.by_columns + 1


@dataclass(frozen=True)
class Kernel:
    words: Words
    centres: list[Array]  # by encoder
    basis_words: Any
    basis_vectors: list[Array]
    columns: list[ColumnKernel]  # those that are used

    @classmethod
    def fit(
        cls,
        examples: Examples,
        column_weights: tuple[float, ...] = (),
        basis_rows: int | None = None,
    ) -> Self:
        # People's rows are strata of their own, so that a machine's do not crowd them out.
        strata = 2 * strata_of(examples.truth, examples.spec) + examples.is_trusted
        basis = rows_to_fit(strata, basis_rows or BASIS_ROWS)
        blocks = np.full(len(examples.truth), NO_BLOCK)
        blocks[: len(examples.blocks)] = examples.blocks
        tokens = [examples.tokens[row] for row in basis]
        most_words = MAX_WORD_WEIGHTS // examples.targets.shape[1]
        words = Words.fit(tokens, blocks[basis], blocks.max() + 1, most_words)

        vectors = [by_row[basis] for by_row in examples.vectors]
        centres = [_unit(by_row).mean(0) for by_row in vectors]
        basis_vectors = list(map(_centred, vectors, centres))

        columns = []
        if examples.columns is not None:
            columns = [
                ColumnKernel.fit(examples.spec, examples.columns[basis], index, weight)
                for index, weight in enumerate(column_weights)
                if weight
            ]
        return cls(words, centres, words.transform(tokens), basis_vectors, columns)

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
        by_columns = []
        if self.columns:
            assert examples.columns is not None
            by_columns = [column.likeness(examples.columns[rows]) for column in self.columns]
        return self._likeness(words, self.features(examples, rows), by_columns)

    def own_likeness(self) -> Likeness:
        by_columns = [column.own_likeness() for column in self.columns]
        return self._likeness(self.basis_words, self.basis_vectors, by_columns)

    def _likeness(self, words: Any, vectors: list[Array], by_columns: list[Array]) -> Likeness:
        pairs = zip(vectors, self.basis_vectors, strict=True)
        gaussians = sum(np.exp(rows @ basis.T - 1) for rows, basis in pairs)
        by_vectors = np.asarray(gaussians * VECTOR_SCALE / len(vectors))
        return Likeness((words @ self.basis_words.T).toarray(), by_vectors, sum(by_columns))


@dataclass(frozen=True)
class Weights:
    """A ridge as a graph applies it."""

    by_token: Array
    by_vectors: Array  # of exp(cos) with each basis row's vector, summed over the encoders
    by_columns: Array  # of the likeness to each basis row, summed over the columns
    bias: Array


@dataclass(frozen=True)
class Ridge:
    examples: Examples
    kernel: Kernel
    settings: Settings
    cholesky: Array  # the lower factor of the basis's own kernel
    solution: LeastSquares

    def outputs(self, examples: Examples, rows: Array) -> Array:
        """For rows that it has not learned from."""
        features = self._whitened(self.kernel.likeness(examples, rows))
        return np.asarray(features @ self.solution.weights(self.settings.penalty))

    def left_out(self, rows: Array, blocks: Array) -> Array:
        def as_new(rows: Array, folds: Array) -> Array:
            return self._whitened(self.kernel.likeness(self.examples, rows, folds))

        [outputs] = self.solution.left_out(rows, blocks, [self.settings.penalty], as_new)
        return outputs

    def features(self, rows: Array) -> Array:
        return np.hstack(self.kernel.features(self.examples, rows))

    def weights(self) -> Weights:
        weights = self.solution.weights(self.settings.penalty)
        dual = linalg.solve_triangular(self.cholesky, weights, lower=True, trans="T")
        word_share = self.settings.word_share
        by_token = word_share * (self.kernel.basis_words.T @ dual)
        vector_share = (1 - word_share) * VECTOR_SCALE * np.exp(-1) / len(self.kernel.centres)
        return Weights(by_token, vector_share * dual, dual, dual.sum(0))

    def _whitened(self, likeness: Likeness) -> Array:
        return _whiten(self.cholesky, likeness.mixed(self.settings.word_share))


def fit(examples: Examples, settings: Settings | None = None) -> Ridge:
    """By default with the best settings."""
    settings = settings or best_settings(examples)
    return fit_with(Kernel.fit(examples, settings.column_weights), examples, settings)


def fit_with(
    kernel: Kernel, examples: Examples, settings: Settings, only_people: bool = False
) -> Ridge:
    """With `only_people`, it learns nothing from a machine's rows, and still scores them."""
    cholesky = _cholesky(kernel.own_likeness().mixed(settings.word_share))

    def features(rows: Array) -> Array:
        teaches = examples.is_trusted[rows] if only_people else np.ones(len(rows), bool)
        whitened = np.zeros((len(rows), len(cholesky)))
        if teaches.any():
            likeness = kernel.likeness(examples, rows[teaches])
            whitened[teaches] = _whiten(cholesky, likeness.mixed(settings.word_share))
        return whitened

    return Ridge(examples, kernel, settings, cholesky, LeastSquares.fit(features, examples.targets))


def best_settings(examples: Examples, column_weights: tuple[float, ...] | None = None) -> Settings:
    """Those whose left-out outputs have the least loss, once they are calibrated.

    Every label is taken to be true. The columns' weights are chosen last, unless they are given.
    """
    examples = replace(examples.only(examples.some(SEARCHED_ROWS)), machine=None)
    kernel = Kernel.fit(examples, column_weights or (), basis_rows=len(examples.truth))
    likeness = kernel.own_likeness()
    labelled = np.arange(len(examples.blocks))

    losses = {}
    for share in WORD_SHARES:
        features = _cholesky(likeness.mixed(share))
        solution = LeastSquares.fit(features.__getitem__, examples.targets)
        by_penalty = solution.left_out(labelled, examples.blocks, PENALTIES)
        for penalty, outputs in zip(PENALTIES, by_penalty, strict=True):
            losses[share, penalty] = Calibration.fit(examples, labelled, outputs).loss
    share, penalty = min(losses, key=losses.__getitem__)

    if column_weights is None:
        column_weights = _best_column_weights(examples, likeness.mixed(share), penalty)
    return Settings(share, penalty, column_weights)


def _best_column_weights(examples: Examples, by_text: Array, penalty: float) -> tuple[float, ...]:
    """`by_text` is the kernel among all the examples."""
    if examples.columns is None:
        return ()
    labelled = np.arange(len(examples.blocks))
    targets = examples.targets.toarray()

    def loss(kernel: Array) -> float:
        outputs = left_out_by_kernel(kernel, targets, examples.blocks, penalty)
        return Calibration.fit(examples, labelled, outputs).loss

    by_column = [
        ColumnKernel.fit(examples.spec, examples.columns, index, weight=1).own_likeness()
        for index in range(examples.columns.shape[1])
    ]
    return tuple(best_weights(by_text, by_column, loss).tolist())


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
