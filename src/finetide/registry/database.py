"""The workspace's own MLflow database: reading and making it, a move, and its backup."""

import atexit
import logging
import shlex
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from finetide.errors import UserError
from finetide.system import workspace
from finetide.system.files import replacing

EXPERIMENT = "finetide"
_STORED_ROOT = "SELECT artifact_location FROM experiments WHERE name = ?"
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def path() -> Path:
    return workspace.home() / "mlflow.db"


def artifact_root() -> Path:
    return workspace.home() / "models"


@contextmanager
def reading() -> Iterator[Callable[..., list[Any]]]:
    """A function from a query and its values to the rows. All its queries see one state."""
    if path().exists():
        with _connected(path()) as connection:
            connection.execute("BEGIN")
            if _is_made(connection):
                yield lambda query, *values: connection.execute(query, values).fetchall()
                return

    _require_no_models()
    yield lambda *_: []


def artifact_uri(run_id: str) -> str | None:
    """Where a run's files are now, even if the workspace was moved."""
    with reading() as query:
        runs = query("SELECT artifact_uri FROM runs WHERE run_uuid = ?", run_id)
        roots = query(_STORED_ROOT, EXPERIMENT)
    if not runs:
        return None

    stored: str = runs[0][0]
    root = artifact_root().as_uri()
    if not roots or roots[0][0] == root or not stored.startswith(roots[0][0]):
        return stored

    if not workspace.is_read_only():  # so that MLflow's own tools find the files too
        with _connected(path()) as connection:
            _follow_move(connection, root)
    return root + stored.removeprefix(roots[0][0])


def opened(as_copy: bool) -> Path:
    """The file for MLflow to open. Opening writes, so a read-only workspace needs a copy."""
    file = _copy() if as_copy else path()
    if _check_and_repair(file):
        if not as_copy and not _backup().exists():
            back_up()
        return file

    _require_no_models()
    _create(file)
    return file


def _check_and_repair(file: Path) -> bool:
    """Refuse a damaged file, and follow a move. Gives whether the file holds a registry."""
    with _connected(file) as connection:
        if connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise _lost("is damaged")

        is_made = _is_made(connection)
        if is_made:
            _follow_move(connection, artifact_root().as_uri())
        return is_made


@contextmanager
def _connected(file: Path) -> Iterator[sqlite3.Connection]:
    """Readers open it for writing too, if they may, so that SQLite can undo a killed write."""
    try:
        with closing(sqlite3.connect(file, timeout=60)) as connection, connection:
            yield connection
    except sqlite3.DatabaseError as error:
        primary_code = error.sqlite_errorcode & 0xFF
        if primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise _lost("is damaged") from error
        raise


def _is_made(connection: sqlite3.Connection) -> bool:
    return any(_has_rows(connection, table) for table in ("experiments", "registered_models"))


def _require_no_models() -> None:
    if any(artifact_root().glob("*/artifacts")):
        raise _lost(f"is missing or empty, though {artifact_root()} holds models")


def back_up() -> None:
    try:
        with (
            workspace.lock("backup"),  # or an older state could be the one that is written last
            replacing(_backup()) as draft,
            closing(sqlite3.connect(path(), timeout=60)) as source,
            closing(sqlite3.connect(draft)) as copy,
        ):
            source.backup(copy)
    except (OSError, sqlite3.OperationalError) as error:  # the change itself stands
        advice = "Check the disk and `ulimit -f`; the next change tries again."
        logging.getLogger(__name__).warning("The registry was not backed up: %s. %s", error, advice)


def _backup() -> Path:
    return path().with_suffix(".db.backup")


def _lost(how: str) -> UserError:
    restore = shlex.join(["cp", str(_backup()), str(path())])
    remedy = (
        f"Stop `finetide up`, and restore the copy from its last change: {restore}"
        if _backup().exists()
        else "Restore it from a backup. To start afresh, move it and the models' folder away."
    )
    return UserError(f"The registry {path()} {how}. {remedy}")


def _copy() -> Path:
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    copy = Path(folder, path().name)
    return shutil.copyfile(path(), copy) if path().exists() else copy


def _has_rows(connection: sqlite3.Connection, table: str) -> bool:
    exists = connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchone()
    return bool(exists and connection.execute(f"SELECT 1 FROM {table}").fetchone())


def _create(file: Path) -> None:
    """Make it under another name, as MLflow cannot open one whose making was interrupted."""
    from mlflow import MlflowClient

    from finetide.store.empty_databases import create_database

    with replacing(file) as draft:
        # The search adds MLflow's default experiment.
        create_database(
            draft, "mlflow", lambda: MlflowClient(f"sqlite:///{draft}").search_experiments()
        )


def _follow_move(connection: sqlite3.Connection, new: str) -> None:
    """MLflow stores absolute paths, so rewrite them if the workspace was moved or copied."""
    row = connection.execute(_STORED_ROOT, (EXPERIMENT,)).fetchone()
    if not row or row[0] == new:
        return

    for table, column in _PATH_COLUMNS:
        connection.execute(
            f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
            f"WHERE substr({column}, 1, length(:old)) = :old",
            {"old": row[0], "new": new},
        )
