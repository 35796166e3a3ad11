"""Training as a flow run of its own on the `gpu` pool, sharing only Prefect's API and the store."""

import logging
import time
from contextlib import suppress
from typing import Any

import httpx
from prefect import get_client
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.runtime import task_run
from prefect.states import Cancelled, Cancelling, Crashed

from finetide.candidate import Candidate
from finetide.errors import Unavailable, UserError, mistake_in
from finetide.steps.train import CANDIDATE, train
from finetide.store import pruning
from finetide.store.store import Ref, Store

CPU_POOL, GPU_POOL = "cpu", "gpu"
TRAIN_FLOW = "finetide-train"
POLL_SECONDS = 2
REMINDER_SECONDS = 600
START_SECONDS = 900  # a worker killed before the first heartbeat leaves its run Pending for good
log = logging.getLogger(__name__)


class TrainingCancelled(UserError):
    pass


def train_on_gpu_pool(store: Store, candidate: Candidate, name: str) -> tuple[Ref, bool]:
    step = train(store, candidate)
    if ref := store.find(step.name, step.key):
        return ref, task_run.run_count == 1
    try:
        child: Any = run_deployment(
            f"{TRAIN_FLOW}/{GPU_POOL}",
            parameters=parameters_of(candidate, name),
            flow_run_name=f"train {name}",
            # Without the attempt's number, a retry would be given the same failed run again.
            idempotency_key=f"{task_run.id}-{task_run.run_count}",
            timeout=0,
        )
    except ObjectNotFound as error:
        raise UserError(
            "The training deployment is missing. Run `finetide deploy CONFIG`."
        ) from error
    with pruning.sparing_inputs():
        state = _wait_for(child.id)
    if ref := store.find(step.name, step.key):
        return ref, False
    if state.is_cancelled():
        raise TrainingCancelled("The training was cancelled.")
    if state.is_completed():
        raise UserError(
            "The training finished, but its model is not in this worker's store. "
            "Give all workers the same FINETIDE_STORE."
        )
    if message := mistake_in(state.message or ""):
        raise UserError(message)
    raise Unavailable(f"The training run ended as {state.name}: {state.message}")


def parameters_of(candidate: Candidate, name: str) -> dict[str, Any]:
    return {"request": CANDIDATE.dump_python(candidate, mode="json"), "name": name}


def missing_worker(client: Any, pool: str) -> str | None:
    """What to do if a pool has no worker."""
    workers = client.read_workers_for_work_pool(pool)
    if any(worker.status.value == "ONLINE" for worker in workers):
        return None
    return f"The work pool '{pool}' has no worker. Start one with `finetide worker {pool}`."


def _wait_for(run_id: Any) -> Any:
    """The run's final state. Prefect's own waiting gives up when the server restarts."""
    next_reminder, last_not_pending = 0.0, time.monotonic()
    with get_client(sync_client=True) as client:
        state: Any = None
        try:
            while True:
                with suppress(httpx.HTTPError):
                    state = client.read_flow_run(run_id).state
                    if state.is_final():
                        return state
                    if not state.is_pending():
                        last_not_pending = time.monotonic()
                    elif time.monotonic() - last_not_pending > START_SECONDS:
                        client.set_flow_run_state(run_id, Crashed(message="It never started."))
                    is_due = state.is_scheduled() and time.monotonic() > next_reminder
                    if is_due and (advice := missing_worker(client, GPU_POOL)):
                        log.warning("%s", advice)
                        next_reminder = time.monotonic() + REMINDER_SECONDS
                time.sleep(POLL_SECONDS)
        except BaseException:  # this run is being cancelled or stopped, so the training is too
            with suppress(Exception):
                has_begun = state and not state.is_scheduled()
                client.set_flow_run_state(run_id, Cancelling() if has_begun else Cancelled())
            raise
