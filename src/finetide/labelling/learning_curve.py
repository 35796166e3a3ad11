"""Whether more labels will help: how a frozen fit gains as it is given more of those there are."""

from dataclasses import dataclass

from finetide.evaluation.metrics import Array, answers_of, metric_of
from finetide.labelling.suspects import FOLDS, out_of_fold
from finetide.spec import Spec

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
