"""The flows that workers run: retraining on the `cpu` pool, and its training on `gpu`."""

from typing import Any

from prefect import flow, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.runtime import deployment
from prefect.states import Cancelled, Completed

from finetide.config import Config
from finetide.config.loading import complete
from finetide.errors import UserError
from finetide.flows.connected import connected_flow
from finetide.flows.pipeline import run
from finetide.steps.changes import too_small_a_change
from finetide.steps.train import Request
from finetide.tasks import data, model
from finetide.tasks.remote import TRAIN_FLOW, TrainingCancelled

MAX_CRASHES = 3


@connected_flow("finetide-retrain")
def retrain(config: Config) -> Any:
    """Bring a model up to date with its data. Training runs on the gpu pool."""
    config = complete(config)
    _stop_a_crash_loop()
    if config.retrain.min_new_rows and config.data.source:
        goal = data.validate(data.download(config).value, config, labelled=True).value
        if reason := too_small_a_change(config, goal.validated):
            return Completed(name="Skipped", message=reason)
    try:
        result = run(config, on_gpu_pool=True)
    except TrainingCancelled as error:
        return Cancelled(message=str(error))
    number, is_new = result.model.version, result.steps["register"] == "ran"
    message = f"Version {number} is {'new' if is_new else 'unchanged'}. {result.gate.reason}"
    return Completed(message=message, data=result)


@flow(name=TRAIN_FLOW, persist_result=False)
def train(request: Request, name: str) -> None:
    """Train one model for a retraining run. The result goes to the store."""
    model.train(request, name)


def _stop_a_crash_loop() -> None:
    """A crash starts another run and a failure does not, so a hopeless case must fail."""
    if not deployment.id:
        return
    ended = {
        "deployment_id": {"any_": [deployment.id]},
        "state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}},
    }
    with get_client(sync_client=True) as client:
        latest = client.read_flow_runs(
            flow_run_filter=FlowRunFilter.model_validate(ended),
            sort=FlowRunSort.EXPECTED_START_TIME_DESC,
            limit=MAX_CRASHES,
        )
    if [run.state_name for run in latest] == ["Crashed"] * MAX_CRASHES:
        raise UserError(
            f"The last {MAX_CRASHES} runs crashed, so no more are started by themselves. "
            "Look at their logs (memory is the usual cause), then start a run."
        )
