import json
import os

import pytest
import torch

from finetide.encoder import hardware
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
