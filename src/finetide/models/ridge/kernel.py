"""Kernel ridge over words and sentence vectors, with its settings chosen on left-out rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from finetide.evaluation.calibration import fit_calibration, linked
from finetide.evaluation.outlier_score import groups_of, rows_to_fit
from finetide.evaluation.scores import Array
from finetide.models.ridge.least_squares import LeastSquares
from finetide.models.ridge.tokens import Tokens
from finetide.models.ridge.words import NO_BLOCK, Words
from finetide.spec import Spec

PENALTIES, WORD_SHARES = (0.03, 0.1, 0.3, 1.0, 3.0), (0.1, 0.35, 0.7)
# Up to so many rows the fit is exact. More are all learned from, through their likeness to those.
BASIS_ROWS, SEARCHED_ROWS, LINKED_ROWS = 3000, 1200, 3000
MAX_WORD_WEIGHTS = 20_000_000
GAUSSIAN, JITTER = 1.5, 1e-3
RARITY = 0.3  # a label's outputs shrink with about this power of its share of the rows
LEAST_SLOPE = 2.0  # of the ridge's own probabilities, near a half


@dataclass(frozen=True)
class Examples:
    """What is learned from: the labelled rows, then a row for each class's name or description."""

    spec: Spec
    tokens: Tokens
    vectors: list[Array]  # by encoder
    truth: Array  # values are in standard units
    blocks: Array  # of the labelled rows
    lean: float = 0.0  # towards rare classes: at 1, every class is as likely as any other

    def only(self, rows: Array) -> Self:
        """These labelled rows, and the names."""
        kept = np.r_[rows, len(self.blocks) : len(self.truth)]
        vectors, tokens = [one[kept] for one in self.vectors], [self.tokens[n] for n in kept]
        return replace(
            self, tokens=tokens, vectors=vectors, truth=self.truth[kept], blocks=self.blocks[rows]
        )

    def some(self, most: int) -> Array:
        """About so many labelled rows at most, in whole blocks unless one alone is more."""
        order = np.random.default_rng(0).permutation(self.blocks.max() + 1)[self.blocks]
        return np.sort(np.argsort(order, kind="stable")[:most])

    @cached_property
    def targets(self) -> Any:
        if not self.spec.is_single_label:
            return sparse.csr_array(self.truth.reshape(len(self.truth), -1), dtype=np.float64)
        return sparse.eye_array(len(self.spec.labels), format="csr")[self.truth]

    @cached_property
    def shares(self) -> Array:
        return np.asarray(self.targets.sum(0).clip(1) / len(self.truth))


@dataclass(frozen=True)
class Calibration:
    """From the ridge's outputs, and a tuned model's logits, to calibrated logits."""

    scale: Array  # by label
    tuned: float
    bias: Array
    loss: float  # on the left-out rows

    def logits(self, outputs: Array, tuned: Array | float = 0) -> Array:
        return np.asarray(outputs * self.scale + self.tuned * tuned + self.bias)

    @classmethod
    def fit(
        cls, examples: Examples, rows: Array, outputs: Array, tuned: Array | None = None
    ) -> Self:
        spec, few = examples.spec, slice(None, None, len(rows) // LINKED_ROWS + 1)
        truth, ones = examples.truth[rows[few]], np.ones(outputs.shape[1])
        scale, priors, rarity = ones, [ones], np.log(examples.shares)
        if spec.task == "multilabel":
            scale, priors = examples.shares**-RARITY, [ones, rarity]
        parts = [outputs[few] * scale, *([] if tuned is None else [tuned[few]])]
        weights, loss = fit_calibration(parts, [] if spec.is_single_label else priors, truth, spec)
        if spec.is_single_label:
            # Where the left-out rows show nothing, the lean alone would else decide the answers.
            weights *= max(LEAST_SLOPE / weights[0], 1) if tuned is None else 1
            bias = -examples.lean * (rarity - rarity.mean())
            [sharpness], _ = fit_calibration([linked(weights, parts) + bias], [], truth, spec)
            weights, bias = weights * sharpness, bias * sharpness
        else:
            bias = linked(weights[len(parts) :], priors)
        return cls(weights[0] * scale, 0.0 if tuned is None else float(weights[1]), bias, loss)


@dataclass(frozen=True)
class Kernel:
    """How alike texts are to those of the basis."""

    words: Words
    centres: list[Array]
    basis_words: Any
    basis_vectors: list[Array]

    @classmethod
    def of(cls, examples: Examples) -> Self:
        basis = rows_to_fit(groups_of(examples.truth, examples.spec), BASIS_ROWS)
        tokens, vectors = [examples.tokens[n] for n in basis], [v[basis] for v in examples.vectors]
        names = np.full(len(examples.truth) - len(examples.blocks), NO_BLOCK)
        blocks = np.r_[examples.blocks, names]
        most = MAX_WORD_WEIGHTS // examples.targets.shape[1]
        words = Words.fit(tokens, blocks[basis], blocks.max() + 1, most)
        centres = [_unit(one).mean(0) for one in vectors]
        return cls(words, centres, words.of(tokens), [*map(centred, vectors, centres)])

    def parts(
        self, examples: Examples, rows: Array, folds: Array | None = None
    ) -> tuple[Array, Array]:
        """By their words, and by their vectors. With `folds`, as rows that are left out."""
        tokens = [examples.tokens[n] for n in rows]
        if folds is None:
            words = self.words.of(tokens)
        else:
            words = self.words.of_left_out(tokens, examples.blocks[rows], folds)
        vectors = map(centred, (one[rows] for one in examples.vectors), self.centres)
        return self._likeness(words, list(vectors))

    def own_parts(self) -> tuple[Array, Array]:
        return self._likeness(self.basis_words, self.basis_vectors)

    def _likeness(self, words: Any, vectors: list[Array]) -> tuple[Array, Array]:
        pairs = zip(vectors, self.basis_vectors, strict=True)
        dense = sum(np.exp(ours @ theirs.T - 1) for ours, theirs in pairs) * GAUSSIAN / len(vectors)
        return (words @ self.basis_words.T).toarray(), np.asarray(dense)


@dataclass(frozen=True)
class Ridge:
    examples: Examples
    kernel: Kernel
    word_share: float
    penalty: float
    factor: Array  # Cholesky's, of the basis's own kernel
    solution: LeastSquares

    @property
    def settings(self) -> tuple[float, float]:
        return self.word_share, self.penalty

    def outputs(self, examples: Examples, rows: Array) -> Array:
        """For rows that it has not learned from."""
        likeness = _mixed(self.kernel.parts(examples, rows), self.word_share)
        return np.asarray(_features(self.factor, likeness) @ self.solution.weights(self.penalty))

    def left_out(self, rows: Array, blocks: Array) -> Array:
        def as_new(some: Array, folds: Array) -> Array:
            parts = self.kernel.parts(self.examples, some, folds)
            return _features(self.factor, _mixed(parts, self.word_share))

        return self.solution.left_out(rows, blocks, [self.penalty], as_new)[0]

    def weights(self) -> tuple[Array, Array, Array]:
        """For each token, for exp(cosine) with each vector of the basis, and the bias."""
        weights = self.solution.weights(self.penalty)
        dual = linalg.solve_triangular(self.factor, weights, lower=True, trans="T")
        by_vector = (1 - self.word_share) * GAUSSIAN / np.e / len(self.kernel.centres)
        return self.word_share * (self.kernel.basis_words.T @ dual), by_vector * dual, dual.sum(0)


def fit(examples: Examples, settings: tuple[float, float] | None = None) -> Ridge:
    """`settings` are the words' share and the penalty."""
    share, penalty = settings or _best_settings(examples.only(examples.some(SEARCHED_ROWS)))
    kernel = Kernel.of(examples)
    factor = _factor(_mixed(kernel.own_parts(), share))

    def features(rows: Array) -> Array:
        return _features(factor, _mixed(kernel.parts(examples, rows), share))

    solution = LeastSquares.of(features, examples.targets)
    return Ridge(examples, kernel, share, penalty, factor, solution)


def _best_settings(examples: Examples) -> tuple[float, float]:
    kernel, rows, losses = Kernel.of(examples), np.arange(len(examples.blocks)), {}
    own, parts = kernel.own_parts(), kernel.parts(examples, np.arange(len(examples.truth)))
    for share in WORD_SHARES:
        features = _features(_factor(_mixed(own, share)), _mixed(parts, share))
        solution = LeastSquares.of(features.__getitem__, examples.targets)
        found = solution.left_out(rows, examples.blocks, PENALTIES)
        for penalty, outputs in zip(PENALTIES, found, strict=True):
            losses[share, penalty] = Calibration.fit(examples, rows, outputs).loss
    return min(losses, key=losses.__getitem__)


def centred(vectors: Array, centre: Array) -> Array:
    return _unit(_unit(vectors) - centre)


def _unit(vectors: Array) -> Array:
    vectors = vectors.astype(np.float64)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))


def _mixed(parts: tuple[Array, Array], word_share: float) -> Array:
    return word_share * parts[0] + (1 - word_share) * parts[1] + 1


def _factor(own: Array) -> Array:
    own[np.diag_indices_from(own)] += JITTER  # repeated texts would make it singular
    return np.asarray(linalg.cholesky(own, lower=True, overwrite_a=True))


def _features(factor: Array, likeness: Array) -> Array:
    """Nyström's: their products are the kernel, so a plain ridge on them is the kernel's."""
    return np.asarray(linalg.solve_triangular(factor, likeness.T, lower=True, overwrite_b=True).T)
