"""Labels that are spread over several columns, as one list a row."""

import json
import re
from dataclasses import replace
from typing import Any, Literal

import polars as pl
import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.column_guesses import MARKS, YES
from finetide.data.labels.spelling import mark_key
from finetide.data.readers import names
from finetide.data.readers.lists import cell_of
from finetide.data.readers.nested import lists_at, values
from finetide.data.readers.table import Table
from finetide.system.text import quoted

# How several columns hold a row's labels:
#   marks    a column for each label, with 1 or 0
#   options  a column for each label, with its name or a blank
#   words    any label in any column
#   votes    a column for each person
Form = Literal["marks", "options", "words", "votes"]


def form_of(table: Table, label: list[str]) -> Form:
    if all(map(names.is_vote_column, label)):
        return "votes"

    rows = [list(map(mark_key, row)) for row in _rows(table, label)]
    cells = [cell for row in rows for cell in row if cell]
    # Scores count as marks, so that they are refused and do not become classes.
    marks = sum(cell in MARKS or bool(re.fullmatch(r"\d[.,]\d+", cell)) for cell in cells)
    if 2 * marks >= len(cells):
        return "marks"
    if _are_votes(rows):
        return "votes"
    has_one_word_each = all(len(set(column) - {""}) < 2 for column in zip(*rows, strict=True))
    return "options" if has_one_word_each else "words"


def _are_votes(rows: list[list[str]]) -> bool:
    """Whether many rows have a word twice. One person would not give a label twice."""
    filled = (list(filter(None, row)) for row in rows)
    with_several = [words for words in filled if len(words) > 1]
    with_repeats = [words for words in with_several if len(set(words)) < len(words)]
    return 3 * len(with_repeats) > len(with_several)


def marked_names(table: Table, label: list[str]) -> list[str]:
    """The label that each column marks: its second header if those all differ, or else its name."""
    options = [table.subtitles.get(columns.find(table, name) or "", name) for name in label]
    return options if len(set(options)) == len(label) else label


def combined(table: Table, label: list[str], form: Form, data: DataConfig) -> dict[str, pl.Series]:
    """The rows' `cell`, which is null if they do not say, and perhaps their `votes`."""
    rows = _rows(table, label)
    if form == "votes":
        votes = pl.Series([list(filter(None, row)) for row in rows], dtype=pl.List(pl.String))
        return {"cell": votes.list.first(), "votes": votes}

    if form == "marks":
        classes = marked_names(table, label)
        cells = [_marked_cell(row, classes) for row in rows]
    else:
        blank_is_answer = form == "options" or (
            data.task == "multilabel" and data.unlabelled != "skip"
        )
        cells = [
            cell_of(filter(None, row)) if any(row) or blank_is_answer else None for row in rows
        ]

    nulls = pl.DataFrame({name: columns.series(table, name).is_null() for name in label})
    all_null = nulls.select(pl.all_horizontal(pl.all())).to_series()
    return {"cell": pl.Series(cells, dtype=pl.String).set(all_null, None)}


def _marked_cell(row: list[str], classes: list[str]) -> str | None:
    marks = list(map(mark_key, row))
    if not MARKS.issuperset(marks):
        return None
    return json.dumps([name for name, mark in zip(classes, marks, strict=True) if mark in YES])


def _rows(table: Table, label: list[str]) -> list[list[str]]:
    cells = (columns.series(table, name).fill_null("").str.strip_chars() for name in label)
    return list(map(list, zip(*cells, strict=True)))


def with_repeats_joined(table: Table, data: DataConfig) -> Table:
    """Make one list of the columns that repeat the label's name, as Jira's and surveys' do."""
    name = columns.find(table, data.label) if data.label else None
    if not name or not table.has_header:
        return table
    repeated_name = re.compile(rf"{re.escape(name)}( \(\d+\)|\.[1-9]\d*)")  # pandas writes name.1
    repeats = list(filter(repeated_name.fullmatch, table.columns))
    if f"{name}.0" in table.columns or not repeats:
        return table

    label = [name, *repeats]
    form = form_of(table, label) if table.subtitles else "words"
    cells = {other: column for other, column in table.columns.items() if other not in repeats}
    cells[name] = combined(table, label, form, DataConfig())["cell"].to_arrow().cast(pa.string())
    how = f"{len(label)} columns {quoted(name)} as one list"
    return replace(table, cells=pa.table(cells), how=[*table.how, how])


def with_objects_joined(table: Table, data: DataConfig) -> Table:
    """A path through a list of objects, such as `tags.name`, gives that field of each of them."""
    if not data.label or data.label in table.columns or columns.names_a_position(data.label):
        return table
    name = columns.find(table, data.label) or data.label
    steps = name.replace(".0.", ".").split(".")
    for depth in range(1, len(steps)):
        list_path = ".".join(steps[:depth])
        rows = [_field(objects, steps[depth:]) for objects in lists_at(table, list_path)]
        if any(rows):
            return _with_label_lists(table, data.label, rows, list_path)
    return table


def _with_label_lists(table: Table, name: str, rows: list[list[str]], list_path: str) -> Table:
    are_votes = _are_votes(rows)
    cells = []
    for labels, whole_list in zip(rows, values(table, list_path), strict=True):
        if are_votes:
            cells.append(labels[0] if labels else None)
        else:
            is_answer = labels or whole_list in ([], "[]")
            cells.append(cell_of(labels) if is_answer else None)
    joined = table.columns | {name: pa.array(cells, pa.string())}
    return replace(table, cells=pa.table(joined), answers=rows if are_votes else None)


def _field(value: Any, steps: list[str]) -> list[str]:
    if isinstance(value, list):
        return [label for item in value for label in _field(item, steps)]
    if steps:
        return _field(value.get(steps[0]), steps[1:]) if isinstance(value, dict) else []
    return [] if value in (None, "") else [str(value)]
