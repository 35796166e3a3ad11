"""Label Studio: JSON has a record for each task; JSON-MIN and CSV have one for each annotation."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.lists import literal
from finetide.data.readers.table import Table
from finetide.data.tools.export import SKIPPED, Answer, Export, cell_of, is_true, lists_at, values
from finetide.errors import UserError

NAME = "Label Studio"
_KINDS = "choices|taxonomy|rating|number"
_BY_POSITION = re.compile(rf"(annotations\.\d+\.result\.\d+)\.value\.({_KINDS})")
_SPREAD = re.compile(rf"(.+?)\.(choices|\d+\.({_KINDS})(\.\d+)?)")
_IN_A_CELL = rf"""^\[?\{{["']({_KINDS})["']:"""
_OWN = ["annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement"]


def read(table: Table, data: DataConfig) -> Export | None:
    return read_tasks(table) or _read_annotations(table, data)


def read_tasks(table: Table) -> Export | None:
    tops = {name.partition(".")[0] for name in table.columns}
    has_fields = any(name.startswith("data.") for name in table.columns)
    if not has_fields or not tops & {"annotations", "completions", "predictions"}:
        return None
    answers = []
    key = "completions" if "completions" in tops else "annotations"  # its name before version 1
    for row, annotations in enumerate(lists_at(table, key)):
        given = [one for one in annotations if isinstance(one, dict)]
        done = [
            one
            for one in given
            if not any(map(is_true, map(one.get, ("was_cancelled", "skipped"))))
        ]
        if given and not done:
            answers.append(Answer(row, None, refusal=SKIPPED))
        for annotation in [one for one in done if is_true(one.get("ground_truth"))] or done:
            said = defaultdict(list)
            for result in annotation.get("result") or ():
                if isinstance(result, dict) and (labels := _labels(result.get("value"))):
                    said[str(result.get("from_name") or "label")] += labels
            answers += [Answer(row, question, cell_of(said[question])) for question in said]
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
    return Export(NAME, table, answers, own, aliases)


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
    spread = {name: found[1] for name in cells if (found := _SPREAD.fullmatch(name))}
    in_cells = [name for name in cells if _holds_values(cells[name])]
    for question in dict.fromkeys([*spread.values(), *in_cells]):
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
    if not spread and not in_cells:
        return table
    return replace(table, cells=pa.table({n: cells[n] for n in cells if n not in spread}))


def _holds_values(column: pa.ChunkedArray) -> bool:
    if not pa.types.is_string(column.type):
        return False
    return bool(pc.any(pc.match_substring_regex(column, _IN_A_CELL)).as_py())


def _read_annotations(table: Table, data: DataConfig) -> Export | None:
    """Nothing tells a question from a task's own field here, so the columns go as in any table."""
    is_marked = {"annotator", "annotation_id"} <= set(table.columns)
    has_annotator = "annotator" in table.columns and "id" in table.columns
    plain = (
        with_plain_answers(table) if is_marked or has_annotator or _has_choices(table) else table
    )
    if plain is table and not is_marked:
        return None
    own = [name for name in _OWN if name in plain.columns]
    try:
        [question] = columns.choose_columns(replace(plain, not_inferred=own), data).label
    except (UserError, ValueError):
        return Export(NAME, plain, [], own)
    tasks = values(plain, "id")
    last = {task: row for row, task in enumerate(tasks) if task not in (None, "")}
    answers = []
    for row, cell in enumerate(columns.as_text(plain, question).to_pylist()):
        if (target := last.get(tasks[row], row)) != row:
            answers.append(Answer(row, None, refusal="it is one of several annotations of a task"))
        if cell and cell.strip():
            answers.append(Answer(target, question, cell))
    return Export(NAME, plain, answers, own)


def _has_choices(table: Table) -> bool:
    return any(name.endswith(".choices") or _holds_values(c) for name, c in table.columns.items())
