"""From examples to a model's folder: the ridge alone, or blended with tuned layers if that pays."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from finetide.evaluation.scores import Array
from finetide.models.ridge import kernel
from finetide.models.ridge.bert import Bert
from finetide.models.ridge.checkpoint import Head, head_inputs, write_checkpoint
from finetide.models.ridge.graph import whole_graph
from finetide.models.ridge.kernel import Calibration, Examples, Ridge
from finetide.models.ridge.least_squares import LeastSquares
from finetide.spec import RIDGE_FILE, SECOND_ENCODER_FILE

HEAD_PENALTIES = (3.0, 10.0, 30.0, 100.0, 300.0)
LATEST_ROWS, PERIODS = 1500, 5


@dataclass(frozen=True)
class Fitted:
    """A ridge, and what it makes of the rows that measure it, each left out with its block."""

    examples: Examples
    ridge: Ridge
    rows: Array
    outputs: Array
    link: Calibration
    tuned: Head | None = None
    tuned_logits: Array | float = 0

    @classmethod
    def of(cls, examples: Examples, rows: Array) -> Self:
        ridge = kernel.fit(examples)
        outputs = ridge.left_out(rows, examples.blocks[rows])
        return cls(examples, ridge, rows, outputs, Calibration.fit(examples, rows, outputs))

    @property
    def logits(self) -> Array:
        return self.link.logits(self.outputs, self.tuned_logits)

    def loss_on(self, rows: Array, tuned_logits: Array | None = None) -> float:
        return Calibration.fit(
            self.examples, self.rows[rows], self.outputs[rows], tuned_logits
        ).loss

    def blended(self, head: Head, logits: Array) -> Self:
        link = Calibration.fit(self.examples, self.rows, self.outputs, logits)
        return replace(self, link=link, tuned=head, tuned_logits=logits)

    def forecasts(self, moments: Array, least: int) -> tuple[Array, Array]:
        """The latest rows, and their logits from fits without them and all that came after.

        A row whose moment is infinite is in none of those fits, and is not scored.
        """
        blocks, logits = self.examples.blocks, []
        dated = np.argsort(moments, kind="stable")[: np.isfinite(moments).sum()]
        count = max(min(len(dated) // 2, LATEST_ROWS), least)
        latest = dated[-count:]
        for period in np.array_split(latest, min(PERIODS, count)):
            hidden = np.flatnonzero(
                (moments >= moments[period[0]]) | np.isin(blocks, blocks[period])
            )
            outputs = self.ridge.left_out(hidden, np.zeros_like(hidden))
            logits.append(self.link.logits(outputs[np.searchsorted(hidden, period)]))
        return latest, np.concatenate(logits)

    def stock_head(self) -> tuple[Head, Array]:
        """The best that the first encoder can do alone, and its left-out logits."""
        examples, rows = self.examples, self.rows
        if self.tuned:
            link = Calibration.fit(examples, rows, 0 * self.outputs, np.asarray(self.tuned_logits))
            logits = link.logits(0 * self.outputs, self.tuned_logits)
            return self.tuned.rescaled(link.tuned, link.bias), logits
        means, centre = examples.vectors[0], examples.vectors[0].mean(0)

        def features(wanted: Array) -> Array:  # a large constant, so that the bias is not shrunk
            return np.pad(head_inputs(means[wanted], centre), [(0, 0), (0, 1)], constant_values=10)

        solution = LeastSquares.of(features, examples.targets)
        found = solution.left_out(rows, examples.blocks[rows], HEAD_PENALTIES)
        links = [Calibration.fit(examples, rows, outputs) for outputs in found]
        best = int(np.argmin([link.loss for link in links]))
        weights, link = solution.weights(HEAD_PENALTIES[best]), links[best]
        head = Head(centre, weights[:-1].T, 10 * weights[-1]).rescaled(link.scale, link.bias)
        return head, link.logits(found[best])


def write_model(
    fitted: Fitted,
    stock: Head,
    encoders: list[Bert],
    length: int,
    units: tuple[float, float],
    folder: Path,
) -> None:
    """`units` are the spread and the mean, which turn standard units into the labels' own."""
    folder.mkdir()
    examples, link, (spread, mean) = fitted.examples, fitted.link, units
    kept = [write_checkpoint(encoders[0], stock.rescaled(*units), examples.spec, length, folder)]
    for second in encoders[1:]:
        shutil.copyfile(second.file, folder / SECOND_ENCODER_FILE)
        kept.append(Bert(folder / SECOND_ENCODER_FILE, second.config))
    link = Calibration(
        link.scale * spread, link.tuned * spread, link.bias * spread + mean, link.loss
    )
    graph = whole_graph(kept, fitted.ridge, link, fitted.tuned, length, examples.tokens[0][-1])
    (folder / RIDGE_FILE).write_bytes(graph.SerializeToString())
