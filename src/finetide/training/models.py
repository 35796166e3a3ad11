"""Loading a checkpoint, and giving it the head that a task needs."""

import logging
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import nn

from finetide.spec import Spec
from finetide.tokenizer import unloadable

log = logging.getLogger(__name__)
transformers.utils.logging.disable_progress_bar()

PROBLEM_TYPES = {
    "binary": "single_label_classification",
    "multiclass": "single_label_classification",
    "multilabel": "multi_label_classification",
    "regression": "regression",
}
HEADS = {
    "classifier": "AutoModelForSequenceClassification",
    "masked language model": "AutoModelForMaskedLM",
    "encoder": "AutoModel",
}


def load_model(
    folder: Path, head: str, random_init: bool = False, trust_remote_code: bool = False
) -> tuple[Any, set[str]]:
    """The model in fp32, and the names of the weights that the checkpoint did not have."""
    auto = getattr(transformers, HEADS[head])
    options = {"dtype": torch.float32, "trust_remote_code": trust_remote_code}
    try:
        if random_init:
            config = transformers.AutoConfig.from_pretrained(
                folder, trust_remote_code=trust_remote_code
            )
            model = auto.from_config(config, **options)
            return model, set(model.state_dict())
        model, report = auto.from_pretrained(folder, output_loading_info=True, **options)
    except (ValueError, OSError, SafetensorError) as error:
        raise unloadable(head, error) from error
    return model, set(report["missing_keys"])


def suitable_learning_rate(config: Any, random_init: bool) -> float:
    """Narrow models need, and bear, larger steps. So do those that start from nothing."""
    rates = {256: 3e-4, 512: 1e-4, 768: 3e-5}
    rate = next((rate for width, rate in rates.items() if config.hidden_size <= width), 1e-5)
    return max(rate, 1e-4) if random_init else rate


def output_rate_factors(model: Any) -> dict[nn.Parameter, float]:
    """The output layer learns faster the more labels it has, and with two at the model's own rate.

    Telling many classes apart takes large weights, and Adam moves a weight by only the rate a step.
    """
    factor = min(max(model.config.num_labels / 2, 1.0), 20.0)
    return dict.fromkeys(output_layer(model).parameters(), factor)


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
