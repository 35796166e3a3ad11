"""The layers on top of an encoder: giving a model the head that a task needs."""

import copy
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from finetide.errors import UserError
from finetide.models.transformer.forward import Transformer
from finetide.models.transformer.rows import Indexes, Rows
from finetide.spec import PROBLEM_TYPES, Spec

log = logging.getLogger(__name__)

# The dense layer between the encoder and the output layer, by the end of its name.
_POOLERS = ("pooler.dense", "pooler", "classifier.dense", "pre_classifier", "head.dense")


def output_layer(model: Any) -> nn.Linear:
    layers = [module for module in model.modules() if isinstance(module, nn.Linear)]
    return [layer for layer in layers if layer.out_features == model.config.num_labels][-1]


@torch.no_grad()
def fit_head(model: Any, spec: Spec, missing: set[str], grow: bool) -> list[int]:
    """Give the model an output for each label, and return those that start untrained.

    A trained output is kept, by name, when the checkpoint has the same classes in any order.
    """
    config, layer = model.config, output_layer(model)
    names = spec.labels or [spec.label or "value"]
    name_of_layer = next(name for name, module in model.named_modules() if module is layer)
    is_trained = f"{name_of_layer}.weight" not in missing
    known = {name: int(index) for index, name in config.id2label.items()} if is_trained else {}
    if not set(known) <= set(names):  # POSITIVE is positive
        spelling = {name.casefold(): name for name in names}
        known = {spelling.get(name.casefold(), name): index for name, index in known.items()}
    if not grow and set(known) != set(names):
        known = {}
    if is_trained and not known:
        log.info("The checkpoint's head is for other labels, so a new one is trained.")

    weight = torch.randn(len(names), layer.in_features) * getattr(config, "initializer_range", 0.02)
    bias = torch.zeros(len(names))
    for index, name in enumerate(names):
        if name in known:
            weight[index] = layer.weight[known[name]]
            bias[index] = 0 if layer.bias is None else layer.bias[known[name]]
    layer.weight, layer.out_features = nn.Parameter(weight), len(names)
    if layer.bias is not None:
        layer.bias = nn.Parameter(bias)

    config.id2label = dict(enumerate(names))
    config.label2id = {name: index for index, name in enumerate(names)}
    config.problem_type = PROBLEM_TYPES[spec.task]
    model.num_labels = len(names)
    return [index for index, name in enumerate(names) if name not in known]


@torch.no_grad()
def rescale_outputs(model: Any, scale: float, shift: float) -> None:
    """Make the model answer `output * scale + shift`."""
    layer = output_layer(model)
    layer.weight.mul_(scale)
    if layer.bias is not None:
        layer.bias.mul_(scale).add_(shift)


@torch.no_grad()
def init_pooler(encoder: Transformer, rows: Rows, size: float, by_mean: bool) -> None:
    """Start the pooler as a rescaling of what the encoder makes of these rows, to this `size`.

    A checkpoint's own is untrained or made for another task, and hides what the encoder knows.
    """
    model = encoder.model
    linears = [(n, layer) for n, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    pooler = next((layer for name, layer in linears if name.endswith(_POOLERS)), None)
    if pooler is None or pooler.in_features != pooler.out_features:
        return
    identity = torch.eye(pooler.in_features, device=model.device)
    if by_mean and encoder.is_packed:
        _add_mean_pooling(model, *_spread(encoder.pooled(rows, _sample(rows), "mean")))
        weight, mean = size * identity, torch.zeros_like(identity[0])
    else:
        mean, spread = _spread(inputs_of(pooler, encoder, rows, _sample(rows)))
        weight = size / spread * identity
    if pooler.bias is None:  # then the mean's direction is taken out instead
        weight = weight - torch.outer(weight @ mean, mean) / mean.dot(mean).clamp(min=1e-12)
    else:
        pooler.bias.copy_(-weight @ mean)
    pooler.weight.copy_(weight)


@contextmanager
def inputs_to(layer: nn.Linear) -> Iterator[list[Tensor]]:
    """Collects what a layer of the head is given. Stock models offer no other way to see that."""
    seen: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        yield seen


def inputs_of(
    layer: nn.Linear, encoder: Transformer, rows: Rows, batches: Iterable[Indexes]
) -> Tensor:
    """For each row, in the order of the batches."""
    with torch.no_grad(), inputs_to(layer) as seen:
        for indexes in batches:
            encoder.logits(rows.batch(indexes))
    if seen[0].dim() != 2:
        raise UserError("The frozen recipe needs an encoder. Give another --model or --effort.")
    return torch.cat(seen)


def _sample(rows: Rows) -> list[Indexes]:
    """Batches from all over the rows, of about 10,000 tokens in all."""
    count = np.clip(10_000 // rows.lengths().mean(), 32, 256)
    chosen = np.linspace(0, len(rows) - 1, min(int(count), len(rows))).astype(np.int64)
    return np.array_split(chosen, -(-len(chosen) // 16))


def _spread(states: Tensor) -> tuple[Tensor, float]:
    mean = states.mean(0)
    return mean, float((states - mean).square().mean().sqrt()) or 1.0


def _add_mean_pooling(model: Any, mean: Tensor, spread: float) -> None:
    """Stock classifiers read the first token, so one more stock layer puts the tokens' mean there.

    With no queries, attention is even. Its output is made large enough to drown the residual, and
    the layer's norm brings it back to size.
    """
    layers = model.base_model.encoder.layer
    layer = copy.deepcopy(layers[-1])
    for parameter in layer.parameters():
        parameter.zero_()
    attention, identity = layer.attention, torch.eye(len(mean), device=mean.device)
    attention.self.value.weight.copy_(identity)
    attention.self.value.bias.copy_(-mean)
    attention.output.dense.weight.copy_(100 / spread * identity)
    for norm in (attention.output.LayerNorm, layer.output.LayerNorm):
        norm.weight.fill_(1)
    layers.append(layer)
    model.config.num_hidden_layers += 1
    model.config.last_layer_is_mean_pooling = True


def mean_pooling_of(model: Any) -> nn.Module | None:
    is_there = getattr(model.config, "last_layer_is_mean_pooling", False)
    return model.base_model.encoder.layer[-1] if is_there else None


def drop_mean_pooling(model: Any) -> None:
    if mean_pooling_of(model):
        del model.base_model.encoder.layer[-1], model.config.last_layer_is_mean_pooling
        model.config.num_hidden_layers -= 1
