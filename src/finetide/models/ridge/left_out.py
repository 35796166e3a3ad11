"""A fitted ridge with its calibrated scores for rows that are left out, which measure it."""

from dataclasses import dataclass, replace
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from finetide.evaluation.scores import Array
from finetide.models.ridge.examples import Calibration, Examples

LATEST_ROWS = 1500  # at most so many are forecast
PERIODS = 5  # each with a fit of its own


class LeavesOut(Protocol):
    def left_out(self, rows: Array, blocks: Array) -> Array:
        """Each row's outputs from a fit without its block."""

    def features(self, rows: Array) -> Array:
        """A vector for each row, as the saved model gives it."""


Regression = TypeVar("Regression", bound=LeavesOut)


@dataclass(frozen=True)
class CalibratedRegression(Generic[Regression]):
    examples: Examples
    regression: Regression
    rows: Array  # that measure it, in whole blocks
    outputs: Array  # for those, left out
    calibration: Calibration
    tuned_logits: Array | None = None  # of a blend, for the same rows

    @classmethod
    def calibrated(cls, examples: Examples, regression: Regression, rows: Array) -> Self:
        outputs = regression.left_out(rows, examples.blocks[rows])
        return cls(examples, regression, rows, outputs, Calibration.fit(examples, rows, outputs))

    @property
    def logits(self) -> Array:
        tuned_logits = 0 if self.tuned_logits is None else self.tuned_logits
        return self.calibration.logits(self.outputs, tuned_logits)

    def blended(self, tuned_logits: Array) -> Self:
        calibration = Calibration.fit(self.examples, self.rows, self.outputs, tuned_logits)
        return replace(self, calibration=calibration, tuned_logits=tuned_logits)

    def loss_on(self, places: Array, tuned_logits: Array | None = None) -> float:
        """The loss on some of its rows, when it is calibrated on just those."""
        outputs = self.outputs[places]
        return Calibration.fit(self.examples, self.rows[places], outputs, tuned_logits).loss

    def forecasts(self, moments: Array, least: int) -> tuple[Array, Array]:
        """The latest rows, and their logits from fits without them and all that came after.

        A row whose moment is infinite is in none of those fits, and is not scored.
        """
        blocks = self.examples.blocks
        dated = np.argsort(moments, kind="stable")[: np.isfinite(moments).sum()]
        if self.examples.by_people[dated].any():
            dated = dated[self.examples.by_people[dated]]
        count = max(min(len(dated) // 2, LATEST_ROWS), least)
        latest = dated[-count:]

        logits = []
        for period in np.array_split(latest, min(PERIODS, count)):
            is_hidden = (moments >= moments[period[0]]) | np.isin(blocks, blocks[period])
            hidden = np.flatnonzero(is_hidden)
            outputs = self.regression.left_out(hidden, blocks=np.zeros_like(hidden))
            logits.append(self.calibration.logits(outputs[np.searchsorted(hidden, period)]))
        return latest, np.concatenate(logits)
