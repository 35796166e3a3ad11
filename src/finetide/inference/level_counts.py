"""Counts at each level of labels that are paths. Flat labels have one level.

A model tells the upper levels apart best, so each level is corrected on its own. The classes under
one parent then share out its estimate, and so add up to it. That is top-down reconciliation
(Athanasopoulos, Ahmed and Hyndman, "Hierarchical Forecasts for Australian Domestic Tourism", 2009).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from finetide.evaluation.levels import Level, levels_of
from finetide.evaluation.scores import Array, answers_of, marks_of
from finetide.inference.prevalence import CountRanges, Quantifier
from finetide.spec import Spec


@dataclass(frozen=True)
class LevelCounts:
    """One level's figures, of which each array has one for each label."""

    name: str | None  # flat labels have none
    labels: list[str]
    predicted: Array  # by the model's plain answers
    ranges: CountRanges
    is_countable: Array


@dataclass(frozen=True)
class _FittedLevel:
    name: str | None
    level: Level
    quantifier: Quantifier


@dataclass(frozen=True)
class LevelQuantifier:
    """A quantifier for each level, from the top down."""

    spec: Spec
    levels: list[_FittedLevel]
    rows: int  # how many labelled rows they were fitted on

    @classmethod
    def fit(cls, truth: Array, scores: Array, spec: Spec) -> Self:
        *upper_levels, leaves = levels_of(spec)
        names: list[str | None] = [*spec.levels] if spec.levels else [None]

        fitted = []
        for name, level in zip(names, upper_levels, strict=False):
            if len(level.labels) > 1:  # else every row has that one
                level_spec = Spec("multiclass", spec.text, name, level.labels)
                quantifier = Quantifier.fit(level.numbers[truth], level.summed(scores), level_spec)
                fitted.append(_FittedLevel(name, level, quantifier))

        leaf_quantifier = Quantifier.fit(truth, scores, spec)
        fitted.append(_FittedLevel(names[len(upper_levels)], leaves, leaf_quantifier))
        return cls(spec, fitted, len(truth))

    def calibrated(self, scores: Array) -> Array:
        """Each row's calibrated score for each label of each level, in the order of `counts`."""
        *upper_levels, leaves = self.levels
        by_level = [
            fitted.quantifier.calibrated(fitted.level.summed(scores)) for fitted in upper_levels
        ]
        return np.hstack([*by_level, leaves.quantifier.calibrated(scores)])

    def counts(self, scores: Array) -> list[LevelCounts]:
        """How many of the rows that got these scores have each label of each level."""
        predicted = marks_of(answers_of(scores, self.spec), self.spec).sum(0)
        by_level: list[LevelCounts] = []
        for depth, fitted in enumerate(self.levels):
            level = fitted.level
            is_last = depth == len(self.levels) - 1
            ranges = fitted.quantifier.counts(scores if is_last else level.summed(scores))
            if depth:
                parents = _parents(level, self.levels[depth - 1].level)
                ranges = _shared_out(ranges, parents, by_level[-1].ranges, len(scores))

            counts = LevelCounts(
                name=fitted.name,
                labels=level.labels,
                predicted=np.bincount(level.numbers, predicted),
                ranges=ranges,
                is_countable=fitted.quantifier.is_countable,
            )
            by_level.append(counts)
        return by_level


def _parents(level: Level, above: Level) -> Array:
    """For each of a level's labels, the number of its parent."""
    parents = np.zeros(len(level.labels), int)
    parents[level.numbers] = above.numbers
    return parents


def _shared_out(own: CountRanges, parents: Array, above: CountRanges, rows: int) -> CountRanges:
    """Estimates that add up to their parent's. A range grows by as much as its estimate moves."""
    weights = own.estimate + 1e-6  # all under one parent may be 0
    shares = weights / np.bincount(parents, weights)[parents]
    estimate = (shares * above.estimate[parents]).round(1)

    moved = estimate - own.estimate
    low = np.minimum((own.low + moved.clip(max=0)).round(), np.floor(estimate)).clip(min=0)
    high = np.maximum((own.high + moved.clip(min=0)).round(), np.ceil(estimate)).clip(max=rows)

    is_only_child = np.bincount(parents)[parents] == 1  # which is the same rows as its parent
    low = np.where(is_only_child, above.low[parents], low)
    high = np.where(is_only_child, above.high[parents], high)
    return CountRanges(estimate, low, high)
