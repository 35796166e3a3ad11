"""Workbooks: each sheet is a grid of cells, read as the text that they hold."""

import datetime
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from finetide.config.data import DataConfig
from finetide.data.readers.cell_formats import CellFormats, column_number, read_cell_formats
from finetide.data.readers.grid import SAMPLE_ROWS, build_table, find_layout
from finetide.data.readers.names import name_key
from finetide.data.readers.table import Formatted, RawRow, Table, check_unpacked_size
from finetide.data.sources.listing import SPLIT_WORDS
from finetide.errors import UserError
from finetide.system.text import listed, quoted

Values = list[list[Any]]
MAX_CELLS = 50_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})([0-9]+)"[^>]*(?<!/)>')


def read_workbook(name: str, content: bytes, data: DataConfig, *, every_row: bool) -> list[Table]:
    """A table for each visible sheet that is not empty, or for the one that `data.sheet` names."""
    try:
        if content.startswith(b"PK"):
            _check_size(name, content)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {
            sheet: _values(workbook.get_sheet_by_name(sheet))
            for sheet in _sheets_to_read(name, workbook, data.sheet)
        }
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise _unreadable(name, error) from error

    tables = []
    for sheet, values in sheets.items():
        grid = [list(map(as_text, row)) for row in values]
        layout = find_layout(grid[: SAMPLE_ROWS + (data.title_rows or 0)], data)
        table = build_table(name, enumerate(grid, 1), layout, data, every_row=every_row)
        table.part = sheet
        table.unit = "row"
        table.split = SPLIT_WORDS.get(name_key(sheet))
        table.how.insert(0, "workbook")
        if every_row:
            # Formats are slow to read, and only an output asks for them.
            read_formats = cache(partial(_read_formats, name, content, sheet))
            table.records = partial(_records, table, values, read_formats)
        tables.append(table)
    return [table for table in tables if table.cells.num_columns] or tables[:1]


def _unreadable(name: str, error: Exception) -> UserError:
    return UserError(
        f"{name} is not a workbook that can be read ({error}). Save it again as .xlsx or "
        "CSV, without a password."
    )


def _read_formats(name: str, content: bytes, sheet: str) -> CellFormats:
    try:
        return read_cell_formats(content, sheet)
    except (ParseError, KeyError, ValueError) as error:
        raise _unreadable(name, error) from error


def _records(
    table: Table, values: Values, read_formats: Callable[[], CellFormats]
) -> Iterator[RawRow]:
    """The table's rows, with their cells' types and formats."""
    cells = read_formats()
    rows = [line - 1 for line in table.lines.to_pylist()]
    columns = {name: cell.position for name, cell in table.header.items()}
    has_times = {
        column: any(isinstance(values[row][column], datetime.datetime) for row in rows)
        for column in columns.values()
    }

    for row in rows:
        record: RawRow = {}
        for name, column in columns.items():
            value = cells.errors.get((row, column), values[row][column])
            value = _typed(value, has_times=has_times[column])
            number_format = cells.formats.get((row, column), 0)
            record[name] = None if value == "" else Formatted(value, number_format)
        yield record


def _typed(value: Any, *, has_times: bool) -> Any:
    """A cell in its own type. calamine gives whole numbers as floats, and midnight as a date."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    if has_times and type(value) is datetime.date:
        return datetime.datetime.combine(value, datetime.time())
    return value


def _check_size(name: str, content: bytes) -> None:
    """Refuse a sheet with a far-off cell: it is loaded as a rectangle, and takes all memory."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_unpacked_size(name, len(content), sum(item.file_size for item in archive.infolist()))
        for path in archive.namelist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", path):
                continue
            last_column, last_row = _extent(archive.read(path))
            if last_row * column_number(last_column) > MAX_CELLS:
                raise UserError(
                    f"{name} has a sheet that reaches to column {last_column} and row {last_row}, "
                    f"above the limit of {MAX_CELLS:,} cells. Delete stray cells, or save as CSV."
                )


def _extent(sheet_xml: bytes) -> tuple[str, int]:
    """The letters of the last column that holds a value, and the number of the last such row."""
    columns = {b"A"}
    last_row = 0
    for cell in _FILLED_CELL.finditer(sheet_xml):
        columns.add(cell[1])
        last_row = max(last_row, int(cell[2]))
    return max(map(bytes.decode, columns), key=column_number), last_row


def _sheets_to_read(name: str, workbook: CalamineWorkbook, wanted: str | None) -> list[str]:
    sheets = workbook.sheets_metadata
    if wanted is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]

    for sheet in sheets:
        if name_key(sheet.name) == name_key(wanted):
            return [sheet.name]
    raise UserError(
        f"{name} has no sheet {quoted(wanted)}. "
        f"Set data.sheet to one of {listed((quoted(sheet.name) for sheet in sheets), 30)}."
    )


def _values(sheet: CalamineSheet) -> Values:
    grid = sheet.to_python(skip_empty_area=False)
    # Cells merged downwards show one value for all their rows, but hold it in the first alone.
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        for row in grid[top + 1 : bottom + 1]:
            if left == right < len(row):
                row[left] = grid[top][left]
    return grid


def as_text(value: object) -> str:
    """A cell's value as a spreadsheet writes it."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        # A spreadsheet keeps 15 digits, so 1.0 is 1. A float holds a long id's 16 exactly.
        is_long_id = value.is_integer() and 1e15 <= abs(value) < 2**53
        return f"{value:.16g}" if is_long_id else f"{value:.15g}"
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ")
    return str(value)
