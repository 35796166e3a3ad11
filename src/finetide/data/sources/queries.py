"""The rows of a query or a table, streamed from a database a chunk at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from finetide.config.data import DataConfig
from finetide.errors import UserError
from finetide.system.databases import is_database, sqlite_file
from finetide.system.text import listed, quoted, without_secrets

if TYPE_CHECKING:
    import sqlalchemy as sa

CHUNK_ROWS = 2_000

_COMMENT_OR_QUOTE = re.compile(
    r"""--[^\n]*|/\*.*?\*/|\b[eE]'(?:\\.|[^'\\])*'|'[^']*'|"[^"]*"|`[^`]*`|(\$\w*\$).*?\1""",
    re.DOTALL,
)
_SELECT = re.compile(r"(?i)[\s(]*(select|with|values|table)\b")
_INNERMOST_BRACKETS = re.compile(r"\([^()]*\)")


@dataclass(frozen=True)
class Selection:
    """Some rows of a database. With neither a query nor a table, those of its only table."""

    source: str = field(repr=False)  # it may hold a password
    query: str | None = None
    table: str | None = None
    settings: str = "--table NAME or --query SQL"  # how the user chooses the rows, for a message
    query_name: str = "query"

    @property
    def name(self) -> str:
        """For messages."""
        file = sqlite_file(self.source)
        database = file.name if file else without_secrets(self.source).partition("?")[0]
        part = self.query_name if self.query else self.table
        return f"{database} [{part}]" if part else database


@dataclass(frozen=True)
class Rows:
    """A result that is being read."""

    columns: list[str]
    chunks: Iterator[Sequence[Sequence[Any]]]  # of rows, with the driver's own values
    key: str | None  # a table's primary key, if that is one column
    is_ordered: bool  # by the query's own ORDER BY


def selection_of(source: str, data: DataConfig) -> Selection | None:
    """The rows that `data.query` or `data.table` chooses, or None if the source is no database."""
    if is_database(source):
        return Selection(source, data.query, data.table)
    if data.query or data.table:
        raise UserError(
            f"A {'query' if data.query else 'table'} is given, but {without_secrets(source)} is "
            "no database. Give a SQLAlchemy URL whose driver is installed, or a file that ends in "
            ".db or .sqlite."
        )
    return None


def selections_of(data: DataConfig) -> dict[str, Selection]:
    """What a run reads from databases: its `train` rows and its `corrections`."""
    selections = {}
    rows = selection_of(data.source, data) if data.source else None
    if rows:
        selections["train"] = rows
    corrections = _corrections_of(data)
    if corrections:
        selections["corrections"] = corrections
    return selections


def _corrections_of(data: DataConfig) -> Selection | None:
    databases = list(filter(is_database, data.corrections or ()))
    if len(databases) > 1:
        raise UserError("data.corrections names several databases. Give one.")
    if not (databases or data.corrections_query or data.corrections_table):
        return None

    source = databases[0] if databases else str(data.source)
    settings = "data.corrections_table or data.corrections_query"
    if not is_database(source):
        raise UserError(f"{settings} is set, but no database. Give it as data.corrections.")
    return Selection(
        source, data.corrections_query, data.corrections_table, settings, "corrections_query"
    )


@contextmanager
def streamed(selection: Selection, size: int = CHUNK_ROWS) -> Iterator[Rows]:
    """The rows, of which only a chunk is in memory. SQLite keeps writers waiting meanwhile."""
    from finetide.data.sources.engines import reading  # SQLAlchemy is slow to import

    with reading(selection.source) as connection:
        if selection.query:
            statement = _checked(selection.query)
            key = None
        else:
            statement, key = _whole_table(connection, selection)

        # As the driver gets no parameters, a % or a : in the query is just that.
        options = {"no_parameters": True, "stream_results": True, "max_row_buffer": size}
        with connection.exec_driver_sql(statement, execution_options=options) as result:
            if not result.returns_rows:
                raise _no_select()
            is_ordered = _is_ordered(selection.query or "")
            yield Rows(list(result.keys()), result.partitions(size), key, is_ordered)


def _bare(query: str) -> str:
    """A query with its comments and quoted parts blanked out, and all else in its place."""
    return _COMMENT_OR_QUOTE.sub(lambda match: " " * len(match[0]), query)


def _checked(query: str) -> str:
    """A query without its last semicolon. A second statement could end a read-only transaction."""
    first, _, rest = _bare(query).partition(";")
    if not _SELECT.match(first) or rest.strip("; \t\r\n"):
        raise _no_select()
    return query[: len(first)]


def _no_select() -> UserError:
    return UserError("finetide only reads a database, so the query must be one SELECT. Mend it.")


def _is_ordered(query: str) -> bool:
    """Whether the query as a whole has an ORDER BY, and not only a window or a part of it."""
    outermost = _bare(query)
    while _INNERMOST_BRACKETS.search(outermost):
        outermost = _INNERMOST_BRACKETS.sub(" ", outermost)
    return re.search(r"(?i)\border\s+by\b", outermost) is not None


def _whole_table(connection: "sa.Connection", selection: Selection) -> tuple[str, str | None]:
    """The SELECT of a table or a view, and its primary key."""
    import sqlalchemy as sa

    inspector = sa.inspect(connection)
    schema, name = _find_table(inspector, selection)
    table = sa.table(name, schema=schema)
    statement = f"SELECT * FROM {connection.dialect.identifier_preparer.format_table(table)}"
    if connection.dialect.paramstyle in ("format", "pyformat"):
        statement = statement.replace("%%", "%")  # doubled for parameters, of which it has none

    keys = inspector.get_pk_constraint(name, schema)["constrained_columns"]
    return statement, keys[0] if len(keys) == 1 else None


def _find_table(inspector: "sa.Inspector", selection: Selection) -> tuple[str | None, str]:
    """A table's schema and name. A dot parts them, unless a table has it in its name."""
    wanted = selection.table
    if wanted:
        if inspector.has_table(wanted):
            return None, wanted
        schema, _, name = wanted.rpartition(".")
        if schema in inspector.get_schema_names() and inspector.has_table(name, schema):
            return schema, name

    tables = sorted(inspector.get_table_names() + inspector.get_view_names())
    if not wanted and len(tables) == 1:
        return None, tables[0]
    problem = f"has no table {quoted(wanted)}" if wanted else "is a database"
    raise UserError(
        f"{without_secrets(selection.source)} {problem}. Choose the rows with "
        f"{selection.settings}. Its tables are: {listed(map(quoted, tables), 30) or 'none'}."
    )
