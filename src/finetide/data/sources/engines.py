"""Connections to a user's database, and its errors in words that hold no password."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from finetide.errors import Unavailable, Unreachable, UserError, is_disk_full
from finetide.system.databases import sqlite_file
from finetide.system.text import without_secrets

CONNECT_SECONDS = 10
LOCK_SECONDS = 30  # for which SQLite waits for another program's write

# What to install, by the URL's driver or else its dialect.
_PACKAGES = {
    "psycopg": "'finetide[postgres]'",
    "psycopg2": "psycopg2-binary",
    "mysql": "mysqlclient",
    "mariadb": "mysqlclient",
    "mariadbconnector": "mariadb",
    "mysqlconnector": "mysql-connector-python",
    "mssql": "pyodbc",
    "oracle": "oracledb",
    "bigquery": "sqlalchemy-bigquery",
    "databricks": "databricks-sqlalchemy",
    "duckdb": "duckdb-engine",
    "redshift": "sqlalchemy-redshift",
    "snowflake": "snowflake-sqlalchemy",
    "trino": "'trino[sqlalchemy]'",
}
_OWN_PACKAGES = {"pymysql", "pymssql", "pyodbc", "pg8000", "oracledb"}  # named as their drivers are
# Drivers give a refused login no code that tells it from a server that is away.
_REFUSED_LOGIN = re.compile(
    r"(?i)password|authentication|does not exist|pg_hba|denied|login failed|unknown database"
    r"|not permitted|invalid"
)
# SQLSTATE classes: connection, rolled back, out of resources, lock not available, shutting down.
_PASSING_STATES = ("08", "40", "53", "55P03", "57P")
_READ_ONLY_STATE = "25006"


@contextmanager
def reading(source: str) -> Iterator[sa.Connection]:
    """A connection whose transaction is never committed.

    SQLite, PostgreSQL and MySQL also refuse every write in it.
    """
    with _connected(source, _engine(source, is_read_only=True), "read") as connection:
        if connection.dialect.name == "postgresql":
            connection.execution_options(postgresql_readonly=True)
        elif connection.dialect.name in ("mysql", "mariadb"):
            connection.exec_driver_sql("START TRANSACTION READ ONLY")
        if connection.dialect.driver == "psycopg":
            _allow_infinite_dates(connection.connection.driver_connection)
        yield connection


@contextmanager
def writing(target: str) -> Iterator[sa.Connection]:
    """One transaction, committed unless the block raises. A missing SQLite file is created."""
    engine = _engine(target, is_read_only=False)
    with _connected(target, engine, "written") as connection, connection.begin():
        if connection.dialect.name == "sqlite":
            # Its driver would begin only at the first INSERT, and leave a CREATE TABLE outside.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        yield connection


def _engine(place: str, *, is_read_only: bool) -> sa.Engine:
    # Without a pool, no connection outlives its use. Bound values are users' texts.
    options: dict[str, Any] = {"poolclass": sa.NullPool, "hide_parameters": True}
    file = sqlite_file(place)
    if file:
        return sa.create_engine(
            "sqlite://", creator=lambda: _open_sqlite(file, is_read_only=is_read_only), **options
        )

    url = _url(place)
    try:
        dialect = url.get_dialect()
        if dialect.is_async:
            raise UserError(
                f"{without_secrets(place)} names a driver for asyncio. Begin the address with "
                f"{url.get_backend_name()}:// instead."
            )
        if dialect.driver in ("psycopg", "psycopg2") and "connect_timeout" not in url.query:
            options["connect_args"] = {"connect_timeout": CONNECT_SECONDS}
        return sa.create_engine(url, **options)
    except (ImportError, sa.exc.NoSuchModuleError):
        raise _no_driver(place, url) from None


def _url(place: str) -> sa.URL:
    unreadable = UserError(
        f"The address of {without_secrets(place)} cannot be read. Write it as "
        "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with %40 for an @ in the password."
    )
    try:
        url = sa.make_url(place)
    except (sa.exc.ArgumentError, ValueError):
        raise unreadable from None
    # The rest of the password would be taken for a host, and be sent to a name server.
    if url.password is not None and place.count("@") > 1 + (url.username or "").count("@"):
        raise unreadable

    name = url.drivername.lower()
    if name.startswith("sqlite") and not url.database:
        raise UserError(f"{without_secrets(place)} names no file. Write it as sqlite:///PATH.")
    return url.set(drivername="postgresql+psycopg" if name in ("postgresql", "postgres") else name)


def _no_driver(place: str, url: sa.URL) -> UserError:
    dialect, _, driver = url.drivername.partition("+")
    package = driver if driver in _OWN_PACKAGES else _PACKAGES.get(driver or dialect)
    remedy = f"Install it: pip install {package}"
    if not package:
        remedy = f"Check the address, or install the package that SQLAlchemy names for {dialect}."
    return UserError(f"The driver for {without_secrets(place)} is not installed. {remedy}")


def _open_sqlite(file: Path, *, is_read_only: bool) -> sqlite3.Connection:
    if not is_read_only:
        return sqlite3.connect(file, timeout=LOCK_SECONDS)
    if not file.exists():
        raise UserError(f"There is no database at {file}. Check its path.")

    _recover(file)
    address = f"{file.resolve().as_uri()}?mode=ro"
    # A stream of rows may be closed by another thread than the one that began it.
    connection = sqlite3.connect(address, timeout=LOCK_SECONDS, uri=True, check_same_thread=False)
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # an attached file could be written
    return connection


def _recover(file: Path) -> None:
    """Have SQLite undo a killed writer's half-done work, which no read-only connection can."""
    file = file.resolve()
    if Path(f"{file}-journal").exists():
        with closing(sqlite3.connect(file, timeout=LOCK_SECONDS)) as connection:
            connection.execute("PRAGMA schema_version")  # any reading does it


def _allow_infinite_dates(connection: Any) -> None:
    """Give a date that Python cannot hold, such as PostgreSQL's `infinity`, as its text."""
    from psycopg import DataError, adapters, pq
    from psycopg.adapt import Loader

    class DateOrText(Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            usual_loader: Any = adapters.get_loader(oid, pq.Format.TEXT)
            self._usual = usual_loader(oid, context)

        def load(self, data: Any) -> Any:
            try:
                return self._usual.load(data)
            except DataError:
                return bytes(data).decode()

    for name in ("date", "time", "timestamp", "timestamptz"):
        connection.adapters.register_loader(name, DateOrText)


@contextmanager
def _connected(place: str, engine: sa.Engine, verb: str) -> Iterator[sa.Connection]:
    """Errors are raised without their causes, as a traceback would show a driver's own words."""
    try:
        connection = engine.connect()
    except sa.exc.DBAPIError as error:
        raise _failed_to_connect(place, engine, error) from None

    try:
        with connection:
            yield connection
    except sa.exc.DBAPIError as error:
        if is_disk_full(error):
            raise
        raise _failed(place, engine, error, verb) from None


def _failed_to_connect(place: str, engine: sa.Engine, error: sa.exc.DBAPIError) -> Exception:
    shown = without_secrets(place)
    words = _words_of(error, engine)
    if _is_passing(error):
        return Unavailable(f"{shown} cannot be opened ({words}). Try again.")
    if engine.dialect.name == "sqlite":
        return UserError(f"{shown} cannot be opened ({words}). Check its path and permissions.")
    if _REFUSED_LOGIN.search(words):
        return UserError(
            f"{shown} refused the connection ({words}). Check the address, the user and the "
            "password."
        )
    return Unreachable(f"{shown} cannot be reached ({words}). Check the address and the network.")


def _failed(place: str, engine: sa.Engine, error: sa.exc.DBAPIError, verb: str) -> Exception:
    problem = f"{without_secrets(place)} cannot be {verb} ({_words_of(error, engine)})."
    sqlite_error = _sqlite_error(error)
    if _is_passing(error):
        return Unavailable(f"{problem} Try again.")
    if sqlite_error in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
        return UserError(f"{problem} Give a SQLite file that is whole and not encrypted.")
    if verb == "written":
        return UserError(f"{problem} Check the table, and that this user may write to it.")
    if _state(error) == _READ_ONLY_STATE or sqlite_error == "SQLITE_READONLY":
        return UserError(f"{problem} finetide only reads, so give a SELECT that changes nothing.")
    return UserError(f"{problem} Check the query or the table, and that this user may read it.")


def _is_passing(error: sa.exc.DBAPIError) -> bool:
    is_locked = _sqlite_error(error).startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))
    return error.connection_invalidated or is_locked or _state(error).startswith(_PASSING_STATES)


def _state(error: sa.exc.DBAPIError) -> str:
    return getattr(error.orig, "sqlstate", None) or ""


def _sqlite_error(error: sa.exc.DBAPIError) -> str:
    return getattr(error.orig, "sqlite_errorname", None) or ""


def _words_of(error: sa.exc.DBAPIError, engine: sa.Engine) -> str:
    """The first line of the driver's message, without the secrets of the address."""
    words = str(error.orig).strip().partition("\n")[0]
    secrets = [engine.url.password]
    for name, values in engine.url.normalized_query.items():
        if re.search("(?i)pass|pwd|token|secret|key|connect$", name):
            secrets += values
    for secret in filter(None, secrets):
        words = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", words)
    return " ".join(words.split())
