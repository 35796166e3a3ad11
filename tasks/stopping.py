"""Runs that a person stops in the UI. They end as Cancelled, since a crash starts them again."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.context import FlowRunContext
from prefect.exceptions import Abort, Pause, TerminationSignal
from prefect.runtime import flow_run
from prefect.states import Cancelled

from finetide.errors import TrainingCancelled

NO_PAUSE = "A run cannot be paused, so it was cancelled. The next goes on from its checkpoint."


def why_stopped(error: BaseException) -> str | None:
    """None unless a person is behind it."""
    if isinstance(error, TrainingCancelled):
        return str(error)
    if isinstance(error, TerminationSignal | Pause):
        with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
            state: Any = client.read_flow_run(UUID(flow_run.id)).state
            if state.is_paused() or state.is_cancelling() or state.is_cancelled():
                return NO_PAUSE if state.is_paused() else "The run was cancelled."
    return None


@contextmanager
def cancellable() -> Iterator[None]:
    """Prefect records a crash unless the worker could tell the process why it is being stopped.

    That fails while the process is busy, or holds SIGTERM back for a checkpoint.
    """
    try:
        with _stopped_by_pause():
            yield
    except BaseException as error:
        if not (reason := why_stopped(error)):
            raise
        ending: Any = Abort(reason)
        ending.state = Cancelled(message=reason)  # the engine logs it as the run's last
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(UUID(flow_run.id), ending.state)
        raise ending from None


@contextmanager
def _stopped_by_pause() -> Iterator[None]:
    """Prefect would heed a pause only after the training, and fail the run five minutes into it."""
    context: Any = FlowRunContext.get()
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(1):
            if context.flow_run_suspension_request.is_requested():
                return os.kill(os.getpid(), signal.SIGTERM)  # training saves a checkpoint first
        return None

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
