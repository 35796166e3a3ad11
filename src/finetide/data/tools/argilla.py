"""Argilla: people's responses, each with a status, beside a model's suggestions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.labels.spelling import label_parts
from finetide.data.readers.lists import cell_of
from finetide.data.readers.nested import lists_at, values
from finetide.data.readers.table import Table
from finetide.data.tools.export import Annotation, ToolExport, questions_in

_DRAFT = "the response was not submitted"
_REFUSALS = {"submitted": None, "validated": None, "discarded": "the annotator discarded the text"}
_FLAT = re.compile(r"(.+)\.responses(\..+)?")  # to_datasets, to_hub, and flattened lists
_NESTED = re.compile(r"responses\.(.+?)\.\d+\.value(\..+)?")  # to_json and to_disk
_FEEDBACK = re.compile(r"(.+)-suggestion-metadata(\..+)?")  # version 1
_OWN = re.compile(
    r"(_server_id|status|responses|suggestions|metadata|vectors|prediction|annotation|explanation)"
    r"([._]|$)|.+[.-](responses|suggestion)"
)
_TELLTALE = re.compile(
    r"^(_server_id|annotation_agent)$|\.responses\.(users|status)$|\.suggestion\.(score|agent)$"
    r"|^responses\..+\.user_id$|.-suggestion-metadata(\..+)?$"
)
_ANSWER_COLUMNS = ("{}.responses", "responses.{}.0.value", "{}.0.value")  # for a question


@dataclass(frozen=True)
class _Response:
    row: int
    question: str
    value: Any
    status: str | None


def read(table: Table, _: DataConfig) -> ToolExport | None:
    if not any(map(_TELLTALE.search, table.columns)):
        return None

    annotations = list(_annotations(table))
    questions = questions_in(annotations)
    own_columns = [
        name for name in table.columns if _OWN.match(name) or name.partition(".")[0] in questions
    ]
    aliases = {
        column.format(question): {question} for question in questions for column in _ANSWER_COLUMNS
    }
    return ToolExport("Argilla", table, annotations, own_columns, aliases)


def _annotations(table: Table) -> Iterator[Annotation]:
    record_statuses = values(table, "status")
    responses = chain(_flat_responses(table), _nested_responses(table), _old_responses(table))
    for response in responses:
        # Some forms give only the record's status, which is pending until enough were submitted.
        default = "draft" if record_statuses[response.row] == "pending" else "submitted"
        refusal = _REFUSALS.get(str(response.status or default).lower(), _DRAFT)
        if refusal:
            yield Annotation(response.row, response.question, refusal=refusal)
        elif response.value is not None:
            labels = response.value if isinstance(response.value, list) else [response.value]
            yield Annotation(response.row, response.question, cell_of(labels))


def _questions(table: Table, form: re.Pattern[str]) -> list[str]:
    return list(dict.fromkeys(match[1] for match in map(form.fullmatch, table.columns) if match))


def _flat_responses(table: Table) -> Iterator[_Response]:
    """Each question has a list of values, and beside it a list of statuses."""
    for question in _questions(table, _FLAT):
        statuses = lists_at(table, f"{question}.responses.status")
        for row, answers in enumerate(lists_at(table, f"{question}.responses")):
            for value, status in zip_longest(answers, statuses[row]):
                yield _Response(row, question, value, status)


def _nested_responses(table: Table) -> Iterator[_Response]:
    """Each question has a list of objects."""
    paths = [(question, f"responses.{question}") for question in _questions(table, _NESTED)]
    paths += [(question, question) for question in _questions(table, _FEEDBACK)]
    for question, path in paths:
        for row, responses in enumerate(lists_at(table, path)):
            for response in responses:
                if isinstance(response, dict):
                    yield _Response(row, question, response.get("value"), response.get("status"))


def _old_responses(table: Table) -> Iterator[_Response]:
    """The older records of Argilla's version 1 have one annotation each."""
    if not {"annotation", "annotation_agent"} <= set(table.columns):
        return
    cells = columns.as_text(table, "annotation").to_pylist()
    for row, (cell, status) in enumerate(zip(cells, values(table, "status"), strict=True)):
        if cell or status == "Discarded":
            yield _Response(row, "annotation", label_parts(cell or ""), status)
