"""Rows that repeat an id: further labels of its text, or corrections of an earlier row."""

import shlex
from collections import Counter
from dataclasses import replace

import polars as pl

from finetide.config.data import DataConfig
from finetide.data.frames import IN_USE, ROW_ID, is_filled, set_aside
from finetide.data.labels.task import Labels
from finetide.data.loading.loaded import Loaded
from finetide.data.loading.metadata import REJECTED
from finetide.data.readers import names
from finetide.data.readers.lists import cell_of
from finetide.data.tools.export import JOINED
from finetide.errors import UserError
from finetide.system.text import counted, quoted

SUPERSEDED = "a later row has the same id"
SEVERAL_LABELS_SHARE = 0.05  # of the texts; fewer with a second label may as well be slips

_SAME_TEXT = ["split", "inputs"]
_ROUNDED_ID = r"^\d([.,]\d+)?[eE]\+\d+$|^[1-9]\d{14}0+$"  # as a spreadsheet saves a long number


def without_superseded(loaded: Loaded) -> Loaded:
    """Of the rows that have the same `data.id`, set aside all but the last."""
    if "id" not in loaded.rows.columns:
        return loaded
    _require_unrounded_ids(loaded)

    can_supersede = ~pl.col("reason").is_in([JOINED, REJECTED]).fill_null(False)
    # Given splits often number their rows each from the start, so ids count within a split.
    is_last = pl.struct("split", ROW_ID, can_supersede).is_last_distinct()
    if "answer" in loaded.rows:  # a machine's answer does not replace a person's label
        has_label = is_filled("cell").fill_null(False)
        is_last |= (
            has_label & pl.struct("split", ROW_ID, can_supersede, has_label).is_last_distinct()
        )
    return replace(loaded, rows=set_aside(loaded.rows, (ROW_ID != "") & ~is_last, SUPERSEDED))


def _require_unrounded_ids(loaded: Loaded) -> None:
    rounded = loaded.rows.filter(pl.col("id").str.contains(_ROUNDED_ID))
    clashing = rounded.filter(pl.col("sentence1").n_unique().over("table", "id") > 1)
    if len(clashing):
        row = clashing.row(0, named=True)
        raise UserError(
            f"{loaded.place(row)}: other texts have the id {quoted(row['id'])} too. A spreadsheet "
            "keeps only 15 digits of a number. Export the ids as text, or do not set data.id."
        )


def with_labels_joined(loaded: Loaded, data: DataConfig) -> Loaded:
    """Make one row of a text's row for each label. Stop if those may as well be corrections."""
    answers = _answers_in_dispute(loaded, data)
    if answers is None:
        return loaded

    id_column = _shared_id_column(answers, loaded, data)
    if id_column:
        answers = _with_shared_id(answers, loaded, id_column)
    elif "annotator" not in answers:
        return loaded

    labels = loaded.labels(Counter(answers["cell"]), data.model_copy(update={"task": None}))
    groups = _groups(answers, labels, data)
    several = groups.filter(pl.col("labels") > 1)
    if several.is_empty():
        return loaded

    are_classes = labels.is_single_label
    if data.task:
        return _joined(loaded, several) if are_classes else loaded

    are_usual = len(several) >= SEVERAL_LABELS_SHARE * len(groups)
    # No one gives a text the same label twice, so those are several people's answers.
    are_votes = len(groups.filter(pl.col("labels") < pl.col("row").list.len())) >= len(several)
    if several["is_together"].all():
        if are_votes or not are_classes:
            return loaded
        if are_usual:
            note = f"Rows that stand together give {counted(len(several), 'text')} several labels."
            return _joined(loaded.with_warnings(note), several)
    if data.id or ("annotator" in answers and (are_votes or not are_usual)):
        return loaded  # the last row of an id counts, as does a person's last answer
    raise _two_readings(loaded, several, id_column, labels.task)


def joined_into_last(rows: pl.DataFrame, groups: pl.DataFrame, column: str) -> pl.DataFrame:
    """Put each group's `joined` in a column of its last `row`, and set its other rows aside."""
    last_rows = groups.select(pl.col("row").list.last(), "joined")
    rows = rows.join(last_rows, on="row", how="left", maintain_order="left")
    is_in_group = pl.col("row").is_in(groups["row"].explode().implode())
    rows = set_aside(rows, is_in_group & pl.col("joined").is_null(), JOINED)
    return rows.with_columns(pl.coalesce("joined", column).alias(column)).drop("joined")


def _answers_in_dispute(loaded: Loaded, data: DataConfig) -> pl.DataFrame | None:
    """The rows with one answer each, if some text has different ones and may have several."""
    if data.task not in (None, "multilabel"):
        return None
    answers = loaded.rows.filter(IN_USE, pl.col("cell") != "")
    if "votes" in answers:
        answers = answers.filter(pl.col("votes").is_null())
    disputed = answers.filter(pl.col("cell").n_unique().over(_SAME_TEXT) > 1)
    return answers if len(disputed) else None


def _shared_id_column(answers: pl.DataFrame, loaded: Loaded, data: DataConfig) -> str | None:
    """The first column whose ids come again, always with the same text."""
    candidates = [data.id] if data.id else filter(names.may_be_id, loaded.tables[0].columns)
    for column in candidates:
        rows = _with_shared_id(answers, loaded, column).drop_nulls("shared_id")
        ids = rows.n_unique(["table", "shared_id"])
        has_one_text_each = ids == rows.n_unique(["table", "shared_id", "inputs"])
        comes_again = rows.n_unique(["shared_id", *_SAME_TEXT]) < len(rows)
        if has_one_text_each and comes_again:
            return column
    return None


def _with_shared_id(answers: pl.DataFrame, loaded: Loaded, column: str) -> pl.DataFrame:
    return answers.with_columns(shared_id=loaded.source_cells(answers, column).replace("", None))


def _groups(answers: pl.DataFrame, labels: Labels, data: DataConfig) -> pl.DataFrame:
    """A row for each id and person, with its `row`s and `cell`s and how many `labels` those are.

    `is_together` says whether the rows of the id follow one another in their file.
    """
    keys = [name for name in ("shared_id", "annotator") if name in answers]
    later_file_wins = data.id or "annotator" in keys
    same_text = [*_SAME_TEXT, "table"] if later_file_wins else _SAME_TEXT
    same_item = [*same_text, "shared_id"] if "shared_id" in keys else same_text
    run = pl.struct(*dict.fromkeys([*same_item, "table"])).rle_id()

    meanings = {cell: str(value) for cell, value in labels.values.items()}
    meaning = pl.col("cell").replace_strict(meanings, default=None, return_dtype=pl.String)
    return (
        answers.with_columns(run=run, meaning=meaning)
        .with_columns(is_together=pl.col("run").n_unique().over(same_item) == 1)
        .filter(pl.col("meaning").is_not_null(), pl.any_horizontal(pl.col(keys).is_not_null()))
        .group_by(*same_text, *keys, maintain_order=True)
        .agg("row", "cell", pl.col("is_together").all(), labels=pl.col("meaning").n_unique())
    )


def _joined(loaded: Loaded, groups: pl.DataFrame) -> Loaded:
    cells = pl.Series(map(cell_of, groups["cell"].to_list()))
    rows = joined_into_last(loaded.rows, groups.with_columns(joined=cells), "cell")
    return replace(loaded, rows=rows)


def _two_readings(
    loaded: Loaded, groups: pl.DataFrame, id_column: str | None, task: str
) -> UserError:
    example = groups.sort("is_together", maintain_order=True)["row"][0]
    rows = loaded.rows.filter(pl.col("row").is_in(example.implode()))
    rows = rows.unique("cell", keep="first", maintain_order=True).head(2)
    examples = [f"{quoted(row['cell'])} ({loaded.place(row)})" for row in rows.to_dicts()]

    if task in ("binary", "multiclass"):
        task = "multiclass"
        otherwise = "If they are further labels, use --set data.task=multilabel."
    else:
        otherwise = f"To learn from every row as it is, use only --set data.task={task}."
    id_setting = shlex.quote(f"data.id={id_column or 'COLUMN'}")
    return UserError(
        f"Rows of one {'id' if id_column else 'annotator'} give {counted(len(groups), 'text')} "
        f"different labels, such as {' and '.join(examples)}. If the later rows are corrections, "
        f"use --set {id_setting} --set data.task={task}. {otherwise}"
    )
