"""Answers as the columns of a file."""

from typing import Any

import pyarrow as pa

from finetide.inference.predicting import Answer
from finetide.spec import Spec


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
    if spec.levels:
        names = [_by_level(answer["levels"], spec.levels) for answer in answers]
        columns["level"] = pa.array(names, pa.struct([(name, pa.string()) for name in spec.levels]))
    columns["version"] = pa.array([answer["version"] for answer in answers], pa.int64())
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
        "answered_by": pa.string(),
        "confident": pa.bool_(),
        "confident_label": pa.string(),
        "label": pa.string(),
        "levels": pa.list_(pa.struct({"label": pa.string(), "score": pa.float64()})),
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


def _by_level(levels: list[dict[str, Any]] | None, names: list[str]) -> dict[str, str] | None:
    """A path's parts under the names of their levels, or None for an empty row."""
    if levels is None:
        return None
    return {name: level["label"] for name, level in zip(names, levels, strict=False)}
