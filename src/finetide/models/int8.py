"""An encoder in 8-bit integers, which is about three times as fast and a quarter of the size.

A matrix is stored as whole numbers with a scale for each of its rows. What it multiplies is
rounded as the graph runs, on a scale that is taken from all the values of that call. So a graph
is given one text at a time, or a text's vector would depend on its neighbours.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from finetide.evaluation.scores import Array
from finetide.models.graph_builder import Graph, loop_bodies

SCALE = ".scale"  # after a matrix's name, that of its scales
LARGEST_ENTRY = 127
# Processors without VNNI add pairs of products in 16 bits, which larger weights would overflow.
LARGEST_WEIGHT = 64


def quantized(graph: Any, weights: Mapping[str, Array]) -> dict[str, Array]:
    """These weights of the graph, with its dense layers and its table of words in int8."""
    dense = {node.input[1] for node in graph.node if node.op_type == "Gemm"}
    word_tables = {node.input[0] for node in graph.node if _looks_up_words(node)}

    tensors = {}
    for name, values in weights.items():
        if name in dense:
            whole, tensors[name + SCALE] = _rounded(values, LARGEST_WEIGHT)
            tensors[name] = np.ascontiguousarray(whole.T)
        elif name in word_tables:
            tensors[name], tensors[name + SCALE] = _rounded(values, LARGEST_ENTRY)
        else:
            tensors[name] = values
    return tensors


def quantize_loop(graph: Any) -> None:
    """Turn into int8 the encoders in the loop of a whole model's graph, which holds its weights."""
    [body] = loop_bodies(graph)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    rounded = quantized(body, weights)
    graph.ClearField("initializer")
    graph.initializer.extend(numpy_helper.from_array(rounded[name], name) for name in rounded)
    rewrite(body, rounded)


def is_int8(graph: Any) -> bool:
    """Whether a whole model's graph multiplies in int8."""
    nodes = [node for body in loop_bodies(graph) for node in body.node]
    return any(node.op_type == "MatMulInteger" for node in nodes)


def _looks_up_words(node: Any) -> bool:
    return bool(node.op_type == "Gather" and node.input[1].endswith("input_ids"))


def _rounded(matrix: Array, largest: int) -> tuple[Array, Array]:
    """Whole numbers, and for each row the scale that turns them back into the matrix."""
    scales = np.abs(matrix).max(axis=1).clip(min=1e-12) / np.float32(largest)
    return np.rint(matrix / scales[:, None]).astype(np.int8), scales


def rewrite(graph: Any, tensors: Collection[str]) -> None:
    """Let the nodes read in int8 each weight that has a scale among the tensors of these names."""
    names = {name for name in tensors if name + SCALE in tensors}
    new = Graph(prefix="int8_")
    for node in graph.node:
        if node.op_type == "Gemm" and node.input[1] in names:
            new.name(_dense_layer(new, *node.input), node.output[0])
        elif _looks_up_words(node) and node.input[0] in names:
            new.name(_lookup(new, *node.input), node.output[0])
        else:
            new.nodes.append(node)

    graph.ClearField("node")
    graph.node.extend(new.nodes)
    graph.initializer.extend(new.tensors)


def _dense_layer(graph: Graph, values: str, weights: str, bias: str | None = None) -> str:
    """ONNX Runtime makes one operator of these."""
    whole, scale, zero = graph.node("DynamicQuantizeLinear", [values], outputs=3)
    product = graph.Cast(graph.MatMulInteger(whole, weights, zero), to=TensorProto.FLOAT)
    scaled = graph.Mul(product, graph.Mul(scale, weights + SCALE))
    return graph.Add(scaled, bias) if bias else scaled


def _lookup(graph: Graph, table: str, ids: str) -> str:
    rows = graph.Cast(graph.Gather(table, ids), to=TensorProto.FLOAT)
    return graph.Mul(rows, graph.Unsqueeze(graph.Gather(table + SCALE, ids), [-1]))
