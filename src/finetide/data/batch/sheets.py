"""Writing an Excel workbook, in which cells keep their types and texts stay text."""

import datetime
import logging
import math
from collections.abc import Iterable
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any

import xlsxwriter

from finetide.data.batch.input_cells import InputCells, as_float, to_text
from finetide.data.readers.cell_formats import NumberFormat
from finetide.data.readers.table import Formatted, Numeral
from finetide.errors import UserError
from finetide.system.text import quoted, shorten

MAX_ROWS = 1_048_575  # below the header
MAX_COLUMNS = 16_384
MAX_CELL = 32_767  # in UTF-16 units
_SAMPLE_ROWS = 50  # by which the columns get their widths
MAX_WHOLE_NUMBER = 10**15  # Excel keeps 15 digits
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",  # before date, of which it is a kind
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_REMEDY = "Write a .csv, .jsonl or .parquet."
log = logging.getLogger(__name__)


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise UserError(
            f"There are {columns:,} columns, and a sheet holds {MAX_COLUMNS:,}. {_REMEDY}"
        )


def checked_rows(input_cells: InputCells) -> list[list[Any]]:
    """All the input's rows at once, so that a cell that is too long is refused before any work."""
    rows = list(input_cells.rows())
    for number, row in enumerate(rows):
        for title, cell in zip(input_cells.columns.values(), row, strict=True):
            if _is_too_long(to_text(cell)):
                raise UserError(
                    f"{input_cells.place(number)}: {quoted(title)} has more than the {MAX_CELL:,} "
                    f"characters that a workbook's cell holds. {_REMEDY}"
                )
    return rows


def _is_too_long(text: str) -> bool:
    # A character is one unit or two, so most texts need not be encoded.
    return 2 * len(text) > MAX_CELL and len(text.encode("utf-16-le")) > 2 * MAX_CELL


def readable(result: Any) -> Any:
    """A list of labels or words for a person to read, where a CSV has JSON."""
    if isinstance(result, list):
        return shorten(" | ".join(map(_readable_item, result)), MAX_CELL // 2)
    if isinstance(result, dict):
        first, *details = map(_readable_field, result.values())
        return f"{first} ({', '.join(details)})" if details else first
    return result


def _readable_item(item: Any) -> str:
    return to_text(readable(item))


def _readable_field(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else _readable_item(value)


class _Styles:
    """A workbook's formats, each made once."""

    def __init__(self, book: Any) -> None:
        self._book = book
        self._made: dict[tuple[NumberFormat, bool], Any] = {}

    def get(self, number_format: NumberFormat, *, is_text: bool = False) -> Any:
        key = number_format, is_text
        if key not in self._made:
            # With a quote prefix, a text stays one when someone edits it.
            properties = {"num_format": number_format or "General", "quote_prefix": is_text}
            self._made[key] = self._book.add_format(properties)
        return self._made[key]


def write_workbook(titles: list[str], rows: Iterable[list[Any]], path: Path) -> None:
    """Write a workbook, in which rows that one sheet cannot hold go on in the next."""
    rows = iter(rows)
    first_rows = list(islice(rows, _SAMPLE_ROWS))
    options = {"constant_memory": True, "use_zip64": True}
    with path.open("wb") as file, xlsxwriter.Workbook(file, options) as book:
        styles = _Styles(book)
        sheet = _new_sheet(book, titles, first_rows)
        line = 0
        for row in chain(first_rows, rows):
            if line == MAX_ROWS:
                log.warning("A sheet holds %s rows, so they go on in another.", f"{MAX_ROWS:,}")
                sheet = _new_sheet(book, titles, first_rows)
                line = 0
            line += 1
            for column, cell in enumerate(row):
                _write_cell(sheet, line, column, cell, styles)
        sheet.autofilter(0, 0, line, len(titles) - 1)


def _new_sheet(book: Any, titles: list[str], sample: list[list[Any]]) -> Any:
    sheet = book.add_worksheet()
    heading = book.add_format({"bold": True, "bg_color": "#DDE4EE", "quote_prefix": True})
    for column, title in enumerate(titles):
        sheet.set_column(column, column, _column_width(title, [row[column] for row in sample]))
        sheet.write_string(0, column, title, heading)
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, MAX_ROWS, len(titles) - 1)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    return sheet


def _column_width(title: str, cells: list[Any]) -> int:
    # A title needs room for its filter's button, and a float is shown rounded.
    lengths = [len(to_text(cell)) for cell in cells if not isinstance(cell, float)]
    longest = max(len(title) + 2, 8, *lengths)
    return min(longest + 2, 60)


def _write_cell(sheet: Any, row: int, column: int, cell: Any, styles: _Styles) -> None:
    value = cell.value if isinstance(cell, Formatted) else cell
    own_format = cell.number_format if isinstance(cell, Formatted) else 0
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value, styles.get(own_format))
        return

    number = _number(value)
    if number is not None:
        if not math.isnan(number):
            sheet.write_number(row, column, number, styles.get(own_format))
        return

    time_format = _time_format(value)
    if time_format:
        sheet.write_datetime(row, column, value, styles.get(own_format or time_format))
        return

    text = to_text(value)
    if text:
        sheet.write_string(row, column, text, styles.get(own_format, is_text=True))


def _number(value: Any) -> float | None:
    """The value as a number, or None if it is none or has more digits than Excel keeps."""
    if isinstance(value, float):
        return None if math.isinf(value) else value
    if isinstance(value, Numeral | Decimal):
        value = as_float(value)
    if not isinstance(value, int | float) or abs(value) >= MAX_WHOLE_NUMBER:
        return None
    return value


def _time_format(value: Any) -> str | None:
    """The format for a date or time that Excel can hold: with no zone, and after 1900."""
    if getattr(value, "tzinfo", None) or (isinstance(value, datetime.date) and value.year <= 1900):
        return None
    return next((code for kind, code in _TIME_FORMATS.items() if isinstance(value, kind)), None)
