"""A classifier's or a regressor's answers, as the commands, the server and Python give them."""

import threading
from collections.abc import Mapping, Sequence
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
from finetide.inference.similar import LabelledRows
from finetide.inference.words import weighty_words
from finetide.models.model import Model, Outputs, load
from finetide.registry.locate import fetch_folder, locate
from finetide.registry.versions import Registry, Version
from finetide.spec import Spec

Answer = dict[str, Any]  # as in `predict --json`
COUNTED_CHARACTERS = 100_000  # of one text; the tokens of the rest are estimated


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
        arguments = [texts] if pairs is None else [texts, pairs]
        columns = [_as_column(argument) for argument in arguments]
        if len(columns[0]) != len(columns[-1]):
            raise UserError(
                f"There are {len(columns[0])} texts but {len(columns[1])} pairs. Give one for each."
            )
        with self._lock:
            labelled = self._labelled if explain else None
            return predict(self._model, columns, explain, labelled)

    @cached_property
    def _labelled(self) -> LabelledRows | None:
        return LabelledRows.of(self._registry, self._place)


def _as_column(texts: str | Sequence[str]) -> list[str]:
    if isinstance(texts, str):
        return [texts]
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):  # iterating would give the names
        raise UserError("Give a table's column of texts, as in predict(table['text']).")
    column = list(texts)
    if not all(isinstance(text, str) for text in column):
        raise UserError("Every text must be a string. Replace or drop the missing values.")
    return column


def load_classifier(
    registry: Registry,
    place: Version | Path | str,
    device: str = "auto",
    trust_remote_code: bool = False,
    revision: str | None = None,
) -> Model:
    """The trained model at a place that `locate` gave. `revision` is for one on the hub."""
    folder = fetch_folder(registry, place, trust_remote_code, revision)
    model = load(folder, device, trust_remote_code)
    if model.spec.task == "mlm":
        raise UserError(
            "The model is not a trained classifier. Choose one that is, "
            "or train it by giving it as --model to `finetide run SOURCE`."
        )
    return model


def predict(
    model: Model, texts: Texts, explain: bool = False, labelled: LabelledRows | None = None
) -> list[Answer]:
    """One answer for each row. A model of joined columns takes them apart, or as one text.

    An explanation quotes similar rows from `labelled`, if that is given.
    """
    if not texts[0]:
        return []
    spec = model.spec
    columns = _visible(texts, spec)
    model_texts = _as_model_columns(columns, spec)
    outputs = model.outputs(model_texts)

    answers = _plain_answers(outputs.scores, spec)
    if spec.min_confidence is not None:
        confidences = familiar_confidence(outputs.scores, outputs.distances, spec).tolist()
        for answer, confidence, *cells in zip(answers, confidences, *columns, strict=True):
            is_sure = confidence > spec.min_confidence
            answer["confident"] = is_sure and _has_usual_columns(cells, spec)
    if explain:
        _add_explanations(answers, model, model_texts, outputs, labelled)

    for answer, *row in zip(answers, *model_texts, strict=True):
        if is_empty(row):
            _mark_empty(answer)
            continue
        cut = cut_tokens(model, row)
        if cut:
            answer["cut_tokens"] = cut
    return answers


def model_input(texts: Texts, spec: Spec) -> Texts:
    """What the model reads of a user's columns. Too many or too few of them are refused."""
    return _as_model_columns(_visible(texts, spec), spec)


def _visible(columns: Texts, spec: Spec) -> Texts:
    """The columns without their HTML, if the model learned from texts without it."""
    if not spec.visible_text:
        return columns
    return [list(map(visible_text, column)) for column in columns]


def _as_model_columns(columns: Texts, spec: Spec) -> Texts:
    """As many columns as the model takes: joined into one, if it learned from joined ones."""
    if spec.join and len(columns) > 1:
        columns = [[joined(cells) for cells in zip(*columns, strict=True)]]
    if spec.text and len(columns) != len(spec.text):
        wanted = "two texts" if spec.is_pair else "one text"
        raise UserError(f"The model was trained for {spec.purpose}. Give {wanted} a row.")
    return columns


def _plain_answers(scores: Array, spec: Spec) -> list[Answer]:
    """Each row's value, label or labels, with its scores."""
    decisions = answers_of(scores, spec).tolist()
    if spec.task == "regression":
        return [{"value": value} for value in decisions]

    answers: list[Answer] = []
    for row_scores, decision in zip(scores.tolist(), decisions, strict=True):
        by_label = dict(zip(spec.labels, row_scores, strict=True))
        if spec.is_single_label:
            label = spec.labels[decision]
            answers.append({"label": label, "score": row_scores[decision], "scores": by_label})
        else:
            answers.append({"labels": list(compress(spec.labels, decision)), "scores": by_label})
    return answers


def _has_usual_columns(cells: list[str], spec: Spec) -> bool:
    """Whether a row has the joined columns that nearly all training rows had."""
    if not spec.join or not spec.usual_columns:
        return True
    if len(cells) != len(spec.join):  # joined by the caller, with a line for each at least
        lines = joined(cells).strip().splitlines()
        return len(lines) >= len(spec.usual_columns)
    by_name = dict(zip(spec.join, cells, strict=True))
    return all(by_name[name].strip() for name in spec.usual_columns)


def _add_explanations(
    answers: list[Answer],
    model: Model,
    texts: Texts,
    outputs: Outputs,
    labelled: LabelledRows | None,
) -> None:
    words = weighty_words(model, texts, _labels_to_explain(outputs.scores, model.spec))
    similar = labelled.nearest(texts, outputs.features, model.spec) if labelled else None
    for index, answer in enumerate(answers):
        answer["words"] = words[index]
        answer["similar"] = similar[index] if similar else []


def _labels_to_explain(scores: Array, spec: Spec) -> Array:
    """A mask of each row's predicted labels. If it has none, the likeliest stands in."""
    marks = marks_of(answers_of(scores, spec), spec)
    if spec.task == "multilabel":
        unlabelled = np.flatnonzero(~marks.any(1))
        marks[unlabelled, scores[unlabelled].argmax(1)] = True
    return marks


def _mark_empty(answer: Answer) -> None:
    """Leave an answer its fields, with no label, value or score in them."""
    blanks = {"confident": False, "words": [], "similar": []}
    for field in answer:
        answer[field] = blanks.get(field)
    answer["empty"] = True


def cut_tokens(model: Model, row: Sequence[str]) -> int:
    """How many of a row's tokens the model does not read."""
    counted = [text[:COUNTED_CHARACTERS] for text in row]
    counted_tokens, limit = model.tokens(counted)
    all_tokens = counted_tokens * sum(map(len, row)) // sum(map(len, counted))
    return max(all_tokens - limit, 0)


def prediction_table(answers: list[Answer], spec: Spec) -> pa.Table:
    """The answers as columns. Their names have a prefix, as the input often has a `label` too."""
    types = _field_types(spec)
    columns = {}
    for field in answers[0]:
        if field in types:
            columns[field] = pa.array([answer[field] for answer in answers], types[field])

    columns["empty"] = pa.array(["empty" in answer for answer in answers])
    columns["cut_tokens"] = pa.array([answer.get("cut_tokens", 0) for answer in answers])
    if spec.task == "multilabel":
        indicators = [_indicators(answer["labels"], spec) for answer in answers]
        columns["has"] = pa.array(indicators, _by_label(pa.int64(), spec))
    return pa.table({f"predicted_{field}": column for field, column in columns.items()})


def _field_types(spec: Spec) -> dict[str, pa.DataType]:
    """Each field's type, which could not be inferred from a chunk of empty rows."""
    word = {"text": pa.string(), "weight": pa.float64()}
    similar_row = {"text": pa.string()}
    if spec.is_pair:
        similar_row["text_pair"] = pa.string()

    if spec.task == "multilabel":
        word["label"] = pa.string()
        similar_row["label"] = pa.list_(pa.string())
    else:
        similar_row["label"] = pa.string() if spec.labels else pa.float64()

    return {
        "confident": pa.bool_(),
        "label": pa.string(),
        "labels": pa.list_(pa.string()),
        "score": pa.float64(),
        "scores": _by_label(pa.float64(), spec),
        "value": pa.float64(),
        "words": pa.list_(pa.struct(word)),
        "similar": pa.list_(pa.struct(similar_row)),
    }


def _by_label(value_type: pa.DataType, spec: Spec) -> pa.DataType:
    return pa.struct([(label, value_type) for label in spec.labels])


def _indicators(labels: list[str] | None, spec: Spec) -> dict[str, int] | None:
    """1 or 0 for each of the model's labels, or None for an empty row."""
    if labels is None:
        return None
    return {label: int(label in labels) for label in spec.labels}
