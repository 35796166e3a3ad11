"""Writing an ONNX graph as plain calls."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, helper, numpy_helper


@dataclass
class Graph:
    """`graph.Add(a, b)` adds that operator and gives its output's name. Numbers are constants."""

    prefix: str = ""
    nodes: list[Any] = field(default_factory=list)
    tensors: list[Any] = field(default_factory=list)

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def add(*inputs: Any, **attributes: Any) -> str:
            [name] = self.node(operator, inputs, 1, **attributes)
            return name

        return add

    def node(self, operator: str, inputs: Any, outputs: int, **attributes: Any) -> list[str]:
        """Add an operator that has so many outputs, and give their names."""
        given = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = f"{self.prefix}{operator}_{len(self.nodes)}"
        names = [f"{name}_{place}" for place in range(outputs)]
        self.nodes.append(helper.make_node(operator, given, names, name, **attributes))
        return names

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


def loop_bodies(graph: Any) -> list[Any]:
    """The graphs that this one runs once for each row."""
    scans = [node for node in graph.node if node.op_type == "Scan"]
    return [item.g for node in scans for item in node.attribute if item.name == "body"]
