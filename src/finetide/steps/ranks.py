"""Running a training in this process, in several on this machine, or under the user's torchrun.

Run as a module, this is what each of `train.processes` executes.
"""

import functools
import itertools
import math
import os
import sys
import tempfile
import time
from dataclasses import asdict, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter
from torch.distributed.rendezvous import rendezvous

from finetide.environment import torchrun_rank
from finetide.errors import Unavailable, UserError
from finetide.evaluation.metrics import answers_of, metric_of, scores_of
from finetide.files import read_json, replacing, write_json
from finetide.processes import running
from finetide.steps.train import Report, Request, job_of, train
from finetide.store.checkpoints import StoredCheckpoints
from finetide.store.store import Store
from finetide.training import loop, signals
from finetide.training.hardware import choose_device
from finetide.training.job import Progress

_REQUEST = TypeAdapter(Request)
_turns = itertools.count()


def run(store: Store, request: Request, output: Path, report: Report) -> None:
    if torchrun_rank() is not None:
        _mailbox().set(f"finetide/{next(_turns)}", _REQUEST.dump_json(request))
    elif request.config.processes > 1:
        return _launch(store, request, output, report)
    return _run_here(store, request, output, report)


def follow() -> None:
    """Under torchrun, rank 0 runs the flow. The others join each training that it starts."""
    while request := _mailbox().get(f"finetide/{next(_turns)}"):
        _run_here(Store(), _REQUEST.validate_json(request), Path(), lambda progress: None)


def dismiss() -> None:
    _mailbox().set(f"finetide/{next(_turns)}", "")


@functools.cache
def _mailbox() -> Any:
    store, _, _ = next(rendezvous("env://"))
    store.set_timeout(timedelta(days=1))  # the steps before training may take long
    return store


def _run_here(store: Store, request: Request, output: Path, report: Report) -> None:
    """This process's part of a training."""
    spec = request.spec

    def metric(logits: Any, truth: Any) -> float:
        if not np.isfinite(logits).all():
            return math.nan
        return metric_of(request.metric, truth, answers_of(scores_of(logits, spec), spec), spec)

    checkpoints = StoredCheckpoints(store, train(store, request).key)
    loop.train(job_of(store, request), output, metric, checkpoints, report)


def _launch(store: Store, request: Request, output: Path, report: Report) -> None:
    count = request.config.processes
    if request.config.device == "mps" or ":" in request.config.device:
        raise UserError(
            f"train.processes={count} needs a device for each, not {request.config.device}. "
            "Set train.device to cuda or cpu; CUDA_VISIBLE_DEVICES chooses the GPUs."
        )
    if choose_device(request.config.device).type == "cuda" and count > torch.cuda.device_count():
        raise UserError(
            f"train.processes is {count}, but there are {torch.cuda.device_count()} GPUs. Lower it."
        )
    for ref in filter(None, (request.base, request.data, request.counts, request.parent)):
        store.folder(ref)  # fetched once, not by every process
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "request.json").write_bytes(_REQUEST.dump_json(request))
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
        command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        command += ["--module", __name__, name, str(output)]
        threads = {"OMP_NUM_THREADS": str(max(torch.get_num_threads() // count, 1))}
        with (
            (scratch / "log").open("wb") as log,
            signals.held_back() as signalled,
            running(
                command, 120, env=threads | dict(os.environ), stdout=log, stderr=log
            ) as torchrun,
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


def _main(scratch: Path, output: Path) -> None:
    def tell(name: str, value: Any) -> None:
        with replacing(scratch / name) as draft:
            write_json(draft, value)

    def report(progress: Progress) -> None:
        tell("progress.json", asdict(replace(progress, losses=progress.losses[-10:])))

    request = _REQUEST.validate_json((scratch / "request.json").read_bytes())
    try:
        _run_here(Store(), request, output, report)
    except UserError as error:
        tell("mistake.json", str(error))
        raise


if __name__ == "__main__":
    _main(*map(Path, sys.argv[1:]))
