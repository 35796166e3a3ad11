"""What a request may hold and what its reply does: the server's own format, and MLflow's."""

import csv
import io
import json
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from finetide.data.beside import Cells
from finetide.data.texts import TEXT_FIELDS, Texts
from finetide.errors import UserError
from finetide.inference.predicting import Answer, model_columns
from finetide.inference.records import row_fields, text_fields
from finetide.spec import Spec
from finetide.system.text import listed, quoted

MAX_MEGABYTES = 2  # of a request's body
MAX_BYTES = MAX_MEGABYTES * 2**20
MAX_ROWS = 1000  # in a request
MLFLOW_FORMS = ("dataframe_records", "dataframe_split", "instances", "inputs")

# Any constraint makes pydantic refuse half a surrogate pair, which no tokenizer can take.
RequestText = Annotated[str, Field(max_length=MAX_BYTES)]
_CELL = TypeAdapter[str | None](RequestText | None)


# These two have no docstring, as it would become a part of the API's description.
class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"texts": ["Hi"]}]})

    texts: list[RequestText] | None = Field(
        None, max_length=MAX_ROWS, description="One for each row."
    )
    pairs: list[RequestText] | None = Field(
        None, max_length=MAX_ROWS, description="Only for pairs."
    )
    columns: dict[str, list[Any]] | None = Field(
        None, description="Beside `texts`: for each of the `columns` of /health, a list of values."
    )
    rows: list[dict[str, Any]] | None = Field(
        None, max_length=MAX_ROWS, description="In place of texts: with the `fields` of /health."
    )
    explain: bool = Field(False, description="Adds `words` and `similar` to each prediction.")


class Reply(BaseModel):
    name: str = Field(description="The model's.")
    version: int | None = Field(
        description="The one that answered; null for a model from elsewhere."
    )
    predictions: list[dict[str, Any]] = Field(description="The rows of `finetide predict --json`.")


def description(spec: Spec) -> dict[str, Any]:
    """What a client has to know of the model, for /health."""
    return {"pairs": spec.is_pair, "fields": row_fields(spec), "columns": spec.columns or {}}


def question_texts(question: Question, spec: Spec) -> Texts:
    """The question's columns of texts, if they are of the kind that the model takes."""
    texts = question.texts
    pairs = question.pairs
    if question.rows is not None and texts is None and pairs is None:
        return [_text_column(question.rows, field, spec) for field in text_fields(spec)]
    if texts is None or question.rows is not None:
        raise UserError("Give either `texts`, as a list of strings, or `rows`.")
    if pairs is not None and len(pairs) != len(texts):
        raise UserError(f"There are {len(texts)} texts but {len(pairs)} pairs. Give one for each.")

    columns = [texts] if pairs is None else [texts, pairs]
    if texts and spec.text and len(columns) != len(spec.text):
        remedy = "Give the second texts as `pairs`" if pairs is None else "Leave `pairs` out"
        raise UserError(f"The model was trained for {spec.purpose}. {remedy}.")
    return columns


def question_cells(question: Question, spec: Spec) -> Cells:
    """The cells of the model's columns beside the text. `question_texts` comes first."""
    names = list(spec.columns or ())
    if question.rows is None:
        cells = {name: _listed_column(question, name, names) for name in names}
    elif question.columns is None:
        cells = {name: _column(question.rows, name, spec) for name in names}
    else:
        raise UserError("`columns` goes with `texts`. With `rows`, put the values in each row.")

    for name, column in cells.items():
        for number, cell in enumerate(column):
            if not _is_plain(cell):
                raise UserError(
                    f"{quoted(name)} of row {number} must be a number, a string of valid Unicode, "
                    "true, false or null."
                )
    model_columns(cells, spec)  # so that a bad value is refused before the request waits
    return cells


def _listed_column(question: Question, name: str, names: list[str]) -> list[Any]:
    rows = len(question.texts or ())
    given = question.columns or {}
    if rows and name not in given:
        raise UserError(
            f"The model reads {listed(map(quoted, names))} beside the text, and {quoted(name)} is "
            "not given. Send `rows` with the `fields` of /health. A value may be null."
        )
    column = given.get(name, [])
    if len(column) != rows:
        raise UserError(
            f"There are {rows} texts but {len(column)} values of {quoted(name)}. Give one for each."
        )
    return column


def _column(rows: list[dict[str, Any]], field: str, spec: Spec) -> list[Any]:
    """Every row must have the field, so that a misspelt one is not taken for a blank."""
    for number, row in enumerate(rows):
        if field not in row:
            wanted = ", ".join(map(quoted, row_fields(spec)))
            raise UserError(f"rows[{number}] has no {quoted(field)}. Give each row {wanted}.")
    return [row[field] for row in rows]


def _text_column(rows: list[dict[str, Any]], field: str, spec: Spec) -> list[str]:
    cells = _column(rows, field, spec)
    for number, cell in enumerate(cells):
        if not _is_text(cell):
            place = f"rows[{number}][{quoted(field)}]"
            raise UserError(f"{place} must be a string of valid Unicode, or null.")
    return [cell or "" for cell in cells]


def _is_text(cell: Any) -> bool:
    try:
        _CELL.validate_python(cell)
    except ValidationError:
        return False
    return True


def _is_plain(cell: Any) -> bool:
    return isinstance(cell, int | float) or _is_text(cell)


def problem_in_words(problem: Any) -> str:
    """One of pydantic's errors in a question, as a sentence that does not repeat the request."""
    location = problem["loc"]
    if location[:1] == ("body",):  # FastAPI puts that before the field
        location = location[1:]
    if problem["type"] == "json_invalid" or not location:
        return 'Send JSON such as {"texts": ["Some text."]}, with Content-Type: application/json.'

    field = location[0]
    if problem["type"] == "extra_forbidden":
        escaped = ascii(quoted(field))[1:-1]  # it may hold half a surrogate pair
        fields = "`texts`, `pairs`, `columns`, `rows` and `explain`"
        return f"{escaped} is not a field: there are {fields}."
    if field == "columns":
        return "`columns` must be an object with a list for each column."
    if field == "rows":
        return "`rows` must be a list of objects."
    if field == "explain":
        return "`explain` must be true or false."
    if len(location) == 1:
        return f"`{field}` must be a list of strings."
    return f"{field}[{location[1]}] must be a string of valid Unicode."


def mlflow_question(body: bytes, content_type: str, spec: Spec) -> Question:
    """A request that was made for MLflow's scoring server, as a question of ours."""
    rows = _mlflow_rows(body, content_type)
    columns = {column for row in rows for column in row}
    # One of the joined columns may itself be named text, and so may one beside the text.
    other_joined_columns = set(spec.join or ()) - {"text"}
    beside = spec.columns or {}

    fields: dict[str, Any]
    if rows and ("text" not in columns or "text" in beside or columns & other_joined_columns):
        fields = {"rows": rows}  # they may have the model's own names
    else:
        fields = {"texts": [row.get("text") for row in rows]}
        if "text_pair" in columns:
            fields["pairs"] = [row.get("text_pair") for row in rows]
        fields["columns"] = {name: _column(rows, name, spec) for name in beside}
    return Question(**fields)


def _mlflow_rows(body: bytes, content_type: str) -> list[dict[str, Any]]:
    try:
        if content_type.startswith("text/csv"):
            return _csv_rows(body.decode("utf-8-sig"))
        rows = _json_rows(json.loads(body))
    except (ValueError, TypeError, KeyError, RecursionError):
        raise UserError(
            f"Send JSON with exactly one of {', '.join(MLFLOW_FORMS)}, or text/csv in UTF-8. "
            "The columns are text, and for pairs text_pair."
        ) from None
    return [row if isinstance(row, dict) else {"text": row} for row in rows]


def _csv_rows(text: str) -> list[dict[str, str]]:
    csv.field_size_limit(2**31 - 1)  # the body's own limit is the one that counts
    reader = csv.reader(io.StringIO(text, newline=""), strict=True)
    lines = (cells for cells in reader if cells)
    try:
        header = next(lines, [])
        return [dict(zip(header, cells, strict=True)) for cells in lines]
    except (csv.Error, ValueError) as error:
        fault = "a stray quote" if isinstance(error, csv.Error) else "not one cell for each column"
        raise UserError(
            f"By line {reader.line_num}, the CSV has {fault}. Put quotes around a text that has "
            "commas, quotes or line breaks, and double the quotes inside it."
        ) from None


def _json_rows(document: Any) -> list[Any]:
    """Each row as an object or a bare text. A document of no known form makes it raise."""
    [form] = [name for name in MLFLOW_FORMS if name in document]
    content = document[form]
    if form == "dataframe_split":
        return [_split_row(cells, content.get("columns")) for cells in content["data"]]
    if isinstance(content, list):
        return content
    if isinstance(content, dict) and all(isinstance(cells, list) for cells in content.values()):
        rows = zip(*content.values(), strict=True)
        return [dict(zip(content, cells, strict=True)) for cells in rows]
    return [content]


def _split_row(cells: Any, columns: list[str] | None) -> dict[str, Any]:
    if columns:
        return dict(zip(columns, cells, strict=True))
    if isinstance(cells, list):
        return dict(zip(TEXT_FIELDS, cells, strict=False))
    return {"text": cells}


def mlflow_answer(answer: Answer, spec: Spec) -> Answer:
    """An answer with the fields that MLflow gives for its task, beside our own."""
    if spec.is_single_label:
        return answer
    if spec.task == "regression":
        label = None if "empty" in answer else spec.label or "LABEL_0"
        return {"label": label, "score": answer["value"]} | answer

    # For several labels, MLflow has a field for each rank.
    if "empty" in answer:
        return {str(rank): None for rank in range(len(spec.labels))} | answer
    scores = answer["scores"]
    ranked = enumerate(sorted(scores, key=scores.get, reverse=True))
    return {str(rank): {"label": name, "score": scores[name]} for rank, name in ranked} | answer
