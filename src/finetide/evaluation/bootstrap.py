"""How far a metric may lie from its value on these rows, alone or against another model's.

Both go by the Bayesian bootstrap (Rubin, "The Bayesian Bootstrap", 1981), in which a resample
gives each block of rows a weight from the exponential distribution. A few made-up rows stand for
what so few real ones may have missed: without them, rows that are all right, or on which two
models agree, would leave no doubt at all.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from finetide.evaluation.metrics import metric_of, rows_by_class, weighted_metric
from finetide.evaluation.outlier_score import strata_of
from finetide.evaluation.record import DEPENDENCE
from finetide.evaluation.scores import Array
from finetide.spec import Spec

LEVEL = 0.9  # of a range
RANGE_RESAMPLES = 500  # a range needs only their variance
RESAMPLES = 2000  # a bound needs their tail
MADE_UP_WEIGHT = 0.5  # of a made-up row: each class's for macro-F1, or else all of theirs

# Measured on real sets.
# Each fit lacks one row of the class at hand, so a class of n rows errs low by SHORTFALL / n.
SHORTFALL = 0.25

_SIGNED_METRICS = ("mcc", "pearson", "spearman")  # these begin at -1, and the others at 0
_CELLS_AT_ONCE = 2_000_000  # of weights, which bounds the memory

# Draws the weights of the made-up rows, for so many resamples.
DrawWeights = Callable[[np.random.Generator, int], Array]


@dataclass(frozen=True)
class Evidence:
    """Two models' answers for the same rows, in the terms of one spec."""

    spec: Spec
    truth: Array
    challenger: Array
    champion: Array  # or another rival, such as TF-IDF
    blocks: Array | None = None  # without them, each row is its own

    def figures(self, metric: str) -> tuple[float, float]:
        """The challenger's figure and the champion's."""
        challenger = metric_of(metric, self.truth, self.challenger, self.spec)
        champion = metric_of(metric, self.truth, self.champion, self.spec)
        return challenger, champion


def value_and_range(
    metric: str,
    truth: Array,
    answers: Array,
    spec: Spec,
    blocks: Array | None = None,
    are_left_out: bool = False,
) -> tuple[float, float, float]:
    """The metric, and the low and high ends of its range.

    Scaled to lie between 0 and 1, the metric is taken for the share p of successes in n trials.
    n = m (1 - m) / v makes such a share vary as the resamples do, whose mean is m and variance v.
    The range is then Jeffreys' interval, between quantiles of Beta(p n + ½, (1 - p) n + ½)
    (Brown, Cai and DasGupta, "Interval Estimation for a Binomial Proportion", 2001).
    """
    value = metric_of(metric, truth, answers, spec)
    least = -1.0 if metric in _SIGNED_METRICS else 0.0
    span = 1 - least

    resampled = (_resampled(metric, truth, answers, spec, blocks) - least) / span
    trials = resampled.mean() * (1 - resampled.mean()) / max(resampled.var(), 1e-12)
    if are_left_out:
        trials /= DEPENDENCE**2

    share = (value - least) / span
    quantiles = [0.5 - LEVEL / 2, 0.5 + LEVEL / 2]
    ends = betaincinv(share * trials + 0.5, (1 - share) * trials + 0.5, quantiles)
    low, high = (least + span * ends).tolist()

    if are_left_out and spec.labels:
        high = min(high + SHORTFALL * max(value, 0) * _share_left_out(metric, truth, spec), 1)
    return value, min(low, value), max(high, value)


def difference_bounds(
    evidence: Evidence, metric: str, confidence: float, resamples: int = RESAMPLES
) -> tuple[float, float]:
    """One-sided lower and upper bounds on the challenger's lead.

    Each is a quantile of the resampled lead, with one more row that speaks against the bound. For
    accuracy that is Gaffke's bound (Learned-Miller and Thomas, "A New Confidence Interval for the
    Mean of a Bounded Random Variable", 2019), which is made for few rows.
    """
    spec = evidence.spec
    right, wrong = _made_up_rows(evidence.truth, spec)
    truth = np.concatenate([evidence.truth, right])

    def weigh_one(rng: np.random.Generator, count: int) -> Array:
        """In each resample, only one of the made-up rows has any weight."""
        is_drawn = rng.integers(len(right), size=(count, 1)) == np.arange(len(right))
        return np.asarray(is_drawn * rng.exponential(size=(count, 1)))

    def least_lead(leader: Array, rival: Array) -> float:
        leader = np.concatenate([leader, wrong])
        rival = np.concatenate([rival, right])
        leads = [
            weighted_metric(metric, truth, leader, spec, weights)
            - weighted_metric(metric, truth, rival, spec, weights)
            for weights in _weights(len(evidence.truth), evidence.blocks, resamples, weigh_one)
        ]
        return float(np.quantile(np.concatenate(leads), 1 - confidence))

    lower = least_lead(evidence.challenger, evidence.champion)
    upper = -least_lead(evidence.champion, evidence.challenger)
    return lower, upper


def _resampled(
    metric: str, truth: Array, answers: Array, spec: Spec, blocks: Array | None
) -> Array:
    """The metric in each resample, with each made-up row once right and once wrong."""
    right, wrong = _made_up_rows(truth, spec)
    all_truth = np.concatenate([truth, right, right])
    all_answers = np.concatenate([answers, right, wrong])
    mean_weight = MADE_UP_WEIGHT if _is_macro(metric, spec) else MADE_UP_WEIGHT / len(right)

    def weigh_all(rng: np.random.Generator, count: int) -> Array:
        return rng.gamma(mean_weight, size=(count, 2 * len(right)))

    batches = _weights(len(truth), blocks, RANGE_RESAMPLES, weigh_all)
    return np.concatenate(
        [weighted_metric(metric, all_truth, all_answers, spec, weights) for weights in batches]
    )


def _is_macro(metric: str, spec: Spec) -> bool:
    return metric == "macro_f1" or (metric == "f1" and spec.task == "multiclass")


def _share_left_out(metric: str, truth: Array, spec: Spec) -> float:
    """The share of its class that one row is, averaged as the metric averages the classes."""
    sizes = rows_by_class(truth, spec)
    sizes = sizes[sizes > 0]
    if not len(sizes):
        return 0
    return float(np.average(1 / sizes, weights=None if _is_macro(metric, spec) else sizes))


def _made_up_rows(truth: Array, spec: Spec) -> tuple[Array, Array]:
    """A row of each class that is present, or of each fifth of the values; and a wrong answer."""
    if spec.task == "multilabel":
        right = np.eye(len(spec.labels), dtype=truth.dtype)
        if truth.any():
            right = right[truth.any(axis=0)]
        return right, np.roll(right, 1, axis=1)

    _, firsts = np.unique(strata_of(truth, spec), return_index=True)
    right = truth[firsts]
    if spec.labels:
        return right, (right + 1) % len(spec.labels)
    return right, np.roll(right, 2)


def _weights(
    rows: int, blocks: Array | None, resamples: int, draw_made_up: DrawWeights
) -> Iterator[Array]:
    """The weights of the rows and then of the made-up ones, for some resamples at a time."""
    rng = np.random.default_rng(0)
    blocks = np.arange(rows) if blocks is None else np.unique(blocks, return_inverse=True)[1]
    at_once = max(_CELLS_AT_ONCE // (rows + 2000), 1)  # with room for made-up rows and classes

    for done in range(0, resamples, at_once):
        count = min(at_once, resamples - done)
        block_weights = rng.exponential(size=(count, blocks.max() + 1))
        yield np.hstack([block_weights[:, blocks], draw_made_up(rng, count)])
