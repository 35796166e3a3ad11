"""The format of the answers file: writing its rows, and reading what others have saved there."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from finetide.data.answers.answer_record import Answer, AnswerRecord
from finetide.data.corrections.reading import BY, NO_LABEL, PRESENT, REASON, SUGGESTION, TEXTS, TIME
from finetide.errors import UserError
from finetide.system.text import as_typed, inert, quoted

ID = "answer id"
_NOTES = (REASON, BY, TIME, PRESENT, SUGGESTION, ID)  # in the order of an answer's fields
_COLUMNS = {*TEXTS, "label", "labels", *_NOTES}
_BOM = "\ufeff"  # by which Excel knows UTF-8


@dataclass(frozen=True)
class Row:
    line: int
    answer: Answer
    is_cleared: bool  # it has no label, which is not the same as "none of these"
    is_multilabel: bool
    own_cells: dict[str, Any]  # in columns that a person has added
    may_be_cut: bool  # the file ends in the middle of it


@dataclass(frozen=True)
class Saved:
    """What someone has saved as the answers file."""

    path: Path
    rows: list[Row]
    is_cut: bool


def unreadable(path: Path, line: int, problem: str) -> UserError:
    return UserError(f"{path}, line {line}: {problem}, so the file is left alone. Mend that line.")


def content_of(record: AnswerRecord, suffix: str) -> bytes:
    added = {key: cells for key, cells in record.own_columns.items() if key in record.answers}
    own_names = list({name: None for cells in added.values() for name in cells})
    lines: list[bytes] = []
    for key, answer in record.answers.items():
        own = {name: added.get(key, {}).get(name, "") for name in own_names}
        if suffix == ".csv" and not lines:
            names = list(_cells_of(answer, record.is_multilabel) | own)
            lines.append(_BOM.encode() + _csv_line(names))
        lines.append(_line_of(answer, record.is_multilabel, suffix, json.dumps(own) if own else ""))
    return b"".join(lines)


@lru_cache(maxsize=2**17)  # the whole file is written at each answer
def _line_of(answer: Answer, is_multilabel: bool, suffix: str, own_cells: str) -> bytes:
    cells = _cells_of(answer, is_multilabel) | json.loads(own_cells or "{}")
    if suffix != ".csv":
        return json.dumps(cells, ensure_ascii=False).encode() + b"\n"
    if is_multilabel:
        cells["labels"] = json.dumps(answer.labels, ensure_ascii=False)
    return _csv_line(list(cells.values()))


def _cells_of(answer: Answer, is_multilabel: bool) -> dict[str, Any]:
    texts = dict(zip(TEXTS, answer.texts, strict=False))
    label = {"labels": answer.labels} if is_multilabel else {"label": answer.labels[0]}
    notes = (answer.reason, answer.by, answer.time, answer.present, answer.suggestion, answer.id)
    return texts | label | dict(zip(_NOTES, notes, strict=True))


def _csv_line(cells: list[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(map(inert, cells))
    return line.getvalue().encode()


def read_rows(path: Path, content: bytes) -> Saved:
    """A save that was cut short is no error. Any other line that makes no sense is one."""
    text = content.decode("utf-8-sig", "replace")
    lines = _csv_cells(path, text) if path.suffix == ".csv" else _json_cells(path, text)
    rows, is_cut = [], False
    for line, cells, may_be_cut in lines:
        is_cut |= may_be_cut
        try:
            if any(map(_as_text, cells.values())):
                rows.append(_row(line, cells, may_be_cut))
        except ValueError as error:
            if not may_be_cut:
                raise unreadable(path, line, str(error)) from error
    return Saved(path, rows, is_cut)


def _json_cells(path: Path, text: str) -> Iterator[tuple[int, dict[str, Any], bool]]:
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        try:
            cells = json.loads(line.strip() or "{}")
            json.dumps(cells, ensure_ascii=False).encode()  # half a character could not be saved
        except ValueError:
            cells = None
        if isinstance(cells, dict):
            yield number, cells, False
        elif number == len(lines) and line.startswith("{") and not line.endswith('"}'):
            yield number, {}, True
        else:
            raise unreadable(path, number, "this is no JSON object")


def _csv_cells(path: Path, text: str) -> Iterator[tuple[int, dict[str, Any], bool]]:
    csv.field_size_limit(2**31 - 1)
    separator = max(",;\t", key=text.partition("\n")[0].count)  # it depends on Excel's language
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    names = [as_typed(name) for name in next(reader, [])]
    rows = [(reader.line_num, cells) for cells in reader]
    if rows and len(set(filter(None, names))) < len(list(filter(None, names))):
        raise unreadable(path, 1, "two columns have the same name")
    for number, cells in rows:
        by_name = dict(zip(names, map(as_typed, cells), strict=False))
        if any(cells[len(names) :]):
            raise unreadable(path, number, "there are more cells than columns")
        is_last = number == reader.line_num
        is_open = not text.endswith(("\n", "\r")) or text.count('"') % 2 == 1
        yield number, by_name, is_last and is_open and len(cells) < len(names)


def _row(line: int, cells: dict[str, Any], may_be_cut: bool) -> Row:
    is_multilabel = "labels" in cells
    if TEXTS[0] not in cells or not (is_multilabel or "label" in cells):
        raise ValueError(f"it needs the columns {quoted(TEXTS[0])} and 'label' or 'labels'")
    labels = _several(cells["labels"]) if is_multilabel else _one(cells["label"])
    texts = tuple(_as_text(cells[name]) for name in TEXTS if name in cells)
    notes = (_as_text(cells.get(name)) for name in _NOTES)
    answer = Answer(texts, tuple(labels or ()), *notes)
    own_cells = {name: cell for name, cell in cells.items() if name not in _COLUMNS}
    return Row(line, answer, labels is None, is_multilabel, own_cells, may_be_cut)


def _one(cell: Any) -> list[str] | None:
    if isinstance(cell, list | dict):
        raise ValueError("a row has one label here")
    label = _as_text(cell).strip()
    return [label] if label else None


def _several(cell: Any) -> list[str] | None:
    """A JSON list, as the page writes it, or names with a mark between them, as a person would."""
    if not isinstance(cell, list):
        typed = _as_text(cell).strip()
        try:
            cell = json.loads(typed) if typed.startswith("[") else re.split("[;|,]", typed)
        except ValueError:
            raise ValueError(f"{quoted(typed)} is no list of labels") from None
    if cell in ([], [NO_LABEL]):
        return []
    return [name for one in cell for name in _one(one) or ()] or None


def _as_text(cell: Any) -> str:
    is_missing = cell is None or cell != cell  # NaN
    return "" if is_missing else str(cell)
