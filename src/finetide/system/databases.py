"""Telling a database from other places, by its address alone."""

import re
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from urllib.parse import unquote

SQLITE_ENDINGS = (".db", ".db3", ".sqlite", ".sqlite3")

_SCHEME = re.compile(r"(?P<dialect>\w+)(?P<driver>\+\w+)?://")
_SQLITE_URL = re.compile(r"(?i)sqlite(\+pysqlite)?:///(file:)?(?P<path>[^?]+)")
_FILE_SCHEMES = {"http", "https", "s3", "hf", "file"}
# SQLAlchemy's own, and some that are known here so that a missing package can be named.
_DIALECTS = {"sqlite", "postgresql", "postgres", "mysql", "mariadb", "mssql", "oracle"}
_DIALECTS |= {"bigquery", "databricks", "duckdb", "redshift", "snowflake", "trino"}


def is_database(place: str) -> bool:
    """Whether this is a SQLAlchemy URL or the path of a SQLite file, which need not exist."""
    return is_database_url(place) or sqlite_file(place) is not None


def is_database_url(place: str) -> bool:
    scheme = _SCHEME.match(place.lower())
    if not scheme or scheme["dialect"] in _FILE_SCHEMES:
        return False
    if scheme["driver"] or scheme["dialect"] in _DIALECTS:
        return True
    return scheme["dialect"] in _installed_dialects()


def sqlite_file(place: str) -> Path | None:
    """The file that a path or a sqlite:/// URL names, if it is a SQLite database."""
    url = _SQLITE_URL.match(place)
    if url:
        return Path(unquote(url["path"])).expanduser()

    path = place.removeprefix("file://")
    if "://" in path or not path.lower().endswith(SQLITE_ENDINGS):
        return None
    file = Path(path).expanduser()
    return None if file.is_dir() else file


@cache
def _installed_dialects() -> set[str]:
    return {entry.name for entry in entry_points(group="sqlalchemy.dialects")}
