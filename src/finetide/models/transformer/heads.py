"""The layers on top of an encoder: giving a model the head that a task needs."""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from finetide.models.transformer import POOLED_SIZE, packed
from finetide.models.transformer.forward import Transformer
from finetide.models.transformer.rows import Indexes, Rows
from finetide.spec import PROBLEM_TYPES, Spec

SAMPLED_TOKENS = 10_000  # about so many show what an encoder makes of a user's rows
# The dense layer between the encoder and the output layer, by the end of its name.
POOLER_NAMES = ("pooler.dense", "pooler", "classifier.dense", "pre_classifier", "head.dense")

log = logging.getLogger(__name__)


def output_layer(model: Any) -> nn.Linear:
    layers = [module for module in model.modules() if isinstance(module, nn.Linear)]
    return [layer for layer in layers if layer.out_features == model.config.num_labels][-1]


def pooler_of(model: Any) -> nn.Linear | None:
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear) and name.endswith(POOLER_NAMES):
            return layer if layer.in_features == layer.out_features else None
    return None


def encoder_parameters(model: Any) -> list[nn.Parameter]:
    """All but the head's. BERT keeps its pooler with the encoder, though it is part of the head."""
    return [
        weights for name, weights in model.base_model.named_parameters() if "pooler" not in name
    ]


def stack_of_layers(encoder: Any) -> nn.ModuleList | None:
    """None if its layers share their weights, as ALBERT's do."""
    count = encoder.config.num_hidden_layers
    stacks = (module for module in encoder.modules() if isinstance(module, nn.ModuleList))
    return next((stack for stack in stacks if len(stack) == count), None)


@contextmanager
def inputs_to(layer: nn.Linear) -> Iterator[list[Tensor]]:
    """Collects what a layer of the head is given. Stock models offer no other way to see that."""
    seen: list[Tensor] = []
    with layer.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0])):
        yield seen


@torch.no_grad()
def fit_head(model: Any, spec: Spec, missing: set[str], grow: bool) -> list[int]:
    """Give the model an output for each label, and return those that start untrained.

    A trained output is kept, by name, when the checkpoint has the same classes in any order.
    With `grow`, it is kept even when classes have been added.
    """
    names = spec.output_names
    layer = output_layer(model)
    trained = _trained_outputs(model, names, missing, grow)

    spread = getattr(model.config, "initializer_range", 0.02)
    weight = torch.randn(len(names), layer.in_features) * spread
    bias = torch.zeros(len(names))
    for index, name in enumerate(names):
        if name in trained:
            weight[index] = layer.weight[trained[name]]
            bias[index] = 0 if layer.bias is None else layer.bias[trained[name]]
    layer.weight = nn.Parameter(weight)
    layer.out_features = len(names)
    if layer.bias is not None:
        layer.bias = nn.Parameter(bias)

    model.config.id2label = dict(enumerate(names))
    model.config.label2id = {name: index for index, name in enumerate(names)}
    model.config.problem_type = PROBLEM_TYPES[spec.task]
    model.num_labels = len(names)
    return [index for index, name in enumerate(names) if name not in trained]


def _trained_outputs(model: Any, names: list[str], missing: set[str], grow: bool) -> dict[str, int]:
    """The checkpoint's outputs that can be kept, by the names that they will have."""
    layer = output_layer(model)
    layer_name = next(name for name, module in model.named_modules() if module is layer)
    if f"{layer_name}.weight" in missing:
        return {}

    outputs = {name: int(index) for index, name in model.config.id2label.items()}
    if not set(outputs) <= set(names):  # POSITIVE is positive
        spelling = {name.casefold(): name for name in names}
        outputs = {spelling.get(name.casefold(), name): index for name, index in outputs.items()}
    if grow or set(outputs) == set(names):
        return outputs
    log.info("The checkpoint's head is for other labels, so a new one is trained.")
    return {}


@torch.no_grad()
def rescale_outputs(model: Any, scale: float, shift: float) -> None:
    """Make the model answer `output * scale + shift`."""
    layer = output_layer(model)
    layer.weight.mul_(scale)
    if layer.bias is not None:
        layer.bias.mul_(scale).add_(shift)


@torch.no_grad()
def make_head_plain(model: Any, by_mean: bool) -> None:
    """Let the head pass the pooled vector on, scaled down, whatever it was trained for."""
    inner = set(model.base_model.modules())
    for module in model.modules():
        if isinstance(module, nn.LayerNorm) and module not in inner:
            module.reset_parameters()

    pooler = pooler_of(model)
    if not pooler:
        return
    pooler.weight.copy_(POOLED_SIZE * torch.eye(pooler.in_features))
    if pooler.bias is not None:
        pooler.bias.zero_()
    _set_stock_pooling(model, by_mean)
    if by_mean and model.config.model_type in packed.FAMILIES:
        _add_mean_pooling(model, torch.zeros(pooler.in_features), spread=0.1)


@torch.no_grad()
def init_pooler(transformer: Transformer, rows: Rows, by_mean: bool) -> None:
    """Start the pooler so that it centres and rescales what the encoder makes of these rows.

    A checkpoint's own is untrained or made for another task, and hides what the encoder knows.
    """
    model = transformer.model
    pooler = pooler_of(model)
    if not pooler:
        return
    _set_stock_pooling(model, by_mean)
    identity = torch.eye(pooler.in_features, device=model.device)
    if by_mean and transformer.is_packed:
        mean, spread = _mean_and_spread(transformer.pooled(rows, _sample(rows), "mean"))
        _add_mean_pooling(model, mean, spread)
        mean = torch.zeros_like(mean)  # that layer has centred and scaled already
        spread = 1.0
    else:
        with inputs_to(pooler) as seen:
            for indexes in _sample(rows):
                transformer.logits(rows.batch(indexes))
        mean, spread = _mean_and_spread(torch.cat(seen))

    weight = POOLED_SIZE / spread * identity
    if pooler.bias is None:  # then the mean's direction is taken out instead
        weight = weight - torch.outer(weight @ mean, mean) / mean.dot(mean).clamp(min=1e-12)
    else:
        pooler.bias.copy_(-weight @ mean)
    pooler.weight.copy_(weight)


def _sample(rows: Rows) -> list[Indexes]:
    """A few batches from all over the rows."""
    count = int(np.clip(SAMPLED_TOKENS // rows.lengths().mean(), 32, 256))
    chosen = np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(np.int64)
    return np.array_split(chosen, -(-len(chosen) // 16))


def _mean_and_spread(states: Tensor) -> tuple[Tensor, float]:
    mean = states.mean(0)
    spread = float((states - mean).square().mean().sqrt())
    return mean, spread or 1.0


def _set_stock_pooling(model: Any, by_mean: bool) -> None:
    """ModernBERT's stock classifier can take the mean by itself."""
    if hasattr(model.config, "classifier_pooling"):
        model.config.classifier_pooling = "mean" if by_mean else "cls"


def _add_mean_pooling(model: Any, mean: Tensor, spread: float) -> None:
    """Stock classifiers read the first token, so one more stock layer puts the tokens' mean there.

    With no queries, attention is even. Its output is made large enough to drown the residual, and
    the layer's norm brings it back to size.
    """
    layers = model.base_model.encoder.layer
    layer = copy.deepcopy(layers[-1])
    for parameter in layer.parameters():
        parameter.zero_()

    attention = layer.attention
    identity = torch.eye(len(mean), device=mean.device)
    attention.self.value.weight.copy_(identity)
    attention.self.value.bias.copy_(-mean)
    attention.output.dense.weight.copy_(100 / spread * identity)
    attention.output.LayerNorm.weight.fill_(1)
    layer.output.LayerNorm.weight.fill_(1)

    layers.append(layer)
    model.config.num_hidden_layers += 1
    model.config.last_layer_is_mean_pooling = True


def mean_pooling_of(model: Any) -> nn.Module | None:
    is_there = getattr(model.config, "last_layer_is_mean_pooling", False)
    return model.base_model.encoder.layer[-1] if is_there else None


def drop_mean_pooling(model: Any) -> None:
    if mean_pooling_of(model):
        del model.base_model.encoder.layer[-1]
        del model.config.last_layer_is_mean_pooling
        model.config.num_hidden_layers -= 1
