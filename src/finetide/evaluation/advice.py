"""What the user should hear about a run's model."""

import numpy as np

from finetide.evaluation.estimate import Measured
from finetide.evaluation.headline import METRIC_NAMES
from finetide.evaluation.machine_rows import unknown_share
from finetide.evaluation.record import Record
from finetide.system.text import listed, quoted

FEW_ROWS = 100  # with fewer to measure by, the figures are called rough
CHECKED_ROWS = 300  # with fewer, more would often let the model take over more
NOTED_SHARE = 0.005  # of the rows; unknown classes with fewer use up little of the margin

# The beginnings of the sentences that only explain the figures.
_FEW_ROWS = "With only"
_UNMEASURED = "A class with no"
_RIDGE_OR_BLEND = "The choice between the ridge and the blend"
_NOT_CHOSEN = "A candidate with a higher score was not chosen"


def advice(record: Record, measured: Measured) -> list[str]:
    sentences = (
        _about_rows(record, measured),
        _about_unknown_classes(record, measured),
        _about_checked_rows(record),
        measured.dataset.flattery(),
        _about_yardstick(record, measured),
        _about_choice(record),
        _about_loss(record),
    )
    return [sentence for sentence in sentences if sentence]


def needs_action(sentence: str) -> bool:
    """Whether a sentence of a record's advice is worth a warning, and a line of the summary."""
    return not sentence.startswith((_FEW_ROWS, _UNMEASURED, _RIDGE_OR_BLEND, _NOT_CHOSEN))


def _about_rows(record: Record, measured: Measured) -> str:
    row = "test row" if measured.method == "held-out" else "row"
    absent = [figures.label for figures in record.classes if not figures.rows]
    sentences = []
    if len(measured.rows) < FEW_ROWS:
        sentences.append(
            f"{_FEW_ROWS} {len(measured.rows)} {row}s to measure it, the figures are rough."
        )
    if absent:
        sentences.append(
            f"{_UNMEASURED} {row} to measure it is left out of the averages "
            f"({len(absent)} of {len(record.classes)}: {listed(map(quoted, absent))})."
        )
    return " ".join(sentences)


def _about_unknown_classes(record: Record, measured: Measured) -> str | None:
    share = unknown_share(measured.dataset)
    if not record.takeover or share < NOTED_SHARE:
        return None
    return (
        f"About {share:.1%} of the machine's answers may be classes that the model lacks. The "
        "figures leave those rows out, and the model takes over less for fear of them. Name every "
        "class in data.classes."
    )


def _about_checked_rows(record: Record) -> str | None:
    """What would make the verdict on the machine firmer."""
    takeover = record.takeover
    if not takeover or takeover.rows >= CHECKED_ROWS or takeover.local_share > 0.9:
        return None
    aim = "The model may be able to take over more"
    if takeover.machine_accuracy is None:
        aim = "You will learn how often each is right"
    return (
        f"{aim} if people label more of the machine's rows, chosen at random. "
        "`finetide label` and `review` pick some."
    )


def _about_yardstick(record: Record, measured: Measured) -> str | None:
    if not measured.lost_to_tfidf(record.metric):
        return None
    remedy = "a model.checkpoint that knows this language and field"
    if record.spec.is_stock and not record.spec.is_pair:
        remedy = "train.recipe=blend, which counts words too"
    metric = METRIC_NAMES.get(record.metric, record.metric)
    return f"TF-IDF won by more than chance, in {metric}. Try {remedy}, or more labels."


def _about_choice(record: Record) -> str | None:
    """Why the table of candidates has a higher score than the chosen one's."""
    [chosen] = [trial for trial in record.candidates if trial.chosen]
    higher = [trial for trial in record.candidates if (trial.score or 0) > (chosen.score or 0)]
    if not higher:
        return None
    if all(trial.scored_on == chosen.scored_on == "left-out rows" for trial in higher):
        return (
            f"{_RIDGE_OR_BLEND} goes by how well their scores fit the "
            f"left-out rows, and not by their {record.metric}. The blend's figure errs lower, as "
            "its tuned layers had only two thirds of the rows for it."
        )
    return (
        f"{_NOT_CHOSEN}: on the validation rows, which all of "
        "them have scores for, it did not lead by more than chance."
    )


def _about_loss(record: Record) -> str | None:
    """Advice to train for longer, if the loss is large and falling, and validation still gains."""
    losses = [loss for _, loss in record.training.losses]
    scores = record.training.scores
    if len(losses) < 3 or record.parents or scores[-1] < max(scores):
        return None
    first, middle, last = (third.mean() for third in np.array_split(losses, 3))
    is_still_large = last > 0.4 * first
    is_still_falling = last < 0.95 * middle
    if not (is_still_large and is_still_falling):
        return None
    return (
        f"The training loss was still falling steeply at the end, from {middle:.3f} to {last:.3f} "
        f"in the last third. Try train.epochs={2 * len(scores)}."
    )
