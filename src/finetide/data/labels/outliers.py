"""The few values of a regression that would decide its fit alone."""

import numpy as np
from numpy.typing import NDArray

LEAST_ROWS = 20  # among fewer, no value stands out
FEW_ROWS = 3  # there are at most so many outliers,
FEW_SHARE = 0.02  # or this share of the rows
VARIANCE_SHARE = 0.9  # that they must hold
LEAST_JUMP = 10  # how many times farther from the median they lie than the next value
TAIL_VALUES = 30  # from which the shape of the tail is estimated
CHANCE = 0.0005  # of a false alarm, for each count that is tried


def find(values: NDArray[np.float64]) -> NDArray[np.intp]:
    """The positions of the values that hold nearly all of the variance and stand apart.

    Among skewed amounts, the largest often holds most of the variance too. It then continues the
    tail of the others, where a slip or a code like 999999 lies far beyond it.
    """
    if len(values) < LEAST_ROWS:
        return np.array([], dtype=np.intp)

    distances = np.abs(values - np.median(values))
    farthest = np.argsort(-distances, kind="stable")[: np.count_nonzero(distances)]
    ranked = distances[farthest]
    most = min(max(FEW_ROWS, int(FEW_SHARE * len(values))), len(ranked) - 1)

    for count in range(most, 0, -1):
        if ranked[count - 1] < LEAST_JUMP * ranked[count]:
            continue
        others = np.delete(values, farthest[:count])
        share_left = others.var() * len(others) / (values.var() * len(values))
        if share_left <= 1 - VARIANCE_SHARE and _chance_of_jump(ranked, count) < CHANCE:
            return farthest[:count]
    return farthest[:0]


def _chance_of_jump(ranked: NDArray[np.float64], count: int) -> float:
    """How often a tail like the others' leaves such a gap below its `count` largest values.

    In a Pareto tail, the scaled spacings i * log(x[i] / x[i + 1]) are independent exponentials with
    one mean (Rényi's representation). One of them exceeds the sum of m others r times over with
    probability (1 + r) ** -m. Lighter tails, such as the log-normal's, do so less often.
    """
    spacings = np.arange(1, len(ranked)) * np.log(ranked[:-1] / ranked[1:])
    tail = spacings[count : count + min(TAIL_VALUES, len(ranked) // 2)]
    if not len(tail):
        return 1.0  # too few values differ to tell
    if not tail.any():
        return 0.0
    return float((1 + spacings[count - 1] / tail.sum()) ** -len(tail))
