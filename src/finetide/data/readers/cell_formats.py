"""What calamine leaves out of an xlsx sheet: its cells' number formats, and their error values."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

Place = tuple[int, int]  # row and column, from 0
NumberFormat = str | int  # its code, or the number of one that is built in


@dataclass(frozen=True)
class CellFormats:
    formats: dict[Place, NumberFormat] = field(default_factory=dict)
    errors: dict[Place, str] = field(default_factory=dict)


def read_cell_formats(content: bytes, sheet: str) -> CellFormats:
    """There are none for a workbook in another format, such as xls or ods."""
    found = CellFormats()
    if not content.startswith(b"PK"):
        return found
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return found
        by_style = _formats_by_style(archive)
        for place, cell in _cells(archive, _path_of(archive, sheet)):
            if number_format := by_style.get(cell.get("s", "0")):
                found.formats[place] = number_format
            if cell.get("t") == "e":
                found.errors[place] = cell.findtext("{*}v", "")
    return found


def column_number(letters: str) -> int:
    """A is 1, and AA is 27."""
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _root(archive: zipfile.ZipFile, path: str) -> Element:
    return ElementTree.fromstring(archive.read(path))


def _path_of(archive: zipfile.ZipFile, name: str) -> str:
    sheets = _root(archive, "xl/workbook.xml").iterfind("{*}sheets/{*}sheet")
    sheet = {one.get("name"): one for one in sheets}[name]
    [link] = (value for key, value in sheet.items() if key.endswith("}id"))
    links = _root(archive, "xl/_rels/workbook.xml.rels")
    target = {one.get("Id"): one.get("Target", "") for one in links}[link]
    return "xl/" + target.removeprefix("/").removeprefix("xl/")


def _formats_by_style(archive: zipfile.ZipFile) -> dict[str, NumberFormat]:
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = _root(archive, "xl/styles.xml")
    custom = styles.iterfind("{*}numFmts/{*}numFmt")
    codes = {one.get("numFmtId"): one.get("formatCode") for one in custom}
    numbers = (style.get("numFmtId", "0") for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(style): codes.get(number) or int(number) for style, number in enumerate(numbers)}


def _cells(archive: zipfile.ZipFile, path: str) -> Iterator[tuple[Place, Element]]:
    """A row or a cell that does not give its place follows the one before."""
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
