"""Reads a file of any supported format. Its content decides, and its name only breaks ties."""

import json
import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from finetide.config.data import DataConfig
from finetide.data.decoding import decode, unpack
from finetide.data.delimited import read_delimited
from finetide.data.limits import MAX_FIELD_BYTES, check_unpacked_size, field_too_large
from finetide.data.records import read_json_text
from finetide.data.sheets import read_workbook
from finetide.data.sources import FORMAT_NAMES, format_of
from finetide.data.table import Table
from finetide.errors import UserError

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
    tables = _read(unpack(path, name), name, data)
    for table in tables:
        _check_fields(table)
    return tables


def _read(content: bytes, name: str, data: DataConfig) -> list[Table]:
    file_format = format_of(name) or "txt"
    if content.startswith(_WORKBOOK):
        return read_workbook(name, content, data)
    if content.startswith(_COLUMNAR) or (content and file_format in ("parquet", "arrow")):
        return [_read_columnar(name, content)]
    for start, what in _NOT_DATA.items():
        if re.match(start, content):
            raise UserError(f"{name} {what}. Give the data itself, as {FORMAT_NAMES}.")
    text = decode(content, name, data.encoding)
    if file_format in ("json", "jsonl") or _JSON_START.match(text.content):
        tables = read_json_text(name, text, data)
    else:
        tables = [read_delimited(name, text, data, may_be_prose=file_format == "txt")]
    tables[0].warnings[:0] = text.warnings
    return tables


def _read_columnar(name: str, content: bytes) -> Table:
    buffer, kind = pa.BufferReader(content), "Parquet" if content.startswith(b"PAR1") else "Arrow"
    try:
        if kind == "Parquet":
            file = pq.ParquetFile(buffer)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_unpacked_size(name, len(content), sum(group.total_byte_size for group in groups))
            cells = file.read()
        else:
            is_file = content.startswith(b"ARROW1")
            cells = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(buffer).read_all()
        cells.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"{name} is cut off, damaged, or neither Parquet nor Arrow ({error}). Export it again."
        ) from error
    lines = pa.array(range(1, cells.num_rows + 1), pa.int32())
    return Table(name, cells, lines, "row", class_names=_class_names(cells.schema), how=[kind])


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The names that the datasets library stores for a ClassLabel, or for a list of them."""
    try:
        features: dict[str, Any] = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        classes = {}
        for column, feature in features.items():
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(item, dict) and item.get("_type") == "ClassLabel":
                classes[column] = [str(name) for name in item["names"]]
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}
    return classes


def _check_fields(table: Table) -> None:
    for column in table.columns.values():
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            at = pc.index(pc.greater(pc.binary_length(column), MAX_FIELD_BYTES), True).as_py()
            if at >= 0:
                raise field_too_large(table.place(table.lines[at].as_py()))
