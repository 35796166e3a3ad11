"""A BERT as an ONNX graph that points into its safetensors file, built with no torch."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from finetide.evaluation.scores import Array
from finetide.models import sessions
from finetide.models.ridge.tokens import Tokens
from finetide.system.files import read_json

WEIGHTS_FILE = "model.safetensors"
OPSET, IR_VERSION = 20, 10
MASKED = -1e9
PLAIN_BERT = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "auto_map": None,
}


@dataclass(frozen=True)
class Bert:
    file: Path
    config: dict[str, Any]

    @classmethod
    def at(cls, folder: Path) -> "Bert":
        return cls(folder / WEIGHTS_FILE, read_json(folder / "config.json"))

    @property
    def layers(self) -> int:
        return int(self.config["num_hidden_layers"])

    @property
    def lower_layers(self) -> int:
        """Those below the top third, which is all that a blend tunes."""
        return self.layers - max(self.layers // 3, 1)

    @cached_property
    def places(self) -> dict[str, tuple[list[int], int, int]]:
        """Each fp32 tensor's shape, first byte and length."""
        with self.file.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(size))
        places = {}
        for name, tensor in header.items():
            if tensor.get("dtype") == "F32":
                start, end = tensor["data_offsets"]
                name = name.replace(".gamma", ".weight").replace(".beta", ".bias")
                places[name.removeprefix("bert.")] = tensor["shape"], 8 + size + start, end - start
        return places

    def tensor(self, name: str) -> Array:
        shape, start, _ = self.places[name]
        return np.asarray(np.memmap(self.file, np.float32, "r", start, tuple(shape)))

    @property
    def has_graph(self) -> bool:
        """Whether `token_states` computes what transformers would."""
        if any(self.config.get(key, usual) != usual for key, usual in PLAIN_BERT.items()):
            return False
        return self.file.exists() and "embeddings.LayerNorm.weight" in self.places

    @property
    def is_supported(self) -> bool:
        """Not a classifier, which may have learned the labels of the rows that are left out."""
        return self.has_graph and "classifier.weight" not in self.places


@dataclass
class Graph:
    """`graph.Add(a, b)` adds that operator and gives its output's name. Numbers are constants."""

    nodes: list[Any] = field(default_factory=list)
    tensors: list[Any] = field(default_factory=list)
    prefix: str = ""

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def add(*inputs: Any, **attributes: Any) -> str:
            names = [one if isinstance(one, str) else self.constant(one) for one in inputs]
            name = f"{self.prefix}{operator}_{len(self.nodes)}"
            self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
            return name

        return add

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        name = f"{self.prefix}tensor_{len(self.tensors)}"
        self.tensors.append(numpy_helper.from_array(array, name))
        return name

    def stored(self, bert: Bert, name: str) -> str:
        shape, start, length = bert.places[name]
        tensor = TensorProto(name=f"tensor_{len(self.tensors)}", dims=shape)
        tensor.data_type, tensor.data_location = TensorProto.FLOAT, TensorProto.EXTERNAL
        for key, value in {"location": bert.file.name, "offset": start, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        self.tensors.append(tensor)
        return tensor.name

    def dense(self, bert: Bert, values: str, name: str) -> str:
        weights = (self.stored(bert, f"{name}.{part}") for part in ("weight", "bias"))
        return self.Gemm(values, *weights, transB=1)

    def model(self, *more_inputs: str, **outputs: str) -> ModelProto:
        value = helper.make_tensor_value_info
        inputs = ("input_ids", "attention_mask", *more_inputs)
        graph = helper.make_graph(
            self.nodes + [helper.make_node("Identity", [of], [n], n) for n, of in outputs.items()],
            "ridge",
            [value(name, TensorProto.INT64, ["rows", "tokens"]) for name in inputs],
            [value(name, TensorProto.FLOAT, ["rows", None]) for name in outputs],
            self.tensors,
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def mean_of(g: Graph, states: str, mask: str) -> str:
    real = g.Unsqueeze(g.Cast(mask, to=TensorProto.FLOAT), [1])
    return g.Squeeze(g.MatMul(g.Div(real, g.ReduceSum(real, [2])), states), [1])


def token_states(
    g: Graph,
    bert: Bert,
    ids: str,
    mask: str,
    *depths: int,
    types: str | int = 0,
    first: bool = False,
) -> list[str]:
    """After so many layers, as [rows, tokens, width]. With `first`, the last has just one token."""
    width, heads = bert.config["hidden_size"], bert.config["num_attention_heads"]
    size, dense = g.Shape(ids), partial(g.dense, bert)

    def normed(values: str, name: str) -> str:
        weights = (g.stored(bert, f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        epsilon = bert.config.get("layer_norm_eps", 1e-12)
        return g.LayerNormalization(values, *weights, epsilon=epsilon)

    def table(kind: str) -> str:
        return g.stored(bert, f"embeddings.{kind}_embeddings.weight")

    positions = g.Gather(table("position"), g.Range(0, g.Gather(size, 1), 1))
    shared = g.Add(positions, g.Gather(table("token_type"), types))
    hidden = normed(
        g.Reshape(g.Add(g.Gather(table("word"), ids), shared), [-1, width]), "embeddings"
    )
    real = g.Unsqueeze(g.Cast(mask, to=TensorProto.FLOAT), [1])
    hiding = g.Unsqueeze(g.Mul(g.Sub(1.0, real), MASKED), [1])
    by_row = g.Concat(g.Shape(ids, end=1), [-1, width], axis=0)
    by_head, states = g.Concat(size, [heads, width // heads], axis=0), [hidden]
    for number in range(max(depths)):
        layer = f"encoder.layer.{number}"
        query, key, value = (
            g.Transpose(
                g.Reshape(dense(hidden, f"{layer}.attention.self.{n}"), by_head), perm=order
            )
            for n, order in (
                ("query", [0, 2, 1, 3]),
                ("key", [0, 2, 3, 1]),
                ("value", [0, 2, 1, 3]),
            )
        )
        scores = g.Add(g.Mul(g.MatMul(query, key), (width // heads) ** -0.5), hiding)
        context = g.Transpose(g.MatMul(g.Softmax(scores), value), perm=[0, 2, 1, 3])
        if first and number == max(depths) - 1:  # the rest of the layer goes token by token
            context, hidden = (g.Gather(g.Reshape(x, by_row), 0, axis=1) for x in (context, hidden))
        attended = dense(g.Reshape(context, [-1, width]), f"{layer}.attention.output.dense")
        hidden = normed(g.Add(attended, hidden), f"{layer}.attention.output")
        inner = g.Gelu(dense(hidden, f"{layer}.intermediate.dense"))
        hidden = normed(g.Add(dense(inner, f"{layer}.output.dense"), hidden), f"{layer}.output")
        states.append(hidden)
    return [g.Reshape(states[n], by_row) for n in depths]


def encode(bert: Bert, tokens: Tokens) -> Iterator[Array]:
    read = reader(bert)
    for start in range(0, len(tokens), 256):
        yield read(tokens[start : start + 256])


def reader(bert: Bert) -> Callable[[Tokens], Array]:
    """It gives the means after the lower layers and after all: [rows, 2, width]."""
    graph, depths = Graph(), (bert.lower_layers, bert.layers)
    states = token_states(graph, bert, "input_ids", "attention_mask", *depths)
    lower, last = (mean_of(graph, one, "attention_mask") for one in states)
    model = graph.model(lower=lower, last=last).SerializeToString()
    session = sessions.session(model, 1, bert.file.parent)

    def run(rows: list[Array]) -> sessions.Arrays:
        mask = np.arange(len(rows[0])) < np.array([*map(len, rows)])[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(rows)
        return list(session.run(None, {"input_ids": ids, "attention_mask": mask.astype(np.int64)}))

    return lambda tokens: np.stack(sessions.in_batches(run, tokens, sessions.thread_count()), 1)
