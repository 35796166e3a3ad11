"""What every kind of model can do, and the one loader. A new kind is a module and a line here."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Protocol

from finetide.config import legacy
from finetide.data.dataset import Texts
from finetide.evaluation.scores import Array
from finetide.spec import Spec

# Each has `load(folder, device, trust_remote_code)`, and is imported only if it is needed.
KINDS = {
    "transformer": "finetide.inference.torch_model",
    "onnx": "finetide.inference.onnx_model",
    "ridge": "finetide.inference.ridge_model",
}


@dataclass(frozen=True)
class Outputs:
    scores: Array  # probabilities by label, or values. A language model has no column of them
    features: Array  # a vector for each row, in which like texts lie together
    distances: Array | None = None  # from the training rows, if the model has a target accuracy


class Model(Protocol):
    spec: Spec
    runtime: str

    def outputs(self, texts: Texts) -> Outputs:
        """All in one pass. A row's do not depend on the other rows."""

    def save(self, folder: Path) -> None:
        """So that `load` gives the same model."""

    def scores(self, texts: Texts) -> Array:
        return self.outputs(texts).scores

    def features(self, texts: Texts) -> Array:
        return self.outputs(texts).features


def load(folder: Path, device: str = "auto", trust_remote_code: bool = False) -> Model:
    loader: Callable[..., Model] = import_module(KINDS[legacy.kind_of(folder)]).load
    return loader(folder, device, trust_remote_code)
