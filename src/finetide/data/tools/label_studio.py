"""Label Studio: JSON has a record for each task; JSON-MIN and CSV have one for each annotation."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.labels.lists import cell_of, literal
from finetide.data.readers import names
from finetide.data.readers.nested import lists_at, values
from finetide.data.readers.table import Table
from finetide.data.tools.export import EMPTY, JOINED, SKIPPED, Annotation, ToolExport
from finetide.errors import UserError

NAME = "Label Studio"
_KINDS = "choices|taxonomy|rating|number"
_BY_POSITION = re.compile(rf"(annotations\.\d+\.result\.\d+)\.value\.({_KINDS})")
_SPREAD = re.compile(rf"(.+?)\.(choices|\d+\.({_KINDS})(\.\d+)?)")
_IN_A_CELL = rf"""^\[?\{{["']({_KINDS})["']:"""
_OWN = ["annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement"]


def read(table: Table, data: DataConfig) -> ToolExport | None:
    return read_tasks(table) or _read_annotations(table, data)


def read_tasks(table: Table) -> ToolExport | None:
    tops = {name.partition(".")[0] for name in table.columns}
    has_fields = any(name.startswith("data.") for name in table.columns)
    if not has_fields or not tops & {"annotations", "completions", "predictions"}:
        return None
    answers, submitted = [], []
    key = "completions" if "completions" in tops else "annotations"  # its name before version 1
    for row, annotations in enumerate(lists_at(table, key)):
        given = [one for one in annotations if isinstance(one, dict)]
        done = [one for one in given if not _says(one, "was_cancelled", "skipped")]
        if given and not done:
            answers.append(Annotation(row, None, refusal=SKIPPED))
        for annotation in [one for one in done if _says(one, "ground_truth")] or done:
            said: dict[str, list[str]] = defaultdict(list)
            for result in annotation.get("result") or ():
                if isinstance(result, dict) and (labels := _labels(result.get("value"))):
                    said[str(result.get("from_name") or "label")] += labels
            answers += [Annotation(row, question, cell_of(said[question])) for question in said]
            submitted.append((row, said))
    asked = dict.fromkeys(one.question for one in answers if one.question)
    answers += [
        Annotation(row, q, EMPTY) for row, said in submitted for q in asked if q not in said
    ]
    aliases = {
        name: {
            str(question or "label")
            for question, value in zip(
                values(table, f"{found[1]}.from_name"), values(table, name), strict=True
            )
            if value is not None
        }
        for name in table.columns
        if (found := _BY_POSITION.fullmatch(name))
    }
    own = [name for name in table.columns if not name.startswith("data.")]
    return ToolExport(NAME, table, answers, own, aliases)


def _says(annotation: dict[str, Any], *keys: str) -> bool:
    return any(str(annotation.get(key)).lower() in ("true", "1") for key in keys)


def _labels(value: Any) -> list[str]:
    """Those of a result's value, or of a list of values. One about a span is not about the text."""
    if isinstance(value, list):
        return [label for item in value for label in _labels(item)]
    if not isinstance(value, dict) or value.get("start") is not None:
        return [value] if isinstance(value, str) else []
    choices = value.get("choices") or []
    paths = [*([choices] if isinstance(choices, str) else choices), *(value.get("taxonomy") or ())]
    labels = [" > ".join(map(str, path)) if isinstance(path, list) else str(path) for path in paths]
    return labels + [
        str(value[kind]) for kind in ("rating", "number") if value.get(kind) is not None
    ]


def with_plain_answers(table: Table) -> Table:
    """The short forms write one choice as it is, and any other answer as a value. Make lists."""
    cells = dict(table.columns)
    for question in (questions := _questions_with_values(table)):
        said = []
        for alone, choices, items in zip(
            values(table, question),
            values(table, f"{question}.choices"),
            lists_at(table, question),
            strict=True,
        ):
            if isinstance(alone, str) and re.match(_IN_A_CELL, alone):
                alone = literal(alone)
            labels = _labels(items or ({"choices": choices} if choices else alone or None))
            said.append(cell_of(labels) if labels else None)
        cells[question] = pa.array(said, pa.string())
    kept = {name: column for name, column in cells.items() if not _SPREAD.fullmatch(name)}
    return replace(table, cells=pa.table(kept)) if questions else table


def _questions_with_values(table: Table) -> list[str]:
    spread = [found[1] for name in table.columns if (found := _SPREAD.fullmatch(name))]
    in_cells = [name for name, column in table.columns.items() if _holds_values(column)]
    # Only with an annotator beside them, as any JSON may have a key like `choices`.
    return list(dict.fromkeys(spread * ("annotator" in table.columns) + in_cells))


def _holds_values(column: pa.ChunkedArray) -> bool:
    if not pa.types.is_string(column.type):
        return False
    return bool(pc.any(pc.match_substring_regex(column, _IN_A_CELL)).as_py())


def _read_annotations(table: Table, data: DataConfig) -> ToolExport | None:
    """A single choice looks like a task's own field here, so it is found as in any table."""
    plain = with_plain_answers(table)
    if plain is table and not {"annotator", "annotation_id"} <= set(table.columns):
        return None
    own = [name for name in _OWN if name in plain.columns]
    questions = _questions_with_values(table)
    with suppress(UserError, ValueError):
        [found] = columns.choose_columns(replace(plain, not_inferred=own), data).label
        is_sure = data.label or names.leaf(found) in names.LABELS[0]
        questions = [found] if is_sure else list(dict.fromkeys([found, *questions]))
    tasks = values(plain, "id") if "annotator" in own else [None] * plain.cells.num_rows
    last = {task: row for row, task in enumerate(tasks) if task not in (None, "")}
    homes = [last.get(task, row) for row, task in enumerate(tasks)]
    answers = [
        Annotation(row, None, refusal=JOINED) for row, home in enumerate(homes) if home != row
    ]
    people = values(plain, "annotator")
    for question in questions:
        cells = columns.as_text(plain, question).to_pylist()
        for home, cell, person in zip(homes, cells, people, strict=True):
            if (said := cell and cell.strip()) or person not in (None, ""):
                answers.append(Annotation(home, question, said or EMPTY))
    return ToolExport(NAME, plain, answers, own)
