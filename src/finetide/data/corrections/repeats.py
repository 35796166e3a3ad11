"""Rows that give one id different labels: further labels of its text, or corrections."""

import shlex
from collections import Counter
from dataclasses import replace

import polars as pl

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.labels.lists import cell_of
from finetide.data.loading import Loaded
from finetide.data.readers import names
from finetide.data.splits import IN_USE, set_aside
from finetide.data.tools.export import JOINED
from finetide.errors import UserError
from finetide.system.text import counted, quoted

USUAL_SHARE = 0.05  # of the texts; fewer with a second label may as well be slips
TEXT = ["split", "ordered"]


def with_labels_joined(found: Loaded, data: DataConfig) -> Loaded:
    """Makes one row of a row for each label. Stops if those may as well be corrections."""
    if data.task not in (None, "multilabel"):
        return found
    answers = found.rows.filter(IN_USE, pl.col("cell") != "")
    if "votes" in answers:
        answers = answers.filter(pl.col("votes").is_null())
    if answers.filter(pl.col("cell").n_unique().over(TEXT) > 1).is_empty():
        return found
    id_column, answers = _with_ids(answers, found, data)
    keys = [name for name in ("shared_id", "annotator") if name in answers]
    if not keys:
        return found
    alone = found.labels(Counter(answers["cell"]), data.model_copy(update={"task": None}))
    meanings = {cell: str(value) for cell, value in alone.values.items()}
    groups = _groups(answers, keys, meanings, data)
    several = groups.filter(pl.col("labels") > 1)
    if several.is_empty():
        return found

    are_classes = alone.task in ("binary", "multiclass")
    if data.task:
        return _joined(found, several) if are_classes else found
    stand_together = several["is_together"].all()
    are_usual = len(several) >= USUAL_SHARE * len(groups)
    # No one gives a text the same label twice, so those are several people's answers.
    are_votes = len(groups.filter(pl.col("labels") < pl.col("row").list.len())) >= len(several)
    if stand_together and (are_votes or not are_classes):
        return found
    if stand_together and are_usual:
        note = f"Rows that stand together give {counted(len(several), 'text')} several labels."
        return _joined(replace(found, warnings=[*found.warnings, note]), several)
    if data.id or ("annotator" in keys and (are_votes or not are_usual)):
        return found  # the last row of an id counts, as does a person's last answer
    raise _two_readings(found, several, id_column, alone.task)


def joined_into_last(rows: pl.DataFrame, groups: pl.DataFrame) -> pl.DataFrame:
    """Of each group's rows, the last gets its `joined` and the others are set aside."""
    lasts = groups.select(pl.col("row").list.last(), "joined")
    rows = rows.join(lasts, on="row", how="left", maintain_order="left")
    is_joined = pl.col("row").is_in(groups["row"].explode().implode())
    return set_aside(rows, is_joined & pl.col("joined").is_null(), JOINED)


def _with_ids(
    answers: pl.DataFrame, found: Loaded, data: DataConfig
) -> tuple[str | None, pl.DataFrame]:
    """With the `shared_id` of the first column whose ids come again, always with the same text."""
    for name in [data.id] if data.id else filter(names.may_be_id, found.tables[0].columns):
        ids = pl.concat(
            pl.DataFrame(
                {"line": pl.Series(table.lines), "shared_id": columns.series(table, name)}
            ).with_columns(pl.col("shared_id").replace("", None), table=pl.lit(number))
            for number, table in enumerate(found.tables)
        )
        ids = ids.unique(["table", "line"], keep="first")
        rows = answers.join(ids, on=["table", "line"], how="left", maintain_order="left")
        named = rows.drop_nulls("shared_id")
        names_texts = named.n_unique(["table", "shared_id"]) == named.n_unique(
            ["table", "shared_id", "ordered"]
        )
        if names_texts and named.n_unique(["shared_id", *TEXT]) < len(named):
            return name, rows
    return None, answers


def _groups(
    answers: pl.DataFrame, keys: list[str], meanings: dict[str, str], data: DataConfig
) -> pl.DataFrame:
    """For each id and person: its `row`s and `cell`s, and how many `labels` those are."""
    later_file_wins = data.id or "annotator" in keys
    text = [*TEXT, "table"] if later_file_wins else TEXT
    item = [*text, *(key for key in keys if key != "annotator")]
    runs = pl.struct(*dict.fromkeys([*item, "table"])).rle_id()
    meaning = pl.col("cell").replace_strict(meanings, default=None, return_dtype=pl.String)
    return (
        answers.with_columns(run=runs, meaning=meaning)
        .with_columns(is_together=pl.col("run").n_unique().over(item) == 1)
        .filter(pl.col("meaning").is_not_null(), pl.any_horizontal(pl.col(keys).is_not_null()))
        .group_by(*text, *keys, maintain_order=True)
        .agg("row", "cell", pl.col("is_together").all(), labels=pl.col("meaning").n_unique())
    )


def _joined(found: Loaded, several: pl.DataFrame) -> Loaded:
    joined = pl.Series(map(cell_of, several["cell"].to_list()))
    rows = joined_into_last(found.rows, several.with_columns(joined=joined))
    return replace(found, rows=rows.with_columns(cell=pl.coalesce("joined", "cell")).drop("joined"))


def _two_readings(
    found: Loaded, several: pl.DataFrame, id_column: str | None, task: str
) -> UserError:
    example = several.sort("is_together", maintain_order=True)["row"][0]
    rows = found.rows.filter(pl.col("row").is_in(example.implode())).unique(
        "cell", keep="first", maintain_order=True
    )
    said = (f"{quoted(row['cell'])} ({found.place(row)})" for row in rows.head(2).to_dicts())
    single = "multiclass" if task == "binary" else task
    by_id = "--set " + shlex.quote(f"data.id={id_column or 'COLUMN'}")
    further = "If they are further labels, use --set data.task=multilabel."
    keep_all = f"To learn from every row as it is, use only --set data.task={task}."
    return UserError(
        f"Rows of one {'id' if id_column else 'annotator'} give {counted(len(several), 'text')} "
        f"different labels, such as {' and '.join(said)}. If the later rows are corrections, use "
        f"{by_id} --set data.task={single}. {further if single == 'multiclass' else keep_all}"
    )
