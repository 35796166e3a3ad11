"""The layers on top of an encoder: giving a model the head that a task needs."""

import logging
from typing import Any

import torch
from torch import nn

from finetide.spec import Spec

log = logging.getLogger(__name__)

PROBLEM_TYPES = {
    "binary": "single_label_classification",
    "multiclass": "single_label_classification",
    "multilabel": "multi_label_classification",
    "regression": "regression",
}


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
    layer.bias.mul_(scale).add_(shift)
