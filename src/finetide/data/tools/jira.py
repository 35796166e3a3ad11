"""Jira: a field with several values has a column for each, all under one name."""

import re
from dataclasses import replace

import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.readers.table import Table
from finetide.data.tools.export import Answer, Export, cell_of
from finetide.display.text import quoted

_OWN = re.compile(r"Issue (key|id)|Project .+|Assignee.*|Reporter.*|Creator.*|Watchers.*|Votes")


def read(table: Table, data: DataConfig) -> Export | None:
    """Any field may be the label, so the user has to name it. A blank one was not filled in."""
    if not {"Summary", "Issue key"} <= set(table.columns):
        return None
    answers = []
    if question := columns.find(table, data.label or ""):
        cells = columns.as_text(table, question).to_pylist()
        answers = [Answer(row, question, cell) for row, cell in enumerate(cells) if cell]
    return Export("Jira", table, answers, list(filter(_OWN.fullmatch, table.columns)))


def with_repeats_joined(table: Table, label: str | None) -> Table:
    """Other programs repeat columns too. pandas, on saving such a file, numbers the later ones."""
    if not label or not (name := columns.find(table, label)) or not table.has_header:
        return table
    again = re.compile(rf"{re.escape(name)}( \(\d+\)|\.[1-9]\d*)")
    if f"{name}.0" in table.columns or not (
        repeats := list(filter(again.fullmatch, table.columns))
    ):
        return table
    rows = zip(*(columns.as_text(table, one).to_pylist() for one in (name, *repeats)), strict=True)
    labels = ([cell for cell in row if cell and cell.strip()] for row in rows)
    cells = {one: column for one, column in table.columns.items() if one not in repeats}
    cells[name] = pa.array([cell_of(row) if row else None for row in labels], pa.string())
    how = f"{len(repeats) + 1} columns {quoted(name)} as one list"
    return replace(table, cells=pa.table(cells), how=[*table.how, how])
