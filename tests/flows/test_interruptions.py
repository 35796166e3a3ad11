"""Real processes, really killed."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.servers import FINETIDE, free_port, until

pytestmark = pytest.mark.slow


def weights(result):
    return Path(result["model"]["path"], "model.safetensors").read_bytes()


def newest_checkpoint(home):
    manifests = home.glob("store/checkpoint/*/manifest.json")
    return max((int(path.parent.name.rpartition("-")[2]) for path in manifests), default=0)


def command(inbox, toy, *settings):
    settings = ["train.epochs=12", "train.device=cpu", "train.learning_rate=1e-3", *settings]
    return [*FINETIDE, "run", inbox, "--model", toy, "--json", *(f"--set={s}" for s in settings)]


@pytest.fixture
def finish(cli):
    """Runs a command to its end in this process, which has loaded the libraries already."""

    def finish(arguments):
        status, output, notices = cli(*arguments[len(FINETIDE) :])
        assert status == 0, notices
        return json.loads(output)

    return finish


def test_sigterm_and_kill_9_in_mid_save_change_no_weight(
    prefect, registry, finish, inbox, toy, home, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setenv("FINETIDE_HOME", str(shutil.copytree(home, tmp_path / "unbroken")))
        unbroken = finish(command(inbox, toy))

    # With a checkpoint after every step, saving is most of what the process does.
    saving = command(inbox, toy, "train.checkpoint_seconds=0")
    with subprocess.Popen(saving) as process:
        until(lambda: newest_checkpoint(home) >= 25, pause=0.01)
        process.terminate()
    with subprocess.Popen(saving) as process:
        until(lambda: newest_checkpoint(home) >= 60, pause=0.01)

        def frozen_in_mid_save():
            process.send_signal(signal.SIGSTOP)
            newest = max(home.glob("store/checkpoint/*"))
            is_half_saved = any(newest.glob("*/*")) and not (newest / "manifest.json").exists()
            if not is_half_saved:
                process.send_signal(signal.SIGCONT)
            return is_half_saved

        until(frozen_in_mid_save, pause=0.003)
        process.kill()
    resumed = finish(command(inbox, toy))
    assert resumed["training"]["resumed_from_step"] >= 60
    assert weights(resumed) == weights(unbroken)
    assert not list(home.glob("store/checkpoint/*"))


def test_a_killed_blend_leaves_no_temporary_server_and_the_next_run_goes_on(
    registry, finish, inbox, toy, home, monkeypatch
):
    monkeypatch.delenv("PREFECT_HOME")
    blend = [*FINETIDE, "run", inbox, "--model", toy, "--json", "--set=train.recipe=blend"]
    with subprocess.Popen(blend) as process:
        until(lambda: (home / "store/train").exists(), 240, pause=0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        servers = [child for child in children if "prefect_server" in " ".join(child.cmdline())]
        process.kill()
    assert len(servers) == 1
    until(lambda: not servers[0].is_running() or servers[0].status() == psutil.STATUS_ZOMBIE)

    steps = finish(blend)["steps"]
    assert (steps["select"], steps["train"]) == ("cached", "ran")
    assert registry.record(registry.champion("inbox")).spec.kind == "ridge"


def test_two_processes_resume_and_equal_two_machines_under_torchrun(
    prefect, registry, empty_database, finish, inbox, toy, home, tmp_path
):
    launched = command(inbox, toy, "train.processes=2", "train.checkpoint_seconds=0.2")
    with subprocess.Popen(launched) as process:
        until(lambda: newest_checkpoint(home), pause=0.01)
        process.send_signal(signal.SIGINT)
    resumed = finish(launched)
    assert resumed["training"]["resumed_from_step"] > 0

    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
    ]
    torchrun += [f"--master-port={free_port()}"]
    (tmp_path / "node0").mkdir()
    shutil.copyfile(empty_database, tmp_path / "node0/mlflow.db")
    nodes = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={rank}", *command(inbox, toy)[1:]],
            env=os.environ
            | {
                "FINETIDE_HOME": str(tmp_path / f"node{rank}"),
                "FINETIDE_STORE": str(tmp_path / "shared"),
            },
            stdout=subprocess.PIPE,
        )
        for rank in (0, 1)
    ]
    outputs = [node.communicate()[0] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0]
    assert weights(json.loads(outputs[0])) == weights(resumed)
