"""The flows that workers run: training on the `gpu` pool, and all else on `cpu`."""

from contextlib import closing
from pathlib import Path
from typing import Any

from prefect import flow, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.sorting import FlowRunSort
from prefect.runtime import deployment
from prefect.states import Completed

from finetide.config import Config
from finetide.config.loading import complete
from finetide.data.batch.scoring_settings import completed_settings
from finetide.data.sources.finding import has_data
from finetide.data.sources.transfer import is_remote
from finetide.errors import UserError
from finetide.flows import credentials
from finetide.flows.connected import connected_flow
from finetide.flows.pipeline import run
from finetide.flows.result import RunResult
from finetide.models.plan import REQUEST
from finetide.registry.migrations import read_request
from finetide.steps.ask_llm import ask_if_configured
from finetide.steps.download import download
from finetide.steps.train import train as train_step
from finetide.steps.validate import validate
from finetide.steps.waiting import too_small_a_change
from finetide.system.databases import is_database
from finetide.tasks.context import Tasks
from finetide.tasks.pools import PREDICT_FLOW, RETRAIN_FLOW, TRAIN_FLOW
from finetide.tasks.remote import BAD_INPUT, GpuPool
from finetide.tasks.stopping import cancellable, failed_by

MAX_CRASHES = 3  # in a row, after which no more runs start by themselves


@connected_flow(RETRAIN_FLOW)
@cancellable()
def retrain(config: Config) -> Any:
    """Bring a model up to date with its data. Training runs on the gpu pool."""
    config = credentials.restored(complete(config))
    _stop_a_crash_loop()

    pool = GpuPool()
    context = Tasks(name=str(config.name), pool=pool)
    if config.retrain.min_new_rows and config.data.source:
        files = download(context, config.data)
        asked = ask_if_configured(context, files, config)  # the LLM's new answers count as rows
        dataset = validate(context, files, config, answers=asked.answers)
        reason = too_small_a_change(context, config, dataset)
        if reason:
            return Completed(name="Skipped", message=reason)

    with closing(pool):
        result = run(context, config)
    return Completed(message=_outcome(result), data=result)


@connected_flow("finetide-monitor")
@cancellable()
def monitor(config: Config) -> Any:
    """Compare recent texts with the champion's rows, and send an event if they have drifted."""
    from finetide.flows.monitor import look

    config = credentials.restored(complete(config))
    context = Tasks(name=str(config.name))

    champion = context.registry.champion(context.name)
    if not champion or champion.is_imported:
        return Completed(name="Skipped", message="There is no trained champion to compare with.")

    source = config.monitored
    if not source:
        raise UserError("Set monitor.source to the recent texts.")
    if not is_remote(source) and not is_database(source) and not has_data(source):
        return Completed(name="Skipped", message=f"There are no texts at {source} yet.")

    texts = config.monitored_texts
    drift = look(context, champion, texts, announce=True, device=config.train.device)
    return Completed(name="Drifted" if drift.drifted else "Completed", message=drift.reason)


@connected_flow(PREDICT_FLOW)
@cancellable()
def predict(config: Config) -> Any:
    """Have the champion answer the rows that have no answer yet."""
    from finetide.flows.scoring import score

    config = credentials.restored(complete(config))
    _stop_a_crash_loop()
    context = Tasks(name=str(config.name))
    if not context.registry.champion(context.name):
        return Completed(name="Skipped", message="There is no champion to answer yet.")

    source = str(completed_settings(config).source)
    if Path(source).is_dir() and not has_data(source):
        return Completed(name="Skipped", message=f"There are no rows at {source} yet.")

    result = score(context, config, context.name)
    return Completed(message=result.in_words(), data=result)


@flow(name=TRAIN_FLOW, persist_result=False)
@cancellable()
def train(request: dict[str, Any], name: str) -> Any:
    """Train one model for a retraining run. The result goes to the store."""
    # It reads tokens and no texts, so its logs and errors go whole to any server.
    try:
        train_step(Tasks(name=name), REQUEST.validate_python(read_request(request)))
    except UserError as mistake:
        return failed_by(mistake, BAD_INPUT)
    return None


def _outcome(result: RunResult) -> str:
    """A retraining's result, for the message of its state."""
    gate = result.gate
    is_new = result.steps["register"] == "ran"
    sentences = [f"Version {result.model.version} is {'new' if is_new else 'unchanged'}."]
    if result.about_headline:
        sentences.append(result.about_headline)

    # A schedule mostly finds nothing new, and need not repeat how the champion once won.
    if is_new or not result.model.champion:
        sentences.append(gate.summary)

    if gate.champion_version:
        sentences.append(f"The champion is version {gate.champion_version}.")
    else:
        sentences.append("There is no champion.")

    if gate.stale:
        sentences.append(gate.stale)
    return " ".join(sentences)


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
