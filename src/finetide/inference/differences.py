"""Which groups have a class more or less often than chance explains.

A page compares every group in every class, so some will always stand out. The rows are therefore
dealt out to the groups at random, many times over. A difference counts only if it is larger than
the largest on nearly every such page (Westfall and Young, "Resampling-Based Multiple Testing",
1993). That holds whatever the scores are like, and however the classes depend on one another.
"""

from typing import Literal

import numpy as np
from scipy import special

from finetide.evaluation.bootstrap import LEVEL
from finetide.evaluation.scores import Array

Difference = Literal["higher", "lower", "not clearly different", "too few to say"]

MIN_GROUP_ROWS = 20  # a group with fewer is not compared
SHUFFLES = 199
FALSE_PAGES = 0.05  # the share of pages on which random groups may show a difference


def beyond_chance(scores: Array, groups: list[Array]) -> Array:
    """For each group and class, 1 if its rows score higher than chance explains, and -1 if lower.

    A group is its rows' indexes. No row is in two, and some may be in none.
    """
    if not groups or len(groups[0]) == len(scores):
        return np.zeros((len(groups), scores.shape[1]), int)

    sizes = np.array([len(rows) for rows in groups])
    starts = sizes.cumsum() - sizes
    means = scores.mean(0).clip(1e-9, 1 - 1e-9)
    # Scores vary less than labels would, the less so the better a class is recognised.
    dispersion = scores.var(0).clip(min=1e-12) / (means * (1 - means))

    def deviations(rows: Array) -> Array:
        sums = np.add.reduceat(scores[rows], starts)
        return np.asarray(_deviances(sums, sizes[:, None], means, len(scores)) / dispersion)

    rng = np.random.default_rng(0)  # so that the same rows get the same marks
    largest_by_chance = sorted(
        np.abs(deviations(rng.permutation(len(scores))[: sizes.sum()])).max()
        for _ in range(SHUFFLES)
    )
    bar = largest_by_chance[-round(FALSE_PAGES * (SHUFFLES + 1))]
    found = deviations(np.concatenate(groups))
    return np.where(np.abs(found) > bar, np.sign(found), 0).astype(int)


def _deviances(sums: Array, sizes: Array, means: Array, rows: int) -> Array:
    """The G statistic of each group against all other rows, which is negative for a lower group.

    G = 2 Σ observed · ln(observed / expected), over the group and the others, with the class and
    without it. Unlike a z score, it makes little of one row of a rare class in a small group.
    """
    deviances = np.zeros(sums.shape)
    for with_class, size in ((sums, sizes), (rows * means - sums, rows - sizes)):
        observed = with_class.clip(0, size)
        deviances += 2 * special.rel_entr(observed, size * means)
        deviances += 2 * special.rel_entr(size - observed, size * (1 - means))
    return np.asarray(deviances * np.sign(sums - sizes * means))


def share_range(share: float, low: float, high: float, rows: int) -> tuple[float, float]:
    """A range for the share among these very rows, widened by the luck of which rows came.

    That luck is Wilson's interval. On each side, the two distances add as squares.
    """
    z = special.ndtri(0.5 + LEVEL / 2)
    centre = (rows * share + z**2 / 2) / (rows + z**2)
    margin = z * np.sqrt(rows * share * (1 - share) + z**2 / 4) / (rows + z**2)
    below = np.hypot(share - low, share - (centre - margin))
    above = np.hypot(high - share, centre + margin - share)
    return max(float(share - below), 0), min(float(share + above), 1)
