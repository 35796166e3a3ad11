"""A classifier's or regressor's answers."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from finetide.data.batch.inputs import is_empty
from finetide.data.columns import joined
from finetide.data.dataset import Texts
from finetide.data.markup import visible_text
from finetide.errors import UserError
from finetide.evaluation.abstaining import familiar_confidence
from finetide.evaluation.scores import Array, answers_of, marks_of
from finetide.inference.similar import Labelled
from finetide.inference.words import weighty_words
from finetide.models.model import Model, load
from finetide.registry.locate import fetched, locate
from finetide.registry.versions import Registry, Version
from finetide.spec import Spec

Answer = dict[str, Any]
COUNTED_CHARACTERS = 100_000  # of one text; the tokens of the rest are estimated


def predict(
    model: Model, texts: Texts, explain: bool = False, labelled: Labelled | None = None
) -> list[Answer]:
    """One answer for each row. A model of joined columns takes them apart, or as one text."""
    if not texts[0]:
        return []
    spec = model.spec
    columns = _visible(texts, spec)
    texts = _as_the_models_texts(columns, spec)
    outputs = model.outputs(texts)
    answers = list(_worded(outputs.scores, spec))
    if spec.min_confidence is not None:
        confidences = familiar_confidence(outputs.scores, outputs.distances, spec).tolist()
        for answer, confidence, *cells in zip(answers, confidences, *columns, strict=True):
            answer["confident"] = confidence > spec.min_confidence and _is_whole(cells, spec)
    if explain:
        words = weighty_words(model, texts, _explained(outputs.scores, spec))
        similar = labelled.nearest(texts, outputs.features, spec) if labelled else None
        for at, answer in enumerate(answers):
            answer |= {"words": words[at], "similar": similar[at] if similar else []}
    for answer, *row in zip(answers, *texts, strict=True):
        if is_empty(row):
            answer |= _for_empty_row(answer)
        elif cut := cut_tokens(model, row):
            answer["cut_tokens"] = cut
    return answers


def _for_empty_row(answer: Answer) -> Answer:
    """The same fields, with no label, value or score in them."""
    nothing = {"confident": False, "words": [], "similar": []}
    return {field: nothing.get(field) for field in answer} | {"empty": True}


def _is_whole(cells: list[str], spec: Spec) -> bool:
    """Whether a row has the joined columns that nearly all training rows had."""
    if not spec.join or not spec.usual_columns:
        return True
    if len(cells) != len(spec.join):  # joined by the caller, with a line for each at least
        return len(joined(cells).strip().splitlines()) >= len(spec.usual_columns)
    by_name = dict(zip(spec.join, cells, strict=True))
    return all(by_name[name].strip() for name in spec.usual_columns)


def cut_tokens(model: Model, row: Sequence[str]) -> int:
    """How many the model does not read."""
    counted = [text[:COUNTED_CHARACTERS] for text in row]
    tokens, limit = model.tokens(counted)
    return max(tokens * sum(map(len, row)) // sum(map(len, counted)) - limit, 0)


def _explained(scores: Array, spec: Spec) -> Array:
    """Marks the labels that are given. If there is none, the likeliest stands in."""
    marks = marks_of(answers_of(scores, spec), spec)
    if spec.task == "multilabel":
        marks[np.arange(len(marks)), scores.argmax(1)] |= ~marks.any(1)
    return marks


def checked(texts: Texts, spec: Spec) -> Texts:
    """What the model reads of a user's texts, which may not be of its kind."""
    return _as_the_models_texts(_visible(texts, spec), spec)


def _visible(columns: Texts, spec: Spec) -> Texts:
    if not spec.visible_text:
        return columns
    return [[visible_text(text) for text in column] for column in columns]


def _as_the_models_texts(texts: Texts, spec: Spec) -> Texts:
    if spec.join and len(texts) > 1:
        texts = [list(map(joined, zip(*texts, strict=True)))]
    if spec.text and len(texts) != len(spec.text):
        wanted = "two texts" if len(spec.text) == 2 else "one text"
        raise UserError(f"The model was trained for {spec.purpose}. Give {wanted} a row.")
    return texts


class Predictor:
    """Loads `model` (NAME, NAME@3, NAME@latest, a folder or a hub id) once, to predict with."""

    def __init__(
        self,
        model: str | Path,
        *,
        device: str = "auto",
        trust_remote_code: bool = False,
        revision: str | None = None,
    ) -> None:
        self._registry = Registry()
        self._place = locate(self._registry, model) if isinstance(model, str) else model
        self._model = load_classifier(
            self._registry, self._place, device, trust_remote_code, revision
        )
        self._lock = threading.Lock()  # a pass reads the model's features through a shared hook

    def predict(
        self,
        texts: str | Sequence[str],
        pairs: str | Sequence[str] | None = None,
        *,
        explain: bool = False,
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
            return predict(self._model, columns, explain, self._labelled if explain else None)

    @cached_property
    def _labelled(self) -> Labelled | None:
        return Labelled.of(self._registry, self._place)


def load_classifier(
    registry: Registry,
    place: Version | Path | str,
    device: str = "auto",
    trust_remote_code: bool = False,
    revision: str | None = None,
) -> Model:
    """`place` is what `locate` gives, and `revision` is for one on the hub."""
    folder = fetched(registry, place, trust_remote_code, revision)
    found = load(folder, device, trust_remote_code)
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
    label = pa.list_(pa.string()) if spec.task == "multilabel" else pa.string()
    word = [("text", pa.string()), ("weight", pa.float64())]
    sides = [(name, pa.string()) for name in ("text", "text_pair")[: len(spec.text) or 1]]
    types = {
        "confident": pa.bool_(),
        "label": pa.string(),
        "labels": pa.list_(pa.string()),
        "score": pa.float64(),
        "scores": pa.struct([(label, pa.float64()) for label in spec.labels]),
        "value": pa.float64(),
        "words": pa.list_(pa.struct(word + [("label", pa.string())] * (spec.task == "multilabel"))),
        "similar": pa.list_(pa.struct([*sides, ("label", label if spec.labels else pa.float64())])),
    }
    columns = {k: pa.array([a[k] for a in answers], types[k]) for k in answers[0] if k in types}
    columns["empty"] = pa.array(["empty" in answer for answer in answers])
    columns["cut_tokens"] = pa.array([answer.get("cut_tokens", 0) for answer in answers])
    if spec.task == "multilabel":
        marks = [
            None if given is None else {name: int(name in given) for name in spec.labels}
            for given in (answer["labels"] for answer in answers)
        ]
        columns["has"] = pa.array(marks, pa.struct([(name, pa.int64()) for name in spec.labels]))
    return pa.table({f"predicted_{key}": column for key, column in columns.items()})
