import os
import sys

import psutil
import pytest
import torch

from finetide.encoder import threads
from support.servers import until


@pytest.mark.skipif(sys.platform != "linux", reason="it is for GNU's OpenMP")
def test_idle_threads_outnumber_the_cores_only_while_those_are_crowded(monkeypatch, request):
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(2)
    use, process, values = [0.0], psutil.Process(), torch.rand(2**20)
    monkeypatch.setattr(threads, "LOOK_SECONDS", 0.05)
    monkeypatch.setattr(psutil, "cpu_percent", lambda percpu: use * os.cpu_count())
    alone = values.sum()
    with threads.sharing_cores():
        before = {one.id for one in process.threads()}

        def added():
            return len({one.id for one in process.threads()} - before)

        use[0] = 100.0
        until(lambda: added() >= 2 * len(process.cpu_affinity()), pause=0.05)  # teams of two
        assert values.sum() == alone and torch.get_num_threads() == 2
        use[0] = 0.0
        until(lambda: added() == 0, pause=0.05)
