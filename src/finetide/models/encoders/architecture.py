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
from finetide.models import int8, sessions
from finetide.system.files import read_json

OPSET = 20
GRAPH_FILE = "encoder.onnx"
FACTS_FILE = "facts.json"
ADDED_WEIGHTS_FILE = "added.safetensors"
# The graph's outputs, for its one row. States are [1, tokens, width], and vectors [1, 3, width].
LOWER_STATES = "lower_states"
LAST_STATES = "last_states"
VECTORS = "vectors"
DTYPES: dict[str, type] = {"F32": np.float32, "I8": np.int8}  # by their names in safetensors


@dataclass(frozen=True)
class EncoderOptions:
    """How an encoder is to read its rows."""

    pooling: str  # `mean` or `first`
    is_pair: bool
    trust_remote_code: bool
    in_int8: bool = False


@dataclass(frozen=True)
class StoredTensor:
    """Where a tensor lies in a file."""

    file: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int

    def array(self) -> Array:
        return np.asarray(np.memmap(self.file, self.dtype, "r", self.offset, self.shape))

    def reference(self, name: str) -> onnx.TensorProto:
        """An ONNX tensor that points into the file, so that the weights are stored only once."""
        data_type = onnx.helper.np_dtype_to_tensor_dtype(self.dtype)
        tensor = onnx.TensorProto(name=name, dims=self.shape, data_type=data_type)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=self.file.name)
        tensor.external_data.add(key="offset", value=str(self.offset))
        tensor.external_data.add(key="length", value=str(self.dtype.itemsize * np.prod(self.shape)))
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
        """Those of the encoder's weights that a safetensors file has in fp32 or int8, with scales.

        The file begins with the length of a JSON header, which says where each tensor lies.
        """
        with file.open("rb") as stream:
            length = int.from_bytes(stream.read(8), "little")
            header = json.loads(stream.read(length))

        tensors = {}
        for name, entry in header.items():
            bare_name = name.removeprefix(f"{self.prefix}.")
            modern_name = bare_name.replace(".gamma", ".weight").replace(".beta", ".bias")
            if entry.get("dtype") in DTYPES:
                offset = 8 + length + entry["data_offsets"][0]
                dtype = np.dtype(DTYPES[entry["dtype"]])
                stored = StoredTensor(file, tuple(entry["shape"]), dtype, offset)
                tensors[f"{self.prefix}.{modern_name}"] = stored
        wanted = [*self.weights, *(name + int8.SCALE for name in self.weights)]
        return {name: tensors[name] for name in wanted if name in tensors}

    def quantized(self, weights: Mapping[str, Array]) -> dict[str, Array]:
        """Some or all of its weights, as they are stored in int8."""
        return int8.quantized(self._graph.graph, weights)

    def bound(self, tensors: Mapping[str, StoredTensor], outputs: list[str]) -> onnx.ModelProto:
        """The part of the graph that gives these outputs, with these tensors as its weights."""
        model = onnx.ModelProto()
        model.CopyFrom(self._graph)
        del model.graph.input[len(self.inputs) :]
        model.graph.initializer.extend(tensor.reference(name) for name, tensor in tensors.items())
        int8.rewrite(model.graph, tensors)
        return onnx.utils.Extractor(model).extract_model(self.inputs, outputs)

    def session_of_arrays(self, weights: Mapping[str, Array]) -> Callable[[Any], Array]:
        """A function from a row to its vectors, with weights that are in memory."""
        session = sessions.session(self.folder / GRAPH_FILE, 1)
        needed = {item.name: weights.get(item.name) for item in session.get_inputs()}
        return lambda row: np.asarray(session.run([VECTORS], needed | row)[0])

    @cached_property
    def _graph(self) -> onnx.ModelProto:
        return onnx.load_from_string((self.folder / GRAPH_FILE).read_bytes())


def lower_layers(layers: int) -> int:
    """How many layers lie below the top third, which is what a blend tunes."""
    return layers - max(layers // 3, 1)
