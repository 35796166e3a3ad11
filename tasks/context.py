"""Each call of a step as a Prefect task: retried on its own, and shown in the UI.

The store decides what is cached, as Prefect's own cache reports a hit after the folder is gone.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.runtime import deployment, flow_run
from prefect.states import Cancelled, Completed, Failed

from finetide.errors import GaveUp, UserError, is_disk_full
from finetide.models.plan import TrainingRequest
from finetide.registry.versions import Version
from finetide.steps.context import Context
from finetide.store.store import Ref
from finetide.system.progress import status
from finetide.tasks import artifacts, events, logs, withholding
from finetide.tasks.remote import GpuPool
from finetide.tasks.stopping import why_stopped

# Seconds before each retry. Someone waits for a direct run; a deployed one can sit out an outage.
DIRECT_DELAYS = [1, 3, 9]
DEPLOYED_DELAYS = [*DIRECT_DELAYS, 20, 40, 60, 120, 240]

log = logging.getLogger(__name__)
logs.send_to_prefect()


@dataclass
class Tasks(Context):
    """The context of steps that are called inside a flow."""

    flow_run_id: str = field(default_factory=lambda: str(flow_run.id))
    is_deployed: bool = field(default_factory=lambda: bool(deployment.id))
    pool: GpuPool | None = None  # of the workers that train

    def execute(self, name: str, work: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # A mistake in the input, or a person's stop. It is raised outside the task, as Prefect
        # would take it for a fault and log its traceback.
        ending: BaseException | None = None

        @withholding.errors_replaced()
        def attempt(*args: Any, **kwargs: Any) -> Any:
            nonlocal ending
            try:
                with status(f"Step {name}"):
                    value = work(self, *args, **kwargs)
                    artifacts.show(self, name, value, *args)
            except UserError as mistake:
                ending = logs.logged_once(mistake)
                return logs.closed_with(Failed(message=withholding.message(ending)))
            except BaseException as error:
                reason = why_stopped(error)
                if reason:
                    ending = error
                    return logs.closed_with(Cancelled(message=reason))
                if _is_transient(error):
                    cause = error if str(error) else repr(error)
                    log.warning("The step '%s' failed: %s", name, cause)
                raise

            result = [value]  # in a list, so that Prefect makes nothing of a None or a state
            return Completed(name="Cached", data=result) if self.was_cached() else result

        task = retried_task(attempt, name, work.__doc__, self.is_deployed, lambda: not ending)
        result: Any = withholding.with_errors_restored(task, *args, **kwargs)
        if ending:
            raise ending

        while isinstance(result, State):  # a task that returns a state gives that to its caller
            result = result.result()
        return result[0]

    def progress(self, what: str) -> Any:
        return artifacts.live_progress(self.name, what)

    def announce(self, what: str, version: Version, reason: str) -> None:
        events.about_model(what, version, reason)

    def queue(self, requests: list[TrainingRequest]) -> None:
        if self.pool:
            self.pool.queue(self, requests)

    def train_elsewhere(self, request: TrainingRequest) -> Ref | None:
        return self.pool.train(self, request) if self.pool else None


def retried_task(
    attempt: Callable[..., Any],
    name: str,
    description: str | None,
    is_deployed: bool,
    may_go_on: Callable[[], bool] = lambda: True,
) -> Task[Any, Any]:
    delays = DEPLOYED_DELAYS if is_deployed else DIRECT_DELAYS
    return Task(
        attempt,
        name,
        description=description,
        task_run_name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(delays),
        retry_delay_seconds=[*delays],
        retry_condition_fn=lambda task, run, state: may_go_on() and _is_transient(state.data),
    )


def _is_transient(error: Any) -> bool:
    """Whether trying again may help."""
    error = withholding.original(error)
    if not isinstance(error, Exception) or isinstance(error, UserError | GaveUp):
        return False
    return not is_disk_full(error)
