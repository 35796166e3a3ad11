"""The whole model as one ONNX graph, from token ids to logits.

The encoders' parts are their exported graphs, whose weights stay in the safetensors files beside
the graph. What follows them is built here, and computes what `kernel.py` does.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, helper, numpy_helper

from finetide.evaluation.outlier_score import OutlierScore
from finetide.evaluation.scores import Array
from finetide.models.encoders.architecture import LAST_STATES, LOWER_STATES, OPSET, StoredTensor
from finetide.models.encoders.encoder import Encoder, Ensemble
from finetide.models.encoders.tokens import Translation, Windows
from finetide.models.onnx_model import COLUMNS
from finetide.models.ridge import columns
from finetide.models.ridge.examples import Calibration
from finetide.models.ridge.machine_labels import AnyRidge
from finetide.models.ridge.words import Words
from finetide.models.transformer import POOLED_SIZE
from finetide.spec import STATES

IR_VERSION = 10
MEANS = "means"  # the encoders' pooled vectors, side by side. All that follows reads only these
BASES = "bases"  # in the graph's metadata: the store's keys of its encoders, if all are frozen
WINDOWS = "windows"  # there too: how many its encoders read of a long text


@dataclass(frozen=True)
class Tuned:
    """A blend's top layers, and its head: a linear layer on tanh(½ · norm(vector - centre))."""

    layers: dict[str, Array]  # by the names that the stock classifier has for them
    centre: Array
    weight: Array  # [outputs, width]
    bias: Array

    @classmethod
    def mean(cls, tunings: list[Self]) -> Self:
        layers = {
            name: np.mean([tuning.layers[name] for tuning in tunings], axis=0)
            for name in tunings[0].layers
        }
        weight = np.mean([tuning.weight for tuning in tunings], axis=0)
        bias = np.mean([tuning.bias for tuning in tunings], axis=0)
        return cls(layers, tunings[0].centre, weight, bias)


@dataclass
class Graph:
    """`graph.Add(a, b)` adds that operator and gives its output's name. Numbers are constants."""

    prefix: str = ""
    nodes: list[Any] = field(default_factory=list)
    tensors: list[Any] = field(default_factory=list)

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def add(*inputs: Any, **attributes: Any) -> str:
            names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
            name = f"{self.prefix}{operator}_{len(self.nodes)}"
            self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
            return name

        return add

    def constant(self, value: Any, floats: type = np.float32) -> str:
        array = np.asarray(value)
        array = array.astype(floats if array.dtype.kind == "f" else np.int64)
        name = f"{self.prefix}tensor_{len(self.tensors)}"
        self.tensors.append(numpy_helper.from_array(array, name))
        return name

    def name(self, value: str, name: str) -> str:
        self.nodes.append(helper.make_node("Identity", [value], [name], name))
        return name

    def call(self, other: ModelProto, inputs: dict[str, str]) -> list[str]:
        """Put another graph into this one, and give its outputs' names."""
        prefix = f"encoder_{len(self.nodes)}/"
        inner = onnx.compose.add_prefix_graph(other.graph, prefix)
        for value in other.graph.input:
            self.name(inputs[value.name], prefix + value.name)
        self.nodes += inner.node
        self.tensors += inner.initializer
        return [value.name for value in inner.output]


def whole_graph(
    ensemble: Ensemble,
    tensors: list[dict[str, StoredTensor]],
    ridge: AnyRidge,
    calibration: Calibration,
    tuned: Tuned | None,
) -> ModelProto:
    """`tensors` are each encoder's weights, in the files of the model's folder."""
    graph = Graph()
    first = ensemble.first
    inputs = _windows(graph, first, ensemble.windows)

    # A blend's ridge reads the first encoder below its tuned layers, and its head above them.
    wanted = [LOWER_STATES, LAST_STATES] if tuned else [LAST_STATES]
    for_ridge, *for_head = graph.call(first.architecture.bound(tensors[0], wanted), inputs)
    mask = inputs["attention_mask"]
    others = zip(ensemble.encoders[1:], tensors[1:], ensemble.translations, strict=True)
    ridge_parts = [_Part(first, for_ridge, mask)]
    ridge_parts += [_companion(graph, *other, inputs) for other in others]
    parts = ridge_parts + [_Part(first, states, mask) for states in for_head]

    graph.name(graph.Concat(*(part.pooled(graph) for part in parts), axis=1), MEANS)
    vectors = _split(graph, MEANS, [part.encoder.architecture.width for part in parts])
    features = _features(graph, vectors[: len(ridge_parts)], ridge.kernel.centres)
    terms = _ridge_logits(graph, features, ridge, calibration)
    if tuned:
        terms.append(_tuned_logits(graph, vectors[-1], tuned, calibration.tuned))

    graph.name(graph.Sum(*terms), "logits")
    graph.name(graph.Concat(*features, axis=1), "features")
    outputs = [_floats("logits", 2), _floats("features", 2)]
    if first.options.pooling == "mean" and not first.options.is_pair:
        width = graph.Shape(inputs["input_ids"], start=1)
        graph.name(graph.Concat(*(part.aligned(graph, width) for part in parts), axis=2), STATES)
        outputs.append(_floats(STATES, 3))

    model = _model(graph, first.architecture.inputs, outputs)
    spec = ridge.examples.spec
    if spec.columns:
        shape: list[str | int] = ["rows", len(spec.columns)]
        model.graph.input.append(helper.make_tensor_value_info(COLUMNS, TensorProto.DOUBLE, shape))
    metadata = {WINDOWS: str(ensemble.windows.count)}
    if not tuned:
        bases = {encoder.base.key: asdict(encoder.options) for encoder in ensemble.encoders}
        metadata[BASES] = json.dumps(bases)
    helper.set_model_props(model, metadata)
    return model


@dataclass(frozen=True)
class _Part:
    """The states that one encoder gives at one depth."""

    encoder: Encoder
    states: str
    mask: str
    skipped: int = 0  # tokens of the first encoder's prefix, which this one has not read

    def pooled(self, graph: Graph) -> str:
        if self.encoder.options.pooling == "first":
            return graph.Gather(self.states, 0, axis=1)
        real = graph.Unsqueeze(graph.Cast(self.mask, to=TensorProto.FLOAT), [1])
        shares = graph.Div(real, graph.ReduceSum(real, [2]))
        return graph.Squeeze(graph.MatMul(shares, self.states), [1])

    def aligned(self, graph: Graph, width: str) -> str:
        """With a state for each of the first encoder's tokens: the mean, for those of a prefix."""
        if not self.skipped:
            return self.states
        mean = graph.Unsqueeze(self.pooled(graph), [1])
        opening = graph.Slice(self.states, [0], [1], [1])
        rest = graph.Slice(self.states, [1], [2**31], [1])
        states = graph.Concat(opening, *[mean] * self.skipped, rest, axis=1)
        return graph.Slice(states, [0], width, [1])  # a blank text has had no prefix


def _windows(graph: Graph, encoder: Encoder, windows: Windows) -> dict[str, str]:
    """What `Windows.places` picks. The words read a whole text, and the encoders only these."""
    tokens = graph.ReduceSum("attention_mask", [1])
    left_out = graph.Max(graph.Sub(tokens, windows.length), 0)
    skipped = graph.Div(graph.Mul(windows.gaps_before, left_out), windows.gaps)
    places = graph.Add(np.arange(windows.length), skipped)
    places = graph.Slice(places, [0], graph.Shape("input_ids", start=1), [1])
    return {
        name: graph.GatherElements(name, places, axis=1) for name in encoder.architecture.inputs
    }


def _companion(
    graph: Graph,
    encoder: Encoder,
    weights: dict[str, StoredTensor],
    translation: Translation,
    inputs: dict[str, str],
) -> _Part:
    def without_prefix(values: str) -> str:
        rest = graph.Slice(values, [1 + translation.skipped], [2**31], [1])
        return graph.Concat(graph.Slice(values, [0], [1], [1]), rest, axis=1)

    mask = without_prefix(inputs["attention_mask"])
    ids = graph.Gather(translation.table, without_prefix(inputs["input_ids"]))
    exported = encoder.architecture.bound(weights, [LAST_STATES])
    [states] = graph.call(exported, {"input_ids": ids, "attention_mask": mask})
    return _Part(encoder, states, mask, translation.skipped)


def _split(graph: Graph, values: str, widths: list[int]) -> list[str]:
    ends = np.cumsum(widths)
    spans = zip(ends - widths, ends, strict=True)
    return [graph.Slice(values, [start], [end], [1]) for start, end in spans]


def _features(graph: Graph, vectors: list[str], centres: list[Array]) -> list[str]:
    def unit(values: str) -> str:
        return graph.Div(values, graph.Max(graph.ReduceL2(values, [1]), 1e-12))

    pairs = zip(vectors, centres, strict=True)
    return [unit(graph.Sub(unit(vector), centre)) for vector, centre in pairs]


def _ridge_logits(
    graph: Graph, features: list[str], ridge: AnyRidge, calibration: Calibration
) -> list[str]:
    """The terms of the vectors, of the words, and of the columns."""
    weights = ridge.weights()
    pairs = zip(features, ridge.kernel.basis_vectors, strict=True)
    likeness = graph.Sum(*(graph.Exp(graph.MatMul(rows, basis.T)) for rows, basis in pairs))
    bias = calibration.logits(weights.bias)
    terms = [
        graph.Gemm(likeness, calibration.scaled(weights.by_vectors), bias),
        graph.MatMul(_tfidf(graph, ridge.kernel.words), calibration.scaled(weights.by_token)),
    ]
    if ridge.kernel.columns:
        likeness = graph.Sum(*(_column_likeness(graph, column) for column in ridge.kernel.columns))
        terms.append(graph.MatMul(likeness, calibration.scaled(weights.by_columns)))
    return terms


def _column_likeness(graph: Graph, column: columns.ColumnKernel) -> str:
    """What `ColumnKernel.likeness` computes. Only 64 bits hold a category's code."""
    exact = partial(graph.constant, floats=np.float64)
    values = graph.Gather(COLUMNS, [column.index], axis=1)
    positions = values
    if column.quantiles is not None:
        quantiles = exact(column.quantiles)
        passed = [graph.Greater(values, quantiles), graph.GreaterOrEqual(values, quantiles)]
        counted = graph.Cast(graph.Concat(*passed, axis=1), to=TensorProto.DOUBLE)
        positions = graph.ReduceMean(counted, [1])
    positions = graph.Where(graph.IsNaN(values), exact(columns.MISSING), positions)

    distances = graph.Abs(graph.Sub(positions, exact(column.basis)))
    distances = graph.Min(graph.Cast(distances, to=TensorProto.FLOAT), columns.FAR)
    return graph.Mul(graph.Exp(graph.Mul(distances, -columns.STEEPNESS)), column.weight)


def _tuned_logits(graph: Graph, vector: str, head: Tuned, weight: float) -> str:
    normed = graph.LayerNormalization(graph.Sub(vector, head.centre), np.ones(len(head.centre)))
    squashed = graph.Tanh(graph.Mul(normed, POOLED_SIZE))
    return graph.Gemm(squashed, weight * head.weight.T, weight * head.bias)


def _tfidf(graph: Graph, words: Words) -> str:
    """What `Words.transform` computes."""
    is_real = graph.Cast("attention_mask", to=TensorProto.BOOL)
    counts = graph.TfIdfVectorizer(
        graph.Where(is_real, "input_ids", -1),
        mode="TF",
        min_gram_length=1,
        max_gram_length=1,
        max_skip_count=0,
        pool_int64s=words.ids.tolist(),
        ngram_counts=[0],
        ngram_indexes=list(range(len(words.ids))),
    )
    sublinear = graph.Add(graph.Log(graph.Max(counts, 1.0)), graph.Min(counts, 1.0))
    weights = graph.Mul(sublinear, words.idf)

    tokens = graph.ReduceSum(graph.Cast("attention_mask", to=TensorProto.FLOAT), [1])
    unknown_tokens = graph.Sub(tokens, graph.ReduceSum(counts, [1]))
    unknown_squares = graph.Mul(unknown_tokens, words.unknown_idf**2)
    length = graph.Sqrt(graph.Add(graph.ReduceSumSquare(weights, [1]), unknown_squares))
    return graph.Div(weights, length)


def _model(graph: Graph, inputs: list[str], outputs: list[Any]) -> ModelProto:
    shape = ["rows", "tokens"]
    whole = helper.make_graph(
        graph.nodes,
        "ridge",
        [helper.make_tensor_value_info(name, TensorProto.INT64, shape) for name in inputs],
        outputs,
        graph.tensors,
        value_info=[_floats(MEANS, 2)],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(whole, opset_imports=opsets, ir_version=IR_VERSION)


def _floats(name: str, dimensions: int) -> Any:
    shape = ["rows", *[None] * (dimensions - 1)]
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def add_distance(model: ModelProto, outlier_score: OutlierScore) -> None:
    """Let the graph also give each row's distance from the training rows."""
    graph = Graph(prefix="distance_")
    whitened = graph.Unsqueeze(graph.MatMul("features", outlier_score.whitening), [1])
    distances = graph.ReduceL2(graph.Sub(whitened, outlier_score.centres), [2], keepdims=0)
    graph.name(graph.ReduceMin(distances, [1], keepdims=0), "distance")
    model.graph.node.extend(graph.nodes)
    model.graph.initializer.extend(graph.tensors)
    model.graph.output.append(_floats("distance", 1))
