"""Answers in a table of their own, with the id as its primary key. A part is one transaction."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from finetide.data.batch.answer_rows import (
    COLUMN_TYPES,
    MODEL,
    VERSION,
    Answered,
    IdKind,
    Layout,
    Row,
    id_key,
    not_its_own,
    typed_id,
)
from finetide.data.sources.engines import reading, writing
from finetide.data.sources.queries import CHUNK_ROWS, Selection
from finetide.errors import UserError
from finetide.system.databases import sqlite_file
from finetide.system.text import quoted

_REMEDY = "give as --output-table a name that is new"
_MOST_BOUND_IDS = 500  # in one statement; some databases take no more than 1,000
_ID_TYPES: dict[IdKind, Any] = {
    "integer": sa.BigInteger(),
    "uuid": sa.Uuid(),
    # These cannot index a text of any length.
    "text": sa.Text().with_variant(sa.Unicode(255), "mysql", "mariadb", "mssql", "oracle"),
}
_SQL_TYPES: dict[pa.DataType, Any] = {
    pa.string(): sa.UnicodeText(),
    pa.float64(): sa.Double(),
    pa.bool_(): sa.Boolean(),
    pa.int64(): sa.Integer(),
    pa.timestamp("us", "UTC"): sa.DateTime(timezone=True),
}


class AnswerTable:
    def __init__(self, database: str, table: str, layout: Layout) -> None:
        self.name = Selection(database, table=table).name
        self._database = database
        self._wanted = table
        self._layout = layout
        self._table: sa.Table | None = None  # once it is prepared

    def answered(self) -> Iterator[Answered]:
        file = sqlite_file(self._database)
        if file and not file.exists():
            return

        with reading(self._database) as connection:
            table = self._existing(connection)
            if table is None:
                return
            layout = self._layout
            answers = table.c.get(layout.answer_column, sa.null())  # another model's may lack it
            wanted = sa.select(table.c[layout.id_column], table.c[VERSION], table.c[MODEL], answers)
            for cell, version, model, answer in connection.execute(
                wanted.execution_options(yield_per=CHUNK_ROWS)
            ):
                layout.require_own_model(model, self.name, _REMEDY)
                yield Answered(id_key(cell), version, self._wanted, is_null=answer is None)

    def prepare(self, id_kind: IdKind) -> None:
        with writing(self._database) as connection:
            existing = self._existing(connection)
            if existing is None:
                self._table = self._defined(connection, id_kind)
                self._table.create(connection)
                return

            self._table = self._defined(connection, self._id_kind(existing), existing.c.keys())
            for column in self._table.columns:
                if column.name not in existing.columns:
                    _add_column(connection, column)

    def write(self, rows: list[Row], places: list[str]) -> None:
        """The table is asked which ids it has, as another machine may have written meanwhile."""
        table = self._table
        assert table is not None
        id_column = table.c[self._layout.id_column]
        kind = self._id_kind(table)
        by_id = {typed_id(row[id_column.name], kind, self.name): row for row in rows}

        with writing(self._database) as connection:
            taken = _present(connection, id_column, list(by_id))
            fields = [column.name for column in table.columns if column is not id_column]
            new = []
            changed = []
            for row_id, row in by_id.items():
                # A field that only an earlier version gave is emptied.
                cells = {name: row.get(name) for name in fields}
                if row_id in taken:
                    changed.append(cells | {"predicted_for": row_id})
                else:
                    new.append(cells | {id_column.name: row_id})

            # Not deleted and added again, which would take the user's rows that refer to it along.
            if changed:
                is_the_row = id_column == sa.bindparam("predicted_for")
                connection.execute(table.update().where(is_the_row), changed)
            if new:
                connection.execute(table.insert(), new)

    def _defined(
        self, connection: sa.Connection, id_kind: IdKind, present: Iterable[str] = ()
    ) -> sa.Table:
        """The table with this version's columns, and any others that are present already."""
        layout = self._layout
        types = layout.types | {
            name: COLUMN_TYPES[name] for name in present if name in COLUMN_TYPES
        }
        if id_kind == "uuid" and not connection.dialect.supports_native_uuid:
            id_kind = "text"
        id_type = _ID_TYPES[id_kind]
        columns = [sa.Column(layout.id_column, id_type, primary_key=True, autoincrement=False)]
        columns += [sa.Column(name, _SQL_TYPES[kind]) for name, kind in types.items()]
        schema, name = self._schema_and_name(connection)
        return sa.Table(name, sa.MetaData(), *columns, schema=schema)

    def _existing(self, connection: sa.Connection) -> sa.Table | None:
        """The table as the database has it, unless there is none."""
        schema, name = self._schema_and_name(connection)
        if not sa.inspect(connection).has_table(name, schema):
            return None

        table = sa.Table(
            name, sa.MetaData(), schema=schema, autoload_with=connection, resolve_fks=False
        )
        self._layout.require_own_columns(table.columns.keys(), self.name, _REMEDY)
        if table.primary_key.columns.keys() != [self._layout.id_column]:
            raise not_its_own(self.name, _REMEDY)
        return table

    def _schema_and_name(self, connection: sa.Connection) -> tuple[str | None, str]:
        """A dot parts the two, if the database has schemas."""
        schema, _, name = self._wanted.rpartition(".")
        if not schema or connection.dialect.name == "sqlite":
            schema = ""
            name = self._wanted
        if not 0 < len(name.encode()) <= connection.dialect.max_identifier_length:
            raise UserError(
                f"The database cannot name a table {quoted(name)}. Give as --output-table a name "
                f"of 1 to {connection.dialect.max_identifier_length} letters."
            )
        return schema or None, name

    def _id_kind(self, table: sa.Table) -> IdKind:
        id_type = table.c[self._layout.id_column].type
        if isinstance(id_type, sa.Integer):
            return "integer"
        return "uuid" if isinstance(id_type, sa.Uuid) else "text"


def _present(connection: sa.Connection, id_column: sa.Column[Any], ids: list[Any]) -> set[Any]:
    present: set[Any] = set()
    for start in range(0, len(ids), _MOST_BOUND_IDS):
        some = ids[start : start + _MOST_BOUND_IDS]
        present.update(connection.scalars(sa.select(id_column).where(id_column.in_(some))))
    return present


def _add_column(connection: sa.Connection, column: sa.Column[Any]) -> None:
    """For a field that the earlier versions' answers did not have."""
    definition = sa.schema.CreateColumn(column).compile(connection)
    statement = sa.DDL(f"ALTER TABLE %(fullname)s ADD {definition}")  # type: ignore[no-untyped-call]
    connection.execute(statement.against(column.table))
