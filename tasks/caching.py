"""What all tasks share.

The store decides what is cached, as Prefect's own cache reports a hit after the folder is gone.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Generic, ParamSpec, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.logging.handlers import APILogHandler
from prefect.runtime import deployment
from prefect.states import Completed

from finetide.errors import UserError, is_disk_full
from finetide.progress import status

P = ParamSpec("P")
T = TypeVar("T")

# Someone is waiting for a direct run. A deployed one can sit out a longer outage.
DIRECT_DELAYS = [1, 3, 9]
DEPLOYED_DELAYS = [*DIRECT_DELAYS, 20, 40, 60, 120, 240]

log = logging.getLogger("finetide")
log.addHandler(APILogHandler())  # what the library logs shows in the UI too
log.setLevel(log.level or logging.INFO)


@dataclass(frozen=True)
class Done(Generic[T]):
    value: T
    cached: bool


def step_task(function: Callable[P, tuple[T, bool]]) -> Callable[P, Done[T]]:
    """Make a Prefect task of a function that returns its result and whether that was cached."""
    name = function.__name__.replace("_", "-")

    @wraps(function)
    def attempt(*args: P.args, **kwargs: P.kwargs) -> Any:
        try:
            with status(f"Step {name}"):
                done = Done(*function(*args, **kwargs))
        except Exception as error:
            if _is_transient(error):
                log.warning("The step '%s' failed: %s", name, str(error) or repr(error))
            raise
        return Completed(name="Cached", data=done) if done.cached else done

    prefect_task = task(
        name=name,
        task_run_name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retry_condition_fn=lambda task, run, state: _is_transient(state.data),
    )(attempt)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Done[T]:
        delays = DEPLOYED_DELAYS if deployment.id else DIRECT_DELAYS
        retried: Any = prefect_task.with_options(retries=len(delays), retry_delay_seconds=[*delays])
        result = retried(*args, **kwargs)
        while isinstance(result, State):  # a task that returns a state gives that to its caller
            result = result.result()
        done: Done[T] = result
        return done

    return call


def _is_transient(error: Any) -> bool:
    return not isinstance(error, UserError) and not is_disk_full(error)
