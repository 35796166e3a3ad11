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

MAX_ROWS = 3000
SHRINKAGE = 0.05  # there are often fewer rows than dimensions
FAMILIAR_SHARE = 0.97  # of held-out rows


@dataclass(frozen=True)
class OutlierScore:
    whitening: Array  # [features, features]: after it, rows spread evenly around their centre
    centres: Array  # [groups, features], whitened

    @classmethod
    def fit(cls, features: Array, groups: Array) -> Self:
        present, groups = np.unique(groups, return_inverse=True)
        centres = np.stack([features[groups == group].mean(0) for group in range(len(present))])
        residuals = (features - centres[groups]).astype(np.float64)
        spreads, directions = np.linalg.eigh(residuals.T @ residuals / len(residuals))
        floor = SHRINKAGE * max(spreads.mean(), 1e-4 * features.var(), 1e-12)
        whitening = directions / np.sqrt((spreads.clip(0) + floor) * len(spreads))
        return cls(whitening.astype(np.float32), (centres @ whitening).astype(np.float32))

    def distances(self, features: Array) -> Array:
        centres, nearest = self.centres.astype(np.float64), []
        for part in np.array_split(features, len(features) // MAX_ROWS + 1):
            points = part.astype(np.float64) @ self.whitening
            squares = (points**2).sum(1)[:, None] - 2 * points @ centres.T + (centres**2).sum(1)
            nearest.append(squares.min(1))
        return np.asarray(np.sqrt(np.concatenate(nearest).clip(0)))

    def save(self, folder: Path) -> None:
        np.savez(folder / FAMILIARITY_FILE, whitening=self.whitening, centres=self.centres)

    @classmethod
    def of(cls, spec: Spec, folder: Path) -> Self | None:
        """A model has one if it has a target accuracy."""
        if spec.max_distance is None:
            return None
        if not (folder / FAMILIARITY_FILE).exists():
            raise UserError(f"{folder} lacks its {FAMILIARITY_FILE}. Export the model again.")
        with np.load(folder / FAMILIARITY_FILE) as arrays:
            return cls(**arrays)


def limit_for(held_out_distances: Array) -> float:
    """Training rows cannot set it, as the model has drawn those to their centres."""
    return float(np.quantile(held_out_distances, FAMILIAR_SHARE))


def groups_of(truth: Array, spec: Spec) -> Array:
    """Each row's class, its rarest label, or the fifth of the values that it lies in."""
    if spec.task == "regression":
        return np.digitize(truth, np.quantile(truth, [0.2, 0.4, 0.6, 0.8]))
    if spec.is_single_label:
        return truth
    return np.where(truth.any(1), (truth / truth.sum(0).clip(1)).argmax(1), -1)


def rows_to_fit(groups: Array, count: int = MAX_ROWS) -> Array:
    """At most so many, from each group in turn, so that a rare one keeps all of its rows."""
    order = np.random.default_rng(0).permutation(len(groups))
    order = order[np.argsort(groups[order], kind="stable")]
    turn = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return np.sort(order[np.argsort(turn, kind="stable")[:count]])
