"""A library's new SQLite database, whose migrations take seconds. A machine runs them only once."""

import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path

from finetide.system.files import replacing


def create_database(file: Path, library: str, migrate: Callable[[], object]) -> None:
    """Have `migrate` create the file, or copy the one that it created for an earlier workspace."""
    name = f"{library}-{metadata.version(library)}.db"
    with suppress(OSError, sqlite3.Error):  # there is no copy yet, or it is damaged
        _copy(_cache() / name, file)
        return

    migrate()
    # Nothing has been stored in it yet. The cache may be read-only.
    with suppress(OSError, sqlite3.Error), replacing(_cache() / name) as draft:
        _copy(file, draft)


def _cache() -> Path:
    """Beside the converted encoders."""
    from huggingface_hub import cached_assets_path

    return Path(cached_assets_path("finetide", "databases", "empty"))


def _copy(source: Path, target: Path) -> None:
    """SQLite's own copying is one transaction, and includes the write-ahead log."""
    with closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=rw", uri=True)) as original:
        is_sound = original.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)
        has_tables = original.execute("SELECT 1 FROM sqlite_master").fetchone()
        if not (is_sound and has_tables):
            raise sqlite3.DatabaseError(f"{source} is damaged")
        with closing(sqlite3.connect(target)) as copy:
            original.backup(copy)
