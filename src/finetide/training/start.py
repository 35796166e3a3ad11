"""Where a training starts: the model with its head, and what it is to learn."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from finetide.encoder import heads
from finetide.encoder.forward import BATCH_SIZE, Encoder, fastest
from finetide.encoder.hardware import Hardware, choose_hardware
from finetide.encoder.loading import load_model, load_tokenizer
from finetide.encoder.rows import Rows
from finetide.store.arrow import read_table
from finetide.training.job import Job
from finetide.training.objectives import MaskedLanguage, Masker, Metric, Objective, Supervised
from finetide.training.recipes import POOLED_SIZE

log = logging.getLogger(__name__)


def starting_point(
    job: Job, tokenizer: Any, rows: Rows, metric: Metric, hardware: Hardware
) -> tuple[Encoder, Objective]:
    """The model before its first step, the same each time, and what it is to learn."""
    torch.manual_seed(job.settings.seed)
    spec = job.spec
    head = "masked language model" if spec.task == "mlm" else "classifier"
    model, missing = load_model(job.base, head, job.random_init, job.trust_remote_code)
    if getattr(model.config, "pad_token_id", None) is None:
        model.config.pad_token_id = tokenizer.pad_token_id
    untrained = [] if spec.task == "mlm" else heads.fit_head(model, spec, missing, job.grow_head)
    is_new = spec.task == "mlm" or len(untrained) == model.config.num_labels
    if is_new:
        heads.drop_mean_pooling(model)
    encoder, why_stock = fastest(model.to(hardware.device), tokenizer)
    if why_stock and hardware.rank == 0:
        log.info("Using the stock forward pass: %s.", why_stock)
    if spec.task == "mlm":
        counts = np.load(job.token_counts) if job.token_counts else None
        return encoder, MaskedLanguage(Masker.of(tokenizer, counts, job.masking))
    if job.adapts:
        # From zero, the first steps disturb nothing, and several seeds end close enough to average.
        heads.output_layer(model).weight.data[untrained] = 0
        if is_new:
            heads.open_pooler(encoder, rows, POOLED_SIZE, by_mean=len(spec.text) == 1)
    return encoder, _supervised(job, model, rows.labels(), untrained, metric)


def _supervised(
    job: Job, model: Any, truth: NDArray[Any], untrained: list[int], metric: Metric
) -> Supervised:
    task, bias = job.spec.task, heads.output_layer(model).bias
    if task == "regression" and bias is not None:
        mean, spread = float(truth.mean()), float(truth.std()) or 1.0
        if not untrained:
            heads.rescale_outputs(model, 1 / spread, -mean / spread)
        return Supervised(task, metric, mean, spread)
    if job.settings.class_weights == "balanced":
        weights = _balancing(truth, len(job.spec.labels)).to(model.device)
        return Supervised(task, metric, class_weights=weights)
    if task == "multilabel" and bias is not None:
        # Starting at each label's frequency saves the steps spent learning that most are absent.
        shares = torch.tensor(truth.mean(0), dtype=torch.float32, device=bias.device)
        bias.data[untrained] = shares.logit(eps=1e-4)[untrained]
    return Supervised(task, metric)


def _balancing(truth: NDArray[Any], classes: int) -> Tensor:
    """Weights under which each class, or a label's yes and its no, count for the same in all."""
    if truth.ndim == 2:
        weights = (len(truth) - truth.sum(0)).clip(1) / truth.sum(0).clip(1)
    else:
        counts = np.bincount(truth, minlength=classes)
        weights = len(truth) / np.count_nonzero(counts) / counts.clip(1)
    return torch.tensor(weights, dtype=torch.float32)


def hold_still(model: Any, adapts: bool) -> None:
    """Leave alone the parts that training would only disturb."""
    still: list[torch.nn.Module] = []
    if pooling := heads.mean_pooling_of(model):
        still += pooling.requires_grad_(False).modules()
    if adapts:
        # At its small rate the word table hardly learns, yet it is most of a small model's weights.
        model.get_input_embeddings().requires_grad_(False)
        # RoBERTa's comes before the pooler, whose rescaling would make that noise the signal.
        still += [] if pooling else getattr(model, "classifier", torch.nn.Identity()).modules()
    for module in still:
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0


def held_out_loss(job: Job, model: Path | None, device: str) -> float:
    """A masked language model's loss on validation, or with None that of the starting point."""
    hardware = choose_hardware(device, "fp32")
    job = replace(job, base=model, random_init=False) if model else job
    tokenizer = load_tokenizer(job.data / "tokenizer", job.trust_remote_code)
    rows = Rows(read_table(job.data / "validation"), tokenizer)
    encoder, objective = starting_point(job, tokenizer, rows, lambda logits, truth: 0.0, hardware)
    return -objective.score(encoder, rows, hardware, BATCH_SIZE)
