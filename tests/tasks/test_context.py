import contextlib
import errno
import json
import logging
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from prefect import flow, get_run_logger

from finetide.inference import Predictor
from finetide.registry.versions import Registry
from finetide.store.store import Store
from finetide.tasks import context
from support.servers import FINETIDE, free_port, task_runs
from support.toys import toy_tokenizer

STEPS = ["download", "validate", "tokenize", "select", "train", "evaluate", "register"]


def ran(result):
    return [step for step, state in result.steps.items() if state == "ran"]


@pytest.mark.slow
def test_a_second_run_is_cached_in_prefect_and_loads_no_torch(run, inbox, toy, prefect, registry):
    assert ran(run(inbox)) == STEPS
    arguments = [
        "run",
        inbox,
        "--name=toy",
        "--model",
        toy,
        "--set=train.learning_rate=5e-3",
        "--set=train.epochs=3",
        "--json",
    ]
    second = subprocess.run(
        [sys.executable, "-Ximporttime", "-m", "finetide", *arguments],
        capture_output=True,
        text=True,
    )
    result = json.loads(second.stdout)
    assert result["steps"] == dict.fromkeys(STEPS, "cached")
    imported = {line.split("|")[-1].strip() for line in second.stderr.splitlines()}
    assert "prefect" in imported and not imported & {"torch", "transformers", "pandera", "sklearn"}
    states = {
        name: task.state_name
        for name, task in task_runs(prefect, result["flow_run_id"], 11).items()
    }
    assert states == dict.fromkeys(
        [*STEPS, "choose-model", "find-blocks", "yardstick", "gate"], "Cached"
    )
    assert len(registry.versions("toy")) == 1


@pytest.mark.slow
def test_a_setting_reruns_only_from_its_own_step(run, inbox, toy, tmp_path):
    run(inbox)
    assert ran(run(inbox, train__learning_rate=4e-3)) == STEPS[4:]
    assert ran(run(inbox, tokenize__max_length=8)) == STEPS[2:]
    assert ran(run(inbox, train__workers=1, train__device="cpu", train__checkpoint_seconds=1)) == []
    assert ran(run(inbox, data__label_map={"ham": "fine"})) == STEPS[1:]
    cased = shutil.copytree(toy, tmp_path / "cased")
    assert ran(run(inbox, model__checkpoint=str(cased))) == []
    toy_tokenizer(do_lower_case=False).save_pretrained(cased)
    assert ran(run(inbox, model__checkpoint=str(cased))) == STEPS[2:]


def test_content_decides_and_not_names_times_or_places(run, inbox, home, tmp_path, monkeypatch):
    import mlflow

    run(inbox)
    inbox = inbox.rename(tmp_path / "renamed.csv")
    inbox.touch()
    monkeypatch.setenv("FINETIDE_HOME", str(moved := home.rename(tmp_path / "moved here")))
    assert ran(run(inbox)) == []
    assert Predictor("toy").predict("ba cash prize")[0]["label"] == "spam"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{moved}/mlflow.db")
    assert (
        mlflow.pyfunc.load_model("models:/toy@champion").predict({"text": "cash"})["label"][0]
        == "spam"
    )

    stamp = inbox.stat()
    inbox.write_bytes(inbox.read_bytes().replace(b"ba ", b"be "))
    os.utime(inbox, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert ran(run(inbox)) == STEPS


def test_a_damaged_arrow_file_rebuilds_that_step_alone(run, inbox, home, caplog):
    run(inbox)
    for step in ("validate", "tokenize", "select"):
        max(
            (home / "store" / step).rglob("*.arrow"), key=lambda path: path.stat().st_size
        ).write_bytes(b"")
        assert ran(run(inbox)) == [step]
        assert f"'{step}' is damaged" in caplog.text


def test_each_step_is_retried_on_its_own(run, inbox, prefect, monkeypatch):
    monkeypatch.setattr(context, "DIRECT_DELAYS", [0.01])
    calls, put, add = [], Store.put, Registry.add

    def fail_once(name):
        calls.append(name)
        if calls.count(name) == 1:
            raise ConnectionError("a passing fault")

    monkeypatch.setattr(Store, "put", lambda self, step: fail_once(step.name) or put(self, step))
    monkeypatch.setattr(Registry, "add", lambda *given: fail_once("register") or add(*given))
    result = run(inbox)
    assert [name for name in calls if name not in ("base", "blocks", "yardstick")] == [
        step for step in STEPS for _ in range(2)
    ]
    tasks = task_runs(prefect, result.flow_run_id, 11)
    assert [tasks[step].run_count for step in STEPS] == [2] * 7


def test_mistakes_and_a_full_disk_are_not_retried_and_lose_nothing(
    run, cli, inbox, toy, monkeypatch, prefect
):
    status, _, message = cli("run", inbox, "--model", toy, "--set", "tokenize.max_length=999")
    assert status == 2 and "at most 130 tokens" in message and "failed" not in message

    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("finetide.models.finetuning.loop.write_json", full)
        status, _, message = cli("run", inbox, "--model", toy, "--set=train.epochs=1", "--verbose")
    assert status == 1 and "The disk is full" in message and message.count("Training on") == 1
    assert ran(run(inbox)) == STEPS[4:]


@pytest.mark.slow
def test_two_runs_at_once_on_a_fresh_workspace_make_one_version(inbox, toy, monkeypatch):
    monkeypatch.delenv("PREFECT_HOME")
    # Neither may come between a run and its own temporary server.
    monkeypatch.setenv("PREFECT_SERVER_API_AUTH_STRING", "me:secret")
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    command = [*FINETIDE, "run", inbox, "--model", toy, "--effort=quick", "--json"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    results = [json.loads(process.communicate()[0]) for process in runs]
    assert [result["model"]["version"] for result in results] == [1, 1]
    assert len(Registry().versions("inbox")) == 1
    with contextlib.closing(
        sqlite3.connect(Path(os.environ["FINETIDE_HOME"], "prefect/prefect.db"))
    ) as database:
        states = database.execute("SELECT state_type FROM task_run").fetchall()
    assert states == [("COMPLETED",)] * 22  # recorded before the temporary servers went


def test_terminal_escapes_reach_no_log(prefect, caplog):
    @flow
    def noisy():
        logging.getLogger("finetide.steps").warning("The class %s is rare.", "\x1b[2J")
        get_run_logger().warning("So is %s.", "\x1b]0;title\x07")

    noisy()
    lines = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert lines == [r"The class \x1b[2J is rare.", r"So is \x1b]0;title\x07."]
