"""Argilla: people's responses, each with a status, beside a model's suggestions."""

import re
from collections.abc import Iterator
from typing import Any

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.labels.lists import cell_of
from finetide.data.labels.spelling import label_parts
from finetide.data.readers.nested import lists_at, values
from finetide.data.readers.table import Table
from finetide.data.tools.export import Annotation, ToolExport

_DRAFT = "the response was not submitted"
_REFUSALS = {"submitted": None, "validated": None, "discarded": "the annotator discarded the text"}
_FLAT = re.compile(r"(.+)\.responses(\..+)?")  # to_datasets, to_hub, and flattened lists
_NESTED = re.compile(r"responses\.(.+?)\.\d+\.value(\..+)?")  # to_json and to_disk
_FEEDBACK = re.compile(r"(.+)-suggestion-metadata(\..+)?")  # version 1
_OWN = re.compile(
    r"(_server_id|status|responses|suggestions|metadata|vectors|prediction|annotation|explanation)"
    r"([._]|$)|.+[.-](responses|suggestion)"
)

Response = tuple[int, str, Any, Any]  # row, question, value, status


def read(table: Table, _: DataConfig) -> ToolExport | None:
    is_marked = "_server_id" in table.columns or any(
        re.search(
            r"\.responses\.(users|status)$|\.suggestion\.(score|agent)$|^responses\..+\.user_id$",
            name,
        )
        or name == "annotation_agent"
        or _FEEDBACK.fullmatch(name)
        for name in table.columns
    )
    if not is_marked:
        return None
    states = columns.as_text(table, "status").to_pylist() if "status" in table.columns else None
    answers = []
    for row, question, value, status in _responses(table):
        # Some forms give only the record's status, which is pending until enough were submitted.
        is_pending = states is not None and states[row] == "pending"
        status = str(status or ("draft" if is_pending else "submitted")).lower()
        if refusal := _REFUSALS.get(status, _DRAFT):
            answers.append(Annotation(row, question, refusal=refusal))
        elif value is not None:
            labels = value if isinstance(value, list) else [value]
            answers.append(Annotation(row, question, cell_of(labels)))
    questions = {one.question for one in answers if one.question}
    own = [n for n in table.columns if _OWN.match(n) or n.partition(".")[0] in questions]
    forms = ("{}.responses", "responses.{}.0.value", "{}.0.value")
    aliases = {form.format(question): {question} for question in questions for form in forms}
    return ToolExport("Argilla", table, answers, own, aliases)


def _responses(table: Table) -> Iterator[Response]:
    def questions(form: re.Pattern[str]) -> list[str]:
        return list(dict.fromkeys(m[1] for name in table.columns if (m := form.fullmatch(name))))

    for question in questions(_FLAT):
        statuses = lists_at(table, f"{question}.responses.status")
        for row, said in enumerate(lists_at(table, f"{question}.responses")):
            for at in range(max(len(said), len(statuses[row]))):
                value, status = (next(iter(one[at:]), None) for one in (said, statuses[row]))
                yield row, question, value, status
    for form, path in ((_NESTED, "responses.{}"), (_FEEDBACK, "{}")):
        for question in questions(form):
            for row, said in enumerate(lists_at(table, path.format(question))):
                for one in (one for one in said if isinstance(one, dict)):
                    yield row, question, one.get("value"), one.get("status")
    if {"annotation", "annotation_agent"} <= set(table.columns):  # version 1's older records
        cells = columns.as_text(table, "annotation").to_pylist()
        for row, (cell, status) in enumerate(zip(cells, values(table, "status"), strict=True)):
            if cell or status == "Discarded":
                yield row, "annotation", label_parts(cell or ""), status
