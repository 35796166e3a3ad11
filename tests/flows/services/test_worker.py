import asyncio
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from prefect.client.schemas.objects import Flow, FlowRun
from prefect.workers.process import ProcessJobConfiguration

from finetide.flows.services import standby, worker
from finetide.tasks.pools import RETRAIN_FLOW, RUN_ENVIRONMENT, TRAIN_FLOW


@pytest.mark.parametrize(
    ("flow_name", "job_variables", "is_plain"),
    [
        (TRAIN_FLOW, {}, True),
        (TRAIN_FLOW, {"env": RUN_ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": "7"}}, False),
        (TRAIN_FLOW, {"env": RUN_ENVIRONMENT | {"PREFECT_LOGGING_LEVEL": "DEBUG"}}, False),
        (TRAIN_FLOW, {"command": "nice python -m prefect.engine"}, False),
        (TRAIN_FLOW, {"working_dir": "/srv"}, False),
        (RETRAIN_FLOW, {}, False),
        ("payroll", {}, False),
    ],
)
def test_a_run_with_job_variables_gets_a_process_of_its_own(flow_name, job_variables, is_plain):
    flow = Flow(name=flow_name)
    configuration = ProcessJobConfiguration(**{"env": RUN_ENVIRONMENT} | job_variables)
    configuration.prepare_for_flow_run(FlowRun(flow_id=flow.id), flow=flow, worker_name="ours")
    assert worker.suits_a_standby(configuration, "gpu") == is_plain


def test_one_process_stands_by_and_goes_unless_it_is_taken(monkeypatch):
    started = []

    async def start_sleeper(pool):
        started.append(await asyncio.create_subprocess_exec("sleep", "600"))
        return started[-1]

    async def use():
        waiting = worker.Standby("gpu")
        await waiting.warm_up()
        await waiting.warm_up()
        taken = await waiting.take()
        assert started == [taken]

        monkeypatch.setattr(worker, "STANDBY_SECONDS", 0)
        await waiting.warm_up()
        await asyncio.wait_for(started[1].wait(), 60)
        assert taken.returncode is None

        taken.kill()
        await taken.wait()

    monkeypatch.setattr(worker, "_start_standby", start_sleeper)
    asyncio.run(use())


@pytest.mark.parametrize(("hours", "seconds"), [(-1, 0), (1, 10)])
def test_a_process_goes_on_loading_only_for_as_long_as_a_run_can_be_early(hours, seconds):
    due = datetime.now(UTC) + timedelta(hours=hours)
    run = FlowRun(flow_id=uuid.uuid4(), next_scheduled_start_time=due)
    assert worker.seconds_until_due(run) == seconds


def test_all_that_is_loaded_ahead_exists():
    """A process passes over what fails to load, and a run would only be slower for it."""
    for load in standby.LOADED_AHEAD["cpu"]:
        load()
