"""Run by torchrun: saves each batch's gradient and the validation logits, for a test to compare."""

import pickle
import sys
from pathlib import Path

import torch

from finetide.models.finetuning.learner import assemble
from finetide.models.finetuning.mlm import masking
from finetide.models.finetuning.start import supervised
from finetide.models.transformer.hardware import choose_hardware
from finetide.models.transformer.loading import load_tokenizer
from finetide.models.transformer.rows import Rows
from finetide.store.arrow import read_table

folder = Path(sys.argv[1])
job = pickle.loads((folder / "job").read_bytes())
hardware = choose_hardware("cpu", shared=True)
tokenizer = load_tokenizer(job.base)
found = []
start = supervised(lambda logits, _: found.append(torch.tensor(logits)))
start = masking.start if job.spec.task == "mlm" else start
learner, batches = assemble(job, tokenizer, start, hardware)
for step in range(batches.per_epoch):
    learner.backward(batches[step])
    found.append([parameter.grad.clone() for parameter in learner.parameters])
learner.objective.score(
    learner.transformer, Rows(read_table(job.data / "validation"), tokenizer), hardware, 4
)
torch.save(found, folder / f"{hardware.rank}-of-{hardware.processes}")
