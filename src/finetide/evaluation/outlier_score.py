"""How far a text lies from the training rows, in the space that a model's output layer reads.

A classifier must put every text in some class, and can be sure of itself about one that is unlike
all of them. The Mahalanobis distance to the nearest class's centre shows that.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from finetide.errors import UserError
from finetide.evaluation.scores import Array
from finetide.spec import FAMILIARITY_FILE, Spec

MAX_ROWS = 3000  # to fit on, and to measure at once
SHRINKAGE = 0.05  # of the mean variance, added to each: there are often fewer rows than features
FAMILIAR_SHARE = 0.97  # of held-out rows lie within the limit
FOLDS = 5


@dataclass(frozen=True)
class OutlierScore:
    """The least √((x - μ)ᵀ Σ⁻¹ (x - μ) / d) over the groups' centres μ, for d features.

    Σ is the covariance that the groups share (Lee et al., "A Simple Unified Framework for Detecting
    Out-of-Distribution Samples and Adversarial Attacks", 2018).
    """

    whitening: Array  # [features, features]: after it, that distance is the Euclidean one
    centres: Array  # [groups, features], whitened

    @classmethod
    def fit(cls, features: Array, groups: Array) -> Self:
        present, groups = np.unique(groups, return_inverse=True)
        centres = np.stack([features[groups == group].mean(0) for group in range(len(present))])
        residuals = (features - centres[groups]).astype(np.float64)
        covariance = residuals.T @ residuals / len(residuals)

        variances, eigenvectors = np.linalg.eigh(covariance)
        # With one row in each group, nothing varies around the centres.
        usual_variance = max(variances.mean(), 1e-4 * features.var(), 1e-12)
        variances = variances.clip(0) + SHRINKAGE * usual_variance
        whitening = eigenvectors / np.sqrt(variances * len(variances))
        return cls(whitening.astype(np.float32), (centres @ whitening).astype(np.float32))

    def distances(self, features: Array) -> Array:
        centres = self.centres.astype(np.float64)
        nearest = []
        for chunk in np.array_split(features, len(features) // MAX_ROWS + 1):
            points = chunk.astype(np.float64) @ self.whitening
            # |p - c|² = |p|² - 2 p·c + |c|²
            squares = (points**2).sum(1)[:, None] - 2 * points @ centres.T + (centres**2).sum(1)
            nearest.append(squares.min(1))
        return np.asarray(np.sqrt(np.concatenate(nearest).clip(0)))

    def save(self, folder: Path) -> None:
        np.savez(folder / FAMILIARITY_FILE, whitening=self.whitening, centres=self.centres)

    @classmethod
    def of(cls, spec: Spec, folder: Path) -> Self | None:
        """Load that of the model in a folder, which has one if it has a target accuracy."""
        if spec.max_distance is None:
            return None
        if not (folder / FAMILIARITY_FILE).exists():
            raise UserError(f"{folder} lacks its {FAMILIARITY_FILE}. Export the model again.")
        with np.load(folder / FAMILIARITY_FILE) as arrays:
            return cls(**arrays)


def out_of_fold_distances(features: Array, groups: Array) -> Array:
    """Each row's distance by a score that was fitted without it, as a new text's is."""
    folds = np.arange(len(groups)) % FOLDS
    distances = np.zeros(len(groups))
    for fold in np.unique(folds):
        is_left_out = folds == fold
        score = OutlierScore.fit(features[~is_left_out], groups[~is_left_out])
        distances[is_left_out] = score.distances(features[is_left_out])
    return distances


def distance_limit(held_out_distances: Array) -> float:
    """The greatest distance of a familiar text.

    Training rows cannot set it, as the model has drawn those to their centres.
    """
    return float(np.quantile(held_out_distances, FAMILIAR_SHARE))


def strata_of(truth: Array, spec: Spec) -> Array:
    """Each row's class, its rarest label (or -1), or the fifth of the values that it lies in."""
    if spec.task == "regression":
        return np.digitize(truth, np.quantile(truth, [0.2, 0.4, 0.6, 0.8]))
    if spec.is_single_label:
        return truth

    rarity = truth / truth.sum(0).clip(1)
    return np.where(truth.any(1), rarity.argmax(1), -1)


def rows_to_fit(groups: Array, count: int = MAX_ROWS) -> Array:
    """At most so many rows, from each group in turn, so that a rare one keeps all of its own."""
    shuffled = np.random.default_rng(0).permutation(len(groups))
    rows = shuffled[np.argsort(groups[shuffled], kind="stable")]
    group_starts = np.searchsorted(groups[rows], groups[rows])
    place_in_group = np.arange(len(rows)) - group_starts
    return np.sort(rows[np.argsort(place_in_group, kind="stable")[:count]])
