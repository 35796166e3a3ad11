"""The workspace's own MLflow database: made whole or not at all, and right after a move."""

import sqlite3
from contextlib import closing
from pathlib import Path

from finetide.files import replacing

_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def prepare(path: Path, experiment: str, artifacts: Path) -> None:
    with closing(sqlite3.connect(path, timeout=60)) as connection, connection:
        if _has_rows(connection, "experiments") or _has_rows(connection, "registered_models"):
            return _follow_move(connection, experiment, artifacts.as_uri())
    return _create(path)


def _has_rows(connection: sqlite3.Connection, table: str) -> bool:
    exists = connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchone()
    return bool(exists and connection.execute(f"SELECT 1 FROM {table}").fetchone())


def _create(path: Path) -> None:
    """MLflow takes seconds over it, and cannot open one whose making was interrupted."""
    from mlflow import MlflowClient

    with replacing(path) as draft:
        MlflowClient(f"sqlite:///{draft}").search_experiments()  # adds its default experiment


def _follow_move(connection: sqlite3.Connection, experiment: str, new: str) -> None:
    """MLflow stores absolute paths, so rewrite them if the workspace was moved or copied."""
    query = "SELECT artifact_location FROM experiments WHERE name = ?"
    row = connection.execute(query, (experiment,)).fetchone()
    if not row or row[0] == new:
        return
    for table, column in _PATH_COLUMNS:
        connection.execute(
            f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
            f"WHERE substr({column}, 1, length(:old)) = :old",
            {"old": row[0], "new": new},
        )
