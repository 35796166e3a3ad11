"""What the user should hear about a run's winner."""

import numpy as np

from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.display.text import listed, quoted
from finetide.registry.record import Record

FEW_TEST_ROWS = 100


def advice(record: Record, config: Config, dataset: Dataset) -> list[str]:
    sentences = (
        _about_test_rows(record, config, dataset),
        dataset.flattery(),
        _about_yardstick(record, config),
        _about_loss(record),
    )
    return [sentence for sentence in sentences if sentence]


def _about_test_rows(record: Record, config: Config, dataset: Dataset) -> str | None:
    rows, absent = len(dataset.table(dataset.held_out)), record.unmeasured
    parts = []
    if rows < FEW_TEST_ROWS:
        parts.append(f"With only {rows} test rows, the test figures are rough.")
    if absent:
        parts.append(
            f"A class with no test row is not measured, and is left out of the averages "
            f"({len(absent)} of {len(dataset.spec.labels)}: {listed(map(quoted, absent))})."
        )
    data = config.data
    if parts and record.out_of_fold:
        parts.append("The out-of-fold figures, over all rows, are the steadier ones.")
    elif parts and config.effort != "thorough" and not (data.group or data.time):
        parts.append("--effort thorough measures on all rows.")
    return " ".join(parts) or None


def _about_yardstick(record: Record, config: Config) -> str | None:
    metric = record.metric
    if not record.yardstick:
        return None
    ours, theirs = (values["test"][metric] for values in (record.metrics, record.yardstick))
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


def _about_loss(record: Record) -> str | None:
    """Not if it is small already, or if validation has stopped gaining from it."""
    losses, scores = [loss for _, loss in record.training["losses"]], record.training["scores"]
    if len(losses) < 3 or record.parents or scores[-1] < max(scores):
        return None
    first, middle, last = (part.mean() for part in np.array_split(losses, 3))
    if not 0.4 * first < last < 0.95 * middle:
        return None
    return (
        f"The training loss was still falling steeply at the end, from {middle:.3f} to {last:.3f} "
        f"in the last third. Try --set train.epochs={2 * len(scores)}."
    )
