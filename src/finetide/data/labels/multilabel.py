"""Labels that are spread over several columns, as one list a row."""

import json
import re
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

import polars as pl
import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.labels.lists import cell_of
from finetide.data.labels.spelling import number_key
from finetide.data.readers import names
from finetide.data.readers.nested import lists_at, values
from finetide.data.readers.table import Table
from finetide.system.text import quoted

# A column for each label, with a mark or the label's own name; any words; or one for each person.
Form = Literal["marks", "options", "words", "votes"]


@lru_cache(1024)  # a few marks fill most cells
def _key(cell: str) -> str:
    return number_key(cell.removesuffix(".000"))


def form_of(table: Table, label: list[str]) -> Form:
    rows = [list(map(_key, row)) for row in _rows(table, label)]
    cells = [cell for row in rows for cell in row if cell]
    if all(map(names.is_one_annotators, label)):
        return "votes"
    # Scores count as marks, so that they are refused and do not become classes.
    marks = sum(cell in columns.MARKS or bool(re.fullmatch(r"\d[.,]\d+", cell)) for cell in cells)
    if 2 * marks >= len(cells):
        return "marks"
    if _are_votes(rows):
        return "votes"
    is_own = all(len(set(column) - {""}) < 2 for column in zip(*rows, strict=True))
    return "options" if is_own else "words"


def _are_votes(rows: list[list[str]]) -> bool:
    """No one gives a text the same label twice."""
    several = [said for row in rows if len(said := list(filter(None, row))) > 1]
    return 3 * sum(len(set(said)) < len(said) for said in several) > len(several)


def marked_names(table: Table, label: list[str]) -> list[str]:
    """A second header names the labels, unless it only gives a unit or a type."""
    options = [table.subtitles.get(columns.find(table, name) or "", name) for name in label]
    return options if len(set(options)) == len(label) else label


def combined(table: Table, label: list[str], form: Form, data: DataConfig) -> dict[str, pl.Series]:
    """The rows' `cell`, which is null if they do not say, and perhaps their `votes`."""
    rows, own = _rows(table, label), marked_names(table, label)

    def cell(row: list[str]) -> str | None:
        if form != "marks":
            is_told = data.task == "multilabel" and data.unlabelled != "skip"
            is_answer = any(row) or form == "options" or is_told
            return cell_of(filter(None, row)) if is_answer else None
        if not columns.MARKS.issuperset(marks := list(map(_key, row))):
            return None
        return json.dumps([name for name, m in zip(own, marks, strict=True) if m in columns.YES])

    if form == "votes":
        votes = pl.Series([list(filter(None, row)) for row in rows], dtype=pl.List(pl.String))
        return {"cell": votes.list.first(), "votes": votes}
    nulls = pl.DataFrame({name: columns.series(table, name).is_null() for name in label})
    said = zip(rows, nulls.select(pl.all_horizontal(pl.all())).to_series(), strict=True)
    return {"cell": pl.Series([None if no else cell(row) for row, no in said], dtype=pl.String)}


def _rows(table: Table, label: list[str]) -> list[list[str]]:
    cells = (columns.series(table, name).fill_null("").str.strip_chars() for name in label)
    return list(map(list, zip(*cells, strict=True)))


def with_repeats_joined(table: Table, data: DataConfig) -> Table:
    """Jira and surveys repeat a column's name. pandas, on saving that, numbers the later ones."""
    if not data.label or not (name := columns.find(table, data.label)) or not table.has_header:
        return table
    again = re.compile(rf"{re.escape(name)}( \(\d+\)|\.[1-9]\d*)")
    repeats = list(filter(again.fullmatch, table.columns))
    if f"{name}.0" in table.columns or not repeats:
        return table
    label = [name, *repeats]
    form = form_of(table, label) if table.subtitles else "words"
    cells = {one: column for one, column in table.columns.items() if one not in repeats}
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
        path = ".".join(steps[:depth])
        rows = [_field(objects, steps[depth:]) for objects in lists_at(table, path)]
        if any(rows):
            break
    else:
        return table
    are_votes = _are_votes(rows)
    cells = []
    for labels, whole in zip(rows, values(table, path), strict=True):
        if are_votes:
            cells.append(labels[0] if labels else None)
        else:
            cells.append(cell_of(labels) if labels or whole in ([], "[]") else None)
    joined = table.columns | {data.label: pa.array(cells, pa.string())}
    return replace(table, cells=pa.table(joined), answers=rows if are_votes else None)


def _field(value: Any, steps: list[str]) -> list[str]:
    if isinstance(value, list):
        return [label for item in value for label in _field(item, steps)]
    if steps:
        return _field(value.get(steps[0]), steps[1:]) if isinstance(value, dict) else []
    return [] if value in (None, "") else [str(value)]
