"""Labels that look wrong, and whether more would help, by left-out scores."""

from dataclasses import dataclass

import numpy as np

from finetide.evaluation.linear import best_penalty, fit_linear
from finetide.evaluation.metrics import metric_of
from finetide.evaluation.scores import Array, answers_of, scores_of
from finetide.evaluation.threshold import metric_at_best
from finetide.models.ridge import kernel
from finetide.models.ridge.kernel import Calibration, Examples
from finetide.spec import Spec

FOLDS, LEAST_ROWS = 5, 10
DOUBTFUL = 0.8  # a model from few rows is often wrong itself, so it has to be fairly sure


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
        # A rare label scores low even where it is right. So one that was given is doubted only as
        # far as the text makes it less likely than in any row, and if others have it too.
        shares, rows = (truth.sum(0) + 1) / (len(truth) + 2), truth.sum(0)
        wrong, right = (1 - scores) * shares, scores * (1 - shares)
        doubt = np.minimum(wrong / (wrong + right), 1 - scores) * (rows >= LEAST_ROWS)
        against = np.where(truth == 1, doubt, scores)
        # Most true labels score under a half, so only the row's worst is taken for a mistake.
        is_worst = np.arange(truth.shape[1]) == against.argmax(1)[:, None]
        is_added = (truth == 0) & (scores > 0.5)
        return Suspicion(against.max(1), np.where(is_worst | is_added, 1 - truth, truth))
    is_label = np.arange(scores.shape[1]) == truth[:, None]
    others = np.where(is_label, -1, scores)
    rival, own = others.max(1), scores[is_label]
    # A class that the other folds do not have cannot be scored, which says nothing against it.
    return Suspicion(rival / (rival + own) * (np.bincount(truth)[truth] > 2), others.argmax(1))


SHARES, MEASURED_ROWS = (1 / 8, 1 / 4, 1 / 2), 3000


@dataclass(frozen=True)
class LearningCurve:
    metric: str
    rows: list[int]
    scores: list[float]

    def verdict(self) -> str:
        if (gain := 100 * (self.scores[-1] - self.scores[-2])) >= 0.5:
            return "More labels will help." if gain >= 2 else "More labels will help a little."
        return "More labels of the same kind are unlikely to help much."

    def in_words(self) -> str:
        found = (
            f"Going from {self.rows[-2]:,} to {self.rows[-1]:,} labelled rows moved a simple "
            f"model's {self.metric} from {self.scores[-2]:.3f} to {self.scores[-1]:.3f}."
        )
        is_steep = self.scores[-1] - self.scores[-2] >= 0.02
        outlook = " Doubling them again usually gains a little less." * is_steep
        return f"{self.verdict()} {found}{outlook}"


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


def ridge_curve(examples: Examples, settings: tuple[float, float], metric: str) -> LearningCurve:
    """Each share of the rows is measured on all of them, so that the points differ only by it."""
    count, scores = len(examples.blocks), []
    sizes = [max(round(share * count), 2) for share in (*SHARES, 1)]
    measured = examples.some(MEASURED_ROWS)
    for size in sizes:
        rows, outputs = examples.some(size), np.zeros((count, examples.targets.shape[1]))
        ridge = kernel.fit(examples.only(rows), settings)
        if len(others := np.setdiff1d(measured, rows)):
            outputs[others] = ridge.outputs(examples, others)
        own = np.flatnonzero(np.isin(rows, measured))
        outputs[rows[own]] = ridge.left_out(own, examples.blocks[rows[own]])
        logits = Calibration.fit(examples, measured, outputs[measured]).logits(outputs[measured])
        truth, found = examples.truth[measured], scores_of(logits, examples.spec)
        scores.append(metric_at_best(metric, truth, found, examples.spec))
    return LearningCurve(metric, sizes, scores)
