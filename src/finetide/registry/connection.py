"""Opening MLflow: the user's own if MLFLOW_TRACKING_URI is set, else the workspace's."""

import functools
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from finetide import workspace
from finetide.environment import NO_TELEMETRY, QUIET, set_defaults
from finetide.errors import Unavailable
from finetide.files import replacing
from finetide.text import without_secrets

EXPERIMENT = "finetide"
_LOCK_SECONDS = 120
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def workspace_uri() -> str:
    return f"sqlite:///{workspace.home() / 'mlflow.db'}"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or workspace_uri()


def is_server(uri: str) -> bool:
    return uri.startswith(("http:", "https:", "databricks"))


def artifact_root() -> Path:
    return workspace.home() / "models"


@functools.cache
def connect(uri: str) -> Any:
    # MLflow's own retries take minutes to give up, and each step is retried anyway.
    set_defaults(NO_TELEMETRY | QUIET | {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2"})
    from mlflow import MlflowClient

    with workspace.lock("registry"):  # concurrent first opens of a SQLite file fail
        if uri == workspace_uri():
            _prepare(workspace.home() / "mlflow.db")
        client = MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)
        try:
            client.search_registered_models(max_results=1)
        except Exception as error:
            if not is_server(uri):
                raise
            raise Unavailable(
                f"The MLflow server at {without_secrets(uri)} did not answer as expected. "
                "Check that it runs, and MLFLOW_TRACKING_URI and its credentials."
            ) from error
    return client


def has_code(error: Exception, code: str) -> bool:
    return getattr(error, "error_code", None) == code


@contextmanager
def exclusively(uri: str, name: str) -> Iterator[None]:
    """Serialise changes to a model, as MLflow has no compare-and-set for versions or aliases."""
    with workspace.lock(f"registry/{name}"):
        if uri == workspace_uri():
            yield
            return
        # Other machines share this registry. Creating a model is the one exclusive act it has.
        client, lock = connect(uri), f"finetide-lock-{name}"
        waiting_since, holder = time.monotonic(), None
        while True:
            try:
                client.create_registered_model(lock, description="Held for a moment by finetide.")
                break
            except Exception as error:
                if not has_code(error, "RESOURCE_ALREADY_EXISTS"):
                    raise
            time.sleep(0.5)
            with suppress(Exception):  # it may be gone by now
                created = client.get_registered_model(lock).creation_timestamp
                if created != holder:
                    waiting_since, holder = time.monotonic(), created
                elif time.monotonic() - waiting_since > _LOCK_SECONDS:  # its holder was killed
                    client.delete_registered_model(lock)
        try:
            yield
        finally:
            client.delete_registered_model(lock)


def _prepare(path: Path) -> None:
    """The workspace's own database: made whole or not at all, and right after a move."""
    with closing(sqlite3.connect(path, timeout=60)) as connection, connection:
        if _has_rows(connection, "experiments") or _has_rows(connection, "registered_models"):
            return _follow_move(connection, artifact_root().as_uri())
    return _create(path)


def _has_rows(connection: sqlite3.Connection, table: str) -> bool:
    exists = connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchone()
    return bool(exists and connection.execute(f"SELECT 1 FROM {table}").fetchone())


def _create(path: Path) -> None:
    """MLflow takes seconds over it, and cannot open one whose making was interrupted."""
    from mlflow import MlflowClient

    with replacing(path) as draft:
        MlflowClient(f"sqlite:///{draft}").search_experiments()  # adds its default experiment


def _follow_move(connection: sqlite3.Connection, new: str) -> None:
    """MLflow stores absolute paths, so rewrite them if the workspace was moved or copied."""
    query = "SELECT artifact_location FROM experiments WHERE name = ?"
    row = connection.execute(query, (EXPERIMENT,)).fetchone()
    if not row or row[0] == new:
        return
    for table, column in _PATH_COLUMNS:
        connection.execute(
            f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
            f"WHERE substr({column}, 1, length(:old)) = :old",
            {"old": row[0], "new": new},
        )
