"""How many of some rows have each class, by their scores and the errors on labelled rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from finetide.evaluation.bootstrap import LEVEL
from finetide.evaluation.calibration import fit_calibration
from finetide.evaluation.scores import Array, marks_of, scores_of
from finetide.spec import Spec

ROUNDS = 100
# To be counted, a class needs so many labelled rows, which score so much higher than the others.
LEAST_ROWS, LEAST_LEAD = 3, 0.1
# A group's odds may differ in ways that its texts do not show. This is the variance of their
# logarithm for a model that explains nothing, as two trusts' patient comments suggest.
UNSEEN = 0.15


@dataclass(frozen=True)
class Correction:
    """Each array has a value for each class."""

    spec: Spec
    sharpness: float
    odds: Array  # the factor with which the labelled rows' scores add up to their true count
    doubt: Array  # the variance of its logarithm
    shares: Array  # of the labelled rows
    is_countable: Array
    rows: int
    trust: float  # how much of the labels' variance the scores explain, over all classes

    @classmethod
    def fit(cls, truth: Array, scores: Array, spec: Spec) -> Self:
        """The scores must be from a model that had not seen these rows."""
        marks, logits = marks_of(truth, spec), _logits(scores, spec)
        [sharpness], _ = fit_calibration([logits], [], truth, spec)
        scores, rows, odds = scores_of(logits * sharpness, spec), marks.sum(0), np.ones(1)
        for _ in range(ROUNDS):  # with a made-up row of each class, for which the scores are right
            odds = odds * (rows + 1) / (_tilted(scores, odds, spec).sum(0) + odds)
        scores = _tilted(scores, odds, spec)
        shares, expected = scores.mean(0), (scores * (1 - scores)).sum(0)
        doubt = (np.maximum(np.square(marks - scores).sum(0), expected) + 1) / (expected + 1) ** 2
        own, others = ((scores * m).sum(0) / m.sum(0).clip(1) for m in (marks, ~marks))
        trust = float(np.mean(scores.var(0) / (shares * (1 - shares))))
        is_countable = (rows >= LEAST_ROWS) & (own - others >= LEAST_LEAD)
        return cls(spec, sharpness, odds, doubt, shares, is_countable, len(truth), trust)

    def counts(self, scores: Array) -> tuple[Array, Array, Array]:
        """The estimate, and the ends of its range."""
        spec, rows, shares = self.spec, len(scores), self.shares
        scores = scores_of(_logits(scores, spec) * self.sharpness, spec)
        moved = scores = _tilted(scores, self.odds, spec)
        # Saerens' EM: a class that is commoner here than among the labels gets higher scores.
        # Undamped, it would blow up the errors of a model that tells classes apart poorly.
        for _ in range(ROUNDS):
            now = ((before := moved.sum(0)) + 1) / (rows + 1 / shares)
            odds = now / shares * (1 if spec.is_single_label else (1 - shares) / (1 - now))
            moved = _tilted(scores, odds**self.trust, spec)
            if np.abs(moved.sum(0) - before).max() < 0.01:
                break
        share, chance = moved.mean(0), (moved * (1 - moved)).sum(0)
        chance /= 1 - self.trust * chance / (rows * share * (1 - share) + 1)  # as the EM widens it
        # These rows' own luck, the doubt about the odds, and whether the EM was called for.
        doubt = self.doubt + UNSEEN * (1 - self.trust)
        variance = chance + chance**2 * doubt + (rows * share - scores.sum(0)) ** 2
        size = (share * (1 - share) * rows**2 / variance - 1).clip(0.5)
        ends = special.betaincinv(
            share * size, (1 - share) * size, [[0.5 - LEVEL / 2], [0.5 + LEVEL / 2]]
        )
        estimate, (low, high) = (rows * share).round(1), (rows * ends).round()
        return estimate, np.minimum(low, np.floor(estimate)), np.maximum(high, np.ceil(estimate))


def _logits(scores: Array, spec: Spec) -> Array:
    scores = scores.astype(np.float64).clip(1e-7, 1 - 1e-7)
    return np.asarray(np.log(scores) if spec.is_single_label else special.logit(scores))


def _tilted(scores: Array, odds: Array, spec: Spec) -> Array:
    raised = scores * odds
    whole = raised.sum(1, keepdims=True) if spec.is_single_label else raised + 1 - scores
    return np.asarray((raised / whole).clip(1e-12, 1 - 1e-12))
