"""What all tasks share.

The store decides what is cached, as Prefect's own cache reports a hit after the folder is gone.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.logging.handlers import APILogHandler
from prefect.runtime import deployment
from prefect.states import Completed

from finetide.display.progress import status
from finetide.display.text import printable
from finetide.errors import GaveUp, TrainingCancelled, UserError, is_disk_full, mistake_in

P = ParamSpec("P")
T = TypeVar("T")

# Someone is waiting for a direct run. A deployed one can sit out a longer outage.
DIRECT_DELAYS = [1, 3, 9]
DEPLOYED_DELAYS = [*DIRECT_DELAYS, 20, 40, 60, 120, 240]

log = logging.getLogger("finetide")
log.setLevel(log.level or logging.INFO)


def _harmless(record: logging.LogRecord) -> bool:
    """A label or a file's name may hold what a terminal would obey."""
    record.msg, record.args = printable(record.getMessage()), ()
    return True


def _once(record: logging.LogRecord) -> bool:
    """Prefect logs a mistake in the input five times, mostly with a traceback. One will do."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, UserError):
        is_first = record.name == "prefect.flow_runs" and "Encountered" in str(record.msg)
        record.msg, record.args, record.exc_info = str(error), (), None
        return is_first
    if (message := record.getMessage()).startswith("Finished in state") and mistake_in(message):
        record.msg, record.args = "Finished in state Failed.", ()
    return True


_to_ui = APILogHandler()  # what the library logs shows in the UI too
_to_ui.addFilter(_harmless)
log.addHandler(_to_ui)
for name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(name).addFilter(_once)
    logging.getLogger(name).addFilter(_harmless)

_steps: ContextVar[dict[str, bool]] = ContextVar("steps")


@contextmanager
def steps_done() -> Iterator[dict[str, bool]]:
    """Notes the tasks that end meanwhile, and whether every run of each was cached."""
    token = _steps.set({})
    try:
        yield _steps.get()
    finally:
        _steps.reset(token)


def step_task(function: Callable[P, tuple[T, bool]]) -> Callable[P, T]:
    """Make a Prefect task of a function that returns its result and whether that was cached."""
    name = function.__name__.replace("_", "-")

    @wraps(function)
    def attempt(*args: P.args, **kwargs: P.kwargs) -> Any:
        try:
            with status(f"Step {name}"):
                done = function(*args, **kwargs)
        except UserError as error:  # by its plain name, by which other processes know it
            raise UserError(printable(str(error))) from None
        except Exception as error:
            if _is_transient(error):
                log.warning("The step '%s' failed: %s", name, str(error) or repr(error))
            raise
        return Completed(name="Cached", data=done) if done[1] else done

    prefect_task = task(
        name=name,
        task_run_name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retry_condition_fn=lambda task, run, state: _is_transient(state.data),
    )(attempt)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        delays = DEPLOYED_DELAYS if deployment.id else DIRECT_DELAYS
        retried: Any = prefect_task.with_options(retries=len(delays), retry_delay_seconds=[*delays])
        result = retried(*args, **kwargs)
        while isinstance(result, State):  # a task that returns a state gives that to its caller
            result = result.result()
        value, cached = cast(tuple[T, bool], result)
        steps = _steps.get({})
        steps[name] = cached and steps.get(name, True)
        return value

    return call


def _is_transient(error: Any) -> bool:
    return not isinstance(error, UserError | TrainingCancelled | GaveUp) and not is_disk_full(error)
