"""What calamine leaves out of an xlsx sheet: its cells' number formats, and their error values."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

Position = tuple[int, int]  # row and column, from 0
NumberFormat = str | int  # its code, or the number of one that is built in


@dataclass(frozen=True)
class CellFormats:
    formats: dict[Position, NumberFormat] = field(default_factory=dict)
    errors: dict[Position, str] = field(default_factory=dict)


def read_cell_formats(content: bytes, sheet: str) -> CellFormats:
    """Read a sheet's formats and errors. A workbook in xls or ods gives none."""
    cells = CellFormats()
    if not content.startswith(b"PK"):
        return cells

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return cells
        by_style = _formats_by_style(archive)
        for position, cell in _cells(archive, _sheet_path(archive, sheet)):
            number_format = by_style.get(cell.get("s", "0"))
            if number_format:
                cells.formats[position] = number_format
            if cell.get("t") == "e":
                cells.errors[position] = cell.findtext("{*}v", "")
    return cells


def column_number(letters: str) -> int:
    """A column's number by its letters: A is 1, and AA is 27."""
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number


def _root(archive: zipfile.ZipFile, path: str) -> Element:
    return ElementTree.fromstring(archive.read(path))


def _sheet_path(archive: zipfile.ZipFile, name: str) -> str:
    sheets = _root(archive, "xl/workbook.xml").iterfind("{*}sheets/{*}sheet")
    by_name = {sheet.get("name"): sheet for sheet in sheets}
    [link_id] = (value for key, value in by_name[name].items() if key.endswith("}id"))

    links = _root(archive, "xl/_rels/workbook.xml.rels")
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    return "xl/" + targets[link_id].removeprefix("/").removeprefix("xl/")


def _formats_by_style(archive: zipfile.ZipFile) -> dict[str, NumberFormat]:
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = _root(archive, "xl/styles.xml")
    custom = styles.iterfind("{*}numFmts/{*}numFmt")
    codes = {entry.get("numFmtId"): entry.get("formatCode") for entry in custom}
    numbers = (style.get("numFmtId", "0") for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(style): codes.get(number) or int(number) for style, number in enumerate(numbers)}


def _cells(archive: zipfile.ZipFile, path: str) -> Iterator[tuple[Position, Element]]:
    """A sheet's cells. A row or a cell that does not give its position follows the last."""
    row_number = 0
    with archive.open(path) as file:
        for _, row in ElementTree.iterparse(file):
            if row.tag.rpartition("}")[2] != "row":
                continue
            row_number = int(row.get("r", row_number + 1))
            column = 0
            for cell in row.iterfind("{*}c"):
                letters = re.match("[A-Z]+", cell.get("r", ""))
                column = column_number(letters[0]) if letters else column + 1
                yield (row_number - 1, column - 1), cell
            row.clear()
