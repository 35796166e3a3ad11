"""What a person should look at, as a workbook or CSV to fill in, or as tasks for Label Studio."""

import csv
import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xlsxwriter
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

from finetide.data import review_format as names
from finetide.data.batch.outputs import check_output
from finetide.data.row_ids import MAX_CELL, sealed
from finetide.errors import UserError
from finetide.spec import PATH_SEPARATOR, Spec
from finetide.system import workspace
from finetide.system.files import digest_of_file, replacing, write_json
from finetide.system.text import inert

FORMATS = (".xlsx", ".csv", ".json")
MAX_TICKS = 40  # labels that get a column of their own
NOTES = (names.PRESENT, names.SUGGESTION, names.REASON)
ORIGIN_WIDTHS = {"file": 16, "line": 7, names.ID: 20}  # the last columns, in characters
MACHINE_ANSWER = "machine's answer"  # among the columns about a row
LINE_HEIGHT = 15  # in points
MAX_ROW_HEIGHT = 409  # Excel's limit

LabelValue = str | list[str] | float
CellsByColumn = dict[str, str]  # of one row, by column


@dataclass(frozen=True)
class ReviewRow:
    """A row to look at. Only one that has a label already has `label`, `file` and `line`."""

    text: str
    text_pair: str | None
    suggested: LabelValue
    score: float
    reason: str
    id: str
    label: LabelValue | None = None
    file: str | None = None
    line: int | None = None
    machine_label: str | None = None  # never for a row that was chosen at random
    columns: dict[str, str] = field(default_factory=dict)  # that the model reads beside the text
    context: dict[str, str] = field(default_factory=dict)  # its other columns

    @property
    def texts(self) -> list[str]:
        return [self.text] if self.text_pair is None else [self.text, self.text_pair]

    @property
    def about(self) -> dict[str, str]:
        """All that is shown of it beside the text. The model's columns come back with an answer."""
        machine = {MACHINE_ANSWER: self.machine_label} if self.machine_label else {}
        return machine | self.columns | self.context


def check_writable(path: Path) -> None:
    """Refuse to overwrite any file but a review file that nobody has changed."""
    check_output(path, FORMATS)
    if path.exists() and path.stat().st_size and not _receipt(path).exists():
        raise UserError(
            f"{path} exists, and is not a review file exactly as it was written. "
            "Give another --output."
        )


def _receipt(path: Path) -> Path:
    """An empty file that exists if this workspace has written exactly these bytes."""
    return workspace.home() / "reviews-written" / digest_of_file(path)


def write(rows: list[ReviewRow], spec: Spec, model: str, path: Path) -> None:
    check_writable(path)
    suffix = path.suffix.lower()
    with replacing(path) as draft:
        if suffix == ".json":
            write_json(draft, [_label_studio_task(row, spec, model) for row in rows])
        elif suffix == ".xlsx":
            _write_workbook(rows, spec, draft)
        else:
            _write_csv(rows, spec, draft)
        with replacing(_receipt(draft)) as receipt:
            receipt.touch()


def _cells(row: ReviewRow, spec: Spec) -> CellsByColumn:
    texts = zip(names.TEXTS[: len(spec.text)], (row.text, row.text_pair or ""), strict=False)
    # Rows chosen at random will judge the model, so it must not prompt their labels.
    suggestion = "" if row.reason == names.AT_RANDOM else names.as_cell(row.suggested)
    return {
        **dict(texts),
        names.PRESENT: names.as_cell(row.label),
        names.SUGGESTION: suggestion,
        names.REASON: row.reason,
        **{names.CONTEXT + name: cell for name, cell in row.about.items()},
        "file": row.file or "",
        "line": str(row.line or ""),
        names.ID: row.id,
    }


def _table(rows: list[ReviewRow], spec: Spec) -> tuple[list[str], list[CellsByColumn]]:
    """The header and the lines of a workbook or a CSV."""
    about = list(dict.fromkeys(name for row in rows for name in row.about))
    beside = [names.CONTEXT + name for name in about if name in (spec.columns or ())]
    others = [name for name in about if name not in (spec.columns or ())]
    context = [names.CONTEXT + name for name in sorted(others, key=MACHINE_ANSWER.__ne__)]
    ticks = [names.TICK + label for label in _likeliest_labels(rows, spec)]
    text_columns = names.TEXTS[: len(spec.text)]
    header = [*text_columns, *beside, names.ANSWER, *NOTES, *ticks, *context, *ORIGIN_WIDTHS]

    lines = []
    for row in rows:
        cells = _cells(row, spec)
        notes = [cells.get(name, "") for name in (*NOTES, *beside, *context)]
        cells[names.ID] = sealed(row.id, row.texts, notes)
        lines.append(cells)
    return header, lines


def _likeliest_labels(rows: list[ReviewRow], spec: Spec) -> list[str]:
    """The labels that get a column to tick, where a row may have several."""
    counts = Counter(dict.fromkeys(spec.labels, 0) if spec.task == "multilabel" else {})
    for row in rows:
        for labels in (row.suggested, row.label):
            if isinstance(labels, list):
                counts.update(labels)
    return [label for label, _ in counts.most_common(MAX_TICKS)]


def _write_csv(rows: list[ReviewRow], spec: Spec, path: Path) -> None:
    header, lines = _table(rows, spec)
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # the mark is for Excel
        writer = csv.writer(file)
        writer.writerow(inert(name) for name in header)
        for cells in lines:
            writer.writerow(inert(cells.get(name, "")) for name in header)


# With the quote prefix, a cell stays text even when someone edits it.
_PLAIN_STYLE = {
    "text_wrap": True,
    "valign": "top",
    "quote_prefix": True,
    "bottom": 1,
    "bottom_color": "#D1D9E0",
}
_ANSWER_STYLE = _PLAIN_STYLE | {"bg_color": "#FFF8C5", "num_format": "@"}
_SUGGESTED_STYLE = _ANSWER_STYLE | {"bg_color": "#C6EBD0"}
_ORIGIN_STYLE = _PLAIN_STYLE | {"font_color": "#808890"}
_TITLE_STYLE = {"bold": True, "bg_color": "#DDE4EE"}


def _write_workbook(rows: list[ReviewRow], spec: Spec, path: Path) -> None:
    header, lines = _table(rows, spec)
    widths = {name: _column_width(name, spec) for name in header}
    ticks = [name for name in header if name.startswith(names.TICK)]
    answer_column = header.index(names.ANSWER)

    with path.open("wb") as file, xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet("review")
        for column, name in enumerate(header):
            title_style = _TITLE_STYLE | {"rotation": 90 if name in ticks else 0}
            sheet.set_column(column, column, widths[name])
            sheet.write_string(0, column, name, book.add_format(title_style))

        styles = {name: book.add_format(_column_style(name)) for name in header}
        suggested_style = book.add_format(_SUGGESTED_STYLE)
        for number, cells in enumerate(lines, 1):
            suggested_labels = cells[names.SUGGESTION].split(f"{names.BETWEEN} ")
            suggested_ticks = {names.TICK + label for label in suggested_labels}
            for column, name in enumerate(header):
                style = suggested_style if name in suggested_ticks else styles[name]
                _write_text(sheet, number, column, cells.get(name, ""), style)
            sheet.set_row(number, _row_height(cells, widths))

        sheet.freeze_panes(1, len(spec.text) if ticks else 0)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)
        sheet.set_selection(1, answer_column, 1, answer_column)
        sheet.ignore_errors({"number_stored_as_text": "A1:Z1048576"})
        last_row = max(len(lines), 1)
        sheet.data_validation(1, answer_column, last_row, answer_column, _drop_down(book, spec))


def _column_width(name: str, spec: Spec) -> int:
    if name in names.TEXTS:
        return 70 // len(spec.text)
    if name.startswith(names.TICK):
        return 4
    if spec.levels and name in (names.ANSWER, names.PRESENT, names.SUGGESTION):
        return 40  # a drop-down is only as wide as its column
    return ORIGIN_WIDTHS.get(name, 24)


def _column_style(name: str) -> dict[str, Any]:
    if name == names.ANSWER or name.startswith(names.TICK):
        return _ANSWER_STYLE
    return _ORIGIN_STYLE if name in ORIGIN_WIDTHS else _PLAIN_STYLE


def _row_height(cells: CellsByColumn, widths: dict[str, int]) -> int:
    """Enough for the longest cell, since not every program fits a row by itself."""

    def wrapped_lines(name: str) -> int:
        paragraphs = cells[name].split("\n")
        # Wrapping at words leaves about a tenth of each line empty.
        return sum(math.ceil(1.1 * len(paragraph) / widths[name]) or 1 for paragraph in paragraphs)

    most_lines = max(wrapped_lines(name) for name in cells if name != names.ID)
    return min(LINE_HEIGHT * most_lines + 4, MAX_ROW_HEIGHT)


def _drop_down(book: xlsxwriter.Workbook, spec: Spec) -> dict[str, Any]:
    """The validation of the answers' column. Its choices are added to the book, out of sight."""
    choices = sorted(spec.labels) if spec.levels else list(spec.labels)
    if spec.task == "regression":
        instruction = "Type the right number."
    elif spec.task == "multilabel":
        instruction = "Put an x under each label that applies, and pick any other one here."
        choices.append(names.NO_LABEL)
    elif spec.levels:
        instruction = f"Pick the right path, or type a new one, as in a{PATH_SEPARATOR}b."
    else:
        instruction = "Pick the right class, or type a new one."
    prompt = {
        "input_title": "Your label",
        "input_message": f"{instruction} A blank changes nothing.",
    }
    if not spec.labels:
        return prompt | {"validate": "any"}

    sheet = book.add_worksheet("classes")  # a list in the cell itself holds only 255 characters
    sheet.hide()
    for number, choice in enumerate(choices):
        _write_text(sheet, number, 0, choice, None)
    return prompt | {
        "validate": "list",
        "source": f"=classes!$A$1:$A${len(choices)}",
        "error_type": "warning",
        "error_title": "A new class?",
        "error_message": "That is none of the classes. Choose Yes if you mean it.",
    }


def _write_text(sheet: Worksheet, row: int, column: int, text: str, style: Format | None) -> None:
    text = text[:MAX_CELL]
    if text.endswith("</r>"):
        text += " "  # XlsxWriter takes <r>...</r> for markup of its own, unless something follows
    if text:
        sheet.write_string(row, column, text, style)
    else:
        sheet.write_blank(row, column, None, style)


def _label_studio_task(row: ReviewRow, spec: Spec, model: str) -> dict[str, Any]:
    data = {name.replace(" ", "_"): cell for name, cell in _cells(row, spec).items()}
    if row.reason == names.AT_RANDOM:
        return {"data": data, "predictions": []}

    kind = "choices" if spec.labels else "number"
    value = [row.suggested] if isinstance(row.suggested, str) else row.suggested
    result = {"from_name": "label", "to_name": "text", "type": kind, "value": {kind: value}}
    prediction = {"model_version": model, "score": row.score, "result": [result]}
    return {"data": data, "predictions": [prediction]}
