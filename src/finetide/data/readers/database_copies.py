"""The copy of a database's rows that a run stores. The same rows give the same bytes.

A copy is a line that marks it, a line of JSON with its `Heading`, and a JSON array for each row.
A database returns rows in any order, so they are sorted. Only where a later row overrules an
earlier one is their order kept, if the query or the table gives them one.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from finetide.config.data import DataConfig
from finetide.data.readers import names
from finetide.data.readers.database import (
    Heading,
    as_cell,
    column_named,
    naming_column,
    table_of_cells,
)
from finetide.data.readers.table import Table, distinct_names
from finetide.data.sources.queries import Rows, Selection, streamed
from finetide.errors import UserError
from finetide.system.text import quoted

MARK = b"finetide: a database's rows, format 1\n"

Row = list[Any]


@dataclass(frozen=True)
class _Result:
    columns: list[str]
    rows: list[Row]
    key: str | None  # the table's primary key
    is_ordered: bool  # whether a row that stands later is a later one

    def sorted_by(self, column: str | None) -> list[Row]:
        """By a column, and then by a hash, so that the first rows are not all of one class."""
        if column is None:
            return sorted(self.rows, key=_digest)
        index = self.columns.index(column)
        return sorted(self.rows, key=lambda row: (_sort_key(row[index]), _digest(row)))


def copy_data(selection: Selection, data: DataConfig, path: Path) -> None:
    result = _fetch(selection)
    id_column = naming_column(result.columns, result.rows, data.id or result.key)
    repeated = _repeated_id(result, column_named(result.columns, data.id))

    if repeated is not None and result.is_ordered:
        _write(Heading(result.columns, id_column), result.rows, path)
        return
    has_votes = data.annotator or any(map(names.is_annotator, result.columns))
    if repeated is not None and data.task != "multilabel" and not has_votes:
        raise UserError(
            f"{selection.name} has different rows with {quoted(repeated)} under "
            f"{quoted(id_column)}, and they come in no order. They may be:\n"
            "  versions of one row. Give a query whose ORDER BY puts the latest last, and set "
            "data.task\n"
            "  its several labels, with --set data.task=multilabel"
        )
    _write(Heading(result.columns, id_column, is_ordered=False), result.sorted_by(id_column), path)


def copy_corrections(selection: Selection, data: DataConfig, path: Path) -> None:
    result = _fetch(selection)
    id_column = naming_column(result.columns, result.rows, result.key or data.id)
    rows = result.rows if result.is_ordered else result.sorted_by(id_column)
    _write(Heading(result.columns, id_column, result.is_ordered), rows, path)


def read_copy(name: str, content: bytes) -> Table:
    heading, *lines = content.removeprefix(MARK).splitlines()
    return table_of_cells(name, Heading(**json.loads(heading)), map(json.loads, lines))


def stamp(selection: Selection) -> str | None:
    """What changes when the rows do, whatever their order. None if there are no rows."""
    with streamed(selection) as rows:
        total = sum(int.from_bytes(_digest(row)) for row in _cells(rows))
    return f"{total:x} {rows.columns}" if total else None


def _fetch(selection: Selection) -> _Result:
    with streamed(selection) as rows:
        result = _Result(
            distinct_names(rows.columns), list(_cells(rows)), rows.key, rows.is_ordered
        )
    if rows.key is None:
        return result

    # A key of whole numbers counts up as rows are added.
    index = result.columns.index(rows.key)
    if all(isinstance(row[index], int) for row in result.rows):
        return _Result(result.columns, result.sorted_by(rows.key), rows.key, is_ordered=True)
    return result


def _cells(rows: Rows) -> Iterator[Row]:
    return (list(map(as_cell, row)) for chunk in rows.chunks for row in chunk)


def _repeated_id(result: _Result, column: str | None) -> str | None:
    """An id that different rows have."""
    if column is None:
        return None
    index = result.columns.index(column)
    ids = {_digest(row): row[index] for row in result.rows}.values()
    counts = Counter(str(row_id) for row_id in ids if row_id not in (None, ""))
    return min((row_id for row_id, count in counts.items() if count > 1), default=None)


def _sort_key(cell: Any) -> tuple[int, str]:
    """Shorter first, which puts whole numbers in their order, whichever type they have."""
    return len(str(cell)), str(cell)


def _line(row: Any) -> bytes:
    return json.dumps(row).encode() + b"\n"


def _digest(row: Row) -> bytes:
    return hashlib.sha256(_line(row)).digest()


def _write(heading: Heading, rows: list[Row], path: Path) -> None:
    with path.open("wb") as file:
        file.write(MARK + _line(asdict(heading)))
        file.writelines(map(_line, rows))
