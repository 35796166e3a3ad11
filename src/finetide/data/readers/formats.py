"""Reads a file of any supported format. Its content decides, and its name only breaks ties."""

import gzip
import io
import re
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from finetide.config.data import DataConfig
from finetide.data.readers.columnar import read_columnar
from finetide.data.readers.decoding import decode
from finetide.data.readers.delimited import read_delimited
from finetide.data.readers.records import read_json_text
from finetide.data.readers.table import MAX_FIELD_BYTES, Table, check_unpacked_size, field_too_large
from finetide.data.readers.workbook import read_workbook
from finetide.data.sources.listing import FORMAT_NAMES, format_of
from finetide.errors import UserError
from finetide.pieces import files_of

_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COLUMNAR = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
_NOT_DATA = {
    rb"%PDF-": "is a PDF file",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "is an image",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar": "is an archive",
    rb"version https://git-lfs": "is a Git LFS pointer, not yet fetched by `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html[ >]|\?xml )": "is a web page or XML",
}
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')


def read_file(path: Path, name: str, data: DataConfig) -> list[Table]:
    """The tables in a file: one, or one for each sheet or named list. Messages call it `name`."""
    tables = _read(_unpack(path, name), name, data)
    for table in tables:
        _check_fields(table)
    return tables


def _read(content: bytes, name: str, data: DataConfig) -> list[Table]:
    file_format = format_of(name) or "txt"
    if content.startswith(_WORKBOOK):
        return read_workbook(name, content, data)
    if content.startswith(_COLUMNAR) or (content and file_format in ("parquet", "arrow")):
        return [read_columnar(name, content)]
    for start, what in _NOT_DATA.items():
        if re.match(start, content):
            raise UserError(f"{name} {what}. Give the data itself, as {FORMAT_NAMES}.")
    text = decode(content.removesuffix(b"\x1a"), name, data.encoding)  # DOS ends files so
    if file_format in ("json", "jsonl") or _JSON_START.match(text.content):
        tables = read_json_text(name, text, data)
    else:
        tables = [read_delimited(name, text, data, may_be_prose=file_format == "txt")]
    tables[0].warnings[:0] = text.warnings
    return tables


def _check_fields(table: Table) -> None:
    for column in table.columns.values():
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            at = pc.index(pc.greater(pc.binary_length(column), MAX_FIELD_BYTES), True).as_py()
            if at >= 0:
                raise field_too_large(table.place(table.lines[at].as_py()))


def _unpack(path: Path, name: str) -> bytes:
    content = b"".join(piece.read_bytes() for piece in files_of(path))
    if not content.startswith(b"\x1f\x8b"):
        return content
    unpacked = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(content)) as file:
            while chunk := file.read(2**22):
                unpacked.write(chunk)
                check_unpacked_size(name, len(content), unpacked.tell())
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{name} is cut off or damaged ({error}). Copy it again.") from error
    return unpacked.getvalue()
