"""What every kind of model can do, and the one loader."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from finetide.data.beside import Columns
from finetide.data.texts import Texts
from finetide.evaluation.scores import Array
from finetide.spec import SPEC_FILE, Spec

if TYPE_CHECKING:  # answering does not need the store's libraries
    from finetide.store.store import Store

# By the kind of a model's folder. Each is imported only if it is needed.
LOADERS = {
    "transformer": "finetide.models.transformer.torch_model:load",
    "onnx": "finetide.models.onnx_model:load",
    "ridge": "finetide.models.ridge.model:load",
}
ONNX_EXPORTERS = {
    "transformer": "finetide.models.conversion:export_onnx",
    "ridge": "finetide.models.ridge.model:export_onnx",
}
# Scripts without spaces go by the character. The marks of Indic scripts are no `\w` to Python.
WORD = re.compile(r"(?:[^\W\u0e00-\u0eff\u3040-\u9fff]|[\u0300-\u036f\u0900-\u0dff]|\b['’]\b)+|\w")
# One row's scores, once for each set of words that is deleted from it. They are in lower case.
Eraser = Callable[[list[set[str]]], Array]


@dataclass(frozen=True)
class Outputs:
    scores: Array  # probabilities by label, or values. A language model has no column of them
    features: Array  # a vector for each row, in which like texts lie together
    distances: Array | None = None  # from the training rows, if the model has a target accuracy


class Model(Protocol):
    spec: Spec
    runtime: str

    def outputs(self, texts: Texts, columns: Columns | None = None) -> Outputs:
        """All in one pass. A row's do not depend on the other rows.

        A model whose spec has columns must be given their `column_values`.
        """

    def save(self, folder: Path) -> None:
        """So that `load` gives the same model."""

    def tokens(self, row: Sequence[str]) -> tuple[int, int]:
        """How many tokens a row has, and how many the model reads at most."""

    def outputs_with(self, store: "Store", texts: Texts, columns: Columns | None = None) -> Outputs:
        """The same outputs, for which a model may use the vectors that the store keeps."""
        return self.outputs(texts, columns)

    def erasers(self, texts: Texts, columns: Columns | None = None) -> Iterator[Eraser]:
        """One for each row."""
        for index, row in enumerate(zip(*texts, strict=True)):
            yield partial(_scores_without, self, row, None if columns is None else columns[index])

    def scores(self, texts: Texts, columns: Columns | None = None) -> Array:
        return self.outputs(texts, columns).scores

    def features(self, texts: Texts) -> Array:
        return self.outputs(texts).features


def _scores_without(
    model: Model, row: Sequence[str], columns: Array | None, deleted: list[set[str]]
) -> Array:
    spaced = re.compile(f" ?({WORD.pattern})")

    def without(text: str, words: set[str]) -> str:
        return spaced.sub(lambda match: "" if match[1].lower() in words else match[0], text)

    texts = [[without(text, words) for words in deleted] for text in row]
    return model.scores(texts, None if columns is None else np.tile(columns, (len(deleted), 1)))


def load(folder: Path, device: str = "auto", trust_remote_code: bool = False) -> Model:
    model: Model = resolve_name(LOADERS[_kind_of(folder)])(folder, device, trust_remote_code)
    return model


def export_onnx(source: Path, target: Path, trust_remote_code: bool = False) -> Any:
    """Write the model as one ONNX file with its tokenizer and spec, and give it loaded."""
    return resolve_name(ONNX_EXPORTERS[_kind_of(source)])(source, target, trust_remote_code)


def _kind_of(folder: Path) -> str:
    """What its spec says, or else what its files show."""
    kind = Spec.load(folder).kind if (folder / SPEC_FILE).exists() else None
    if kind:
        return kind
    is_onnx = (folder / "model.onnx").exists() and not (folder / "config.json").exists()
    return "onnx" if is_onnx else "transformer"
