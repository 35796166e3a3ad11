"""The whole model as one ONNX graph, from token ids to logits.

The encoders' parts are their exported graphs, whose weights stay in the safetensors files beside
the graph. They run in a loop, one row at a time. What follows them is built here, and computes
what `kernel.py` does.
"""

import json
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper

from finetide.evaluation.outlier_score import OutlierScore
from finetide.evaluation.scores import Array
from finetide.models.encoders.architecture import LAST_STATES, LOWER_STATES, OPSET, StoredTensor
from finetide.models.encoders.encoder import Encoder, Ensemble
from finetide.models.encoders.tokens import Translation, Windows
from finetide.models.graph_builder import Graph
from finetide.models.onnx_model import COLUMNS, ROW_BY_ROW
from finetide.models.ridge import columns
from finetide.models.ridge.examples import Calibration
from finetide.models.ridge.machine_labels import AnyRidge
from finetide.models.ridge.words import Words
from finetide.models.transformer import POOLED_SIZE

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
    inputs = ["input_ids", "attention_mask", *first.architecture.inputs[1:]]
    read = _windows(graph, inputs, ensemble.windows)
    body = _one_row(ensemble, tensors, inputs, is_blend=tuned is not None)
    graph.tensors += body.initializer  # all weights lie at the top, where a loop can read them too
    body.ClearField("initializer")
    graph.name(graph.Scan(*read, body=body, num_scan_inputs=len(read)), MEANS)

    widths = [encoder.architecture.width for encoder in ensemble.encoders]
    vectors = _split(graph, MEANS, widths + widths[:1] if tuned else widths)
    features = _features(graph, vectors[: len(widths)], ridge.kernel.centres)
    terms = _ridge_logits(graph, features, ridge, calibration)
    if tuned:
        terms.append(_tuned_logits(graph, vectors[-1], tuned, calibration.tuned))

    graph.name(graph.Sum(*terms), "logits")
    graph.name(graph.Concat(*features, axis=1), "features")
    model = _model(graph, inputs, [_floats("logits", 2), _floats("features", 2)])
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


def _windows(graph: Graph, inputs: list[str], windows: Windows) -> list[str]:
    """What `Windows.places` picks. The words read a whole text, and the encoders only these."""
    tokens = graph.ReduceSum("attention_mask", [1])
    left_out = graph.Max(graph.Sub(tokens, windows.length), 0)
    skipped = graph.Div(graph.Mul(windows.gaps_before, left_out), windows.gaps)
    places = graph.Add(np.arange(windows.length), skipped)
    places = graph.Slice(places, [0], graph.Shape("input_ids", start=1), [1])
    return [graph.GatherElements(name, places, axis=1) for name in inputs]


def _one_row(
    ensemble: Ensemble, tensors: list[dict[str, StoredTensor]], inputs: list[str], is_blend: bool
) -> GraphProto:
    """The body of a loop over the rows: from a row's padded tokens to its pooled vectors."""
    graph = Graph(prefix="row_")
    is_real = graph.Cast("padded_attention_mask", to=TensorProto.BOOL)
    first = ensemble.first
    row = {
        name: graph.Unsqueeze(graph.Compress(f"padded_{name}", is_real, axis=0), [0])
        for name in first.architecture.inputs
    }

    # A blend's ridge reads the first encoder below its tuned layers, and its head above them.
    wanted = [LOWER_STATES, LAST_STATES] if is_blend else [LAST_STATES]
    for_ridge, *for_head = graph.call(first.architecture.bound(tensors[0], wanted), row)
    vectors = [_pooled(graph, first, for_ridge)]
    others = zip(ensemble.encoders[1:], tensors[1:], ensemble.translations, strict=True)
    for encoder, weights, translation in others:
        ids = _translated(graph, row["input_ids"], translation)
        [states] = graph.call(
            encoder.architecture.bound(weights, [LAST_STATES]), {"input_ids": ids}
        )
        vectors.append(_pooled(graph, encoder, states))
    vectors += [_pooled(graph, first, states) for states in for_head]

    means = graph.Squeeze(graph.Concat(*vectors, axis=1), [0])
    describe = helper.make_tensor_value_info
    return helper.make_graph(
        graph.nodes,
        "row",
        [describe(f"padded_{name}", TensorProto.INT64, [None]) for name in inputs],
        [describe(means, TensorProto.FLOAT, [None])],
        graph.tensors,
    )


def _pooled(graph: Graph, encoder: Encoder, states: str) -> str:
    if encoder.options.pooling == "first":
        return graph.Gather(states, 0, axis=1)
    return graph.ReduceMean(states, [1], keepdims=0)


def _translated(graph: Graph, ids: str, translation: Translation) -> str:
    """What a `Translation` computes."""
    opening = graph.Slice(ids, [0], [1], [1])
    rest = graph.Slice(ids, [1 + translation.skipped], [2**31], [1])
    return graph.Gather(translation.table, graph.Concat(opening, rest, axis=1))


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
        ROW_BY_ROW,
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
