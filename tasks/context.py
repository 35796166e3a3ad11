"""Each call of a step as a Prefect task: retried on its own, and shown in the UI.

The store decides what is cached, as Prefect's own cache reports a hit after the folder is gone.
"""

import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.logging.handlers import APILogHandler
from prefect.runtime import deployment, flow_run
from prefect.states import Cancelled, Completed

from finetide.errors import GaveUp, UserError, is_disk_full, mistake_in
from finetide.models.plan import TrainingRequest
from finetide.registry.versions import Version
from finetide.steps.context import Context
from finetide.store.store import Ref
from finetide.system.progress import status
from finetide.system.text import printable
from finetide.tasks import artifacts, events, withholding
from finetide.tasks.remote import GpuPool
from finetide.tasks.stopping import why_stopped

# Someone is waiting for a direct run. A deployed one can sit out a longer outage.
DIRECT_DELAYS = [1, 3, 9]
DEPLOYED_DELAYS = [*DIRECT_DELAYS, 20, 40, 60, 120, 240]

log = logging.getLogger("finetide")
log.setLevel(log.level or logging.INFO)


def _harmless(record: logging.LogRecord) -> bool:
    """A label or a file's name may hold what a terminal would obey."""
    record.msg, record.args = printable(artifacts.for_its_reader(record.getMessage())), ()
    return True


def _once(record: logging.LogRecord) -> bool:
    """Prefect logs a mistake in the input five times, mostly with a traceback. One will do."""
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, UserError):
        is_first = record.name == "prefect.flow_runs" and "Encountered" in str(record.msg)
        record.msg, record.args, record.exc_info = str(error), (), None
        return is_first and not hasattr(withholding.original(error), "is_logged")
    if (message := record.getMessage()).startswith("Finished in state") and mistake_in(message):
        record.msg, record.args = "Finished in state Failed.", ()
    elif message.startswith("Finished in state Cancelled"):
        record.levelno, record.levelname = logging.INFO, "INFO"
    return True


class _ToUI(APILogHandler):
    """What the library logs shows in the UI too."""

    def emit(self, record: logging.LogRecord) -> None:
        sent = copy.copy(record)  # the terminal gets all of it
        sent.msg, sent.args = withholding.log_line(record), ()
        _harmless(record)
        _harmless(sent)
        super().emit(sent)


log.addHandler(_ToUI())
for name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(name).addFilter(_once)
    logging.getLogger(name).addFilter(_harmless)


@dataclass
class Tasks(Context):
    """For use inside a flow."""

    flow_run_id: str = field(default_factory=lambda: str(flow_run.id))
    is_deployed: bool = field(default_factory=lambda: bool(deployment.id))
    pool: GpuPool | None = None  # of the workers that train

    def execute(self, name: str, work: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        stops: list[BaseException] = []  # raised outside the task, or it would count as broken

        @withholding.errors_replaced()
        def attempt(*args: Any, **kwargs: Any) -> Any:
            try:
                with status(f"Step {name}"):
                    value = work(self, *args, **kwargs)
                    artifacts.show(self, name, value, *args)
            except UserError as error:  # by its plain name, by which other processes know it
                mistake = UserError(printable(artifacts.for_its_reader(str(error))))
                mistake.__context__ = error
                # The UI shows a task only its own log.
                get_run_logger().error("%s", withholding.message(mistake))
                vars(mistake)["is_logged"] = True
                raise mistake from None
            except BaseException as error:
                if reason := why_stopped(error):
                    stops.append(error)
                    return Cancelled(message=reason)
                if isinstance(error, Exception) and _is_transient(error):
                    log.warning(
                        "The step '%s' failed: %s", name, error if str(error) else repr(error)
                    )
                raise
            return Completed(name="Cached", data=[value]) if self.was_cached() else [value]

        delays = DEPLOYED_DELAYS if self.is_deployed else DIRECT_DELAYS
        task = Task(
            attempt,
            name,
            description=work.__doc__,
            task_run_name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=len(delays),
            retry_delay_seconds=[*delays],
            retry_condition_fn=lambda task, run, state: _is_transient(state.data),
        )
        result: Any = withholding.with_errors_restored(task, *args, **kwargs)
        if stops:
            raise stops[0]
        while isinstance(result, State):  # a task that returns a state gives that to its caller
            result = result.result()
        return result[0]

    def progress(self, what: str) -> Any:
        return artifacts.live_progress(self.name, what)

    def announce(self, what: str, version: Version, reason: str) -> None:
        events.about_model(what, version, reason)

    def queue(self, candidates: list[TrainingRequest]) -> None:
        if self.pool:
            self.pool.queue(self, candidates)

    def train_elsewhere(self, candidate: TrainingRequest) -> Ref | None:
        return self.pool.train(self, candidate) if self.pool else None


def _is_transient(error: Any) -> bool:
    error = withholding.original(error)
    return not isinstance(error, UserError | GaveUp) and not is_disk_full(error)
