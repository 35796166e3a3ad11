"""The format of the answers file: writing its rows, and reading what others have saved there."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from finetide.data.answers.record import AnswerRecord, PageAnswer
from finetide.data.review_format import BY, NO_LABEL, PRESENT, REASON, SUGGESTION, TEXTS, TIME
from finetide.errors import UserError
from finetide.system.text import as_typed, inert, quoted

ID = "answer id"
_NOTES = (REASON, BY, TIME, PRESENT, SUGGESTION, ID)  # in the order of an answer's fields
OWN_COLUMNS = {*TEXTS, "label", "labels", *_NOTES}
_BOM = "\ufeff"  # by which Excel knows UTF-8


@dataclass(frozen=True)
class SavedRow:
    """One row of the answers file, as someone has saved it."""

    line: int
    answer: PageAnswer
    is_cleared: bool  # it has no label, which is not the same as "none of these"
    is_multilabel: bool
    own_cells: dict[str, Any]  # in columns that a person has added
    may_be_cut: bool  # the file ends in the middle of it

    def with_columns(self, names: list[str]) -> "SavedRow":
        """These columns are no person's own, but stand beside the text."""
        columns = tuple((name, _as_text(self.own_cells.get(name)).strip()) for name in names)
        own_cells = {name: cell for name, cell in self.own_cells.items() if name not in names}
        return replace(self, answer=replace(self.answer, columns=columns), own_cells=own_cells)


@dataclass(frozen=True)
class SavedFile:
    """What someone has saved as the answers file."""

    path: Path
    rows: list[SavedRow]
    is_cut: bool


@dataclass(frozen=True)
class _Line:
    number: int
    cells: dict[str, Any]  # by column
    may_be_cut: bool = False


def unreadable(path: Path, line: int, problem: str) -> UserError:
    return UserError(f"{path}, line {line}: {problem}, so the file is left alone. Mend that line.")


def render(record: AnswerRecord, suffix: str) -> bytes:
    """The answers file that shows a record, as CSV or as JSON Lines."""
    added = {key: cells for key, cells in record.own_columns.items() if key in record.answers}
    added_names = list(dict.fromkeys(chain(record.columns, *added.values())))

    lines: list[bytes] = []
    for key, answer in record.answers.items():
        filled = added.get(key, {}) | dict(answer.columns)
        own_cells = {name: filled.get(name, "") for name in added_names}
        if suffix == ".csv" and not lines:
            header = _cells(answer, is_multilabel=record.is_multilabel) | own_cells
            lines.append(_BOM.encode() + _to_csv(list(header)))
        own_json = json.dumps(own_cells) if own_cells else "{}"
        lines.append(_rendered_row(answer, own_json, suffix, is_multilabel=record.is_multilabel))
    return b"".join(lines)


# The whole file is written at each answer. The added cells come as JSON, which can be hashed.
@lru_cache(maxsize=2**17)
def _rendered_row(answer: PageAnswer, own_json: str, suffix: str, *, is_multilabel: bool) -> bytes:
    cells = _cells(answer, is_multilabel=is_multilabel) | json.loads(own_json)
    if suffix != ".csv":
        return json.dumps(cells, ensure_ascii=False).encode() + b"\n"
    if is_multilabel:
        cells["labels"] = json.dumps(answer.labels, ensure_ascii=False)
    return _to_csv(list(cells.values()))


def _cells(answer: PageAnswer, *, is_multilabel: bool) -> dict[str, Any]:
    texts = dict(zip(TEXTS, answer.texts, strict=False))
    label = {"labels": answer.labels} if is_multilabel else {"label": answer.labels[0]}
    notes = (answer.reason, answer.by, answer.time, answer.present, answer.suggestion, answer.id)
    return texts | label | dict(zip(_NOTES, notes, strict=True))


def _to_csv(cells: list[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(map(inert, cells))
    return line.getvalue().encode()


def read_rows(path: Path, content: bytes) -> SavedFile:
    """Read a saved file. One that was cut short is no error, and any other senseless line is."""
    text = content.decode("utf-8-sig", "replace")
    lines = _csv_lines(path, text) if path.suffix == ".csv" else _json_lines(path, text)

    rows = []
    is_cut = False
    for line in lines:
        is_cut |= line.may_be_cut
        try:
            if any(map(_as_text, line.cells.values())):
                rows.append(_row(line))
        except ValueError as error:
            if not line.may_be_cut:
                raise unreadable(path, line.number, str(error)) from error
    return SavedFile(path, rows, is_cut)


def _json_lines(path: Path, text: str) -> Iterator[_Line]:
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        try:
            cells = json.loads(line.strip() or "{}")
            json.dumps(cells, ensure_ascii=False).encode()  # half a character could not be saved
        except ValueError:
            cells = None

        if isinstance(cells, dict):
            yield _Line(number, cells)
        elif number == len(lines) and line.startswith("{") and not line.endswith('"}'):
            yield _Line(number, {}, may_be_cut=True)
        else:
            raise unreadable(path, number, "this is no JSON object")


def _csv_lines(path: Path, text: str) -> Iterator[_Line]:
    csv.field_size_limit(2**31 - 1)
    separator = max(",;\t", key=text.partition("\n")[0].count)  # it depends on Excel's language
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    header = [as_typed(name) for name in next(reader, [])]
    rows = [(reader.line_num, cells) for cells in reader]

    names = list(filter(None, header))
    if rows and len(set(names)) < len(names):
        raise unreadable(path, 1, "two columns have the same name")

    ends_in_a_row = not text.endswith(("\n", "\r")) or text.count('"') % 2 == 1
    for number, cells in rows:
        if any(cells[len(header) :]):
            raise unreadable(path, number, "there are more cells than columns")
        is_last = number == reader.line_num
        may_be_cut = is_last and ends_in_a_row and len(cells) < len(header)
        yield _Line(number, dict(zip(header, map(as_typed, cells), strict=False)), may_be_cut)


def _row(line: _Line) -> SavedRow:
    cells = line.cells
    is_multilabel = "labels" in cells
    if TEXTS[0] not in cells or not (is_multilabel or "label" in cells):
        raise ValueError(f"it needs the columns {quoted(TEXTS[0])} and 'label' or 'labels'")

    labels = _several_labels(cells["labels"]) if is_multilabel else _single_label(cells["label"])
    texts = tuple(_as_text(cells[name]) for name in TEXTS if name in cells)
    reason, by, time, present, suggestion, answer_id = (_as_text(cells.get(n)) for n in _NOTES)
    return SavedRow(
        line.number,
        PageAnswer(texts, tuple(labels or ()), reason, by, time, present, suggestion, answer_id),
        is_cleared=labels is None,
        is_multilabel=is_multilabel,
        own_cells={name: cell for name, cell in cells.items() if name not in OWN_COLUMNS},
        may_be_cut=line.may_be_cut,
    )


def _single_label(cell: Any) -> list[str] | None:
    if isinstance(cell, list | dict):
        raise ValueError("a row has one label here")
    label = _as_text(cell).strip()
    return [label] if label else None


def _several_labels(cell: Any) -> list[str] | None:
    """The labels in a JSON list, or in names with a mark between them. A blank gives None."""
    if not isinstance(cell, list):
        typed = _as_text(cell).strip()
        try:
            cell = json.loads(typed) if typed.startswith("[") else re.split("[;|,]", typed)
        except ValueError:
            raise ValueError(f"{quoted(typed)} is no list of labels") from None
    if cell in ([], [NO_LABEL]):
        return []

    labels: list[str] = []
    for item in cell:
        labels += _single_label(item) or ()
    return labels or None


def _as_text(cell: Any) -> str:
    is_missing = cell is None or cell != cell  # NaN
    return "" if is_missing else str(cell)
