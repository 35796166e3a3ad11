"""An input's own cells on their way to an output: as records, as a grid, or as Arrow."""

import base64
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import pyarrow as pa

from finetide.data.readers.table import (
    BATCH_ROWS,
    Formatted,
    Numeral,
    RawRow,
    Table,
    row_numbers,
    without_surrogates,
)
from finetide.data.readers.workbook import as_text

Keys = tuple[str, ...]  # the path to a nested value


@dataclass(frozen=True)
class InputCells:
    """The rows of all of an input's tables, one after another and as they were written."""

    tables: list[Table]

    @classmethod
    def from_arrow(cls, cells: pa.Table) -> "InputCells":
        return cls([Table("the table", cells, row_numbers(len(cells)))])

    def records(self) -> Iterator[RawRow]:
        for table in self.tables:
            yield from _records(table)

    def place(self, row: int) -> str:
        """Where a row stands in its file, for a message."""
        for table in self.tables:
            if row < len(table.lines):
                return table.place(table.lines[row].as_py())
            row -= len(table.lines)
        raise IndexError(row)

    @cached_property
    def columns(self) -> dict[Keys, str]:
        """The columns of a grid that holds these rows, each with its title."""
        titles: dict[Keys, str] = {}
        for table in self.tables:
            if table.header:
                titles |= {(name,): cell.text for name, cell in table.header.items()}
            elif table.records:
                titles |= {keys: ".".join(keys) for keys in _keys_in_records(table.records())}
            else:
                titles |= {keys: ".".join(keys) for keys in keys_in_schema(table.cells.schema)}
        return titles

    def rows(self) -> Iterator[list[Any]]:
        """The rows of that grid."""
        return (grid_row(record, self.columns) for record in self.records())

    def arrow(self) -> pa.Table:
        """One table of all rows. A column whose cells differ in type becomes text."""
        if self.tables and not any(table.records for table in self.tables):
            with suppress(pa.ArrowException):  # the files differ in a column's type
                cells = [table.cells for table in self.tables]
                return pa.concat_tables(cells, promote_options="permissive")

        records = list(self.records())
        arrays = {}
        for name in dict.fromkeys(keys[0] for keys in self.columns):
            arrays[without_surrogates(name)] = _to_array([record.get(name) for record in records])
        return pa.table(arrays)


def _records(table: Table) -> Iterator[RawRow]:
    if table.records:
        yield from table.records()
        return
    for start in range(0, len(table.lines), BATCH_ROWS):
        size = min(BATCH_ROWS, len(table.lines) - start)
        # An Arrow table without columns has no rows either.
        yield from table.cells[start : start + size].to_pylist() or [{}] * size


def grid_row(record: RawRow, columns: Iterable[Keys]) -> list[Any]:
    cells = dict(_leaves(record))
    return [cells.get(keys) for keys in columns]


def _leaves(record: RawRow, above: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """A record's cells in a grid, where each field of an object has one, and a list is one."""
    for key, value in record.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, (*above, key))
        else:
            yield (*above, key), value


def keys_in_schema(fields: Any, above: Keys = ()) -> Iterator[Keys]:
    for field in fields:
        if pa.types.is_struct(field.type) and field.type.num_fields:
            yield from keys_in_schema(field.type, (*above, field.name))
        else:
            yield (*above, field.name)


def _keys_in_records(records: Iterator[RawRow]) -> list[Keys]:
    """The columns that records need. A null in place of an object needs none of its own."""
    is_filled: dict[Keys, bool] = {}
    for record in records:
        for keys, value in _leaves(record):
            is_filled[keys] = is_filled.get(keys) or value is not None

    objects: set[Keys] = set()
    for keys in is_filled:
        objects.update(keys[:depth] for depth in range(1, len(keys)))
    return [keys for keys in is_filled if is_filled[keys] or keys not in objects]


def unformatted(value: Any) -> Any:
    """A cell's value outside a workbook, where only text keeps the zeros of a code like 02035."""
    if not isinstance(value, Formatted):
        return value
    number_format = str(value.number_format)
    if type(value.value) is int and re.fullmatch("00+", number_format):
        return str(value.value).zfill(len(number_format))
    return value.value


def to_text(value: Any) -> str:
    """A cell as a CSV file holds it."""
    if isinstance(value, Formatted):
        return as_text(unformatted(value))
    if isinstance(value, list | tuple | dict):
        return without_surrogates(to_json(value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return "" if value is None else without_surrogates(str(value))


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=to_text)


def to_json(value: Any) -> str:
    """A value as JSON, in which a number that came from JSON is spelled as it was there.

    Neither `json` nor pydantic can be told to write 1.50, so this walks the containers itself.
    """
    value = unformatted(value)
    if isinstance(value, dict):
        pairs = (f"{to_json(key)}: {to_json(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(to_json, value)) + "]"
    if isinstance(value, Numeral):
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return "null"
    return _ENCODER.encode(value)


def as_float(number: Numeral | Decimal) -> float | None:
    """The number as a float, or None if that would lose digits of it."""
    rounded = float(number)
    is_exact = math.isnan(rounded) or Decimal(repr(rounded)) == Decimal(number)
    return rounded if is_exact else None


def _to_array(cells: list[Any]) -> pa.Array:
    """A column in a type that holds every cell as it is, or else as text."""
    values = list(map(_typed, cells))
    with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
        array = pa.array(values)
        has_empty_object = "struct<>" in str(array.type)  # for which Parquet has no type
        if not has_empty_object and _comparable(array.to_pylist()) == _comparable(values):
            return array
    return pa.array([None if cell is None else to_text(cell) for cell in cells], pa.string())


def _comparable(value: Any) -> Any:
    """A form in which a missing field is a null one, true is not 1, and NaN equals itself."""
    if isinstance(value, dict):
        return {key: _comparable(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_comparable, value))
    is_nan = isinstance(value, float) and math.isnan(value)
    return repr(value) if isinstance(value, bool) or is_nan else value


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    if isinstance(value, Numeral):
        number = as_float(value)
        return str(value) if number is None else number
    return unformatted(value)
