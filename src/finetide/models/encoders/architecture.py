"""An encoder's exported graph, and binding it to the weights in a safetensors file."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx

from finetide.evaluation.scores import Array
from finetide.models import sessions
from finetide.system.files import read_json

OPSET = 20
GRAPH_FILE = "encoder.onnx"
FACTS_FILE = "facts.json"
ADDED_WEIGHTS_FILE = "added.safetensors"
# The graph's outputs. States are [rows, tokens, width], and vectors [rows, 3, width].
LOWER_STATES = "lower_states"
LAST_STATES = "last_states"
VECTORS = "vectors"


@dataclass(frozen=True)
class EncoderOptions:
    """How an encoder is to read its rows."""

    pooling: str  # `mean` or `first`
    is_pair: bool
    trust_remote_code: bool


@dataclass(frozen=True)
class StoredTensor:
    """Where a tensor of 32-bit floats lies in a file."""

    file: Path
    shape: tuple[int, ...]
    offset: int

    def array(self) -> Array:
        return np.asarray(np.memmap(self.file, np.float32, "r", self.offset, self.shape))

    def reference(self, name: str) -> onnx.TensorProto:
        """An ONNX tensor that points into the file, so that the weights are stored only once."""
        tensor = onnx.TensorProto(name=name, dims=self.shape, data_type=onnx.TensorProto.FLOAT)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=self.file.name)
        tensor.external_data.add(key="offset", value=str(self.offset))
        tensor.external_data.add(key="length", value=str(4 * np.prod(self.shape)))
        return tensor


@dataclass(frozen=True)
class Architecture:
    """A stock classifier of some family and size, without the encoder's own weights."""

    folder: Path  # holds the graph, the classifier's config, and the weights of its head
    inputs: list[str]
    weights: list[str]  # the encoder's own, as the classifier names them
    prefix: str  # that those names have, and a bare encoder's do not
    output_layer: str
    layers: int
    has_stack: bool  # whether each layer has weights of its own
    width: int

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(folder, **read_json(folder / FACTS_FILE))

    def tensors_in(self, file: Path) -> dict[str, StoredTensor]:
        """Those of the encoder's weights that a safetensors file has as 32-bit floats.

        The file begins with the length of a JSON header, which says where each tensor lies.
        """
        with file.open("rb") as stream:
            length = int.from_bytes(stream.read(8), "little")
            header = json.loads(stream.read(length))

        tensors = {}
        for name, entry in header.items():
            bare_name = name.removeprefix(f"{self.prefix}.")
            modern_name = bare_name.replace(".gamma", ".weight").replace(".beta", ".bias")
            if entry.get("dtype") == "F32":
                offset = 8 + length + entry["data_offsets"][0]
                stored = StoredTensor(file, tuple(entry["shape"]), offset)
                tensors[f"{self.prefix}.{modern_name}"] = stored
        return {name: tensors[name] for name in self.weights if name in tensors}

    def bound(self, tensors: Mapping[str, StoredTensor], outputs: list[str]) -> onnx.ModelProto:
        """The part of the graph that gives these outputs, with these tensors as its weights."""
        model = onnx.ModelProto()
        model.CopyFrom(self._graph)
        for weights in model.graph.input[len(self.inputs) :]:
            model.graph.initializer.append(tensors[weights.name].reference(weights.name))
        del model.graph.input[len(self.inputs) :]
        return onnx.utils.Extractor(model).extract_model(self.inputs, outputs)

    def session_of_arrays(self, weights: Mapping[str, Array]) -> Callable[[Any], Array]:
        """A function from a batch to its vectors, with weights that are in memory."""
        session = sessions.session(self.folder / GRAPH_FILE, 1)
        needed = {item.name: weights.get(item.name) for item in session.get_inputs()}
        return lambda batch: np.asarray(session.run([VECTORS], needed | batch)[0])

    @cached_property
    def _graph(self) -> onnx.ModelProto:
        return onnx.load_from_string((self.folder / GRAPH_FILE).read_bytes())


def lower_layers(layers: int) -> int:
    """How many layers lie below the top third, which is what a blend tunes."""
    return layers - max(layers // 3, 1)
