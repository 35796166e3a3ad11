"""Labels that look wrong, and whether more would help, by left-out scores."""

from dataclasses import dataclass

import numpy as np

from finetide.evaluation.metrics import metric_of
from finetide.evaluation.scores import Array, answers_of, scores_of
from finetide.linear.fitting import best_penalty, fit_linear
from finetide.spec import Spec

FOLDS = 5


@dataclass(frozen=True)
class Suspicion:
    scores: Array  # by row, from 0 to 1. Above a half, the suggestion is likelier than the label
    suggested: Array  # in the form of the truth

    def ranked(self) -> Array:
        return np.argsort(-self.scores, kind="stable")


def penalty_for(features: Array, truth: Array, folds: Array, spec: Spec) -> float:
    is_held_out = folds == folds.min()  # with few rows, a fold may be empty
    order = np.argsort(is_held_out, kind="stable")
    return best_penalty(features[order], truth[order], spec, False, int(is_held_out.sum()))[0]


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


SHARES = (1 / 8, 1 / 4, 1 / 2)


@dataclass(frozen=True)
class LearningCurve:
    metric: str
    rows: list[int]
    scores: list[float]

    def in_words(self) -> str:
        gain = 100 * (self.scores[-1] - self.scores[-2])
        found = (
            f"Going from {self.rows[-2]:,} to {self.rows[-1]:,} labelled rows moved a simple "
            f"model's {self.metric} from {self.scores[-2]:.3f} to {self.scores[-1]:.3f}."
        )
        if gain >= 2:
            return (
                f"More labels will help. {found} Doubling them again usually gains a little less."
            )
        if gain >= 0.5:
            return f"More labels will help a little. {found}"
        return f"More labels of the same kind are unlikely to help much. {found}"


def learning_curve(
    features: Array, truth: Array, folds: Array, spec: Spec, c: float, metric: str, whole: Array
) -> LearningCurve:
    """`whole` is the out-of-fold scores from all rows."""
    scored = [*(out_of_fold(features, truth, folds, spec, c, share) for share in SHARES), whole]
    return LearningCurve(
        metric,
        [max(round(share * len(truth) * (1 - 1 / FOLDS)), 1) for share in (*SHARES, 1)],
        [metric_of(metric, truth, answers_of(scores, spec), spec) for scores in scored],
    )
