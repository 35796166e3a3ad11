"""The stock checkpoint in every ridge model's folder: its first encoder, with a head of its own."""

import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import save_file

from finetide.evaluation.scores import Array
from finetide.models.finetuning.recipes import POOLED_SIZE
from finetide.models.ridge.bert import WEIGHTS_FILE, Bert
from finetide.models.ridge.tokens import whole_text_tokenizer
from finetide.models.sessions import TOKENIZER_FILE
from finetide.spec import PROBLEM_TYPES, Spec
from finetide.system.files import read_json, write_json

TOKENIZER_SETTINGS = "tokenizer_config.json"


@dataclass(frozen=True)
class Head:
    """A linear layer on `head_inputs`, and the layers below it that were tuned."""

    centre: Array
    weight: Array  # [outputs, width]
    bias: Array
    layers: dict[str, Array] = field(default_factory=dict)

    def rescaled(self, scale: Array | float, shift: Array | float) -> Self:
        return replace(self, weight=(self.weight.T * scale).T, bias=self.bias * scale + shift)


def head_inputs(means: Array, centre: Array) -> Array:
    offsets = means - centre
    offsets = offsets - offsets.mean(1, keepdims=True)
    return np.asarray(np.tanh(POOLED_SIZE * offsets / (offsets.std(1, keepdims=True) + 1e-12)))


def write_checkpoint(bert: Bert, head: Head, spec: Spec, length: int, folder: Path) -> Bert:
    """With the layer that `heads.init_pooler` adds, which puts the tokens' mean in the first."""
    names = (n for n in bert.places if n.startswith(("embeddings.", "encoder.")))
    tensors = {name: bert.tensor(name) for name in names} | head.layers
    identity, pooling = np.eye(len(head.centre)), f"encoder.layer.{bert.layers}."
    for name in [name for name in tensors if name.startswith("encoder.layer.0.")]:
        start = float(name.endswith("LayerNorm.weight"))
        tensors[name.replace("encoder.layer.0.", pooling)] = np.full_like(tensors[name], start)
    tensors |= {
        f"{pooling}attention.self.value.weight": identity,
        f"{pooling}attention.self.value.bias": -head.centre,
        f"{pooling}attention.output.dense.weight": 1e5 * identity,
        "pooler.dense.weight": POOLED_SIZE * identity,
        "pooler.dense.bias": np.zeros(len(identity)),
    }
    tensors = {f"bert.{name}": tensor for name, tensor in tensors.items()}
    tensors |= {"classifier.weight": head.weight, "classifier.bias": head.bias}
    tensors = {name: np.ascontiguousarray(one, np.float32) for name, one in tensors.items()}
    save_file(tensors, folder / WEIGHTS_FILE, {"format": "pt"})

    labels = spec.labels or [spec.label or "value"]
    config = bert.config | {
        "architectures": ["BertForSequenceClassification"],
        "model_type": "bert",
        "num_hidden_layers": bert.layers + 1,
        "last_layer_is_mean_pooling": True,
        "id2label": dict(enumerate(labels)),
        "label2id": {label: index for index, label in enumerate(labels)},
        "problem_type": PROBLEM_TYPES[spec.task],
    }
    write_json(folder / "config.json", config)
    _copy_tokenizer(bert.file.parent, length, folder)
    return Bert(folder / WEIGHTS_FILE, bert.config)


def _copy_tokenizer(base: Path, length: int, folder: Path) -> None:
    tokenizer = whole_text_tokenizer(base)
    tokenizer.no_truncation()
    tokenizer.save(str(folder / TOKENIZER_FILE))
    settings = read_json(base / TOKENIZER_SETTINGS) if (base / TOKENIZER_SETTINGS).exists() else {}
    write_json(folder / TOKENIZER_SETTINGS, settings | {"model_max_length": length})
    for file in base.glob("special_tokens_map.json"):
        shutil.copyfile(file, folder / file.name)
