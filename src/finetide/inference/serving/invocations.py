"""The request and answer formats of MLflow's scoring server, for clients that were made for it."""

import csv
import io
import json
from typing import Any

from finetide.errors import UserError
from finetide.inference.predicting import Answer
from finetide.spec import Spec

FORMS = ("dataframe_records", "dataframe_split", "instances", "inputs")
_COLUMNS = {"texts": "text", "pairs": "text_pair"}


def as_request(body: bytes, content_type: str, spec: Spec) -> dict[str, Any]:
    """In the terms of /predict, which checks the cells."""
    try:
        if content_type.startswith("text/csv"):
            rows: Any = _csv_rows(body.decode("utf-8-sig"))
        else:
            rows = _rows_in(json.loads(body))
        rows = [row if isinstance(row, dict) else {"text": row} for row in rows]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise UserError(
            f"Send JSON with exactly one of {', '.join(FORMS)}, or text/csv in UTF-8. "
            "The columns are text, and for pairs text_pair."
        ) from None
    given = {column for row in rows for column in row}
    # One of the joined columns may itself be named text.
    if rows and ("text" not in given or given & (set(spec.join or ()) - {"text"})):
        return {"rows": rows}  # under the model's own names, perhaps
    return {
        field: [row.get(column) for row in rows]
        for field, column in _COLUMNS.items()
        if field == "texts" or any(column in row for row in rows)
    }


def _csv_rows(text: str) -> list[dict[str, str]]:
    csv.field_size_limit(2**31 - 1)  # the body's own limit is the one that counts
    reader = csv.reader(io.StringIO(text, newline=""), strict=True)
    try:
        names = next(lines := filter(None, reader), [])
        return [dict(zip(names, cells, strict=True)) for cells in lines]
    except (csv.Error, ValueError) as error:
        fault = "a stray quote" if isinstance(error, csv.Error) else "not one cell for each column"
        raise UserError(
            f"By line {reader.line_num}, the CSV has {fault}. Put quotes around a text that has "
            "commas, quotes or line breaks, and double the quotes inside it."
        ) from None


def _rows_in(document: Any) -> list[Any]:
    [form] = [name for name in FORMS if name in document]
    given = document[form]
    if form == "dataframe_split":
        names = given.get("columns") if isinstance(given, dict) else None
        return [
            dict(zip(names, row, strict=True))
            if names
            else dict(zip(_COLUMNS.values(), row if isinstance(row, list) else [row], strict=False))
            for row in given["data"]
        ]
    if isinstance(given, dict) and all(isinstance(cells, list) for cells in given.values()):
        return [dict(zip(given, row, strict=True)) for row in zip(*given.values(), strict=True)]
    return given if isinstance(given, list) else [given]


def as_mlflow_answers(answer: Answer, spec: Spec) -> Answer:
    """With the fields that MLflow gives for the task, beside our own."""
    if spec.task == "regression":
        label = None if "empty" in answer else spec.label or "LABEL_0"
        return {"label": label, "score": answer["value"]} | answer
    if spec.is_single_label:
        return answer
    if "empty" in answer:
        return {str(n): None for n in range(len(spec.labels))} | answer
    ranked = sorted(answer["scores"].items(), key=lambda one: -one[1])
    return {str(n): {"label": name, "score": p} for n, (name, p) in enumerate(ranked)} | answer
