"""Sharing a training among processes: several on this machine, or those of the user's torchrun.

Each process is handed the same request, as bytes that only the caller understands.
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
from finetide.models.transformer.cpu import asked_threads
from finetide.models.transformer.hardware import choose_device
from finetide.system.files import read_json, replacing, write_json
from finetide.system.processes import running, signals_held_back

# `launch` and its processes talk through these files, in a scratch folder.
REQUEST_FILE = "request"
PROGRESS_FILE = "progress.json"
USER_ERROR_FILE = "user-error.json"
LOG_FILE = "log"

GRACE_SECONDS = 120  # for the processes to save a checkpoint when they are told to stop
POLL_SECONDS = 0.5

_request_numbers = itertools.count()


def announce(request: bytes) -> None:
    """Hand a training to the other ranks of the user's torchrun. An empty request ends them.

    Rank 0 calls this, as it alone runs the flow.
    """
    _mailbox().set(_next_key(), request)


def announced() -> Iterator[bytes]:
    """The requests that rank 0 announces, each as it comes."""
    while True:
        request = _mailbox().get(_next_key())
        if not request:
            return
        yield request


def _next_key() -> str:
    return f"finetide/{next(_request_numbers)}"


@functools.cache
def _mailbox() -> Any:
    """torchrun's own store of keys and values, which all its processes reach."""
    store, _, _ = next(rendezvous("env://"))
    store.set_timeout(timedelta(days=1))  # the steps before training may take long
    return store


def launch(
    module: str, request: bytes, count: int, device: str, output: Path, report: Report
) -> None:
    """Run `module`, which calls `as_launched`, in `count` processes on this machine."""
    _require_devices(count, device)
    threads = asked_threads() or max(torch.get_num_threads() // count, 1)
    env = {**os.environ, "OMP_NUM_THREADS": str(threads)}

    with tempfile.TemporaryDirectory() as scratch_name:
        scratch = Path(scratch_name)
        (scratch / REQUEST_FILE).write_bytes(request)
        command = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            f"--nproc-per-node={count}",
            "--rdzv-backend=c10d",
            "--rdzv-endpoint=127.0.0.1:0",
            "--local-addr=127.0.0.1",
            "--module",
            module,
            str(scratch),
            str(output),
        ]
        with (
            (scratch / LOG_FILE).open("wb") as log,
            signals_held_back() as signals,
            running(command, GRACE_SECONDS, env=env, stdout=log, stderr=log) as torchrun,
        ):
            while torchrun.is_running and not signals:
                time.sleep(POLL_SECONDS)
                if (scratch / PROGRESS_FILE).exists():
                    report(Progress(**read_json(scratch / PROGRESS_FILE)))

        if (scratch / USER_ERROR_FILE).exists():
            raise UserError(read_json(scratch / USER_ERROR_FILE))
        if torchrun.process.returncode:
            tail = (scratch / LOG_FILE).read_text(errors="replace")[-4000:]
            raise Unavailable(f"A training process failed. The end of its log:\n{tail}")


def _require_devices(count: int, device: str) -> None:
    if device == "mps" or ":" in device:
        raise UserError(
            f"train.processes={count} needs a device for each, not {device}. "
            "Set train.device to cuda or cpu; CUDA_VISIBLE_DEVICES chooses the GPUs."
        )
    if choose_device(device).type == "cuda" and count > torch.cuda.device_count():
        raise UserError(
            f"train.processes is {count}, but there are {torch.cuda.device_count()} GPUs. Lower it."
        )


def as_launched(train: Callable[[bytes, Path, Report], None]) -> None:
    """Call `train` with the request and the output folder, in a process that `launch` started."""
    scratch, output = map(Path, sys.argv[1:])

    def tell_launcher(file_name: str, value: Any) -> None:
        with replacing(scratch / file_name) as draft:
            write_json(draft, value)

    def report(progress: Progress) -> None:
        recent = replace(progress, losses=progress.losses[-10:])  # a note shows no more
        tell_launcher(PROGRESS_FILE, asdict(recent))

    try:
        train((scratch / REQUEST_FILE).read_bytes(), output, report)
    except UserError as error:
        tell_launcher(USER_ERROR_FILE, str(error))
        raise
