"""An input's own cells on their way to an output: as records, as a grid, or as Arrow."""

import base64
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import pyarrow as pa

from finetide.data.readers.table import BATCH_ROWS, Formatted, Numeral, Record, Table
from finetide.data.readers.workbook import as_text

Keys = tuple[str, ...]  # the way to a nested value
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Passed:
    tables: list[Table]

    @classmethod
    def of(cls, cells: pa.Table) -> "Passed":
        return cls([Table("the table", cells, pa.array(range(1, len(cells) + 1), pa.int32()))])

    def __len__(self) -> int:
        return sum(len(table.lines) for table in self.tables)

    def records(self) -> Iterator[Record]:
        for table in self.tables:
            yield from _records(table)

    def place(self, row: int) -> str:
        for table in self.tables:
            if row < len(table.lines):
                return table.place(table.lines[row].as_py())
            row -= len(table.lines)
        raise IndexError(row)

    @cached_property
    def columns(self) -> dict[Keys, str]:
        """A grid's columns, each with its title."""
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
        """Those of the grid."""
        for record in self.records():
            cells = dict(leaves(record))
            yield [cells.get(keys) for keys in self.columns]

    def arrow(self) -> pa.Table:
        if self.tables and not any(table.records for table in self.tables):
            with suppress(pa.ArrowException):  # the files differ in a column's type
                cells = [table.cells for table in self.tables]
                return pa.concat_tables(cells, promote_options="permissive")
        records = list(self.records())
        names = dict.fromkeys(keys[0] for keys in self.columns)
        return pa.table({whole(n): _array([record.get(n) for record in records]) for n in names})


def _records(table: Table) -> Iterator[Record]:
    if table.records:
        yield from table.records()
        return
    for start in range(0, len(table.lines), BATCH_ROWS):
        size = min(BATCH_ROWS, len(table.lines) - start)
        yield from table.cells[start : start + size].to_pylist() or [{}] * size


def leaves(record: Record, above: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """In a grid, each field of an object has a column. A list stays in one cell."""
    for key, value in record.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*above, key))
        else:
            yield (*above, key), value


def keys_in_schema(fields: Any, above: Keys = ()) -> Iterator[Keys]:
    for field in fields:
        if pa.types.is_struct(field.type) and field.type.num_fields:
            yield from keys_in_schema(field.type, (*above, field.name))
        else:
            yield (*above, field.name)


def _keys_in_records(records: Iterator[Record]) -> list[Keys]:
    """A null in place of an object needs no column beside those of the object's fields."""
    is_filled: dict[Keys, bool] = {}
    for record in records:
        for keys, value in leaves(record):
            is_filled[keys] = is_filled.get(keys) or value is not None
    objects = {keys[:depth] for keys in is_filled for depth in range(1, len(keys))}
    return [keys for keys in is_filled if is_filled[keys] or keys not in objects]


def whole(text: str) -> str:
    """Half an emoji, which only JSON can hold, becomes U+FFFD."""
    return _SURROGATE.sub("\ufffd", text)


def unformatted(value: Any) -> Any:
    """Outside a workbook, only text can keep the leading zeros of a code such as 02035."""
    if not isinstance(value, Formatted):
        return value
    is_code = type(value.value) is int and re.fullmatch("00+", str(value.number_format))
    return str(value.value).zfill(len(str(value.number_format))) if is_code else value.value


def text_of(value: Any) -> str:
    if isinstance(value, Formatted):
        return as_text(unformatted(value))
    if isinstance(value, list | tuple | dict):
        return whole(json_of(value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return "" if value is None else whole(str(value))


def json_of(value: Any) -> str:
    """Unlike `json.dumps`, it writes a number that came from JSON as it was written there."""
    value = unformatted(value)
    if isinstance(value, dict):
        pairs = (f"{json_of(key)}: {json_of(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(json_of, value)) + "]"
    if isinstance(value, Numeral):
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return "null"
    return _ENCODER.encode(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=text_of)


def as_float(number: Numeral | Decimal) -> float | None:
    """None if a float would lose digits of it."""
    rounded = float(number)
    return rounded if math.isnan(rounded) or Decimal(repr(rounded)) == Decimal(number) else None


def _array(cells: list[Any]) -> pa.Array:
    """With a type if one holds every cell as it is, and else as text."""
    values = list(map(_typed, cells))
    with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
        array = pa.array(values)
        # Parquet has no type for an object without fields.
        if "struct<>" not in str(array.type) and _said(array.to_pylist()) == _said(values):
            return array
    return pa.array([None if cell is None else text_of(cell) for cell in cells], pa.string())


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    if isinstance(value, Numeral):
        number = as_float(value)
        return str(value) if number is None else number
    return unformatted(value)


def _said(value: Any) -> Any:
    """For comparing. A missing field is a null one, true is not 1, and NaN equals itself."""
    if isinstance(value, dict):
        return {key: _said(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(_said, value))
    is_nan = isinstance(value, float) and math.isnan(value)
    return repr(value) if isinstance(value, bool) or is_nan else value
