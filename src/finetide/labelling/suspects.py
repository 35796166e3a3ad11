"""Labels that look wrong, by the scores of models that did not see their rows."""

from dataclasses import dataclass

import numpy as np

from finetide.evaluation.metrics import Array, scores_of
from finetide.linear.fitting import best_penalty, fit_linear
from finetide.spec import Spec

FOLDS = 5


@dataclass(frozen=True)
class Suspicion:
    scores: Array  # by row, from 0 to 1. Above a half, the suggestion is likelier than the label
    suggested: Array  # in the form of the truth

    def ranked(self) -> Array:
        return np.argsort(-self.scores, kind="stable")


def folds_by_hash(hashes: Array) -> Array:
    """Equal texts share a fold, or each would vouch for the other's label. None is empty."""
    return np.asarray(np.unique(hashes, return_inverse=True)[1] % FOLDS)


def penalty_for(features: Array, truth: Array, folds: Array, spec: Spec) -> float:
    order = np.argsort(folds == 0, kind="stable")
    return best_penalty(features[order], truth[order], spec, False, int((folds == 0).sum()))[0]


def out_of_fold(
    features: Array, truth: Array, folds: Array, spec: Spec, c: float, share: float = 1
) -> Array:
    """Every row's scores from a linear model of the other folds, or of a share of their rows."""
    logits = np.zeros((len(truth), len(spec.labels) or 1))
    for fold in np.unique(folds):
        known = np.random.default_rng(fold).permutation(np.flatnonzero(folds != fold))
        known = known[: max(round(share * len(known)), 1)]
        linear = fit_linear(features[known], truth[known], spec, c, False)
        logits[folds == fold] = linear.logits(features[folds == fold])
    return scores_of(logits, spec)


def suspicion(scores: Array, truth: Array, spec: Spec) -> Suspicion:
    if spec.task == "regression":
        misses = np.abs(scores - truth)
        usual = 4 * np.median(misses) + 1e-12  # about three standard deviations
        return Suspicion(misses / (misses + usual), scores)
    if spec.task == "multilabel":
        against = np.abs(scores - truth)
        # Most true labels score under a half, so only the row's worst is taken for a mistake.
        is_worst = np.arange(truth.shape[1]) == against.argmax(1)[:, None]
        is_added = (truth == 0) & (scores > 0.5)
        return Suspicion(against.max(1), np.where(is_worst | is_added, 1 - truth, truth))
    is_label = np.arange(scores.shape[1]) == truth[:, None]
    others = np.where(is_label, -1, scores)
    rival, own = others.max(1), scores[is_label]
    # A class that the other folds do not have cannot be scored, which says nothing against it.
    return Suspicion(rival / (rival + own) * (np.bincount(truth)[truth] > 2), others.argmax(1))
