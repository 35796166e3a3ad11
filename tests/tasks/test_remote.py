import json
from pathlib import Path
from unittest.mock import Mock

import pytest
from prefect import flow
from prefect.states import Crashed, Failed

from finetide.errors import Unavailable, UserError
from finetide.flows import deployed, deployments
from finetide.models.plan import REQUEST
from finetide.registry.migrations import read_request
from finetide.steps.train import train
from finetide.tasks.context import Tasks
from finetide.tasks.remote import GpuPool, _error_for

RELEASED = json.loads((Path(__file__).parents[1] / "compatibility/deployments.json").read_text())


def released_request(number):
    stored = RELEASED["train"]["parameters"][number]["request"]
    return REQUEST.validate_python(read_request(stored))


def test_a_released_deployment_takes_newer_trainings_and_those_left_over_are_cancelled(prefect):
    deployments.deploy([])
    deployment = prefect.read_deployment_by_name("finetide-train/gpu")
    schema = {"parameter_openapi_schema": RELEASED["train"]["schema"]}
    prefect.request("PATCH", f"/deployments/{deployment.id}", json=schema)
    candidates = [released_request(number) for number in range(3)]
    candidates[0].plan.settings.recipe = "adaptive"

    def states():
        return [run.state_name for run in prefect.read_flow_runs() if run.name == "train left"]

    @flow
    def stopped_early():
        pool = GpuPool()
        pool.queue(Tasks(name="left"), candidates * 2)
        assert states() == ["Scheduled"] * 3
        pool.close()

    stopped_early()
    assert states() == ["Cancelled"] * 3


@pytest.mark.parametrize(("ending", "runs"), [(Failed, 1), (Crashed, 3)])
def test_a_training_that_has_used_its_retries_is_not_started_again(
    prefect, monkeypatch, ending, runs
):
    deployments.deploy([])
    waited = Mock(return_value=ending(message="It broke."))
    monkeypatch.setattr("finetide.tasks.remote._wait_for", waited)
    monkeypatch.setattr("finetide.tasks.context.DIRECT_DELAYS", [0, 0])
    candidate = released_request(0)
    with pytest.raises(Unavailable, match="It broke"):
        flow(lambda: train(Tasks(name="broken", pool=GpuPool()), candidate))()
    assert len({call.args[0] for call in waited.call_args_list}) == runs


@pytest.mark.parametrize("error", [UserError("Mend line 3."), ValueError("UserError: Not ours.")])
def test_a_mistake_in_a_training_is_known_by_its_state(prefect, monkeypatch, error):
    monkeypatch.setattr(deployed, "train_step", Mock(side_effect=error))
    request = RELEASED["train"]["parameters"][0]["request"]
    ended = deployed.train(request, "mistaken", return_state=True)

    passed_on = _error_for(prefect.read_flow_run(ended.state_details.flow_run_id).state)
    if isinstance(error, UserError):
        assert (type(passed_on), str(passed_on)) == (UserError, "Mend line 3.")
    else:
        assert isinstance(passed_on, Unavailable)
