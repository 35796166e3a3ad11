"""Seconds to train and to embed on a CPU, alone and beside a busy process. The ways take turns."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from finetide.models.finetuning.job import Job
from finetide.models.finetuning.learner import assemble
from finetide.models.finetuning.start import supervised
from finetide.models.ridge.bert import Bert, reader
from finetide.models.transformer.cpu import LOOK_SECONDS, reusing_memory, sharing_cores
from finetide.models.transformer.hardware import choose_hardware
from finetide.spec import Spec
from finetide.store.arrow import write_table
from finetide.system.processes import running
from harness import MODELS
from training import Setup


def seconds(work: Callable[[], object]) -> float:
    settled = time.perf_counter() + 1.2 * LOOK_SECONDS
    while (start := time.perf_counter()) < settled:
        work()
    work(), work()
    return (time.perf_counter() - start) / 2


def main() -> None:
    from huggingface_hub import snapshot_download

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help=f"{', '.join(MODELS)}, a hub id or a folder")
    parser.add_argument("--rounds", type=int, default=5)
    options, copy = parser.parse_args(), tempfile.TemporaryDirectory()  # ONNX follows no links
    if not (model := Path(options.model)).is_dir():
        files = ["config.json", "tokenizer*", "vocab.txt", "model.safetensors"]
        name = MODELS.get(options.model, options.model)
        model = Path(snapshot_download(name, allow_patterns=files, local_dir=copy.name))
    tokenizer, rows = Setup(str(model), batches=2).tokenized()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "train").mkdir()
        write_table(pa.Table.from_pylist(rows), Path(scratch, "train/data.arrow"))
        job = Job(model, Path(scratch), Spec("binary", ["first", "second"], None, ["no", "yes"]))
        learner, batches = assemble(job, tokenizer, supervised(max), choose_hardware("cpu"))
    learner.model.train()

    tokens, read = [np.array(row["input_ids"]) for row in rows], reader(Bert.at(model))

    def step() -> None:
        learner.step(batches[0], 1e-5)

    @torch.no_grad()
    def forward() -> None:
        learner.transformer.logits(batches[0])

    ways = {
        "training, torch's own waiting": (nullcontext, step),
        "training, finetide": (sharing_cores, step),
        "scoring on torch, torch's own waiting": (nullcontext, forward),
        "scoring on torch, finetide": (sharing_cores, forward),
        "embedding for the ridge, finetide": (nullcontext, lambda: read(tokens)),
    }
    times, busy = defaultdict(list), [sys.executable, "-c", "while True: pass"]
    for _ in range(options.rounds):
        for company in ("alone", "beside a busy process"):
            with reusing_memory(), nullcontext() if company == "alone" else running(busy):
                for name, (way, work) in ways.items():
                    with way():
                        times[f"{company}, {name}"].append(seconds(work))
    threads, precision = torch.get_num_threads(), learner.hardware.precision
    print(f"{threads} threads, {precision}, load average {os.getloadavg()[0]:.1f}")
    for name, values in times.items():
        spread = " ".join(f"{value:.2f}" for value in values)
        print(f"  {name}: {statistics.median(values):.2f} s ({spread})")


if __name__ == "__main__":
    main()
