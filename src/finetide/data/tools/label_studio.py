"""Label Studio: JSON has a record for each task; JSON-MIN and CSV have one for each annotation."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.readers import names
from finetide.data.readers.lists import cell_of, literal
from finetide.data.readers.nested import lists_at, values
from finetide.data.readers.table import Table
from finetide.data.tools.export import EMPTY, JOINED, SKIPPED, Annotation, ToolExport, questions_in
from finetide.errors import UserError

NAME = "Label Studio"

_KINDS = "choices|taxonomy|rating|number"
_BY_POSITION = re.compile(rf"(annotations\.\d+\.result\.\d+)\.value\.({_KINDS})")
_SPREAD = re.compile(rf"(.+?)\.(choices|\d+\.({_KINDS})(\.\d+)?)")
_IN_A_CELL = rf"""^\[?\{{["']({_KINDS})["']:"""
_OWN = ["annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement"]


def read(table: Table, data: DataConfig) -> ToolExport | None:
    return read_tasks(table) or _read_short_form(table, data)


def read_tasks(table: Table) -> ToolExport | None:
    """The full JSON export, if the table is one."""
    top_keys = {name.partition(".")[0] for name in table.columns}
    has_fields = any(name.startswith("data.") for name in table.columns)
    if not has_fields or not top_keys & {"annotations", "completions", "predictions"}:
        return None

    key = "completions" if "completions" in top_keys else "annotations"  # its name before version 1
    annotations = _task_annotations(lists_at(table, key))
    own_columns = [name for name in table.columns if not name.startswith("data.")]
    return ToolExport(NAME, table, annotations, own_columns, _aliases(table))


def _task_annotations(tasks: list[list[Any]]) -> list[Annotation]:
    annotations = []
    submissions = []
    for row, items in enumerate(tasks):
        attempts = [item for item in items if isinstance(item, dict)]
        counting = _valid_attempts(attempts)
        if attempts and not counting:
            annotations.append(Annotation(row, None, refusal=SKIPPED))
        for attempt in counting:
            answers = _answers(attempt)
            submissions.append((row, answers))
            for question, labels in answers.items():
                annotations.append(Annotation(row, question, cell_of(labels)))

    # A question that was left blank is not in the results at all.
    questions = questions_in(annotations)
    for row, answers in submissions:
        annotations += [Annotation(row, name, EMPTY) for name in questions if name not in answers]
    return annotations


def _valid_attempts(attempts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The annotations of a task that were submitted, or only its ground truth if it has any."""
    submitted = [
        attempt for attempt in attempts if not _has_flag(attempt, "was_cancelled", "skipped")
    ]
    return [attempt for attempt in submitted if _has_flag(attempt, "ground_truth")] or submitted


def _answers(attempt: dict[str, Any]) -> dict[str, list[str]]:
    """The labels in an annotation's results, by question."""
    answers: dict[str, list[str]] = defaultdict(list)
    for result in attempt.get("result") or ():
        labels = _labels(result.get("value")) if isinstance(result, dict) else []
        if labels:
            answers[str(result.get("from_name") or "label")] += labels
    return answers


def _aliases(table: Table) -> dict[str, set[str]]:
    """The questions whose answers a column like `annotations.0.result.0.value.choices` holds."""
    aliases = {}
    for match in filter(None, map(_BY_POSITION.fullmatch, table.columns)):
        name = match.string
        results = zip(values(table, f"{match[1]}.from_name"), values(table, name), strict=True)
        aliases[name] = {str(asked or "label") for asked, value in results if value is not None}
    return aliases


def _has_flag(annotation: dict[str, Any], *keys: str) -> bool:
    return any(str(annotation.get(key)).lower() in ("true", "1") for key in keys)


def _labels(value: Any) -> list[str]:
    """The labels in a result's value, or in a list of values."""
    if isinstance(value, str):
        return [value]
    if isinstance(value, list):
        return [label for item in value for label in _labels(item)]
    if not isinstance(value, dict) or value.get("start") is not None:  # a span is not the text
        return []

    choices = value.get("choices") or []
    if isinstance(choices, str):
        choices = [choices]
    labels = list(map(_joined_path, [*choices, *(value.get("taxonomy") or ())]))
    numbers = (value.get("rating"), value.get("number"))
    return labels + [str(number) for number in numbers if number is not None]


def _joined_path(path: Any) -> str:
    return " > ".join(map(str, path)) if isinstance(path, list) else str(path)


def with_plain_answers(table: Table) -> Table:
    """The table with a list of labels for each answer that a short form writes as an object."""
    questions = _questions_with_values(table)
    if not questions:
        return table
    cells = dict(table.columns)
    for question in questions:
        cells[question] = pa.array(list(_plain_answers(table, question)), pa.string())
    kept = {name: column for name, column in cells.items() if not _SPREAD.fullmatch(name)}
    return replace(table, cells=pa.table(kept))


def _plain_answers(table: Table, question: str) -> Iterator[str | None]:
    """An answer is a list of objects, one object with choices, or a cell of its own."""
    forms = zip(
        lists_at(table, question),
        values(table, f"{question}.choices"),
        values(table, question),
        strict=True,
    )
    for objects, choices, cell in forms:
        if objects:
            labels = _labels(objects)
        elif choices:
            labels = _labels({"choices": choices})
        elif isinstance(cell, str) and re.match(_IN_A_CELL, cell):
            labels = _labels(literal(cell))
        else:
            labels = _labels(cell or None)
        yield cell_of(labels) if labels else None


def _questions_with_values(table: Table) -> list[str]:
    questions = []
    if "annotator" in table.columns:  # without one, any JSON may have a key like `choices`
        questions += [match[1] for match in map(_SPREAD.fullmatch, table.columns) if match]
    questions += [name for name, column in table.columns.items() if _holds_values(column)]
    return list(dict.fromkeys(questions))


def _holds_values(column: pa.ChunkedArray) -> bool:
    if not pa.types.is_string(column.type):
        return False
    return bool(pc.any(pc.match_substring_regex(column, _IN_A_CELL)).as_py())


def _read_short_form(table: Table, data: DataConfig) -> ToolExport | None:
    """JSON-MIN or CSV, if the table is either."""
    questions = _questions_with_values(table)
    if not questions and not {"annotator", "annotation_id"} <= set(table.columns):
        return None
    table = with_plain_answers(table)
    own_columns = [name for name in _OWN if name in table.columns]

    # A single choice looks like a task's own field here, so it is found as in any table.
    with suppress(UserError, ValueError):
        [label] = columns.choose_columns(replace(table, not_inferred=own_columns), data).label
        is_sure = data.label or names.leaf(label) in names.LABELS[0]
        questions = [label] if is_sure else list(dict.fromkeys([label, *questions]))
    return ToolExport(NAME, table, list(_short_form_annotations(table, questions)), own_columns)


def _short_form_annotations(table: Table, questions: list[str]) -> Iterator[Annotation]:
    """The last row of each task gets the annotations of all of its rows."""
    last_rows = _last_row_of_each_task(table)
    for row, last_row in enumerate(last_rows):
        if row != last_row:
            yield Annotation(row, None, refusal=JOINED)

    people = values(table, "annotator")
    for question in questions:
        cells = columns.as_text(table, question).to_pylist()
        for last_row, cell, person in zip(last_rows, cells, people, strict=True):
            answer = (cell or EMPTY).strip()
            if answer or person not in (None, ""):
                yield Annotation(last_row, question, answer)


def _last_row_of_each_task(table: Table) -> list[int]:
    """For each row, the last one that has the same task id."""
    if "annotator" not in table.columns:
        return list(range(table.cells.num_rows))
    task_ids = values(table, "id")
    last_rows = {task: row for row, task in enumerate(task_ids) if task not in (None, "")}
    return [last_rows.get(task, row) for row, task in enumerate(task_ids)]
