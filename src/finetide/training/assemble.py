"""From a job to the parts that the loop works with."""

import logging
from typing import Any

import numpy as np
import torch

from finetide.arrow import read_table
from finetide.errors import UserError
from finetide.training import models
from finetide.training.batches import Batches, Rows
from finetide.training.forward import fastest_forward
from finetide.training.hardware import Hardware
from finetide.training.job import Job
from finetide.training.learner import Learner
from finetide.training.masking import Masker
from finetide.training.objectives import MaskedLanguage, Metric, Objective, Supervised

log = logging.getLogger(__name__)


def assemble(
    job: Job, tokenizer: Any, metric: Metric, hardware: Hardware
) -> tuple[Learner, Batches]:
    rows = Rows(read_table(job.data / "train"), tokenizer)
    model, objective = starting_point(job, tokenizer, rows, metric)
    forward, why_stock = fastest_forward(model.to(hardware.device), tokenizer)
    if why_stock and hardware.rank == 0:
        log.info("Using the stock forward pass: %s.", why_stock)
    batches = Batches(
        rows, job.settings, objective.prepare, np.load(job.rows) if job.rows else None
    )
    if not batches:
        raise UserError(
            f"train.drop_last leaves no batch: there are {len(batches.chosen)} training rows and "
            f"train.batch_size is {job.settings.batch_size}. Lower it, or turn drop_last off."
        )
    return Learner(forward, objective, job.settings, hardware), batches


def starting_point(job: Job, tokenizer: Any, rows: Rows, metric: Metric) -> tuple[Any, Objective]:
    """The model before its first step, the same each time, and what it is to learn."""
    torch.manual_seed(job.settings.seed)
    head = "masked language model" if job.spec.task == "mlm" else "classifier"
    model, missing = models.load_model(job.base, head, job.random_init, job.trust_remote_code)
    if getattr(model.config, "pad_token_id", None) is None:
        model.config.pad_token_id = tokenizer.pad_token_id
    if job.spec.task == "mlm":
        counts = np.load(job.token_counts) if job.token_counts else None
        return model, MaskedLanguage(Masker.of(tokenizer, counts, job.masking))

    untrained = models.fit_head(model, job.spec, missing, job.grow_head)
    bias = models.output_layer(model).bias
    if job.spec.task == "multilabel" and bias is not None:
        # Starting at each label's frequency saves the steps spent learning that most are absent.
        shares = torch.tensor(rows.labels().mean(0), dtype=torch.float32)
        bias.data[untrained] = shares.logit(eps=1e-4)[untrained]
    if job.spec.task == "regression" and bias is not None:
        values = rows.labels()
        mean, spread = float(values.mean()), float(values.std()) or 1.0
        if not untrained:
            models.rescale_outputs(model, 1 / spread, -mean / spread)
        return model, Supervised("regression", metric, mean, spread)
    return model, Supervised(job.spec.task, metric)
