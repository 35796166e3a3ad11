"""Things break in mid-training, and the run must still end in exactly one version, unaided.

A real server, two workers with separate homes, and a real object store. The model is a ridge, which
loads no torch, but in the drills that are about checkpoints or about several trainings.
"""

import shutil
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import psutil
import pytest
import yaml

from finetide.models.plan import REQUEST
from finetide.registry.versions import Registry
from finetide.steps.train import training
from finetide.system import workspace
from support.cluster import FINAL, Cluster
from support.servers import FINETIDE, until
from support.toys import messages, write_csv

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("drills")]
RIDGES = ["server", "storage", "parent", "child", "unheard", "paused", "paused-child", "early"]
RESUMED_RATE = 0.00101  # by which that training is known in the workers' logs
FINE_TUNINGS = {
    # Each must still be at work when its last blow falls.
    "resumed": {"epochs": 70, "learning_rate": RESUMED_RATE, "checkpoint_seconds": 1},
    "cancel": {"epochs": 250, "learning_rate": 0.001, "checkpoint_seconds": 1},
}


def write_configs(folder, toy):
    write_csv(folder / "rows.csv", messages(400))
    settings = {name: {"train": train} for name, train in FINE_TUNINGS.items()}
    for seed, name in enumerate(RIDGES):  # or one would find another's training in the store
        settings[name] = {"train": {"recipe": "ridge", "seed": seed}}
    write_csv(folder / "few.csv", messages(150))
    settings["thorough"] = {"effort": "thorough", "data": {"source": "few.csv"}}

    for name, own in settings.items():
        config = {"name": name, "data": {"source": "rows.csv"}, "model": {"checkpoint": str(toy)}}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(config | own))
    return list(folder.glob("*.yaml"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, object_store, toy):
    folder = tmp_path_factory.mktemp("cluster")
    cluster = Cluster(folder, object_store.env | {"FINETIDE_STORE": "s3://bucket/drills"})
    configs = write_configs(folder, toy)
    try:
        cluster.start_server()
        subprocess.run([*FINETIDE, "deploy", *configs], env=cluster.env("laptop"), check=True)
        cluster.start_worker("cpu", "cpu")
        cluster.start_worker("gpu", "gpu")
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def drill(cluster, object_store, monkeypatch):
    monkeypatch.setenv("FINETIDE_HOME", str(cluster.folder / "cpu"))
    return Drill(cluster, object_store.files())


class Drill:
    def __init__(self, cluster, files):
        self.cluster = cluster
        self.api = cluster.api
        self.files = files

    def start(self, name, **more):
        self.name = name
        self.run = self.api.start(name, **more)

    def training_process(self):
        return psutil.Process(int(self.trainings()[-1]["infrastructure_pid"]))

    def run_process(self):
        return psutil.Process(int(self.api.runs(self.name)[0]["infrastructure_pid"]))

    def wait_for_a_checkpoint(self):
        def checkpoints():
            return set(self.files.glob("bucket/drills/checkpoint/*/manifest.json"))

        before = checkpoints()
        until(lambda: checkpoints() - before, 240)

    @contextmanager
    def held_in_training(self, name, **more):
        """Start a run, and keep its training task from ending meanwhile.

        A toy's ridge takes a moment. So this takes the step's lock before the worker can.
        """
        self.cluster.wait_for_worker("gpu")
        with suspended(psutil.Process(self.cluster.parts["gpu"].process.pid)):
            self.start(name, **more)
            [queued] = until(self.trainings, 240)
            step = training(None, REQUEST.validate_python(queued["parameters"]["request"]))
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("FINETIDE_HOME", str(self.cluster.folder / "gpu"))
                lock = workspace.lock(step.key)
            lock.acquire()
        try:
            until(lambda: self.task_states(queued) == ["Running"], 240)
            yield
        finally:
            lock.release()

    def trainings(self):
        return self.api.runs("gpu", f"train {self.name}")

    def task_states(self, run):
        tasks = self.api.post("task_runs/filter", flow_runs={"id": {"any_": [run["id"]]}})
        return [task["state_name"] for task in tasks]

    def logs(self, run, level=0):
        wanted = {"flow_run_id": {"any_": [run["id"]]}, "level": {"ge_": level}}
        return "\n".join(line["message"] for line in self.api.post("logs/filter", logs=wanted))

    def states(self):
        """Of the runs and of their trainings, once all have ended."""

        def ended():
            runs = [run["state_type"] for run in self.api.runs(self.name)]
            trainings = [run["state_type"] for run in self.trainings()]
            return all(state in FINAL for state in runs + trainings) and [runs, trainings]

        return until(ended, 400)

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
        def unfinished():
            return set(self.task_states(run)) - {"Completed", "Cached"}

        until(lambda: unfinished() == {"Cancelled"}, 30)
        assert self.logs(run, level=40) == ""

    def one_version(self):
        """Checks that there is exactly one, and gives its record."""
        registry = Registry()
        [version] = registry.versions(self.name)
        assert version.aliases == ["champion"]
        return registry.record(version)

    def trained_once(self):
        """Checks that there is one version, from one training, and gives its record."""
        record = self.one_version()
        assert record.spec.kind == "ridge"
        tasks = [state for run in self.trainings() for state in self.task_states(run)]
        assert tasks.count("Completed") == 1
        return record


@contextmanager
def suspended(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def test_a_fine_tuning_resumes_after_a_stop_a_kill_and_the_loss_of_its_machine(drill, cluster):
    def has_resumed(crashes):
        states = [run["state_type"] for run in drill.trainings()]
        return states == ["CRASHED"] * crashes + ["RUNNING"]

    drill.start("resumed")
    drill.wait_for_a_checkpoint()
    assert "finetide.flows.services.standby" in drill.training_process().cmdline()
    drill.training_process().terminate()
    drill.api.start("resumed")  # which must never queue for the GPU
    until(lambda: has_resumed(1), 240)

    drill.wait_for_a_checkpoint()
    drill.training_process().kill()
    until(lambda: has_resumed(2), 240)

    drill.wait_for_a_checkpoint()
    cluster.kill("gpu")
    shutil.rmtree(cluster.folder / "gpu")  # so the next worker is on a new machine
    cluster.start_worker("gpu", "gpu")
    assert drill.states() == [["COMPLETED"] * 2, ["CRASHED"] * 3 + ["COMPLETED"]]

    assert drill.one_version().training.resumed_from_step > 0
    assert all(run["parent_task_run_id"] for run in drill.trainings())
    logs = (cluster.folder / "gpu.log").read_text()
    starts = [line for line in logs.splitlines() if f"learning rate {RESUMED_RATE}" in line]
    assert sorted("resuming" in line for line in starts) == [False, True, True, True]


def test_cancelling_the_run_stops_a_training_that_is_at_work(drill):
    drill.start("cancel")
    drill.wait_for_a_checkpoint()
    process = drill.training_process()
    until(lambda: "Training is at" in drill.logs(drill.run))

    drill.cancel(drill.run)
    drill.ends_cancelled()
    until(lambda: not process.is_running())


def test_the_server_restarts(drill, cluster):
    with drill.held_in_training("server"):
        cluster.kill("server")
        cluster.start_server()
    assert drill.states()[0][-1] == "COMPLETED"
    drill.trained_once()


def test_cancelling_the_training_ends_the_run_and_nothing_starts_it_again(drill):
    with drill.held_in_training("child"):
        drill.cancel(drill.trainings()[0])
        drill.ends_cancelled()
    assert drill.api.runs("child")[0]["name"] == drill.run["name"]  # as a person gave it


@pytest.mark.parametrize("name", ["paused", "paused-child"])
def test_a_pause_stops_the_training_and_says_that_it_is_a_cancel(drill, name):
    state = {"type": "PAUSED", "name": "Suspended", "state_details": {"pause_reschedule": True}}
    with drill.held_in_training(name):
        process = drill.training_process()
        run = drill.run if name == "paused" else drill.trainings()[0]
        drill.api.post(f"flow_runs/{run['id']}/set_state", state=state, force=True)  # as the UI
        drill.ends_cancelled()
        until(lambda: not process.is_running())
    assert drill.api.runs(name)[0]["state"]["message"].startswith("A run cannot be paused")


def test_a_cancelled_run_that_is_stopped_without_being_told_why_does_not_start_again(drill):
    with drill.held_in_training("unheard"):
        process = drill.run_process()
        with suspended(process.parent()):
            drill.cancel(drill.run)
            process.terminate()
            until(lambda: process.status() == psutil.STATUS_ZOMBIE)
        drill.ends_cancelled()


def test_the_run_itself_is_killed_and_starts_again_with_its_own_settings(drill):
    custom = drill.api.get("deployments/name/finetide-retrain/parent")["parameters"]
    custom["config"]["train"]["seed"] = 24
    with drill.held_in_training("parent", parameters=custom):
        drill.run_process().kill()
        until(lambda: len(drill.api.runs("parent")) == 2)
    assert drill.states()[0] == ["CRASHED", "COMPLETED"]
    assert {trial.seed for trial in drill.trained_once().candidates} == {24}


def test_a_worker_that_is_stopped_hands_back_a_run_that_is_not_yet_due(cluster, monkeypatch):
    monkeypatch.setenv("PREFECT_WORKER_PREFETCH_SECONDS", "3600")
    cluster.start_worker("cpu", "early")
    api = cluster.api
    deployment = api.get("deployments/name/finetide-retrain/early")["id"]
    due = datetime.now(UTC) + timedelta(minutes=50)
    state = {"type": "SCHEDULED", "state_details": {"scheduled_time": due.isoformat()}}
    api.post(f"deployments/{deployment}/create_flow_run", state=state)

    until(lambda: api.runs("early")[0]["infrastructure_pid"], 240)
    cluster.parts.pop("early").stop(patience=60)
    assert [run["state_type"] for run in api.runs("early")] == ["SCHEDULED"]


def test_thorough_spreads_over_the_pools_workers_of_which_one_is_prefects_own(drill, cluster):
    cluster.start_prefects_worker("gpu", "second-gpu")
    try:
        cluster.wait_for_worker("second-gpu")
        drill.start("thorough")
        assert drill.states() == [["COMPLETED"], ["COMPLETED"] * 2]  # a fine-tuning and a blend
    finally:
        cluster.kill("second-gpu")
    for machine in ("gpu", "second-gpu"):
        assert "train thorough" in (cluster.folder / f"{machine}.log").read_text()
    drill.one_version()


# Last, because SeaweedFS can keep a core busy once it has been restarted.
def test_the_object_store_stops_for_a_while(drill, object_store):
    with drill.held_in_training("storage"):
        object_store.stop()
    try:
        until(lambda: "The step 'train' failed" in drill.logs(drill.trainings()[0]))
    finally:
        object_store.start()
    assert drill.states() == [["COMPLETED"], ["COMPLETED"]]
    drill.trained_once()
