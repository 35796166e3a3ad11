"""Workbooks: each sheet is a grid of cells, read as the text that they hold."""

import datetime
import io
import re
import zipfile
import zlib

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from finetide.config.data import DataConfig
from finetide.data.readers.grid import SAMPLE_ROWS, build_table, find_layout
from finetide.data.readers.irregular import Cells
from finetide.data.readers.names import name_key
from finetide.data.readers.table import Table, check_unpacked_size
from finetide.data.sources.listing import SPLIT_WORDS
from finetide.display.text import listed, quoted
from finetide.errors import UserError

MAX_CELLS = 50_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})([0-9]+)"[^>]*(?<!/)>')


def read_workbook(name: str, content: bytes, data: DataConfig) -> list[Table]:
    try:
        if content.startswith(b"PK"):
            _check_size(name, content)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        grids = {
            sheet: _grid(workbook.get_sheet_by_name(sheet))
            for sheet in _sheets_to_read(name, workbook, data.sheet)
        }
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"{name} is not a workbook that can be read ({error}). Save it again as .xlsx or "
            "CSV, without a password."
        ) from error
    tables = []
    for sheet, grid in grids.items():
        layout = find_layout(grid[: SAMPLE_ROWS + (data.title_rows or 0)], data)
        table = build_table(name, enumerate(grid, 1), layout, data)
        table.part, table.unit = sheet, "row"
        table.split = SPLIT_WORDS.get(name_key(sheet))
        table.how.insert(0, "workbook")
        tables.append(table)
    return [table for table in tables if table.cells.num_columns] or tables[:1]


def _check_size(name: str, content: bytes) -> None:
    """A sheet is loaded as a full rectangle, so one far-off cell can take all memory."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_unpacked_size(name, len(content), sum(item.file_size for item in archive.infolist()))
        for path in archive.namelist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", path):
                continue
            letters, rows = b"A", 0
            for cell in _FILLED_CELL.finditer(archive.read(path)):
                letters = max(letters, cell[1], key=lambda column: (len(column), column))
                rows = max(rows, int(cell[2]))
            columns = sum((letter - 64) * 26**at for at, letter in enumerate(reversed(letters)))
            if rows * columns > MAX_CELLS:
                raise UserError(
                    f"{name} has a sheet that reaches to column {letters.decode()} and row {rows}, "
                    f"above the limit of {MAX_CELLS:,} cells. Delete stray cells, or save as CSV."
                )


def _sheets_to_read(name: str, workbook: CalamineWorkbook, wanted: str | None) -> list[str]:
    sheets = workbook.sheets_metadata
    if wanted is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if found := [sheet.name for sheet in sheets if name_key(sheet.name) == name_key(wanted)]:
        return found[:1]
    raise UserError(
        f"{name} has no sheet {quoted(wanted)}. "
        f"Set data.sheet to one of {listed((quoted(sheet.name) for sheet in sheets), 30)}."
    )


def _grid(sheet: CalamineSheet) -> list[Cells]:
    grid = [list(map(_as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    # Cells merged downwards show one value for all their rows, but hold it in the first alone.
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        for row in grid[top + 1 : bottom + 1]:
            if left == right < len(row):
                row[left] = grid[top][left]
    return grid


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        is_exact = value.is_integer() and 1e15 <= abs(value) < 2**53  # such as a long id
        return f"{value:.{16 if is_exact else 15}g}"  # a spreadsheet keeps 15 digits, so 1.0 is 1
    return value.isoformat(" ") if isinstance(value, datetime.datetime) else str(value)
