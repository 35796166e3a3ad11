"""Runs that end early: a person stops them in the UI, or their input has a mistake.

A stopped run must end as Cancelled, since a crash starts it again.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.exceptions import Abort, Pause, TerminationSignal
from prefect.runtime import flow_run
from prefect.states import Cancelled, Failed

from finetide.errors import TrainingCancelled, UserError
from finetide.tasks import logs, withholding

NO_PAUSE = "A run cannot be paused, so it was cancelled. The next goes on from its checkpoint."


def failed_by(mistake: UserError, state_name: str = "Failed") -> State[Any]:
    """The state that a flow returns for a mistake in its input.

    Its message is the mistake's own, with no traceback. The flow's caller gets the error raised.
    """
    mistake = logs.logged_once(mistake)
    state: State[Any] = Failed(name=state_name, message=withholding.message(mistake), data=mistake)
    return logs.closed_with(state)


def why_stopped(error: BaseException) -> str | None:
    """How a person has stopped the run, or None if this error has another cause."""
    if isinstance(error, TrainingCancelled):
        return str(error)
    if not isinstance(error, TerminationSignal | Pause):
        return None

    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        state: Any = client.read_flow_run(UUID(flow_run.id)).state
        if state.is_paused():
            return NO_PAUSE
        if state.is_cancelling() or state.is_cancelled():
            return "The run was cancelled."
    return None


@contextmanager
def cancellable() -> Iterator[None]:
    """End the flow as Cancelled if a person stops it.

    Prefect records a crash unless the worker could tell the process why it is being stopped. That
    fails while the process is busy, or holds SIGTERM back for a checkpoint.
    """
    try:
        with _stopped_by_pause():
            yield
    except BaseException as error:
        reason = why_stopped(error)
        if not reason:
            raise

        abort: Any = Abort(reason)
        abort.state = Cancelled(message=reason)  # the engine logs it as the run's last
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(UUID(flow_run.id), abort.state)
        raise abort from None


@contextmanager
def _stopped_by_pause() -> Iterator[None]:
    """Prefect would heed a pause only after the training, and fail the run five minutes into it."""
    context: Any = FlowRunContext.get()
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(1):
            if context.flow_run_suspension_request.is_requested():
                os.kill(os.getpid(), signal.SIGTERM)  # training saves a checkpoint first
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
