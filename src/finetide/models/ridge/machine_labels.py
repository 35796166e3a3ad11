"""Learning from many labels that a machine gave, and from a few that people gave.

Pooling them can be far worse than people's rows alone, as the model then copies the machine's
habits. So there are two ridges, and their outputs are added in three parts:

    own        from people's rows alone
    pooled     from all rows
    corrected  the pooled outputs, with each class turned into what people say when the machine
               says that class

People's rows, left out, decide the weight of each part.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, special

from finetide.evaluation.predictions import ENOUGH_ROWS
from finetide.evaluation.scores import Array
from finetide.models.ridge import kernel
from finetide.models.ridge.examples import Examples
from finetide.models.ridge.kernel import Kernel, Ridge, Settings, Weights

USUAL_WEIGHTS = np.array([2.0, 3.0, 0.0])  # of the three parts, where people's rows are few
PULL = 0.1  # towards those


@dataclass(frozen=True)
class TwoRidges:
    """It answers as one `Ridge` does. Both have the same kernel."""

    own: Ridge
    pooled: Ridge
    shares: Array  # of the three parts. They add up to 1

    @classmethod
    def fit(cls, examples: Examples) -> Self:
        people = examples.only(np.flatnonzero(examples.by_people))
        own_settings = kernel.best_settings(people)
        # Only people's labels can show that a column tells the truth, and not the machine's habit.
        settings = kernel.best_settings(examples, own_settings.column_weights)
        pooled = kernel.fit(examples, settings)
        own = kernel.fit_with(pooled.kernel, examples, own_settings, only_people=True)

        blocks = examples.blocks
        measuring = examples.measuring(np.arange(len(blocks)))
        rows = np.flatnonzero(np.isin(blocks, blocks[measuring]))
        parts = _left_out_parts(own, pooled, rows, blocks[rows])[np.isin(rows, measuring)]
        return cls(own, pooled, _best_shares(parts, examples.truth[measuring]))

    @property
    def examples(self) -> Examples:
        return self.pooled.examples

    @property
    def kernel(self) -> Kernel:
        return self.pooled.kernel

    @property
    def settings(self) -> Settings:
        return self.pooled.settings

    def outputs(self, examples: Examples, rows: Array) -> Array:
        pooled = _centred(self.pooled.outputs(examples, rows), self.examples)
        return self._added(self.own.outputs(examples, rows), pooled)

    def left_out(self, rows: Array, blocks: Array) -> Array:
        return np.asarray(_left_out_parts(self.own, self.pooled, rows, blocks) @ self.shares)

    def features(self, rows: Array) -> Array:
        return self.pooled.features(rows)

    def weights(self) -> Weights:
        own = self.own.weights()
        pooled = self.pooled.weights()
        return Weights(
            by_token=self._added(own.by_token, pooled.by_token),
            by_vectors=self._added(own.by_vectors, pooled.by_vectors),
            by_columns=self._added(own.by_columns, pooled.by_columns),
            bias=self._added(own.bias, _centred(pooled.bias, self.examples)),
        )

    def _added(self, own: Array, pooled: Array) -> Array:
        confusion = _whole_confusion(self.examples)
        return np.asarray(np.stack([own, pooled, _corrected(pooled, confusion)], -1) @ self.shares)


AnyRidge = Ridge | TwoRidges


def takes_two_ridges(examples: Examples) -> bool:
    """Whether a machine has labelled rows, and people enough to judge it by."""
    return bool(ENOUGH_ROWS <= examples.by_people.sum() < len(examples.blocks))


def best_ridge(examples: Examples) -> AnyRidge:
    return TwoRidges.fit(examples) if takes_two_ridges(examples) else kernel.fit(examples)


def _left_out_parts(own: Ridge, pooled: Ridge, rows: Array, blocks: Array) -> Array:
    """As [rows, classes, 3]. A row's block is left out of the confusion too."""
    examples = pooled.examples
    outputs = _centred(pooled.left_out(rows, blocks), examples)
    confusion = _whole_confusion(examples)

    corrected = _corrected(outputs, confusion)
    for block in np.unique(blocks[examples.by_people[rows]]):
        places = np.flatnonzero(blocks == block)
        without = confusion - _confusion(examples, rows[places])
        corrected[places] = _corrected(outputs[places], without)
    return np.stack([own.left_out(rows, blocks), outputs, corrected], -1)


def _centred(pooled: Array, examples: Examples) -> Array:
    """Without the machine's liking for some classes."""
    return np.asarray(pooled - examples.targets.mean(0))


def _confusion(examples: Examples, rows: Array) -> Array:
    """How often people gave each class, as [the machine's class, theirs]."""
    assert examples.machine
    answers = examples.machine.answers[rows]
    # A row that was picked because the machine seemed wrong would blacken it.
    is_judged = examples.by_people[rows] & ~examples.machine.is_picked[rows] & (answers >= 0)
    counts = np.zeros((len(examples.spec.labels),) * 2)
    np.add.at(counts, (answers[is_judged], examples.truth[rows[is_judged]]), 1)
    return counts


def _whole_confusion(examples: Examples) -> Array:
    """With one more agreeing row for each class, so that one which nobody checked stays itself."""
    counts = _confusion(examples, np.arange(len(examples.blocks)))
    return np.asarray(counts + np.eye(len(counts)))


def _corrected(outputs: Array, confusion: Array) -> Array:
    return np.asarray((outputs / confusion.sum(1)) @ confusion)


def _best_shares(parts: Array, truth: Array) -> Array:
    def loss(weights: Array) -> float:
        log_scores = special.log_softmax(parts @ weights, axis=1)
        log_likelihood = log_scores[np.arange(len(truth)), truth].sum()
        return float(PULL * np.sum((weights - USUAL_WEIGHTS) ** 2) - log_likelihood)

    bounds = [(1e-3, None), (0, None), (0, None)]
    weights = optimize.minimize(loss, USUAL_WEIGHTS, bounds=bounds).x
    return np.asarray(weights / weights.sum())
