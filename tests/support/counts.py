"""Scores as a middling model gives them, and their counts."""

import numpy as np
from scipy import special

from finetide.inference import counting
from finetide.inference.level_counts import LevelQuantifier


def drawn(rng, spec, rows, shares):
    """The truth and the scores of rows whose classes have these shares."""
    noise = rng.normal(size=(rows, len(shares)))
    if spec.is_single_label:
        truth = rng.choice(len(shares), rows, p=shares)
        signs = 2.5 * np.eye(len(shares))[truth] + noise
        return truth, special.softmax(2.5 * signs + np.log(shares), axis=1)
    truth = rng.random((rows, len(shares))) < shares
    return truth.astype(float), special.expit(2.5 * (2.5 * truth + noise) - 5)


def quantifier_for(rng, spec, shares):
    return LevelQuantifier.fit(*drawn(rng, spec, 600, shares), spec)


def counted(quantifier, groups, model="toy@1"):
    """`groups` has each group with its rows' scores."""
    scores = np.concatenate([own for _, own in groups])
    ends = np.cumsum([len(own) for _, own in groups])
    rows = np.split(np.arange(len(scores)), ends[:-1])
    with_rows = [(group, own) for (group, _), own in zip(groups, rows, strict=True)]
    return counting.count(
        model, quantifier, scores, with_rows, measures_agreement=False, empty_rows=0, cut_rows=0
    )
