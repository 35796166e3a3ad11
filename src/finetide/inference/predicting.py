"""A classifier's or regressor's answers."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import pyarrow as pa

from finetide.data.columns import joined
from finetide.data.dataset import Texts
from finetide.errors import UserError
from finetide.evaluation.abstaining import familiar_confidence
from finetide.evaluation.scores import Array, answers_of
from finetide.inference.model import Model, load
from finetide.inference.onnx_model import faster_copy
from finetide.registry.locate import fetched, locate
from finetide.registry.versions import Registry, Version
from finetide.spec import Spec

Answer = dict[str, Any]


def predict(model: Model, texts: Texts) -> list[Answer]:
    if not texts[0]:
        return []
    spec, outputs = model.spec, model.outputs(checked(texts, model.spec))
    answers = list(_worded(outputs.scores, spec))
    if spec.min_confidence is not None:
        marks = familiar_confidence(outputs.scores, outputs.distances, spec) > spec.min_confidence
        for answer, is_confident in zip(answers, marks.tolist(), strict=True):
            answer["confident"] = is_confident
    return answers


def checked(texts: Texts, spec: Spec) -> Texts:
    """A user's texts may not be of the model's kind."""
    if spec.join and len(texts) > 1:
        texts = [list(map(joined, zip(*texts, strict=True)))]
    if spec.text and len(texts) != len(spec.text):
        wanted = "two texts" if len(spec.text) == 2 else "one text"
        raise UserError(f"The model was trained for {spec.purpose}. Give {wanted} a row.")
    return texts


class Predictor:
    """Loads `model` (NAME, NAME@3, NAME@latest, a folder or a hub id) once, to predict with."""

    def __init__(
        self, model: str | Path, *, device: str = "auto", trust_remote_code: bool = False
    ) -> None:
        self._model = load_classifier(Registry(), model, device, trust_remote_code)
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
            return predict(self._model, columns)


def load_classifier(
    registry: Registry, model: str | Path, device: str = "auto", trust_remote_code: bool = False
) -> Model:
    place, folder = locate(registry, model) if isinstance(model, str) else model, None
    if isinstance(place, Version) and device in ("auto", "cpu"):
        folder = faster_copy(place)
    found = load(folder or fetched(registry, place, trust_remote_code), device, trust_remote_code)
    if found.spec.task == "mlm":
        raise UserError(
            "The model is not a trained classifier. Choose one that is, "
            "or train it by giving it as --model to `finetide run SOURCE`."
        )
    return found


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
