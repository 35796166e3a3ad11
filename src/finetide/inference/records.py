"""A model's columns, out of a table in memory: a frame, records, or lists by name."""

from collections.abc import Iterable, Mapping
from typing import Any

from finetide.data.beside import Cells
from finetide.data.readers.names import name_key
from finetide.data.texts import TEXT_FIELDS, Texts
from finetide.errors import UserError
from finetide.spec import Spec
from finetide.system.text import listed, quoted


def text_fields(spec: Spec) -> list[str]:
    """The columns that make a row's text. A model from elsewhere names none."""
    return spec.join or spec.text or ["text"]


def row_fields(spec: Spec) -> list[str]:
    """All the columns that a row must have."""
    return list(dict.fromkeys([*text_fields(spec), *(spec.columns or ())]))


def collected(rows: Any) -> Any:
    """A polars LazyFrame as a frame, and an Arrow table as lists by name. Others stay."""
    if type(rows).__name__ == "LazyFrame":  # by name, so that polars need not be imported
        return rows.collect()
    return rows.to_pydict() if hasattr(rows, "to_pydict") else rows


def is_table(rows: Any) -> bool:
    is_records = isinstance(rows, list) and bool(rows) and isinstance(rows[0], Mapping)
    return is_records or isinstance(rows, Mapping) or hasattr(rows, "columns")


def read_table(table: Any, spec: Spec) -> tuple[Texts, Cells]:
    """The texts and the cells beside them, as `predict` takes them."""
    table = collected(table)
    if isinstance(table, Mapping) and not all(map(_is_column, table.values())):
        table = [table]  # one record

    fields = text_fields(spec)
    if not spec.text and "text_pair" in _names(table[0] if isinstance(table, list) else table):
        fields = list(TEXT_FIELDS)

    columns = {name: _column(table, name, spec) for name in [*fields, *(spec.columns or ())]}
    if len(set(map(len, columns.values()))) > 1:
        raise UserError(f"The columns {listed(map(quoted, columns))} differ in length.")
    texts = [[_as_text(cell, name) for cell in columns[name]] for name in fields]
    return texts, {name: columns[name] for name in spec.columns or ()}


def _is_column(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _names(table: Any) -> list[Any]:
    return list(table if isinstance(table, Mapping) else table.columns)


def _column(table: Any, name: str, spec: Spec) -> list[Any]:
    """Its cells, with None for each of the ways to write a missing one."""
    import pandas as pd

    if isinstance(table, list):
        cells = [_cell(record, number, name, spec) for number, record in enumerate(table)]
    else:
        cells = list(table[_own_name(name, _names(table), "The table", spec)])
    return [None if pd.isna(cell) is True else cell for cell in cells]


def _cell(record: Any, number: int, name: str, spec: Spec) -> Any:
    if not isinstance(record, Mapping):
        raise UserError(f"Row {number} is not a dict, as the first is. Give one for each row.")
    if name in record:
        return record[name]
    return record[_own_name(name, list(record), f"Row {number}", spec)]


def _own_name(name: str, names: list[Any], place: str, spec: Spec) -> Any:
    """How the table spells a column. One that it lacks is not taken for a blank."""
    matches = [own for own in names if own == name]
    matches = matches or [own for own in names if name_key(str(own)) == name_key(name)]
    if len(matches) == 1:
        return matches[0]

    fault = "more than one column" if matches else "no column"
    raise UserError(
        f"{place} has {fault} {quoted(name)}. The model reads "
        f"{listed(map(quoted, row_fields(spec)))}: give each once, with None for a missing value."
    )


def _as_text(cell: Any, name: str) -> str:
    """A number or a date is read as it is written, as in a file."""
    if cell is None:
        return ""
    if isinstance(cell, bytes) or _is_column(cell):
        raise UserError(f"The column {quoted(name)} holds {type(cell).__name__}. Give it strings.")
    return str(cell)
