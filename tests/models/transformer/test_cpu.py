import os
import sys

import psutil
import pytest
import torch

from finetide.models.transformer import cpu
from support.servers import until
from support.trainings import ridge_folder


@pytest.mark.skipif(sys.platform != "linux", reason="it is for GNU's OpenMP")
def test_idle_threads_outnumber_the_cores_only_while_those_are_crowded(monkeypatch, request):
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(2)
    use = [0.0]
    process = psutil.Process()
    values = torch.rand(2**20)
    monkeypatch.setattr(cpu, "LOOK_SECONDS", 0.05)
    monkeypatch.setattr(psutil, "cpu_percent", lambda percpu: use * os.cpu_count())
    alone = values.sum()
    with cpu.sharing_cores():
        before = {thread.id for thread in process.threads()}

        def added():
            return len({thread.id for thread in process.threads()} - before)

        use[0] = 100.0
        until(lambda: added() >= 2 * len(process.cpu_affinity()), pause=0.05)  # teams of two
        assert values.sum() == alone and torch.get_num_threads() == 2
        use[0] = 0.0
        until(lambda: added() == 0, pause=0.05)


def test_any_value_of_omp_num_threads_gives_the_same_answer(cli, registry, tmp_path, monkeypatch):
    folder = ridge_folder(tmp_path)
    expected = cli("predict", folder, "cash prize", "--json")[:2]
    assert expected[0] == 0
    for value in ("4,2", " 2 ", "", "0", "-1", "auto", "2.5", ",", "²", "9" * 30):
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        assert cli("predict", folder, "cash prize", "--json")[:2] == expected, value
