"""A classifier's or regressor's answers."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import pyarrow as pa

from finetide.data.columns import joined
from finetide.data.dataset import Texts
from finetide.errors import UserError
from finetide.evaluation.abstaining import familiar_confidence
from finetide.evaluation.metrics import Array, Judged, answers_of
from finetide.inference.onnx_model import ONNX_FILE, OnnxModel, faster_copy
from finetide.registry.locate import fetched, locate
from finetide.registry.versions import Version
from finetide.spec import Spec

Answer = dict[str, Any]


@dataclass(frozen=True)
class Classifier:
    """Any model that scores texts, a regressor included."""

    spec: Spec
    judge: Callable[[Texts], Judged]
    runtime: str = "torch"

    def scores(self, texts: Texts) -> Array:
        """Probabilities by label, or the values."""
        return self.judge(self.checked(texts))[0]

    def predict(self, texts: Texts) -> list[Answer]:
        if not texts[0]:
            return []
        spec, (scores, distances) = self.spec, self.judge(self.checked(texts))
        answers = list(_worded(scores, spec))
        if spec.min_confidence is not None:
            marks = familiar_confidence(scores, distances, spec) > spec.min_confidence
            for answer, is_confident in zip(answers, marks.tolist(), strict=True):
                answer["confident"] = is_confident
        return answers

    def checked(self, texts: Texts) -> Texts:
        """A user's texts may not be of the model's kind."""
        spec = self.spec
        if spec.join and len(texts) > 1:
            texts = [list(map(joined, zip(*texts, strict=True)))]
        if spec.text and len(texts) != len(spec.text):
            wanted = "two texts" if len(spec.text) == 2 else "one text"
            raise UserError(f"The model was trained for {spec.kind}. Give {wanted} a row.")
        return texts


class Predictor:
    """Loads `model` (NAME, NAME@3, NAME@latest, a folder or a hub id) once, to predict with."""

    def __init__(
        self, model: str | Path, *, device: str = "auto", trust_remote_code: bool = False
    ) -> None:
        self._classifier = load_classifier(model, device, trust_remote_code)
        self._lock = threading.Lock()  # a pass reads the model's features through a shared hook

    def predict(
        self, texts: str | Sequence[str], pairs: str | Sequence[str] | None = None
    ) -> list[Answer]:
        """One answer for each text, or for each text with its pair, as in `predict --json`."""
        given = [texts] if pairs is None else [texts, pairs]
        if any(isinstance(one, Mapping) or hasattr(one, "columns") for one in given):
            raise UserError("Give a table's column of texts, as in predict(table['text']).")
        columns = [[column] if isinstance(column, str) else list(column) for column in given]
        if len(columns[0]) != len(columns[-1]):
            raise UserError(
                f"There are {len(columns[0])} texts but {len(columns[1])} pairs. Give one for each."
            )
        if not all(isinstance(text, str) for column in columns for text in column):
            raise UserError("Every text must be a string. Replace or drop the missing values.")
        with self._lock:
            return self._classifier.predict(columns)


def load_classifier(
    model: str | Path, device: str = "auto", trust_remote_code: bool = False
) -> Classifier:
    place, folder = locate(model) if isinstance(model, str) else model, None
    if isinstance(place, Version) and device in ("auto", "cpu"):
        folder = faster_copy(place)
    folder = folder or fetched(place, trust_remote_code)
    if (folder / ONNX_FILE).exists() and not (folder / "config.json").exists():
        converted = OnnxModel.load(folder)
        return Classifier(converted.spec, converted.judge, "onnx")

    from finetide.inference.torch_model import TorchModel

    original = TorchModel.load(folder, device, trust_remote_code)
    return Classifier(original.spec, original.judge)


def _worded(scores: Array, spec: Spec) -> Iterator[Answer]:
    for row, answer in zip(scores.tolist(), answers_of(scores, spec).tolist(), strict=True):
        if spec.task == "regression":
            yield {"value": answer}
            continue
        by_label = dict(zip(spec.labels, row, strict=True))
        if spec.is_single_label:
            yield {"label": spec.labels[answer], "score": row[answer], "scores": by_label}
        else:
            yield {"labels": list(compress(spec.labels, answer)), "scores": by_label}


def prediction_table(answers: list[dict[str, Any]], spec: Spec) -> pa.Table:
    """With a prefix, because the input often has a `label` or a `score` of its own."""
    types = {
        "confident": pa.bool_(),
        "label": pa.string(),
        "labels": pa.list_(pa.string()),
        "score": pa.float64(),
        "scores": pa.struct([(label, pa.float64()) for label in spec.labels]),
        "value": pa.float64(),
    }
    return pa.table(
        {f"predicted_{key}": pa.array([a[key] for a in answers], types[key]) for key in answers[0]}
    )
