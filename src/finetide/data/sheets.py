"""Writing tables as an Excel workbook, in which texts stay text."""

import datetime
import logging
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import xlsxwriter

from finetide.display.text import counted
from finetide.errors import UserError

MAX_ROWS, MAX_COLUMNS, MAX_CELL = 1_048_575, 16_384, 32_766  # below the header; in UTF-16 units
log = logging.getLogger(__name__)


def write_workbook(chunks: Iterable[pa.Table], path: Path) -> None:
    """Rows that one sheet cannot hold go on in the next."""
    written = cut = 0
    with path.open("wb") as file, xlsxwriter.Workbook(file, {"constant_memory": True}) as book:
        styles = {
            str: book.add_format({"quote_prefix": True}),  # it stays text when someone edits it
            datetime.date: book.add_format({"num_format": "yyyy-mm-dd"}),
            datetime.datetime: book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
        }
        for chunk in map(pa.Table.flatten, chunks):
            for row in zip(*(column.to_pylist() for column in chunk.columns), strict=True):
                if not (line := written % MAX_ROWS):
                    sheet = _new_sheet(book, chunk)
                cut += sum(_write(sheet, line + 1, n, cell, styles) for n, cell in enumerate(row))
                written += 1
            sheet.autofilter(0, 0, line + 1, chunk.num_columns - 1)
    if written > MAX_ROWS:
        log.warning("A sheet holds %s rows, so the rest are on further sheets.", f"{MAX_ROWS:,}")
    if cut:
        log.warning(
            "%s cut to the %s characters that a cell holds. A .csv or .parquet keeps them whole.",
            counted(cut, "cell") + (" is" if cut == 1 else " are"),
            f"{MAX_CELL:,}",
        )


def _new_sheet(book: Any, first: pa.Table) -> Any:
    if first.num_columns > MAX_COLUMNS:
        raise UserError(
            f"There are {first.num_columns:,} columns, and a sheet holds {MAX_COLUMNS:,}. "
            "Write a .csv or .parquet."
        )
    sheet = book.add_worksheet()
    title = {str: book.add_format({"bold": True, "bg_color": "#DDE4EE", "quote_prefix": True})}
    for at, (name, cells) in enumerate(zip(first.column_names, first[:50].columns, strict=True)):
        widths = (len(_text(c)) for c in cells.to_pylist() if not isinstance(c, float))
        sheet.set_column(at, at, min(max([len(name) + 2, 8, *widths]) + 2, 60))
        _write(sheet, 0, at, name, title)
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, MAX_ROWS, first.num_columns - 1)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    return sheet


def _write(sheet: Any, row: int, column: int, value: Any, styles: dict[Any, Any]) -> bool:
    """Whether the value had to be cut."""
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif isinstance(value, int | float) and abs(value) < 1e15:  # Excel keeps 15 digits
        sheet.write_number(row, column, value)
    elif isinstance(value, datetime.date) and value.year > 1900 and not _has_zone(value):
        sheet.write_datetime(row, column, value, styles.get(type(value), styles[datetime.datetime]))
    elif text := _text(value):
        kept = text[:MAX_CELL].encode("utf-16-le")[: 2 * MAX_CELL].decode("utf-16-le", "ignore")
        # XlsxWriter takes <r>...</r> for markup of its own, unless something follows.
        sheet.write_string(row, column, kept + " " * kept.endswith("</r>"), styles[str])
        return kept != text
    return False


def _has_zone(value: datetime.date) -> bool:
    return getattr(value, "tzinfo", None) is not None


def _text(value: Any) -> str:
    """For a person to read, where a CSV has JSON."""
    if isinstance(value, list):
        return " | ".join(map(_text, value))
    if isinstance(value, dict):
        first, *rest = [f"{v:.3g}" if isinstance(v, float) else _text(v) for v in value.values()]
        return f"{first} ({', '.join(rest)})" if rest else first
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value)
