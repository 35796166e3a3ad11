"""Training as a flow run of its own on the `gpu` pool, sharing only Prefect's API and the store."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run, task_run
from prefect.states import Cancelled, Cancelling, Crashed

from finetide.errors import GaveUp, TrainingCancelled, Unavailable, UserError, mistake_in
from finetide.models.plan import TrainingRequest
from finetide.steps.context import Context
from finetide.steps.train import REQUEST, training
from finetide.store.store import Ref
from finetide.tasks.stopping import NO_PAUSE

CPU_POOL, GPU_POOL = "cpu", "gpu"
TRAIN_FLOW = "finetide-train"
POLL_SECONDS = 2
REMINDER_SECONDS = 600
START_SECONDS = 900  # a worker killed before the first heartbeat leaves its run Pending for good
log = logging.getLogger(__name__)


class GpuPool:
    """A run's trainings on the `gpu` pool. Those that are left when the run ends are cancelled."""

    def __init__(self) -> None:
        self._queued: dict[str, UUID] = {}  # flow runs, by the training's key

    def queue(self, context: Context, candidates: list[TrainingRequest]) -> None:
        """Start several at once, so that every worker of the pool has one."""
        for candidate in candidates:
            step = training(context.store, candidate)
            if step.key not in self._queued and not context.store.find(step.name, step.key):
                with suppress(httpx.HTTPError):  # its own task will try again
                    self._queued[step.key] = self._start(
                        context.name, candidate, f"{flow_run.id}-{step.key}"
                    )

    def train(self, context: Context, candidate: TrainingRequest) -> Ref:
        step = training(context.store, candidate)
        if step.key not in self._queued:
            if ref := context.store.find(step.name, step.key):
                return ref
            # Without the attempt's number, a retry would be given the same failed run again.
            self._queued[step.key] = self._start(
                context.name, candidate, f"{task_run.id}-{task_run.run_count}"
            )
        context.cached = False
        with context.progress("Training") as show:
            state = _wait_for(self._queued[step.key], show)
            if state.is_completed():
                show(100, "Done.")
        del self._queued[step.key]
        if state.is_cancelled():
            raise TrainingCancelled(
                NO_PAUSE if state.message == NO_PAUSE else "The training was cancelled."
            )
        if ref := context.store.find(step.name, step.key):
            return ref
        if state.is_completed():
            raise UserError(
                "The training finished, but its model is not in this worker's store. "
                "Give all workers the same FINETIDE_STORE."
            )
        if message := mistake_in(state.message or ""):
            raise UserError(message)
        kind = GaveUp if state.is_failed() else Unavailable  # a crash has had no retry yet
        raise kind(f"The training run ended as {state.name}: {state.message}")

    def close(self) -> None:
        for run_id in self._queued.values():
            with suppress(Exception), get_client(sync_client=True) as client:
                state: Any = client.read_flow_run(run_id).state
                if not state.is_final():
                    ending: Any = Cancelled() if state.is_scheduled() else Cancelling()
                    client.set_flow_run_state(run_id, ending)

    def _start(self, name: str, candidate: TrainingRequest, idempotency_key: str) -> UUID:
        with get_client(sync_client=True) as client:
            try:
                deployment = client.read_deployment_by_name(f"{TRAIN_FLOW}/{GPU_POOL}")
            except ObjectNotFound as error:
                raise UserError(
                    "The training deployment is missing. Run `finetide deploy CONFIG`."
                ) from error
            # An earlier release's schema would refuse newer settings. The flow checks them itself.
            if deployment.enforce_parameter_schema:
                lenient = {"enforce_parameter_schema": False}
                client.request(
                    "PATCH", "/deployments/{id}", path_params={"id": deployment.id}, json=lenient
                )
        child: Any = run_deployment(
            deployment.id,
            parameters={
                "request": REQUEST.dump_python(candidate, mode="json"),
                "name": name,
            },
            flow_run_name=f"train {name}",
            idempotency_key=idempotency_key,
            timeout=0,
        )
        return UUID(str(child.id))


def missing_worker(client: Any, pool: str) -> str | None:
    """What to do if a pool has no worker."""
    try:
        workers = client.read_workers_for_work_pool(pool)
    except httpx.HTTPStatusError as error:
        if error.response.status_code != 404:
            raise
        workers = []  # the first worker makes the pool
    if any(worker.status.value == "ONLINE" for worker in workers):
        return None
    return f"The work pool '{pool}' has no worker. Start one with `finetide worker {pool}`."


def _wait_for(run_id: UUID, show: Callable[[float, str], None]) -> Any:
    """The run's final state. Prefect's own waiting gives up when the server restarts."""
    next_reminder, last_not_pending = 0.0, time.monotonic()
    its_progress = ArtifactFilter.model_validate(
        {"flow_run_id": {"any_": [run_id]}, "type": {"any_": ["progress"]}}
    )
    with get_client(sync_client=True) as client:
        while True:
            with suppress(httpx.HTTPError):
                state: Any = client.read_flow_run(run_id).state
                if state.is_running():
                    for progress in client.read_artifacts(artifact_filter=its_progress, limit=1):
                        show(float(str(progress.data)), progress.description or "")
                # Stopped just outside its flow's code, a cancelled run can pass through Crashed.
                if state.is_final():
                    history = client.read_flow_run_states(run_id)
                    return Cancelled() if any(one.is_cancelling() for one in history) else state
                if not state.is_pending():
                    last_not_pending = time.monotonic()
                elif time.monotonic() - last_not_pending > START_SECONDS:
                    client.set_flow_run_state(run_id, Crashed(message="It never started."))
                is_due = state.is_scheduled() and time.monotonic() > next_reminder
                if is_due and (advice := missing_worker(client, GPU_POOL)):
                    log.warning("%s", advice)
                    next_reminder = time.monotonic() + REMINDER_SECONDS
            time.sleep(POLL_SECONDS)
