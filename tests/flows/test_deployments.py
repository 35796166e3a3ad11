import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from prefect.client.schemas.filters import DeploymentFilter, LogFilter
from prefect.flow_engine import run_flow
from prefect.states import Crashed, Failed, Running

from finetide.config import load_config
from finetide.flows import deployed, deployments, server
from finetide.flows.services.news import News
from support.servers import free_port, task_runs, until

ROOT = Path(__file__).parents[2]


def test_prefect_yaml_is_what_deploy_would_create():
    config = load_config("mrpc", {"retrain.schedule": "0 3 * * *"})
    declared = yaml.safe_load((ROOT / "prefect.yaml").read_text())["deployments"]
    assert declared == [deployments.retraining(config), deployments.TRAINING]


def test_deploying_again_updates_and_a_missing_worker_is_reported(cli, prefect, inbox, tmp_path):
    path = tmp_path / "again.yaml"
    schedule = "retrain: {schedule: '30 2 * * 1', timezone: Europe/Berlin}"
    for extra, expected in (
        (schedule, [("30 2 * * 1", "Europe/Berlin")]),
        ("train: {epochs: 5}", []),
    ):
        path.write_text(f"name: again\ndata: {{source: inbox.csv}}\n{extra}")
        status, _, notices = cli("deploy", path)
        assert status == 0 and "`finetide worker gpu`" in notices
        deployment = prefect.read_deployment_by_name("finetide-retrain/again")
        assert [(s.schedule.cron, s.schedule.timezone) for s in deployment.schedules] == expected
    assert deployment.parameters["config"] == {
        "name": "again",
        "data": {"source": str(inbox)},
        "train": {"epochs": 5},
    }
    assert len([a for a in prefect.read_automations() if a.name.startswith("again")]) == 2


@pytest.mark.slow
def test_prefect_deploy_all_takes_the_checked_in_file(prefect):
    deployments.prepare_server()
    subprocess.run(
        [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all"], cwd=ROOT, check=True
    )
    deployment = prefect.read_deployment_by_name("finetide-retrain/mrpc")
    assert (deployment.entrypoint, deployment.pull_steps or []) == (
        "finetide.flows.deployed.retrain",
        [],
    )
    assert deployment.schedules[0].schedule.cron == "0 3 * * *"
    [trigger] = prefect.read_automations_by_name("mrpc: retrain when data changes")
    assert trigger.actions[0].schedule_after.total_seconds() == 10
    [trigger] = prefect.read_automations_by_name("mrpc: run again after a crash")
    assert trigger.actions[0].parameters == {"config": "{{ flow_run.parameters.config }}"}


def test_up_refuses_a_busy_port_and_an_open_door(cli):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        status, _, message = cli("up", "--port", port := busy.getsockname()[1])
    assert status == 2 and f"Port {port} on 127.0.0.1, for Prefect, is in use" in message
    status, _, message = cli("up", "--host", "0.0.0.0")
    assert status == 2 and "needs a password" in message


def test_each_change_of_a_run_is_told_once_and_a_dead_server_is_no_error(prefect):
    news = News()
    run = prefect.create_flow_run(deployed.retrain, state=Running())
    assert [line.split(maxsplit=2)[2] for line in news.fresh()] == ["retrain unnamed: Running."]
    with server.using(f"http://127.0.0.1:{free_port()}"):
        assert news.fresh() == []
    assert news.fresh() == []
    prefect.set_flow_run_state(run.id, Failed(message="Mend line 3."))
    assert news.fresh()[0].endswith("unnamed: Failed. Mend line 3.")


def test_a_restarted_up_tells_how_a_run_ended_that_began_before_it(prefect):
    run = prefect.create_flow_run(deployed.predict, state=Running())
    news = News()
    assert news.fresh() == []
    prefect.set_flow_run_state(run.id, Crashed(message="Its heartbeat stopped."))
    assert news.fresh()[0].endswith("predict unnamed: Crashed. Its heartbeat stopped.")


def test_deploying_again_keeps_what_an_operator_changed(prefect):
    config = load_config("mrpc", {"name": "operated", "retrain.schedule": "@daily"})
    deployments.deploy([config])
    old = prefect.read_deployment_by_name("finetide-retrain/operated")
    variables = {"image": "ours", "env": {"OMP_NUM_THREADS": "2"}}
    prefect.request("PATCH", f"/deployments/{old.id}", json={"job_variables": variables})
    prefect.request("POST", f"/deployments/{old.id}/pause_deployment")
    prefect.update_deployment_schedule(old.id, old.schedules[0].id, active=False)
    name = "operated: retrain when data changes"
    prefect.pause_automation(prefect.read_automations_by_name(name)[0].id)

    deployments.deploy([config])
    new = prefect.read_deployment(old.id)
    variables["env"] |= deployments.JOB_VARIABLES["env"]
    assert (new.job_variables, new.paused, new.schedules[0].active) == (variables, True, False)
    ours = [one for one in prefect.read_automations() if one.name.startswith("operated")]
    assert len(ours) == 2 and [one.name for one in ours if not one.enabled] == [name]


def test_a_crashed_run_starts_again_with_its_own_settings(prefect, inbox):
    deployments.deploy([load_config(inbox, {"name": "custom"})])
    deployment = prefect.read_deployment_by_name("finetide-retrain/custom")
    custom = {"config": deployment.parameters["config"] | {"train": {"epochs": 7}}}
    its = DeploymentFilter(id={"any_": [deployment.id]})

    def crash():  # again and again, as a new automation takes a moment to listen
        prefect.set_flow_run_state(first.id, Running(), force=True)
        prefect.set_flow_run_state(first.id, Crashed(), force=True)
        return [run for run in prefect.read_flow_runs(deployment_filter=its) if run.id != first.id]

    first = prefect.create_flow_run_from_deployment(deployment.id, parameters=custom)
    assert until(crash, pause=2)[0].parameters == custom


def test_a_deployed_steps_mistake_is_in_its_own_log_with_config_keys(prefect, registry, inbox):
    inbox.write_text(inbox.read_text() + "cash,\n" * 100)
    deployments.deploy([load_config(inbox, {"name": "bad"})])
    deployment = prefect.read_deployment_by_name("finetide-retrain/bad")
    run = prefect.create_flow_run_from_deployment(deployment.id)
    ended = run_flow(deployed.retrain, run, return_type="state")
    task = task_runs(prefect, run.id, 2)["validate"]
    errors = LogFilter(flow_run_id={"any_": [run.id]}, level={"ge_": 40})
    [told] = until(lambda: [one for one in prefect.read_logs(errors) if "max_bad" in one.message])
    assert told.task_run_id == task.id and told.message in ended.message
    assert "with the config's data.max_bad_rows=" in told.message and "--" not in told.message
