import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from prefect.states import Failed, Running

from finetide.config import load_config
from finetide.flows import deployed, deployments, server
from finetide.flows.news import News
from finetide.flows.watcher import Watch
from finetide.tasks import events
from support.servers import free_port
from support.toys import messages, write_csv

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


def test_small_changes_wait_until_they_add_up(run, inbox, monkeypatch):
    first = run(inbox)
    monkeypatch.setattr(deployed, "run", lambda config, on_gpu_pool: first)  # needs workers

    def outcome(rows, **settings):
        state = run(
            write_csv(inbox, rows),
            lambda c: deployed.retrain(c, return_state=True),
            retrain__min_new_rows=10,
            **settings,
        )
        return state.message if state.name == "Skipped" else state.result()

    rows = messages(400)
    relabelled = [(text, "ham" if label == "spam" else "spam") for text, label in rows[:3]]
    nine = relabelled + rows[6:] + messages(3, seed=1)
    assert outcome(nine).startswith("9 rows were added, changed or removed since toy@1")
    assert outcome(nine, gate__margin=0.1, train__device="cpu") == outcome(nine)
    assert (
        outcome(nine, train__epochs=1)
        == outcome(nine + messages(1, seed=2))
        == outcome(rows)
        == first
    )


def test_the_watcher_waits_for_rest_and_remembers_across_a_restart(run, tmp_path, monkeypatch):
    folder = write_csv(tmp_path / "in/a.csv", messages(300)).parent
    run(folder)
    watch = Watch(load_config(folder, {"name": "toy"}), settle_seconds=5)
    assert [watch.look(now) for now in (0, 4, 5, 20)] == [False, False, True, False]
    for name in ("~$a.xlsx", ".~lock.a.csv#", "b.csv.part", ".b.csv.swp"):
        (folder / name).write_text("not data")
    assert [watch.look(now) for now in (30, 40)] == [False, False]
    for now in (50, 53, 56):  # a burst
        write_csv(folder / f"{now}.csv", messages(5))
        assert not watch.look(now)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(events, "emit", lambda *_: 1 / 0)
        watch.look(61)
    assert [watch.look(now) for now in (62, 70)] == [True, False]

    restarted = Watch(watch.config, settle_seconds=0)
    restarted.recall()
    assert not restarted.look(0)
    (folder / "50.csv").unlink()
    assert restarted.look(1)


def test_up_refuses_a_busy_port_and_an_open_door(cli):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        status, _, message = cli("up", "--port", port := busy.getsockname()[1])
    assert status == 2 and f"Port {port} on 127.0.0.1, for Prefect, is in use" in message
    status, _, message = cli("up", "--host", "0.0.0.0")
    assert status == 2 and "needs a password" in message


def test_each_change_of_a_run_is_told_once_and_a_dead_server_is_no_error(prefect):
    news = News()
    run = prefect.create_flow_run(deployed.retrain, state=Running())
    assert [line.split(maxsplit=2)[2] for line in news.fresh()] == ["unnamed: Running."]
    with server.using(f"http://127.0.0.1:{free_port()}"):
        assert news.fresh() == []
    assert news.fresh() == []
    prefect.set_flow_run_state(run.id, Failed(message="It raised UserError: Mend line 3."))
    assert news.fresh()[0].endswith("unnamed: Failed. Mend line 3.")
