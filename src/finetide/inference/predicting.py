"""A classifier's or a regressor's answers, as the commands, the server and Python give them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from finetide.data.beside import Cells, Columns, column_values
from finetide.data.markup import visible_text
from finetide.data.texts import Texts, is_empty, joined
from finetide.errors import UserError
from finetide.evaluation.levels import level_scores, sure_paths
from finetide.evaluation.scores import Array, answers_of, familiar_confidence, marks_of
from finetide.inference.words import weighty_words
from finetide.models.model import Model, Outputs, load
from finetide.registry.catalog import Catalog
from finetide.registry.entries import Version
from finetide.registry.locate import fetch_folder
from finetide.spec import PATH_SEPARATOR, Spec
from finetide.system.text import listed, quoted

if TYPE_CHECKING:
    from finetide.inference.similar import LabelledRows

Answer = dict[str, Any]  # as in `predict --json`
COUNTED_CHARACTERS = 100_000  # of one text; the tokens of the rest are estimated


def load_classifier(
    registry: Catalog,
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
    if isinstance(place, Version):
        model.spec = replace(model.spec, version=place.version)
    return model


def predict(
    model: Model,
    texts: Texts,
    cells: Cells | None = None,
    *,
    explain: bool = False,
    labelled: "LabelledRows | None" = None,
) -> list[Answer]:
    """One answer for each row. A model of joined columns takes them apart, or as one text.

    `cells` are the columns beside the text, if the model has any.
    An explanation quotes similar rows from `labelled`, if that is given.
    """
    if not texts[0]:
        return []
    spec = model.spec
    parts = _visible(texts, spec)
    model_texts = _as_model_columns(parts, spec)
    columns = model_columns(cells, spec)
    outputs = model.outputs(model_texts, columns)

    answers = _plain_answers(outputs.scores, spec)
    _add_confidence(answers, outputs, parts, spec)
    if explain:
        _add_explanations(answers, model, model_texts, columns, outputs, labelled)

    for answer, *row in zip(answers, *model_texts, strict=True):
        if is_empty(row):
            _mark_empty(answer)
            continue
        cut = cut_tokens(model, row)
        if cut:
            answer["cut_tokens"] = cut
    return [answer | {"version": spec.version} for answer in answers]


def model_columns(cells: Cells | None, spec: Spec) -> Columns | None:
    """What the model reads of the cells beside the text. A column that they lack is refused."""
    cells = cells or {}
    missing = [name for name in spec.columns or () if name not in cells]
    if missing:
        raise UserError(
            f"The model reads {listed(map(quoted, missing))} beside the text. "
            "Give it a table or records that have those too. A value may be missing."
        )
    return column_values(cells, spec)


def missing_cells(spec: Spec, rows: int) -> Cells:
    """Cells for so many rows, of which nothing is known but the text."""
    return {name: [None] * rows for name in spec.columns or ()}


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

    if spec.levels:
        for answer, levels in zip(answers, _levels(scores, decisions, spec), strict=True):
            answer["levels"] = levels
    return answers


def _levels(scores: Array, decisions: list[int], spec: Spec) -> list[list[dict[str, Any]]]:
    """Each level's name in a row's path, with the score of the path down to it."""
    paths = spec.paths
    by_level = level_scores(scores, np.array(decisions), spec).tolist()
    levels = []
    for decision, row_scores in zip(decisions, by_level, strict=True):
        named = zip(paths[decision], row_scores, strict=False)  # a path may end early
        levels.append([{"label": name, "score": score} for name, score in named])
    return levels


def _add_confidence(answers: list[Answer], outputs: Outputs, parts: Texts, spec: Spec) -> None:
    """Add `confident` and `confident_label`, each if the spec has its threshold."""
    scores = outputs.scores
    are_whole = [_has_usual_columns(row, spec) for row in zip(*parts, strict=True)]
    if spec.min_confidence is not None:
        confidences = familiar_confidence(scores, outputs.distances, spec).tolist()
        for answer, confidence, is_whole in zip(answers, confidences, are_whole, strict=True):
            answer["confident"] = is_whole and confidence > spec.min_confidence

    if spec.min_path_confidence is not None:
        paths = sure_paths(scores, answers_of(scores, spec), outputs.distances, spec)
        for answer, path, is_whole in zip(answers, paths, are_whole, strict=True):
            answer["confident_label"] = path if is_whole else None


def with_label(answer: Answer, label: str, spec: Spec) -> Answer:
    """An answer with someone else's label, and the scores that the model gives to that one."""
    changed = answer | {"label": label, "score": answer["scores"][label]}
    if spec.levels:
        scores = np.array([list(answer["scores"].values())])
        [changed["levels"]] = _levels(scores, [spec.labels.index(label)], spec)

    sure_path = answer.get("confident_label")
    if sure_path and not (label + PATH_SEPARATOR).startswith(sure_path + PATH_SEPARATOR):
        changed["confident_label"] = None
    return changed


def _has_usual_columns(cells: Sequence[str], spec: Spec) -> bool:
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
    columns: Columns | None,
    outputs: Outputs,
    labelled: "LabelledRows | None",
) -> None:
    words = weighty_words(model, texts, _labels_to_explain(outputs.scores, model.spec), columns)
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
