"""How sure a model must be to stand in for the machine that labelled its rows.

Accuracy is lost only on rows where the model answers and the two disagree. All rows say how often
that is, and people's rows say who is right then:

    loss = P(it answers, and they disagree) · (P(the machine is right) - P(the model is right))

with the last two among those rows. Where the machine refuses, the model can only gain.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from finetide.data.dataset import NO_ANSWER
from finetide.evaluation.abstaining import NEVER
from finetide.evaluation.bootstrap import value_and_range
from finetide.evaluation.predictions import ENOUGH_ROWS
from finetide.evaluation.scores import Array
from finetide.evaluation.takeover_verdict import CERTAINTY, Takeover
from finetide.spec import Spec

STEPS = 50  # thresholds that are tried, evenly spread over the share of rows
RESAMPLES = 2000
# Texts of another kind mostly score lower than all but so many of the rows that were seen.
UNUSUAL_SHARE = 0.01
LIKELY = 0.5  # no confidence above this is unusually low


@dataclass(frozen=True)
class AnsweredRows:
    """Rows that the machine was asked about, with the answers of a model that had not seen them."""

    confidence: Array
    model: Array
    machine: Array  # NO_ANSWER where it refused, or gave no class
    truth: Array  # it counts only for rows that people checked
    blocks: Array

    def __len__(self) -> int:
        return len(self.truth)

    def on(self, rows: Array) -> Self:
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})

    def combined(self, threshold: float) -> Array:
        """The model's answers above the threshold, and the machine's for the rest."""
        return np.where(self.confidence > threshold, self.model, self.machine)

    def accuracy(self, answers: Array) -> float:
        return float(np.mean(answers == self.truth))


def takeover_threshold(
    sample: AnsweredRows, checked: AnsweredRows, margin: float, unknown_share: float = 0.0
) -> float:
    """The lowest confidence above which the model may answer, or NEVER.

    `sample` stands for all the rows that the machine gives a class. `checked` are random rows that
    people labelled. With none of those, the machine is taken to be right in every disagreement.
    `unknown_share` of all rows may be of classes that the model lacks. It is taken to answer those
    as often as any others, and to lose each.

    Thresholds are tested from high to low, and the first failure ends it, so that many tests carry
    no more risk than one. But a high one may fail for want of checked rows. So testing starts again
    where the bound shows no loss at all, which luck seldom does when over the margin is lost.
    """
    thresholds = _candidates(sample.confidence)
    machine_hits = np.sum(checked.machine == checked.truth)
    local_shares = np.mean(sample.confidence[:, None] > thresholds, axis=0)
    bounds = loss_bounds(sample, checked, thresholds) + unknown_share * local_shares

    lowest = NEVER
    allowed = margin
    for threshold, bound in zip(thresholds, bounds, strict=True):
        # The verdict prints this plain count, which should not contradict the margin.
        rows_lost = machine_hits - np.sum(checked.combined(threshold) == checked.truth)
        if bound <= allowed and rows_lost <= margin * len(checked):
            lowest = float(threshold)
            allowed = margin
        else:
            allowed = 0
    return lowest


def loss_bounds(sample: AnsweredRows, checked: AnsweredRows, thresholds: Array) -> Array:
    """For each threshold, the accuracy that is lost at most, with CERTAINTY.

    It is a quantile of the Bayesian bootstrap. As in `bootstrap.difference_bounds`, each share has
    one made-up block that speaks against the bound: they disagree, and the machine is right.
    """
    rng = np.random.default_rng(0)

    resampled = _Resamples.of(sample.blocks, rng)
    disagrees = (sample.confidence[:, None] > thresholds) & _column(sample.model != sample.machine)
    disagreement = (resampled.sums(disagrees) + resampled.made_up) / resampled.totals

    resampled = _Resamples.of(checked.blocks, rng)
    is_local = checked.confidence[:, None] > thresholds
    is_refused = _column(checked.machine == NO_ANSWER)
    model_is_right = _column(checked.model == checked.truth)
    machine_is_right = _column(checked.machine == checked.truth)

    is_judged = is_local & ~is_refused & _column(checked.model != checked.machine)
    wins = resampled.sums(is_judged & machine_is_right) + resampled.made_up
    defeats = resampled.sums(is_judged & model_is_right)
    machine_lead = (wins - defeats) / (resampled.sums(is_judged) + resampled.made_up)

    answered = 1 - resampled.sums(is_refused) / resampled.totals
    gain = resampled.sums(is_local & is_refused & model_is_right) / resampled.totals
    losses = answered * disagreement * machine_lead - gain
    return np.asarray(np.quantile(losses, CERTAINTY, axis=0))


def takeover_at(
    threshold: float, sample: AnsweredRows, checked: AnsweredRows, margin: float, spec: Spec
) -> Takeover:
    """The verdict for the threshold that the model will use. Accuracies are plain counts."""
    verdict = {
        "rows": len(checked),
        "local_share": local_share(threshold, sample, checked),
        "agreement": float(np.mean(sample.model == sample.machine)),
        "threshold": threshold,
        "margin": margin,
    }
    if len(checked) < ENOUGH_ROWS:
        return Takeover(**verdict)  # type: ignore[arg-type]

    figures = partial(
        value_and_range,
        "accuracy",
        checked.truth,
        checked.combined(threshold),
        spec,
        checked.blocks,
    )
    # The range is widened for left-out answers, which only the model's share of them are.
    share = np.mean(checked.confidence > threshold)
    plain = np.array(figures(are_left_out=False))
    combined, low, high = (plain + share * (figures(are_left_out=True) - plain)).tolist()
    return Takeover(
        **verdict,  # type: ignore[arg-type]
        machine_accuracy=checked.accuracy(checked.machine),
        model_accuracy=checked.accuracy(checked.model),
        combined_accuracy=combined,
        combined_low=low,
        combined_high=high,
    )


def local_share(threshold: float, sample: AnsweredRows, checked: AnsweredRows) -> float:
    """The share of all rows that the model answers. Only checked rows tell of refused ones."""
    of_answered = float(np.mean(sample.confidence > threshold))
    is_refused = checked.machine == NO_ANSWER
    if not is_refused.any():
        return of_answered

    of_refused = np.mean(checked.confidence[is_refused] > threshold)
    return float(of_answered + is_refused.mean() * (of_refused - of_answered))


def accuracy_by_share(sample: AnsweredRows, checked: AnsweredRows) -> list[tuple[float, float]]:
    """The local share and the combined accuracy at each threshold, if people's rows show that."""
    if len(checked) < ENOUGH_ROWS:
        return []
    return [
        (local_share(threshold, sample, checked), checked.accuracy(checked.combined(threshold)))
        for threshold in [NEVER, *_candidates(sample.confidence)]
    ]


@dataclass(frozen=True)
class _Resamples:
    """Bayesian bootstrap weights for some rows, which the rows of a block share."""

    blocks: Array  # each row's, numbered from 0
    weights: Array  # [resamples, blocks]
    made_up: Array  # [resamples, 1]: the weight of one more block, of the usual size

    @classmethod
    def of(cls, blocks: Array, rng: np.random.Generator) -> Self:
        distinct, numbers = np.unique(blocks, return_inverse=True)
        weights = rng.standard_exponential((RESAMPLES, len(distinct)), np.float32)
        usual_size = len(blocks) / len(distinct) if len(blocks) else 1
        return cls(numbers, weights, rng.exponential(usual_size, (RESAMPLES, 1)))

    def sums(self, marks: Array) -> Array:
        """[resamples, columns]: the weight of the rows that are marked in each column."""
        by_block = np.zeros((self.weights.shape[1], marks.shape[1]), np.float32)
        np.add.at(by_block, self.blocks, marks.astype(np.float32))
        return np.asarray(self.weights @ by_block)

    @property
    def totals(self) -> Array:
        return np.asarray(self.sums(np.ones((len(self.blocks), 1))) + self.made_up)


def _candidates(confidence: Array) -> Array:
    """Thresholds from high to low. The last lets the model answer all but unusually unsure rows.

    The rows say nothing about texts that are unlike them, so those stay with the machine.
    """
    ranked = np.unique(confidence)[::-1]
    # Midway, so that rounding moves no row across one.
    midpoints = np.append((ranked[:-1] + ranked[1:]) / 2, 0)
    places = np.ceil(np.linspace(0, len(ranked), STEPS + 1)[1:]).astype(int) - 1
    floor = min(float(np.quantile(confidence, UNUSUAL_SHARE)), LIKELY)
    return np.unique(midpoints[places].clip(min=floor))[::-1]


def _column(marks: Array) -> Array:
    return marks[:, None]
