"""What came of a run's candidates, and what the user should hear about the winner."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from finetide.candidate import Evaluation, Fitted
from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.display.text import listed, quoted
from finetide.selection.choice import Memory

FEW_TEST_ROWS = 100


@dataclass(frozen=True)
class Trial:
    """A line in the table of candidates."""

    checkpoint: str
    recipe: str
    score: float | None  # the run's metric; None if it failed
    seconds: float  # of training
    chosen: bool
    learning_rate: float | None
    seed: int | None  # None for the average of several
    scored_on: str  # `validation` or `folds`
    error: str | None = None


@dataclass(frozen=True)
class Selection:
    config: Config  # the winner's, complete
    fitted: Fitted
    memory: Memory
    trials: list[Trial]
    out_of_fold: Any = None  # every row's scores, from a model that did not see it


def trials_table(trials: list[Trial], metric: str) -> tuple[list[str], list[list[object]]]:
    header = ["", "model", "recipe", "rate", "seed", metric, "on", "time"]
    return header, [
        [
            "*" * one.chosen,
            one.checkpoint.rpartition("/")[2],
            one.recipe,
            f"{one.learning_rate:g}" if one.learning_rate else "",
            "average" if one.seed is None else one.seed,
            "failed" if one.error else one.score,
            one.scored_on,
            f"{one.seconds:,.0f} s",
        ]
        for one in trials
    ]


def advice(selection: Selection, evaluation: Evaluation, dataset: Dataset) -> list[str]:
    if dataset.spec.task == "mlm":
        return []
    sentences = (
        _about_test_rows(selection, evaluation, dataset),
        dataset.flattery(),
        _about_yardstick(selection, evaluation),
        _about_loss(selection.fitted),
    )
    return [sentence for sentence in sentences if sentence]


def _about_test_rows(selection: Selection, evaluation: Evaluation, dataset: Dataset) -> str | None:
    rows, absent = len(dataset.table(dataset.held_out)), evaluation.unmeasured
    parts = []
    if rows < FEW_TEST_ROWS:
        parts.append(f"With only {rows} test rows, the test figures are rough.")
    if absent:
        parts.append(
            f"A class with no test row is not measured, and is left out of the averages "
            f"({len(absent)} of {len(dataset.spec.labels)}: {listed(map(quoted, absent))})."
        )
    data = selection.config.data
    if parts and evaluation.out_of_fold:
        parts.append("The out-of-fold figures, over all rows, are the steadier ones.")
    elif parts and selection.config.effort != "thorough" and not (data.group or data.time):
        parts.append("--effort thorough measures on all rows.")
    return " ".join(parts) or None


def _about_yardstick(selection: Selection, evaluation: Evaluation) -> str | None:
    metric, config = selection.fitted.metric, selection.config
    if not evaluation.yardstick:
        return None
    ours, theirs = (values["test"][metric] for values in (evaluation.metrics, evaluation.yardstick))
    if ours >= theirs:
        return None
    if config.train.recipe == "classic":
        remedy = "--set train.recipe=adaptive"
    elif config.effort == "thorough":
        remedy = "a larger --model that knows this language and field"
    else:
        remedy = f"--effort {'standard' if config.effort == 'quick' else 'thorough'}"
    return (
        f"TF-IDF won: its test {metric} is {theirs:.3f}, and this model's {ours:.3f}. "
        f"Try {remedy}, or more labels. Where single words decide, TF-IDF may be all you need."
    )


def _about_loss(fitted: Fitted) -> str | None:
    """Not if it is small already, or if validation has stopped gaining from it."""
    losses, scores = [loss for _, loss in fitted.training["losses"]], fitted.training["scores"]
    if len(losses) < 3 or fitted.parent or scores[-1] < max(scores):
        return None
    first, middle, last = (part.mean() for part in np.array_split(losses, 3))
    if not 0.4 * first < last < 0.95 * middle:
        return None
    return (
        f"The training loss was still falling steeply at the end, from {middle:.3f} to {last:.3f} "
        f"in the last third. Try --set train.epochs={2 * len(scores)}."
    )
