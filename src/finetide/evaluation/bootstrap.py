"""How far a metric may lie from its value on these rows, alone or against another model's.

Both go by the Bayesian bootstrap, which gives each block of rows a random weight. A few made-up
rows stand for what so few real ones may have missed: without them, rows that are all right, or on
which two models agree, would leave no doubt at all.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from finetide.evaluation.metrics import metric_of, rows_by_class, weighted
from finetide.evaluation.outlier_score import groups_of
from finetide.evaluation.scores import Array
from finetide.spec import Spec

LEVEL = 0.9
# Left-out scores come from fits that share most rows, so they vary more than independent ones.
# And each fit lacks one row of the class at hand, so with few rows a class they err low: by about
# this much for the whole class. Both were measured on real sets.
DEPENDENCE, SHORTFALL = 1.4, 0.25
MADE_UP = 0.5  # of a row, right and wrong, for each class that macro-F1 averages over
RESAMPLES = 2000
_CELLS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Evidence:
    """Two models' answers for the same rows, in the terms of one spec."""

    spec: Spec
    truth: Array
    challenger: Array
    champion: Array
    blocks: Array | None = None  # without them, each row is its own

    def figures(self, metric: str) -> tuple[float, float]:
        """The challenger's and the champion's."""
        ours = metric_of(metric, self.truth, self.challenger, self.spec)
        return ours, metric_of(metric, self.truth, self.champion, self.spec)


def value_and_range(
    metric: str,
    truth: Array,
    answers: Array,
    spec: Spec,
    blocks: Array | None = None,
    are_left_out: bool = False,
) -> tuple[float, float, float]:
    """Jeffreys' interval, for as many plain trials as would vary as much as the metric does."""
    value, (right, wrong) = metric_of(metric, truth, answers, spec), _made_up(truth, spec)
    is_macro = metric == "macro_f1" or (metric == "f1" and spec.task == "multiclass")
    share = MADE_UP if is_macro else MADE_UP / len(right)
    pooled = np.concatenate([truth, right, right]), np.concatenate([answers, right, wrong])
    draws = _weights(
        len(truth), blocks, 500, lambda rng, n: rng.gamma(share, size=(n, 2 * len(right)))
    )
    values = np.concatenate([weighted(metric, *pooled, spec, weights) for weights in draws])
    least = -1.0 if metric in ("mcc", "pearson", "spearman") else 0.0
    unit, values = (value - least) / (1 - least), (values - least) / (1 - least)
    trials = values.mean() * (1 - values.mean()) / max(values.var(), 1e-12)
    trials /= DEPENDENCE**2 if are_left_out else 1
    ends = betaincinv(
        unit * trials + 0.5, (1 - unit) * trials + 0.5, [0.5 - LEVEL / 2, 0.5 + LEVEL / 2]
    )
    low, high = (least + (1 - least) * ends).tolist()
    if are_left_out and spec.labels:
        sizes = (counts := rows_by_class(truth, spec))[counts > 0]
        lost = np.average(1 / sizes, weights=None if is_macro else sizes) if len(sizes) else 0
        high = min(high + SHORTFALL * max(value, 0) * float(lost), 1)
    return value, min(low, value), max(high, value)


def difference_bounds(
    evidence: Evidence, metric: str, confidence: float, resamples: int = RESAMPLES
) -> tuple[float, float]:
    """One-sided bounds on the challenger's lead, each with one more row that speaks against it.

    For accuracy this is Gaffke's bound, which holds at any number of rows.
    """
    truth, spec = evidence.truth, evidence.spec
    right, wrong = _made_up(truth, spec)

    def one_row(rng: np.random.Generator, count: int) -> Array:
        is_drawn = rng.integers(len(right), size=(count, 1)) == np.arange(len(right))
        return np.asarray(is_drawn * rng.exponential(size=(count, 1)))

    def least_lead(first: Array, second: Array) -> float:
        rows, ours, theirs = map(np.concatenate, ([truth, right], [first, wrong], [second, right]))
        leads = [
            weighted(metric, rows, ours, spec, one) - weighted(metric, rows, theirs, spec, one)
            for one in _weights(len(truth), evidence.blocks, resamples, one_row)
        ]
        return float(np.quantile(np.concatenate(leads), 1 - confidence))

    pair = evidence.challenger, evidence.champion
    return least_lead(*pair), -least_lead(*pair[::-1])


def _made_up(truth: Array, spec: Spec) -> tuple[Array, Array]:
    """A row of each class that is present, or of each fifth of the values; and a wrong answer."""
    if spec.task == "multilabel":
        right = np.eye(len(spec.labels), dtype=truth.dtype)[truth.any(0) | (not truth.any())]
        return right, np.roll(right, 1, axis=1)
    right = truth[np.unique(groups_of(truth, spec), return_index=True)[1]]
    return right, (right + 1) % len(spec.labels) if spec.labels else np.roll(right, 2)


def _weights(
    rows: int, blocks: Array | None, count: int, more: Callable[[np.random.Generator, int], Array]
) -> Iterator[Array]:
    """Of the rows, and then of the made-up ones, some resamples at a time."""
    rng, at_once = np.random.default_rng(0), max(_CELLS_AT_ONCE // (rows + 2000), 1)
    blocks = np.arange(rows) if blocks is None else np.unique(blocks, return_inverse=True)[1]
    for done in range(0, count, at_once):
        size = min(at_once, count - done)
        yield np.hstack(
            [rng.exponential(size=(size, blocks.max() + 1))[:, blocks], more(rng, size)]
        )
