"""A database's rows as a table, whose cells are read as those of a JSON record are."""

import datetime as dt
import math
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from finetide.data.readers import names
from finetide.data.readers.records import RecordColumns
from finetide.data.readers.table import RawRow, Table, check_width, distinct_names
from finetide.data.sources.queries import Rows, Selection, streamed
from finetide.errors import UserError
from finetide.system.text import quoted

UNIT = "record"
LONGEST_BINARY_ID = 32  # bytes

# The values that every output can hold. Any other, such as a UUID, passes through as text.
_PASSED_AS_THEY_ARE = (str, int, float, Decimal, bytes, dt.date, dt.time, dt.timedelta)


@dataclass(frozen=True)
class Heading:
    columns: list[str]
    id: str | None  # the column by which a message names a row
    is_ordered: bool = True  # whether a row that stands later is a later one


def read_database(selection: Selection, id_column: str | None) -> Table:
    """All the rows, in the order in which they come."""
    with streamed(selection) as rows:
        values = [row for chunk in rows.chunks for row in chunk]
    return _table_of(selection.name, rows, values, id_column)


def read_chunks(
    selection: Selection, id_column: str | None, size: int
) -> Generator[Table, None, None]:
    """A table for each `size` rows. With no rows there is one, which has the columns."""
    with streamed(selection, size) as rows:
        yield _table_of(selection.name, rows, next(rows.chunks, []), id_column)
        for chunk in rows.chunks:
            yield _table_of(selection.name, rows, chunk, id_column)


def _table_of(
    name: str, rows: Rows, values: Sequence[Sequence[Any]], id_column: str | None
) -> Table:
    """Some of a result's rows. The table's `records` have the values in their own types."""
    columns = distinct_names(rows.columns)
    cells = [list(map(as_cell, row)) for row in values]
    heading = Heading(columns, naming_column(columns, cells, id_column or rows.key))
    table = table_of_cells(name, heading, cells)
    if values:
        records = [dict(zip(columns, map(_passed, row), strict=True)) for row in values]
        table.records = partial(iter, records)
    return table


def as_cell(value: Any) -> Any:
    """A driver's value as JSON can hold it. It does not depend on the rows around it."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return None if math.isnan(value) else _spelled(value)
    if isinstance(value, Decimal):
        return None if value.is_nan() else f"{value:f}"
    if isinstance(value, list | tuple):
        return list(map(as_cell, value))
    if isinstance(value, dict):
        return {str(key): as_cell(item) for key, item in value.items()}
    if isinstance(value, bytes | memoryview):
        return _decoded(bytes(value))
    if isinstance(value, dt.datetime) and value.tzinfo:
        return str(value.astimezone(dt.UTC))  # whatever the connection's time zone is
    return str(value)


def _spelled(number: float) -> str:
    """SQLite may hold 3 and 3.0 in one column, and they are the same."""
    return repr(number).removesuffix(".0")


def _decoded(content: bytes) -> str:
    """Bytes may be a text, an id, or something like an image, which no model reads."""
    try:
        text = content.decode()
        if "\0" not in text:
            return text
    except UnicodeDecodeError:
        pass
    return content.hex() if len(content) <= LONGEST_BINARY_ID else ""


def _passed(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_passed, value))
    if isinstance(value, memoryview):
        return bytes(value)
    if value is None or isinstance(value, (dict, *_PASSED_AS_THEY_ARE)):
        return value
    return str(value)


def column_named(columns: list[str], wanted: str | None) -> str | None:
    """A column by its name, however that is spelled."""
    if wanted is None or wanted in columns:
        return wanted
    key = names.name_key(wanted)
    return next((column for column in columns if names.name_key(column) == key), None)


def naming_column(columns: list[str], cells: list[list[Any]], wanted: str | None) -> str | None:
    """The wanted column, or else the first that is named like an id and tells the rows apart."""
    column = column_named(columns, wanted)
    if column:
        return column
    for index, column in enumerate(columns):
        if names.may_be_id(column) and len({str(row[index]) for row in cells}) == len(cells):
            return column
    return None


def table_of_cells(name: str, heading: Heading, cells: Iterable[list[Any]]) -> Table:
    check_width(name, len(heading.columns))
    records = RecordColumns(name)
    places = []
    for number, row in enumerate(cells, 1):
        record = dict(zip(heading.columns, row, strict=True))
        places.append(f"{name}, {_row_name(record, heading.id)}")
        try:
            records.add(number, record)
        except RecursionError:
            raise UserError(f"{places[-1]}: its JSON is nested too deeply. Mend it.") from None

    table = records.table(or_columns=heading.columns)
    table.unit = UNIT
    table.how = ["database"]
    table.row_files = places
    table.is_ordered = heading.is_ordered
    return table


def _row_name(record: RawRow, id_column: str | None) -> str:
    """Rows have no lines, so one without an id is known by its longest text."""
    row_id = record[id_column] if id_column else None
    if row_id is not None:
        return f"{id_column} {row_id if isinstance(row_id, int) else quoted(row_id)}"
    texts = [cell for cell in record.values() if isinstance(cell, str)]
    return f"the row with {quoted(max(texts, key=len, default=''), 40)}"
