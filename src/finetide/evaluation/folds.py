"""Folds: which rows are left out together, so that each gets scores from a model without it."""

import numpy as np

from finetide.evaluation.scores import Array

FOLDS = 3


def folds_of(hashes: Array, count: int = FOLDS) -> Array:
    """By the hash, so that equal texts share a fold; its last two digits chose the split."""
    return np.asarray(hashes // 100 % count, np.int64)
