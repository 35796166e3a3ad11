"""Opening MLflow: the user's own if MLFLOW_TRACKING_URI is set, else the workspace's."""

import functools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from finetide.errors import Unavailable, UserError
from finetide.registry import database
from finetide.system import workspace
from finetide.system.environment import NO_TELEMETRY, QUIET, set_defaults
from finetide.system.text import without_secrets

_LOCK_SECONDS = 120  # whoever holds a lock for longer was killed
# These registries lack the aliases, tags or names that versions are kept by.
_UNUSABLE = {"databricks": "Databricks", "azureml": "Azure ML"}


def workspace_uri() -> str:
    return f"sqlite:///{database.path()}"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or workspace_uri()


def is_in_workspace(uri: str) -> bool:
    """Whether both the runs and the models are in the workspace's own database."""
    return uri == workspace_uri() and os.environ.get("MLFLOW_REGISTRY_URI") in (None, "", uri)


def is_server(uri: str) -> bool:
    return uri.startswith(("http:", "https:"))


@functools.cache
def connect(uri: str) -> Any:
    """An MLflow client that is known to work."""
    # MLflow's own retries take minutes to give up, and each step is retried anyway.
    set_defaults(NO_TELEMETRY | QUIET | {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2"})
    from mlflow import MlflowClient

    models_uri = os.environ.get("MLFLOW_REGISTRY_URI")
    _refuse_unusable(uri, models_uri)

    is_read_only = workspace.is_read_only()
    # Concurrent first opens of a SQLite file fail.
    with nullcontext() if is_read_only else workspace.lock("registry"):
        if uri == workspace_uri():
            uri = f"sqlite:///{database.opened(as_copy=is_read_only)}"
        client = MlflowClient(uri, models_uri or uri)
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
            database.back_up()
        else:
            with _locked_across_machines(connect(uri), name):
                yield


@contextmanager
def _locked_across_machines(client: Any, name: str) -> Iterator[None]:
    """Creating a model is the one exclusive act that MLflow has, so a model serves as the lock."""
    lock = f"finetide-lock-{name}"
    holder = None  # known by the time at which it took the lock
    waiting_since = time.monotonic()
    while not _take_lock(client, lock):
        time.sleep(0.5)
        with suppress(Exception):  # it may be gone by now
            created = client.get_registered_model(lock).creation_timestamp
            if created != holder:
                holder = created
                waiting_since = time.monotonic()
            elif time.monotonic() - waiting_since > _LOCK_SECONDS:
                client.delete_registered_model(lock)

    try:
        yield
    finally:
        client.delete_registered_model(lock)


def _take_lock(client: Any, lock: str) -> bool:
    try:
        client.create_registered_model(lock, description="Held for a moment by finetide.")
    except Exception as error:
        if has_code(error, "RESOURCE_ALREADY_EXISTS"):
            return False
        raise
    return True


def _refuse_unusable(*uris: str | None) -> None:
    for uri in filter(None, uris):
        for scheme, product in _UNUSABLE.items():
            if uri.startswith(scheme):
                raise UserError(
                    f"finetide cannot keep its models in {product}'s registry. Unset "
                    "MLFLOW_TRACKING_URI and MLFLOW_REGISTRY_URI, or point them at an open-source "
                    "MLflow server. `finetide models export` gives a folder to upload."
                )
