import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from finetide.errors import UserError
from finetide.models.finetuning.distributed import launch
from support.toys import toy_job

SCRIPT = str(Path(__file__).with_name("two_processes.py"))


@pytest.mark.slow
def test_two_processes_have_one_processs_gradient_and_count_every_row_once(
    toy, tmp_path, monkeypatch
):
    # Batches of 7, 7 and 1: the shares are uneven, and in the last one a process has no row.
    (tmp_path / "job").write_bytes(pickle.dumps(toy_job(tmp_path, toy, count=15, batch_size=7)))
    monkeypatch.setattr("sys.argv", [SCRIPT, str(tmp_path)])
    runpy.run_path(SCRIPT)
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
    ]
    subprocess.run(
        [*torchrun, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", SCRIPT, tmp_path],
        check=True,
    )
    alone = torch.load(tmp_path / "0-of-1")
    assert len(alone) == 4 and alone[-1].shape == (11, 2)
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}-of-2"), alone)


@pytest.mark.parametrize("device", ["mps", "cuda:0"])
def test_several_processes_cannot_share_one_device(tmp_path, device):
    with pytest.raises(UserError, match="needs a device for each"):
        launch(__name__, b"a request", 2, device, tmp_path, report=print)
