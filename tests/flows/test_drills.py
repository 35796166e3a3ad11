"""Things break in mid-training, and the run must still end in exactly one version, unaided.

A real server, two workers with separate homes, and a real object store.
"""

import os
import signal
import subprocess
import time

import psutil
import pytest
import yaml

from finetide.registry.versions import Registry
from support.cluster import FINAL, Cluster
from support.servers import FINETIDE, until
from support.toys import messages, write_csv

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("drills")]
CANCELLED = ["cancel", "child", "unheard", "paused", "paused-child"]
NAMES = ["killed", "worker", "server", "storage", "parent", *CANCELLED]
RATES = {name: (101 + at) / 100_000 for at, name in enumerate(NAMES)}  # they tell the logs apart


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, object_store, toy):
    folder = tmp_path_factory.mktemp("cluster")
    cluster = Cluster(folder, object_store.env | {"FINETIDE_STORE": "s3://bucket/drills"})
    write_csv(folder / "rows.csv", messages(400))
    for name, rate in RATES.items():
        train = {"epochs": 25, "learning_rate": rate, "checkpoint_seconds": 1}
        # They must still be at work when the last blow falls.
        train["epochs"] *= 10 if name in CANCELLED else 2 if name == "killed" else 1
        config = {
            "name": name,
            "data": {"source": "rows.csv"},
            "model": {"checkpoint": str(toy)},
            "train": train,
        }
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(config))
    train = {"epochs": 10, "learning_rate": 1e-3, "seed": 100}
    config |= {"name": "thorough", "effort": "thorough", "train": train}
    (folder / "thorough.yaml").write_text(yaml.safe_dump(config))
    try:
        cluster.start_server()
        subprocess.run(
            [*FINETIDE, "deploy", *folder.glob("*.yaml")], env=cluster.env("laptop"), check=True
        )
        cluster.start_worker("cpu", "cpu")
        cluster.start_worker("gpu", "gpu")
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def drill(cluster, object_store, monkeypatch):
    monkeypatch.setenv("FINETIDE_HOME", str(cluster.folder / "cpu"))
    return Drill(cluster.api, object_store.files(), cluster.folder)


class Drill:
    def __init__(self, api, files, logs):
        self.api, self.files, self.logs = api, files, logs

    def checkpoints(self):
        return set(self.files.glob("bucket/drills/checkpoint/*/manifest.json"))

    def start(self, name, **more):
        """Start a run, and return the id of its training process once that has a checkpoint."""
        self.name, before = name, self.checkpoints()
        self.run = self.api.start(name, **more)
        until(lambda: self.checkpoints() - before, 240)
        return pid_of(self.trainings()[-1])

    def trainings(self):
        return self.api.runs("gpu", f"train {self.name}")

    def states(self):
        """Of the runs and of their trainings, once all have ended."""

        def ended():
            groups = self.api.runs(self.name), self.trainings()
            states = [[run["state_type"] for run in runs] for runs in groups]
            return all(state in FINAL for group in states for state in group) and states

        return until(ended, 400, pause=1)

    def cancel(self, run):
        self.api.post(f"flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})

    def ends_cancelled(self):
        """Checks the whole history, as a crash that lasts a moment still sets off automations."""
        assert self.states() == [["CANCELLED"], ["CANCELLED"]]
        for run in (self.run, *self.trainings()):
            history = self.api.get(f"flow_run_states/?flow_run_id={run['id']}")
            assert "CRASHED" not in [state["type"] for state in history]
            self.reads_as_cancelled(run)
        assert Registry().versions(self.name) == []

    def reads_as_cancelled(self, run):
        its = {"any_": [run["id"]]}

        def of_tasks():
            tasks = self.api.post("task_runs/filter", flow_runs={"id": its})
            return {task["state_type"] for task in tasks} - {"COMPLETED"}

        until(lambda: of_tasks() == {"CANCELLED"}, 30)
        errors = self.api.post("logs/filter", logs={"flow_run_id": its, "level": {"ge_": 40}})
        assert [error["message"] for error in errors] == []

    def one_version(self):
        """Checks that there is exactly one, and gives the record of its training."""
        registry = Registry()
        [version] = registry.versions(self.name)
        assert version.aliases == ["champion"]
        return registry.record(version).training

    def fresh_starts(self):
        """How often the workers have begun this training from its first step."""
        lines = (line for log in self.logs.glob("*gpu.log") for line in log.open())
        ours = [line for line in lines if f"learning rate {RATES[self.name]:g}" in line]
        return sum("resuming" not in line for line in ours)


def pid_of(run):
    return int(run["infrastructure_pid"].rpartition(":")[2])


def test_a_training_is_stopped_then_killed_and_a_second_run_never_queues_for_the_gpu(drill):
    os.kill(drill.start("killed"), signal.SIGTERM)
    drill.api.start("killed")
    until(lambda: [run["state_type"] for run in drill.trainings()] == ["CRASHED", "RUNNING"], 240)
    before = drill.checkpoints()
    until(lambda: drill.checkpoints() - before)
    os.kill(pid_of(drill.trainings()[-1]), signal.SIGKILL)
    assert drill.states() == [["COMPLETED", "COMPLETED"], ["CRASHED", "CRASHED", "COMPLETED"]]
    assert drill.one_version()["resumed_from_step"] > 0 and drill.fresh_starts() == 1
    assert all(run["parent_task_run_id"] for run in drill.trainings())


def test_the_gpu_worker_is_killed_and_another_machine_resumes(drill, cluster):
    drill.start("worker")
    cluster.kill("gpu")
    cluster.start_worker("gpu", "another-gpu")
    assert drill.states() == [["COMPLETED"], ["CRASHED", "COMPLETED"]]
    assert drill.one_version()["resumed_from_step"] > 0


def test_the_server_restarts(drill, cluster):
    drill.start("server")
    cluster.kill("server")
    cluster.start_server()
    assert drill.states()[0][-1] == "COMPLETED"
    assert drill.one_version() and drill.fresh_starts() == 1


def test_cancelling_the_run_stops_its_training(drill):
    process = psutil.Process(drill.start("cancel"))
    drill.cancel(drill.run)
    drill.ends_cancelled()
    until(lambda: not process.is_running())


def test_cancelling_the_training_ends_the_run_and_nothing_starts_it_again(drill):
    drill.start("child")
    logs = {"flow_run_id": {"any_": [drill.run["id"]]}}
    until(lambda: "Training is at" in str(drill.api.post("logs/filter", logs=logs)))
    drill.cancel(drill.trainings()[0])
    drill.ends_cancelled()
    assert drill.api.runs("child")[0]["name"] == drill.run["name"]  # as a person gave it


@pytest.mark.parametrize("name", ["paused", "paused-child"])
def test_a_pause_stops_the_training_and_says_that_it_is_a_cancel(drill, name):
    process = psutil.Process(drill.start(name))
    run = drill.run if name == "paused" else drill.trainings()[0]
    state = {"type": "PAUSED", "name": "Suspended", "state_details": {"pause_reschedule": True}}
    drill.api.post(f"flow_runs/{run['id']}/set_state", state=state, force=True)  # as the UI does
    drill.ends_cancelled()
    assert drill.api.runs(name)[0]["state"]["message"].startswith("A run cannot be paused")
    until(lambda: not process.is_running())


def test_a_cancelled_run_that_is_stopped_without_being_told_why_does_not_start_again(drill):
    drill.start("unheard")
    process = psutil.Process(pid_of(drill.api.runs("unheard")[0]))
    worker = process.parent()
    worker.suspend()
    try:
        drill.cancel(drill.run)
        process.terminate()
        until(lambda: process.status() == psutil.STATUS_ZOMBIE)
    finally:
        worker.resume()
    drill.ends_cancelled()


def test_the_run_itself_is_killed_and_starts_again_with_its_own_settings(drill):
    custom = drill.api.get("deployments/name/finetide-retrain/parent")["parameters"]
    custom["config"]["train"]["epochs"] = 24
    drill.start("parent", parameters=custom)
    os.kill(pid_of(drill.api.runs("parent")[0]), signal.SIGKILL)
    until(lambda: len(drill.api.runs("parent")) == 2)
    assert drill.states()[0] == ["CRASHED", "COMPLETED"]
    assert len(drill.one_version()["scores"]) == 24 and drill.fresh_starts() == 1


def test_thorough_spreads_its_trainings_over_the_pools_workers(drill, cluster):
    cluster.start_worker("gpu", "second-gpu")
    until(lambda: "started!" in (cluster.folder / "second-gpu.log").read_text())
    drill.name = "thorough"
    drill.api.start("thorough")
    assert drill.states() == [["COMPLETED"], ["COMPLETED"] * 6]  # three folds and three seeds
    for machine in (name for name in cluster.parts if name.endswith("gpu")):
        assert "train thorough" in (cluster.folder / f"{machine}.log").read_text()
    drill.one_version()


# Last, because SeaweedFS can keep a core busy once it has been restarted.
def test_the_object_store_stops_for_a_while(drill, object_store):
    drill.start("storage")
    object_store.stop()
    time.sleep(20)
    object_store.start()
    assert drill.states()[0] == ["COMPLETED"]
    assert drill.one_version() and drill.fresh_starts() == 1
