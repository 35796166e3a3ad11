"""What the user should hear about a run's winner."""

import numpy as np

from finetide.config import Config
from finetide.evaluation.estimate import Measured
from finetide.evaluation.record import Record
from finetide.models.finetuning.recipes import recipe_of
from finetide.system.text import listed, quoted

FEW_ROWS = 100


def advice(record: Record, config: Config, measured: Measured) -> list[str]:
    sentences = (
        _about_rows(record, config, measured),
        measured.dataset.flattery(),
        _about_yardstick(record, config, measured),
        _about_choice(record),
        _about_loss(record),
    )
    return [sentence for sentence in sentences if sentence]


def _about_rows(record: Record, config: Config, measured: Measured) -> str | None:
    rows, absent = len(measured.rows), [one.label for one in record.classes if not one.rows]
    kind, parts = "test row" if measured.method == "held-out" else "row", []
    if rows < FEW_ROWS:
        parts.append(f"With only {rows} {kind}s to measure it, the figures are rough.")
    if absent:
        parts.append(
            f"A class with no {kind} to measure it is left out of the averages "
            f"({len(absent)} of {len(record.classes)}: {listed(map(quoted, absent))})."
        )
    can_fold = config.effort != "thorough" and not (config.data.group or config.data.time)
    if parts and measured.method == "held-out" and can_fold:
        parts.append("Setting effort=thorough measures on all rows.")
    return " ".join(parts) or None


def _about_yardstick(record: Record, config: Config, measured: Measured) -> str | None:
    metric, both = record.metric, measured.tfidf
    if not (lost := measured.lost_to_tfidf(metric)):
        return None
    if config.train.recipe == "classic":
        remedy = "train.recipe=adaptive"
    elif len(both.spec.text) == 1 and not recipe_of(config.train.recipe).is_ridge:
        remedy = "train.recipe=blend, which counts words too"
    else:
        remedy = "a model.checkpoint that knows this language and field"
    return (
        f"TF-IDF won: on {len(both.truth):,} rows its {metric} is {lost[1]:.3f}, and this model's "
        f"{lost[0]:.3f}. Try {remedy}, or more labels."
    )


def _about_choice(record: Record) -> str | None:
    tried = [trial for trial in record.candidates if trial.recipe in ("ridge", "blend")]
    if not any(trial.chosen for trial in tried):
        return None
    if max(tried, key=lambda one: (one.score or 0, one.chosen)).chosen:
        return None
    return (
        "The choice between the ridge and the blend goes by how well their scores fit the "
        f"left-out rows, and not by their {record.metric}. The blend's figure errs lower, as its "
        "tuned layers had only two thirds of the rows for it."
    )


def _about_loss(record: Record) -> str | None:
    """Not if it is small already, or if validation has stopped gaining from it."""
    losses, scores = [loss for _, loss in record.training.losses], record.training.scores
    if len(losses) < 3 or record.parents or scores[-1] < max(scores):
        return None
    first, middle, last = (part.mean() for part in np.array_split(losses, 3))
    if not 0.4 * first < last < 0.95 * middle:
        return None
    return (
        f"The training loss was still falling steeply at the end, from {middle:.3f} to {last:.3f} "
        f"in the last third. Try train.epochs={2 * len(scores)}."
    )
