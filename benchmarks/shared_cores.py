"""Seconds to train and to embed on a CPU, alone and beside a busy process. The ways take turns."""

import argparse
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from finetide.config.sections import ModelConfig
from finetide.models.encoders.architecture import EncoderOptions
from finetide.models.encoders.encoder import Encoder
from finetide.models.finetuning.job import Job
from finetide.models.finetuning.learner import assemble
from finetide.models.finetuning.start import supervised
from finetide.models.transformer.cpu import LOOK_SECONDS, reusing_memory, sharing_cores
from finetide.models.transformer.hardware import choose_hardware
from finetide.spec import Spec
from finetide.steps.context import Context
from finetide.steps.fetch_model import fetch_model
from finetide.store.arrow import write_table
from finetide.system.processes import running
from harness import MODELS, workspace
from training import Setup

BUSY = [sys.executable, "-c", "while True: pass"]
TIMED_CALLS = 2

Work = Callable[[], object]


def seconds(work: Work) -> float:
    """Time one call, once finetide has had the time to see how crowded the cores are."""
    settled = time.perf_counter() + 1.2 * LOOK_SECONDS
    while time.perf_counter() < settled:
        work()

    started = time.perf_counter()
    for _ in range(TIMED_CALLS):
        work()
    return (time.perf_counter() - started) / TIMED_CALLS


def ways_for(checkpoint: str, scratch: Path) -> dict[str, tuple[Callable, Work]]:
    """Each way's manner of waiting for threads, and its work."""
    context = Context()
    base = fetch_model(context, ModelConfig(checkpoint=checkpoint))
    folder = context.store.folder(base)
    tokenizer, rows = Setup(str(folder), batches=2).tokenized()

    (scratch / "train").mkdir()
    write_table(pa.Table.from_pylist(rows), scratch / "train/data.arrow")
    job = Job(folder, scratch, Spec("binary", ["first", "second"], None, ["no", "yes"]))
    learner, batches = assemble(job, tokenizer, supervised(max), choose_hardware("cpu"))
    learner.model.train()
    print(f"{torch.get_num_threads()} threads, {learner.hardware.precision}")

    encoder = Encoder(context.store, base, EncoderOptions(base.pooling or "mean", False, False))
    inputs = encoder.inputs([np.array(row["input_ids"]) for row in rows], None)
    compute = encoder._compute  # `vectors` would answer every call but the first from the store

    def step() -> None:
        learner.step(batches[0], 1e-5)

    @torch.no_grad()
    def forward() -> None:
        learner.transformer.logits(batches[0])

    return {
        "training, torch's own waiting": (nullcontext, step),
        "training, finetide": (sharing_cores, step),
        "scoring on torch, torch's own waiting": (nullcontext, forward),
        "scoring on torch, finetide": (sharing_cores, forward),
        "embedding for the ridge, finetide": (nullcontext, lambda: compute(inputs)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help=f"{', '.join(MODELS)}, a hub id or a folder")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    times = defaultdict(list)
    companies = {"alone": nullcontext, "beside a busy process": lambda: running(BUSY)}
    with workspace() as scratch:
        ways = ways_for(MODELS.get(options.model, options.model), scratch)
        for _ in range(options.rounds):
            for title, company in companies.items():
                with reusing_memory(), company():
                    for name, (waiting, work) in ways.items():
                        with waiting():
                            times[f"{title}, {name}"].append(seconds(work))

    print(f"load average {os.getloadavg()[0]:.1f}")
    for name, values in times.items():
        spread = " ".join(f"{value:.2f}" for value in values)
        print(f"  {name}: {statistics.median(values):.2f} s ({spread})")


if __name__ == "__main__":
    main()
