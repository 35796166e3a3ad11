"""What a person should look at, as a workbook or CSV to fill in, or as tasks for Label Studio."""

import csv
import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xlsxwriter

from finetide.data.batch.outputs import check_output
from finetide.data.corrections import reading as names
from finetide.data.corrections.row_ids import MAX_CELL, sealed
from finetide.errors import UserError
from finetide.spec import Spec
from finetide.system import workspace
from finetide.system.files import digest_of_file, replacing, write_json
from finetide.system.text import inert

FORMATS = (".xlsx", ".csv", ".json")
MAX_TICKS = 40
NOTES = (names.PRESENT, names.SUGGESTION, names.REASON)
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
    context: dict[str, str] = field(default_factory=dict)  # its other columns


def check_writable(path: Path) -> None:
    """Someone's hour of labelling, or any other file, must not be written over."""
    check_output(path, FORMATS)
    if path.exists() and path.stat().st_size and not _receipt(path).exists():
        raise UserError(
            f"{path} exists, and is not a review file exactly as it was written. "
            "Give another --output."
        )


def _receipt(path: Path) -> Path:
    return workspace.home() / "reviews-written" / digest_of_file(path)


def write(rows: list[Row], spec: Spec, model: str, path: Path) -> None:
    check_writable(path)
    header, lines = _table(rows, spec)
    with replacing(path) as draft:
        if path.suffix.lower() == ".json":
            write_json(draft, [_task(row, spec, model) for row in rows])
        elif path.suffix.lower() == ".xlsx":
            _write_workbook(header, lines, spec, draft)
        else:
            with draft.open("w", encoding="utf-8-sig", newline="") as file:  # the mark is for Excel
                cells = [header, *([line.get(name, "") for name in header] for line in lines)]
                csv.writer(file).writerows(map(inert, one) for one in cells)
        with replacing(_receipt(draft)) as receipt:
            receipt.touch()


def _table(rows: list[Row], spec: Spec) -> tuple[list[str], list[dict[str, str]]]:
    likely = Counter(dict.fromkeys(spec.labels, 0) if spec.task == "multilabel" else {})
    for labels in (one for row in rows for one in (row.suggested, row.label)):
        likely.update(labels if isinstance(labels, list) else [])
    ticks = [names.TICK + name for name, _ in likely.most_common(MAX_TICKS)]
    context = list(dict.fromkeys(names.CONTEXT + name for row in rows for name in row.context))
    lines = [_cells(row, spec) for row in rows]
    for row, line in zip(rows, lines, strict=True):
        notes = [line.get(name, "") for name in (*NOTES, *context)]
        texts = [row.text, *([] if row.text_pair is None else [row.text_pair])]
        line[names.ID] = sealed(row.id, texts, notes)
    header = [*names.TEXTS[: len(spec.text)], names.ANSWER, *NOTES, *ticks, *context]
    return [*header, "file", "line", names.ID], lines


def _cells(row: Row, spec: Spec) -> dict[str, str]:
    texts = dict(zip(names.TEXTS[: len(spec.text)], (row.text, row.text_pair or ""), strict=False))
    return texts | {
        names.PRESENT: names.as_cell(row.label),
        # These rows will judge the model, so it must not prompt their labels.
        names.SUGGESTION: "" if row.reason == names.AT_RANDOM else names.as_cell(row.suggested),
        names.REASON: row.reason,
        **{names.CONTEXT + name: cell for name, cell in row.context.items()},
        "file": row.file or "",
        "line": str(row.line or ""),
        names.ID: row.id,
    }


def _write_workbook(header: list[str], lines: list[dict[str, str]], spec: Spec, path: Path) -> None:
    ticks = [name for name in header if name.startswith(names.TICK)]
    widths = dict.fromkeys(header, 24) | dict.fromkeys(names.TEXTS, 70 // len(spec.text))
    widths |= dict.fromkeys(ticks, 4) | {"file": 16, "line": 7, names.ID: 20}
    with path.open("wb") as file, xlsxwriter.Workbook(file) as book:
        sheet, answers = book.add_worksheet("review"), header.index(names.ANSWER)
        # With the prefix, a cell stays text even when someone edits it.
        usual = {"text_wrap": True, "valign": "top", "quote_prefix": True}
        usual |= {"bottom": 1, "bottom_color": "#D1D9E0"}
        styles = dict.fromkeys(header, book.add_format(usual))
        to_fill = usual | {"bg_color": "#FFF8C5", "num_format": "@"}
        styles |= dict.fromkeys([names.ANSWER, *ticks], book.add_format(to_fill))
        suggested = book.add_format(to_fill | {"bg_color": "#C6EBD0"})
        for name in ("file", "line", names.ID):
            styles[name] = book.add_format(usual | {"font_color": "#808890"})
        title = {"bold": True, "bg_color": "#DDE4EE"}
        for column, name in enumerate(header):
            sheet.set_column(column, column, widths[name])
            turned = {"rotation": 90 * (name in ticks)}
            sheet.write_string(0, column, name, book.add_format(title | turned))
        for number, cells in enumerate(lines, 1):
            likely = [names.TICK + n for n in cells[names.SUGGESTION].split(f"{names.BETWEEN} ")]
            for column, name in enumerate(header):
                style = suggested if name in likely else styles[name]
                _write_text(sheet, number, column, cells.get(name, ""), style)
            height = max(
                sum(math.ceil(1.1 * len(line) / widths[name]) or 1 for line in cell.split("\n"))
                for name, cell in cells.items()
                if name != names.ID
            )
            sheet.set_row(number, min(15 * height + 4, 409))  # not every program fits it by itself
        sheet.freeze_panes(1, len(spec.text) if ticks else 0)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)
        sheet.set_selection(1, answers, 1, answers)
        sheet.ignore_errors({"number_stored_as_text": "A1:Z1048576"})
        sheet.data_validation(1, answers, max(len(lines), 1), answers, _drop_down(book, spec))


def _drop_down(book: Any, spec: Spec) -> dict[str, Any]:
    how = {
        "regression": "Type the right number.",
        "multilabel": "Put an x under each label that applies, and pick any other one here.",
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
    question = {"error_type": "warning", "error_title": "A new class?"}
    question["error_message"] = "That is none of the classes. Choose Yes if you mean it."
    return hint | question | {"validate": "list", "source": source}


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    if not (text := text[:MAX_CELL]):
        sheet.write_blank(row, column, None, style)
    else:  # XlsxWriter takes <r>...</r> for markup of its own, unless something follows
        sheet.write_string(row, column, text + " " * text.endswith("</r>"), style)


def _task(row: Row, spec: Spec, model: str) -> dict[str, Any]:
    cells = _cells(row, spec)
    data = {name.replace(" ", "_"): cell for name, cell in cells.items()}
    if row.reason == names.AT_RANDOM:
        return {"data": data, "predictions": []}
    kind, value = "number", row.suggested
    if spec.labels:
        kind, value = "choices", [value] if isinstance(value, str) else value
    result = {"from_name": "label", "to_name": "text", "type": kind, "value": {kind: value}}
    prediction = {"model_version": model, "score": row.score, "result": [result]}
    return {"data": data, "predictions": [prediction]}
