"""Quantification: how many of some rows have each class, with a range.

Counting a model's answers would count its mistakes too. Instead its scores are calibrated on
labelled rows, moved towards the classes that are commoner in the new rows, and added up.
Every array here that is not of scores has one value for each class.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from finetide.evaluation.bootstrap import LEVEL
from finetide.evaluation.calibration import fit_calibration
from finetide.evaluation.scores import Array, marks_of, scores_of
from finetide.spec import Spec

MAX_ROUNDS = 100  # of each iteration
SETTLED_ROWS = 0.01  # the iteration on new rows ends when no count moves by more
# To be counted, a class needs so many labelled rows, which score so much higher than the others.
MIN_ROWS = 3
MIN_LEAD = 0.1
# A group's odds may differ in ways that its texts do not show. This is the variance of their
# logarithm for a model that explains nothing, as two hospital trusts' patient comments suggest.
UNSEEN_VARIANCE = 0.15


@dataclass(frozen=True)
class CountRanges:
    """Each class's estimated number of rows, and the ends of its range."""

    estimate: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Quantifier:
    """What labelled rows show of a model's scores, with which other rows can be counted."""

    spec: Spec
    inverse_temperature: float
    odds: Array  # the factor with which the labelled rows' scores add up to their true count
    log_odds_variance: Array  # how uncertain that factor is
    priors: Array  # the classes' shares of the labelled rows
    is_countable: Array
    rows: int  # how many were labelled
    explained: float  # the share of the labels' variance that the scores explain, over all classes

    @classmethod
    def fit(cls, truth: Array, scores: Array, spec: Spec) -> Self:
        """Calibrate scores that a model gave to labelled rows which it had not seen.

        That takes a temperature, and a factor for each class's odds (Alexandari, Kundaje and
        Shrikumar, "Maximum Likelihood with Bias-Corrected Calibration is Hard-To-Beat at Label
        Shift Adaptation", 2020).
        """
        marks = marks_of(truth, spec)
        logits = _logits(scores, spec)
        [inverse_temperature], _ = fit_calibration([logits], [], truth, spec)
        tempered = scores_of(logits * inverse_temperature, spec)

        true_counts = marks.sum(0)
        odds = _matching_odds(tempered, true_counts, spec)
        calibrated = _with_odds(tempered, odds, spec)

        priors = calibrated.mean(0)
        lead = _mean_where(calibrated, marks) - _mean_where(calibrated, ~marks)
        return cls(
            spec=spec,
            inverse_temperature=inverse_temperature,
            odds=odds,
            log_odds_variance=_log_odds_variance(calibrated, marks),
            priors=priors,
            is_countable=(true_counts >= MIN_ROWS) & (lead >= MIN_LEAD),
            rows=len(truth),
            explained=float(np.mean(calibrated.var(0) / (priors * (1 - priors)))),
        )

    def calibrated(self, scores: Array) -> Array:
        tempered = scores_of(_logits(scores, self.spec) * self.inverse_temperature, self.spec)
        return _with_odds(tempered, self.odds, self.spec)

    def counts(self, scores: Array) -> CountRanges:
        """How many of the rows that got these scores have each class."""
        rows = len(scores)
        calibrated = self.calibrated(scores)
        adjusted = self._adjusted_to_new_priors(calibrated)

        shares = adjusted.mean(0)
        share_variance = self._count_variance(calibrated, adjusted) / rows**2
        low_shares, high_shares = _beta_range(shares, share_variance)

        estimate = (rows * shares).round(1)
        low = np.minimum((rows * low_shares).round(), np.floor(estimate))
        high = np.maximum((rows * high_shares).round(), np.ceil(estimate))
        return CountRanges(estimate, low, high)

    def _adjusted_to_new_priors(self, calibrated: Array) -> Array:
        """The scores, raised for a class that is commoner in these rows than in the labelled ones.

        It takes turns to estimate the new priors as the mean score, and to multiply each score's
        odds by new prior / old prior (Saerens, Latinne and Decaestecker, "Adjusting the Outputs
        of a Classifier to New a Priori Probabilities", 2002). Here that factor is raised to the
        power `explained`, or it would blow up the errors of a model that tells classes apart
        poorly.
        """
        rows = len(calibrated)
        adjusted = calibrated
        for _ in range(MAX_ROUNDS):
            counts = adjusted.sum(0)
            # As if there were also enough rows at the old priors to have one of the class.
            new_priors = (counts + 1) / (rows + 1 / self.priors)
            odds = new_priors / self.priors
            if not self.spec.is_single_label:  # a label's rival is its own absence
                odds = odds * ((1 - self.priors) / (1 - new_priors))

            adjusted = _with_odds(calibrated, odds**self.explained, self.spec)
            if np.abs(adjusted.sum(0) - counts).max() < SETTLED_ROWS:
                break
        return adjusted

    def _count_variance(self, calibrated: Array, adjusted: Array) -> Array:
        """The variance of each estimated count, which has three sources.

        With c = sum of p (1 - p) over the adjusted scores, they are these rows' own luck, c; the
        doubt about the odds, c^2 var(log odds), as c is the count's derivative by the log odds;
        and the doubt whether the priors have moved at all, the square of the adjustment.
        """
        rows = len(adjusted)
        shares = adjusted.mean(0)
        luck = (adjusted * (1 - adjusted)).sum(0)
        # The adjustment feeds luck back into the scores, which widens it as a geometric series.
        feedback = self.explained * luck / (rows * shares * (1 - shares) + 1)
        luck = luck / (1 - feedback)

        log_odds_variance = self.log_odds_variance + UNSEEN_VARIANCE * (1 - self.explained)
        adjustment = rows * shares - calibrated.sum(0)
        return np.asarray(luck + luck**2 * log_odds_variance + adjustment**2)


def _matching_odds(scores: Array, true_counts: Array, spec: Spec) -> Array:
    """The factors with which the scores add up to the true counts, found by iterative scaling.

    Each class has one made-up row more, for which the scores are right, so that none gets 0.
    """
    odds = np.ones(len(true_counts))
    for _ in range(MAX_ROUNDS):
        expected_counts = _with_odds(scores, odds, spec).sum(0)
        odds = odds * (true_counts + 1) / (expected_counts + odds)
    return odds


def _log_odds_variance(scores: Array, marks: Array) -> Array:
    """The sandwich estimate for a logistic intercept: sum (y - p)^2 / (sum p (1 - p))^2.

    The errors are taken as no smaller than the scores expect, and the made-up row adds 1 to each
    sum (White, "Maximum Likelihood Estimation of Misspecified Models", 1982).
    """
    expected_errors = (scores * (1 - scores)).sum(0)
    errors = np.maximum(np.square(marks - scores).sum(0), expected_errors)
    return np.asarray((errors + 1) / (expected_errors + 1) ** 2)


def _beta_range(mean: Array, variance: Array) -> tuple[Array, Array]:
    """The central range of the beta distribution that has this mean m and this variance v.

    Its parameters are m n and (1 - m) n, where n = m (1 - m) / v - 1.
    """
    concentration = (mean * (1 - mean) / variance - 1).clip(min=0.5)
    alpha = mean * concentration
    beta = (1 - mean) * concentration
    low = special.betaincinv(alpha, beta, 0.5 - LEVEL / 2)
    high = special.betaincinv(alpha, beta, 0.5 + LEVEL / 2)
    return low, high


def _mean_where(scores: Array, marks: Array) -> Array:
    """Each class's mean score in the rows that are marked for it, or 0 if none is."""
    return np.asarray((scores * marks).sum(0) / marks.sum(0).clip(min=1))


def _logits(scores: Array, spec: Spec) -> Array:
    scores = scores.astype(np.float64).clip(1e-7, 1 - 1e-7)
    return np.asarray(np.log(scores) if spec.is_single_label else special.logit(scores))


def _with_odds(scores: Array, odds: Array, spec: Spec) -> Array:
    """The scores after each class's odds are multiplied by its factor."""
    raised = scores * odds
    totals = raised.sum(1, keepdims=True) if spec.is_single_label else raised + 1 - scores
    return np.asarray((raised / totals).clip(1e-12, 1 - 1e-12))
