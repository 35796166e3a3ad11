"""What a person should look at, as a workbook or CSV to fill in, or as tasks for Label Studio."""

import csv
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xlsxwriter

from finetide.data import corrections as names
from finetide.data.outputs import check_output
from finetide.display.text import inert
from finetide.errors import UserError
from finetide.spec import Spec
from finetide.system.files import replacing, write_json

FORMATS = (".xlsx", ".csv", ".json")
MAX_CELL = 32_000  # characters; Excel's limit is a little above
Label = str | list[str] | float


@dataclass(frozen=True)
class Row:
    text: str
    text_pair: str | None
    suggested: Label
    score: float
    reason: str
    id: str
    label: Label | None = None  # these three are for rows that have a label already
    file: str | None = None
    line: int | None = None


def check_writable(path: Path) -> None:
    """Someone's hour of labelling, or any other file, must not be written over."""
    check_output(path, FORMATS)
    if path.exists() and path.stat().st_size and not names.is_blank_review(path):
        raise UserError(
            f"{path} exists, and is not a review file that is still blank. Give another --output."
        )


def write(rows: list[Row], spec: Spec, model: str, path: Path) -> None:
    check_writable(path)
    with replacing(path) as draft:
        if path.suffix.lower() == ".json":
            write_json(draft, [_task(row, spec, model) for row in rows])
        elif path.suffix.lower() == ".xlsx":
            _write_workbook(rows, spec, draft)
        else:
            with draft.open("w", encoding="utf-8-sig", newline="") as file:  # the mark is for Excel
                lines = [_header(spec), *(_cells(row, spec).values() for row in rows)]
                csv.writer(file).writerows([inert(str(cell)) for cell in one] for one in lines)


def _header(spec: Spec) -> list[str]:
    return list(_cells(Row("", "", "", 0, "", ""), spec))


def _cells(row: Row, spec: Spec) -> dict[str, str]:
    texts = dict(zip(names.TEXTS[: len(spec.text)], (row.text, row.text_pair or ""), strict=False))
    return texts | {
        names.ANSWER: "",
        names.PRESENT: names.as_cell(row.label),
        # These rows will judge the model, so it must not prompt their labels.
        names.SUGGESTION: "" if row.reason == names.AT_RANDOM else names.as_cell(row.suggested),
        names.REASON: row.reason,
        "file": row.file or "",
        "line": str(row.line or ""),
        names.ID: row.id,
    }


def _write_workbook(rows: list[Row], spec: Spec, path: Path) -> None:
    header = _header(spec)
    widths = dict.fromkeys(header, 24) | dict.fromkeys(names.TEXTS, 70 // len(spec.text))
    widths |= {"file": 16, "line": 7, names.ID: 20}
    with path.open("wb") as file, xlsxwriter.Workbook(file) as book:
        sheet, answers = book.add_worksheet("review"), header.index(names.ANSWER)
        # With the prefix, a cell stays text even when someone edits it.
        usual = {"text_wrap": True, "valign": "top", "quote_prefix": True}
        usual |= {"bottom": 1, "bottom_color": "#D1D9E0"}
        styles = dict.fromkeys(header, book.add_format(usual))
        styles[names.ANSWER] = book.add_format(usual | {"bg_color": "#FFF8C5", "num_format": "@"})
        for name in ("file", "line", names.ID):
            styles[name] = book.add_format(usual | {"font_color": "#808890"})
        title = book.add_format({"bold": True, "bg_color": "#DDE4EE"})
        for column, name in enumerate(header):
            sheet.set_column(column, column, widths[name])
            sheet.write_string(0, column, name, title)
        for number, row in enumerate(rows, 1):
            cells = _cells(row, spec)
            for column, (name, cell) in enumerate(cells.items()):
                _write_text(sheet, number, column, cell, styles[name])
            lines = max(
                sum(math.ceil(1.1 * len(line) / widths[name]) or 1 for line in cell.split("\n"))
                for name, cell in cells.items()
            )
            sheet.set_row(number, min(15 * lines + 4, 409))  # not every program fits it by itself
        sheet.freeze_panes(1, 0)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)
        sheet.set_selection(1, answers, 1, answers)
        sheet.ignore_errors({"number_stored_as_text": "A1:Z1048576"})
        sheet.data_validation(1, answers, max(len(rows), 1), answers, _drop_down(book, spec))


def _drop_down(book: Any, spec: Spec) -> dict[str, Any]:
    how = {
        "regression": "Type the right number.",
        "multilabel": f"Pick a label, or type several with {names.BETWEEN} between them.",
    }.get(spec.task, "Pick the right class, or type a new one.")
    hint = {"input_title": "Your label", "input_message": f"{how} A blank changes nothing."}
    if not spec.labels:
        return hint | {"validate": "any"}
    choices = spec.labels + [names.NO_LABEL] * (spec.task == "multilabel")
    classes = book.add_worksheet("classes")  # a list in the cell itself holds 255 characters
    classes.hide()
    for number, name in enumerate(choices):
        _write_text(classes, number, 0, name, None)
    source = f"=classes!$A$1:$A${len(choices)}"
    return hint | {"validate": "list", "source": source, "show_error": False}


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    if not (text := text[:MAX_CELL]):
        sheet.write_blank(row, column, None, style)
    else:  # XlsxWriter takes <r>...</r> for markup of its own, unless something follows
        sheet.write_string(row, column, text + " " * text.endswith("</r>"), style)


def _task(row: Row, spec: Spec, model: str) -> dict[str, Any]:
    cells = _cells(row, spec)
    data = {name.replace(" ", "_"): cell for name, cell in cells.items() if name != names.ANSWER}
    if row.reason == names.AT_RANDOM:
        return {"data": data, "predictions": []}
    kind, value = "number", row.suggested
    if spec.labels:
        kind, value = "choices", [value] if isinstance(value, str) else value
    result = {"from_name": "label", "to_name": "text", "type": kind, "value": {kind: value}}
    prediction = {"model_version": model, "score": row.score, "result": [result]}
    return {"data": data, "predictions": [prediction]}
