"""Where a training starts: the model with its head, and what it is to learn."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from finetide.models.finetuning.job import Job
from finetide.models.finetuning.objectives import Metric, Objective, Supervised
from finetide.models.transformer import heads
from finetide.models.transformer.forward import Transformer, fastest
from finetide.models.transformer.hardware import Hardware
from finetide.models.transformer.loading import load_model
from finetide.models.transformer.rows import Rows

Start = Callable[[Job, Any, Rows, Hardware], tuple[Transformer, Objective]]

log = logging.getLogger(__name__)


def loaded(job: Job, head: str, tokenizer: Any) -> tuple[Any, set[str]]:
    """The base model, the same each time, and the names of its untrained weights."""
    torch.manual_seed(job.settings.seed)
    model, missing = load_model(job.base, head, job.random_init, job.trust_remote_code)
    if getattr(model.config, "pad_token_id", None) is None:
        model.config.pad_token_id = tokenizer.pad_token_id
    return model, missing


def on_device(model: Any, tokenizer: Any, hardware: Hardware) -> Transformer:
    transformer, why_stock = fastest(model.to(hardware.device), tokenizer)
    if why_stock and hardware.is_leader:
        log.info("Using the stock forward pass: %s.", why_stock)
    return transformer


def supervised(metric: Metric) -> Start:
    return partial(_classifier, metric)


def _classifier(
    metric: Metric, job: Job, tokenizer: Any, rows: Rows, hardware: Hardware
) -> tuple[Transformer, Objective]:
    model, missing = loaded(job, "classifier", tokenizer)
    untrained = heads.fit_head(model, job.spec, missing, job.grow_head)
    has_new_head = len(untrained) == model.config.num_labels
    if has_new_head:
        heads.drop_mean_pooling(model)
    transformer = on_device(model, tokenizer, hardware)

    if job.adapts:
        # From zero, the first steps disturb nothing that the encoder knows.
        heads.output_layer(model).weight.data[untrained] = 0
        if has_new_head:
            by_mean = job.pooling != "first" and not job.spec.is_pair
            heads.init_pooler(transformer, rows, by_mean)
    return transformer, _objective(job, model, rows.labels(), untrained, metric)


def _objective(
    job: Job, model: Any, truth: NDArray[Any], untrained: list[int], metric: Metric
) -> Supervised:
    task = job.spec.task
    bias = heads.output_layer(model).bias
    if task == "regression" and bias is not None:
        mean = float(truth.mean())
        spread = float(truth.std()) or 1.0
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


def freeze(model: Any, adapts: bool) -> None:
    """Leave alone the parts that training would only disturb."""
    without_dropout: list[torch.nn.Module] = []
    mean_layer = heads.mean_pooling_of(model)
    if mean_layer:
        mean_layer.requires_grad_(False)
        without_dropout += mean_layer.modules()
    if adapts:
        # At its small rate the word table hardly learns, yet it is most of a small model's weights.
        model.get_input_embeddings().requires_grad_(False)
    if adapts and not mean_layer and hasattr(model, "classifier"):
        # RoBERTa's comes before the pooler, whose rescaling would make that noise the signal.
        without_dropout += model.classifier.modules()

    for module in without_dropout:
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
