"""Finding a table's column by the name that a user gives, and reading it as text."""

import difflib
import json
import re

import pyarrow as pa
import pyarrow.compute as pc

from finetide.data.table import Table, name_key
from finetide.errors import UserError
from finetide.text import listed, quoted


def find(table: Table, wanted: str) -> str | None:
    """A column by its name, however it is spelled, or by its path, with or without its zeros."""
    if wanted in table.columns:
        return wanted
    key = name_key(re.sub(r"\[(\d+)\]", r".\1", wanted))
    for spelling in (name_key, lambda name: name_key(name.replace(".0.", "."))):
        if found := [name for name in table.columns if spelling(name) == key]:
            return found[0]
    return None


def require(table: Table, wanted: str, setting: str, *, by_number: bool = True) -> str:
    if found := find(table, wanted):
        return found
    if by_number and wanted.isdecimal() and int(wanted) < len(table.columns):
        return list(table.columns)[int(wanted)]
    nearest = difflib.get_close_matches(wanted, table.columns, n=1)
    hint = f"Did you mean {quoted(nearest[0])}?" if nearest else f"Give one of these as {setting}."
    raise UserError(f"{table.name} has no column {quoted(wanted)}. {hint}\n{overview(table)}")


def as_text(table: Table, name: str) -> pa.ChunkedArray:
    """A column as strings, with declared classes by name and a list as JSON."""
    column, classes = table.columns[name], dict(enumerate(table.class_names.get(name, ())))
    if pa.types.is_nested(column.type) or classes:

        def spell(value: object) -> str | None:
            if isinstance(value, list):
                return json.dumps(list(map(spell, value)), ensure_ascii=False)
            if classes and isinstance(value, int):
                return classes.get(value)  # -1 is no label
            return None if value is None else str(value)

        return pa.chunked_array([map(spell, c.to_pylist()) for c in column.chunks], pa.string())
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        return column.cast(pa.string())
    except pa.ArrowException as error:
        raise UserError(
            f"{table.name}: the column {quoted(name)} holds {column.type}, not text. Give another."
        ) from error


def overview(table: Table) -> str:
    def example(column: pa.ChunkedArray) -> str:
        values = (value for value in column[:100].to_pylist() if value not in (None, ""))
        return quoted(next(values, ""))

    lines = [f"  {name}: {example(column)}" for name, column in list(table.columns.items())[:60]]
    if len(table.columns) > len(lines):
        lines.append(f"  and {len(table.columns) - len(lines):,} more")
    return "\n".join([f"Its columns ({listed(table.how, 9)}):", *lines])
