"""The cells of an input that is held a piece at a time, in the columns that all pieces need."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from finetide.data.batch.input_cells import InputCells, Keys, grid_row, to_text
from finetide.data.readers.table import RawRow


@dataclass(frozen=True)
class CellsInPieces:
    pieces: Callable[[], Iterable[InputCells]]  # gives them afresh

    @classmethod
    def of(cls, cells: InputCells) -> "CellsInPieces":
        return cls(lambda: [cells])

    def whole(self) -> InputCells:
        return InputCells([table for piece in self.pieces() for table in piece.tables])

    def records(self) -> Iterator[RawRow]:
        for piece in self.pieces():
            yield from piece.records()

    @cached_property
    def columns(self) -> dict[Keys, str]:
        titles: dict[Keys, str] = {}
        for piece in self.pieces():
            titles |= piece.columns
        return titles

    def rows(self) -> Iterator[list[Any]]:
        return (grid_row(record, self.columns) for record in self.records())

    def arrow(self) -> tuple[pa.Schema, Iterator[pa.Table]]:
        """One schema, and each piece in it. A column whose pieces differ in type becomes text."""
        schemas = list(dict.fromkeys(piece.arrow().schema for piece in self.pieces()))
        if len(schemas) == 1:
            return schemas[0], (piece.arrow() for piece in self.pieces())

        types = _common_types(schemas)
        for piece in self.pieces():
            table = piece.arrow()
            for name in table.column_names:
                if not _fits(table[name], types[name]):
                    types[name] = pa.string()
        schema = pa.schema(types)
        return schema, (_conformed(piece.arrow(), schema) for piece in self.pieces())


def _common_types(schemas: list[pa.Schema]) -> dict[str, pa.DataType]:
    by_name = defaultdict(list)
    for schema in schemas:
        for field in schema:
            by_name[field.name].append(pa.schema([field]))

    types = {}
    for name, forms in by_name.items():
        types[name] = pa.string()
        with suppress(pa.ArrowException):
            [types[name]] = pa.unify_schemas(forms, promote_options="permissive").types
    return types


def _fits(column: pa.ChunkedArray, wanted: pa.DataType) -> bool:
    """A float holds no whole number of 17 digits, for one."""
    try:
        column.cast(wanted)
    except pa.ArrowException:
        return False
    return True


def _conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    columns = []
    for field in schema:
        if field.name not in table.column_names:
            columns.append(pa.nulls(len(table), field.type))
        elif field.type == pa.string():
            cells = table[field.name].to_pylist()
            texts = [None if cell is None else to_text(cell) for cell in cells]
            columns.append(pa.array(texts, pa.string()))
        else:
            columns.append(table[field.name].cast(field.type))
    return pa.Table.from_arrays(columns, schema=schema)
