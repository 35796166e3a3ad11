import json
import os

import pytest
import torch

from finetide.diagnostics import doctor
from finetide.errors import UserError
from finetide.models.transformer import hardware
from support.servers import free_port


def checks(cli):
    status, output, _ = cli("doctor", "--json")
    return status, {one["check"]: one for one in json.loads(output)}


def test_a_sound_machine_has_no_fault(cli, prefect, registry, hub):
    status, found = checks(cli)
    assert status == 0 and list(found)[-2:] == ["prefect", "workers"]
    assert "finetide worker gpu" in found["workers"]["remedy"]
    assert found["hub"]["status"] == "warning"


def test_each_fault_is_told_with_its_remedy(cli, inbox, hub, monkeypatch):
    from finetide.flows import server

    monkeypatch.setenv("FINETIDE_STORE", f"{inbox}/store")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    monkeypatch.setattr(server, "_check", lambda url: 1 / 0)
    with server.using(f"http://127.0.0.1:{free_port()}"):
        status, found = checks(cli)
    faults = [name for name, one in found.items() if one["status"] == "fault"]
    assert (status, faults) == (1, ["store", "registry", "prefect"])
    assert "FINETIDE_STORE" in found["store"]["remedy"]


@pytest.mark.parametrize(
    ("cuda", "said"), [("13.0", "a driver for CUDA 13.0"), (None, "CPUs alone")]
)
def test_a_gpu_that_torch_cannot_use_is_not_called_absent(
    tmp_path, monkeypatch, caplog, cuda, said
):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla T4, 470.1'")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    hardware._warn_of_unusable_gpu.cache_clear()
    assert hardware.choose_device().type == "cpu"
    assert "Tesla T4, driver 470.1" in caplog.text and said in caplog.text


def test_a_gpu_whose_first_kernel_fails_is_left_for_the_cpu(tmp_path, monkeypatch, caplog):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla V100, 580.1'")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def ones(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(hardware, "_cuda_works", hardware._cuda_works.__wrapped__)
    hardware._warn_of_unusable_gpu.cache_clear()
    assert hardware.choose_device().type == "cpu" and "cu126" in caplog.text
    assert (doctor.gpu().status, "no kernels" in doctor.gpu().found) == ("fault", True)
    with pytest.raises(UserError, match="cu126"):
        hardware.choose_device("cuda")


@pytest.mark.parametrize(
    "files",
    [
        {
            "own": "0::/pod/app",
            "pod/memory.max": "500000000\n",
            "pod/cpu.max": "50000 100000\n",
            "pod/app/memory.max": "max\n",
            "pod/app/cpu.max": "max 100000\n",
        },
        {
            "own": "4:memory:/docker/id\n3:cpu,cpuacct:/docker/id",
            "memory/memory.limit_in_bytes": "500000000\n",
            "cpu/cpu.cfs_quota_us": "100000\n",
            "cpu/cpu.cfs_period_us": "100000\n",
            "cpu/docker/cpu.cfs_quota_us": "-1\n",
            "cpu/docker/cpu.cfs_period_us": "100000\n",
        },
    ],
    ids=["cgroup version 2", "cgroup version 1"],
)
def test_a_containers_limits_are_shown(tmp_path, monkeypatch, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("finetide.system.resources.CGROUPS", tmp_path)
    monkeypatch.setattr("finetide.system.resources.OWN_CGROUPS", tmp_path / "own")
    assert doctor.machine().found == "1 core and 500.0 MB of memory may be used."


def test_torch_keeps_to_the_usable_cores_unless_it_is_told_a_number(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    torch.set_num_threads(3)
    hardware.choose_device("cpu")
    told = torch.get_num_threads()
    monkeypatch.delenv("OMP_NUM_THREADS")
    hardware.choose_device("cpu")
    assert (told, torch.get_num_threads()) == (3, 1)
