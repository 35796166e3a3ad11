"""Training as a flow run of its own on the `gpu` pool, sharing only Prefect's API and the store."""

import logging
import time
from contextlib import suppress
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.objects import State
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run, task_run
from prefect.states import Cancelled, Cancelling, Crashed

from finetide.errors import GaveUp, TrainingCancelled, Unavailable, UserError
from finetide.models.plan import REQUEST, TrainingRequest
from finetide.steps.context import Context, Show
from finetide.steps.train import training
from finetide.store.store import Ref
from finetide.tasks import events
from finetide.tasks.pools import GPU_POOL, TRAIN_FLOW, missing_worker
from finetide.tasks.stopping import NO_PAUSE

# The name of the failed state in which a training ends if the data or the settings are at fault.
BAD_INPUT = "BadInput"

# A short training is asked about often, so that its end is seen at once, and a long one less so.
SHORTEST_POLL_SECONDS = 0.2
LONGEST_POLL_SECONDS = 1
POLL_SHARE = 0.02  # of the time waited so far
PROGRESS_SECONDS = 3
REMINDER_SECONDS = 600  # between warnings that the pool has no worker
START_SECONDS = 900  # a worker killed before the first heartbeat leaves its run Pending for good

log = logging.getLogger(__name__)


class GpuPool:
    """A run's trainings on the `gpu` pool. Those that are left when the run ends are cancelled."""

    def __init__(self) -> None:
        self._queued: dict[str, UUID] = {}  # flow runs, by the training's key

    def queue(self, context: Context, requests: list[TrainingRequest]) -> None:
        """Start these trainings now, so that every worker of the pool has one."""
        for request in requests:
            step = training(context.store, request)
            # The store or the server may be away. The train step tries again, and is retried.
            with suppress(Exception):
                if step.key not in self._queued and not context.store.find(step.name, step.key):
                    idempotency_key = f"{flow_run.id}-{step.key}"
                    self._queued[step.key] = _submit(context.name, request, idempotency_key)

    def train(self, context: Context, request: TrainingRequest) -> Ref:
        """The training's output, once a worker has put it in the store."""
        step = training(context.store, request)
        if step.key not in self._queued:
            cached = context.store.find(step.name, step.key)
            if cached:
                return cached
            # Without the attempt's number, a retry would be given the same failed run again.
            attempt = f"{task_run.id}-{task_run.run_count}"
            self._queued[step.key] = _submit(context.name, request, attempt)

        context.cached = False
        with context.progress("Training") as show:
            state = _wait_for(self._queued[step.key], show)
            del self._queued[step.key]

            if state.is_cancelled():
                raise TrainingCancelled(state.message)
            output = context.store.find(step.name, step.key)
            if not output:
                raise _error_for(state)
            return output

    def close(self) -> None:
        for run_id in self._queued.values():
            with suppress(Exception), get_client(sync_client=True) as client:
                state = _read_state(client, run_id)
                if state.is_scheduled():
                    client.set_flow_run_state(run_id, Cancelled())
                elif not state.is_final():
                    client.set_flow_run_state(run_id, Cancelling())


def _submit(name: str, request: TrainingRequest, idempotency_key: str) -> UUID:
    """Create the training's flow run, and tell the workers, which then need not wait to poll."""
    run: Any = run_deployment(
        _training_deployment(),
        parameters={"request": REQUEST.dump_python(request, mode="json"), "name": name},
        flow_run_name=f"train {name}",
        idempotency_key=idempotency_key,
        timeout=0,
    )
    events.notify(events.TRAINING_QUEUED, name)
    return UUID(str(run.id))


def _training_deployment() -> UUID:
    with get_client(sync_client=True) as client:
        try:
            deployment = client.read_deployment_by_name(f"{TRAIN_FLOW}/{GPU_POOL}")
        except ObjectNotFound as error:
            raise UserError(
                "The training deployment is missing. Run `finetide deploy CONFIG`."
            ) from error

        # The schema that was stored with it may refuse today's settings. The flow checks them.
        if deployment.enforce_parameter_schema:
            client.request(
                "PATCH",
                "/deployments/{id}",
                path_params={"id": deployment.id},
                json={"enforce_parameter_schema": False},
            )
    return deployment.id


def _error_for(state: State[Any]) -> Exception:
    """Why a training that ended in this state has left nothing in the store."""
    if state.is_completed():
        return UserError(
            "The training finished, but its model is not in this worker's store. "
            "Give all workers the same FINETIDE_STORE."
        )
    if state.name == BAD_INPUT:
        return UserError(state.message)

    message = f"The training run ended as {state.name}: {state.message}"
    if state.is_failed():
        return GaveUp(message)
    return Unavailable(message)  # a crash has had no retry yet


def _wait_for(run_id: UUID, show: Show) -> State[Any]:
    """The run's final state. Prefect's own waiting gives up when the server restarts."""
    started = time.monotonic()
    with get_client(sync_client=True) as client:
        follower = _Follower(client, run_id, show)
        while True:
            with suppress(httpx.HTTPError):
                state = _read_state(client, run_id)
                if state.is_final():
                    return _true_ending(client, run_id, state)
                follower.attend_to(state)

            pause = POLL_SHARE * (time.monotonic() - started)
            time.sleep(min(max(pause, SHORTEST_POLL_SECONDS), LONGEST_POLL_SECONDS))


def _true_ending(client: SyncPrefectClient, run_id: UUID, state: State[Any]) -> State[Any]:
    """A run that is stopped just outside its flow's code can pass through Crashed."""
    history = client.read_flow_run_states(run_id)
    if any(earlier.is_paused() for earlier in history) and state.is_cancelled():
        return Cancelled(message=NO_PAUSE)
    if any(earlier.is_cancelling() for earlier in history) or state.is_cancelled():
        return Cancelled(message="The training was cancelled.")
    return state


def _read_state(client: SyncPrefectClient, run_id: UUID) -> State[Any]:
    state = client.read_flow_run(run_id).state
    assert state is not None
    return state


class _Follower:
    """Passes on an unfinished training's progress, and notices if it never begins."""

    def __init__(self, client: SyncPrefectClient, run_id: UUID, show: Show) -> None:
        self._client = client
        self._run_id = run_id
        self._show = show
        self._next_progress = 0.0
        self._next_reminder = 0.0
        self._last_not_pending = time.monotonic()

    def attend_to(self, state: State[Any]) -> None:
        now = time.monotonic()
        if not state.is_pending():
            self._last_not_pending = now
        elif now - self._last_not_pending > START_SECONDS:
            self._client.set_flow_run_state(self._run_id, Crashed(message="It never started."))

        if state.is_running() and now > self._next_progress:
            self._next_progress = now + PROGRESS_SECONDS
            self._show_progress()

        if state.is_scheduled() and now > self._next_reminder:
            advice = missing_worker(self._client, GPU_POOL)
            if advice:
                log.warning("%s", advice)
                self._next_reminder = now + REMINDER_SECONDS

    def _show_progress(self) -> None:
        progress_filter = ArtifactFilter.model_validate(
            {"flow_run_id": {"any_": [self._run_id]}, "type": {"any_": ["progress"]}}
        )
        for artifact in self._client.read_artifacts(artifact_filter=progress_filter, limit=1):
            self._show(float(str(artifact.data)), artifact.description or "")
