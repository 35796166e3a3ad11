"""Sharing a training among processes: several on this machine, or those of the user's torchrun.

Each process is handed the same order, as bytes that only the caller understands.
"""

import functools
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch.distributed.rendezvous import rendezvous

from finetide.errors import Unavailable, UserError
from finetide.models.finetuning.job import Progress, Report
from finetide.models.transformer.hardware import choose_device
from finetide.models.transformer.openmp import asked_threads
from finetide.system.files import read_json, replacing, write_json
from finetide.system.processes import running, signals_held_back

_turns = itertools.count()


def announce(order: bytes) -> None:
    """Under torchrun, rank 0 runs the flow and hands out each training. No order ends them."""
    _mailbox().set(f"finetide/{next(_turns)}", order)


def announced() -> Iterator[bytes]:
    while order := _mailbox().get(f"finetide/{next(_turns)}"):
        yield order


@functools.cache
def _mailbox() -> Any:
    store, _, _ = next(rendezvous("env://"))
    store.set_timeout(timedelta(days=1))  # the steps before training may take long
    return store


def launch(
    module: str, order: bytes, count: int, device: str, output: Path, report: Report
) -> None:
    """Run `module`, which calls `as_launched`, in `count` processes on this machine."""
    if device == "mps" or ":" in device:
        raise UserError(
            f"train.processes={count} needs a device for each, not {device}. "
            "Set train.device to cuda or cpu; CUDA_VISIBLE_DEVICES chooses the GPUs."
        )
    if choose_device(device).type == "cuda" and count > torch.cuda.device_count():
        raise UserError(
            f"train.processes is {count}, but there are {torch.cuda.device_count()} GPUs. Lower it."
        )
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "order").write_bytes(order)
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
        command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        command += ["--module", module, name, str(output)]
        threads = asked_threads() or max(torch.get_num_threads() // count, 1)
        env = {**os.environ, "OMP_NUM_THREADS": str(threads)}
        with (
            (scratch / "log").open("wb") as log,
            signals_held_back() as signalled,
            running(command, 120, env=env, stdout=log, stderr=log) as torchrun,
        ):
            while torchrun.is_running and not signalled:
                time.sleep(0.5)
                if (scratch / "progress.json").exists():
                    report(Progress(**read_json(scratch / "progress.json")))
        if (scratch / "mistake.json").exists():
            raise UserError(read_json(scratch / "mistake.json"))
        if torchrun.process.returncode:
            tail = (scratch / "log").read_text(errors="replace")[-4000:]
            raise Unavailable(f"A training process failed. The end of its log:\n{tail}")


def as_launched(work: Callable[[bytes, Path, Report], None]) -> None:
    scratch, output = map(Path, sys.argv[1:])

    def tell(name: str, value: Any) -> None:
        with replacing(scratch / name) as draft:
            write_json(draft, value)

    def report(progress: Progress) -> None:
        tell("progress.json", asdict(replace(progress, losses=progress.losses[-10:])))

    try:
        work((scratch / "order").read_bytes(), output, report)
    except UserError as error:
        tell("mistake.json", str(error))
        raise
