"""Reads a file of any supported format. Its content decides, and its name only breaks ties."""

import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from finetide.config.data import DataConfig
from finetide.data.readers import archives, chat, intents, layouts, mail
from finetide.data.readers.columnar import read_columnar
from finetide.data.readers.decoding import Text, decode
from finetide.data.readers.delimited import read_delimited
from finetide.data.readers.records import read_json_text, read_rasa
from finetide.data.readers.table import MAX_FIELD_BYTES, Table, field_too_large
from finetide.data.readers.workbook import read_workbook
from finetide.data.sources.listing import FORMAT_NAMES, PHRASES, format_of
from finetide.errors import UserError
from finetide.store.shards import files_of

_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OUTLOOK = "__substg1.0_".encode("utf-16-le")
_COLUMNAR = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
_NOT_DATA = {
    rb"%PDF-": "is a PDF file",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|(?s:RIFF....WEBP|....ftyphei)": "is an image",
    rb"\$FL[23]@\(#\)": "is an SPSS file",
    rb"<stata_dta>": "is a Stata file",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": "is a SAS file",
    rb"RD[ABX][23]\n|X\n\0\0\0[\2\3]": "is an R data file",
    rb"SQLite format 3\0": "is a SQLite database",
    rb"\x80[\2-\5]": "is a Python pickle",
    rb"\{\\rtf1": "is an RTF document",
    rb"BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar": "is an archive, but not zip",
    rb"version https://git-lfs": "is a Git LFS pointer, not yet fetched by `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html[ >]|\?xml )": "is a web page or XML",
}
_DOCUMENTS = {b"word/document.xml": "a Word document", b"ppt/presentation.xml": "a presentation"}
_CONTROL = bytes([*range(9), *range(14, 27)])  # none of these is text, or a terminal's code
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')


def read_file(
    path: Path, name: str, data: DataConfig, *, labelled: bool = False, every_row: bool = False
) -> list[Table]:
    """The tables in a file: one, or one for each sheet, named list or member of an archive.

    Messages call it `name`. Only if it is `labelled` is plain text searched for labels.
    With `every_row`, blank rows and footers are rows too, and each table can give its rows back.
    """
    content = b"".join(piece.read_bytes() for piece in files_of(path))
    content = archives.decompressed(content, name)
    read = _read_archive if archives.is_archive(content, name) else _read
    tables = [
        chat.with_turns(one, labelled=labelled)
        for one in read(content, name, data, labelled, every_row)
    ]
    for table in tables:
        _check_fields(table)
    return tables


def _read_archive(
    content: bytes, name: str, data: DataConfig, labelled: bool, every_row: bool
) -> list[Table]:
    members = archives.members(content, name, data.ignore)
    of_labels = (layouts.read_side_by_side, layouts.read_class_folders) if labelled else ()
    for layout in (layouts.read_mailboxes, *of_labels):
        if tables := layout(name, members, data):
            return tables
    tables = []
    for file, member in members.items():
        for table in _read(member, f"{name}/{file.name}", data, labelled, every_row):
            table.place_in(file.split)
            if phrases := PHRASES.search(file.name):
                intent = pa.array([phrases[1]] * len(table.cells), pa.string())
                table = replace(
                    table, cells=table.cells.append_column("intent", intent), records=None
                )
                table.split = file.split  # the key trainingPhrases names no split
            tables.append(table)
    return tables


def _read(
    content: bytes, name: str, data: DataConfig, labelled: bool, every_row: bool
) -> list[Table]:
    file_format = format_of(name) or "txt"
    if content.startswith(b"!BDN") or (content.startswith(_WORKBOOK[1]) and _OUTLOOK in content):
        raise UserError(f"{name} is in Outlook's own format. Export the mail as .eml or mbox.")
    if content.startswith(_WORKBOOK):
        for member, what in _DOCUMENTS.items():
            if member in content and b"xl/workbook" not in content:
                raise _not_data(name, f"is {what}")
        return read_workbook(name, content, data, every_row=every_row)
    if content.startswith(_COLUMNAR) or (content and file_format in ("parquet", "arrow")):
        return [read_columnar(name, content)]
    for start, what in _NOT_DATA.items():
        if re.match(start, content):
            raise _not_data(name, what)
    if file_format == "mail" or mail.MBOX_START.match(content):
        return [mail.mail_table(name, mail.read_mail(name, content))]
    text = _text_of(content.removesuffix(b"\x1a"), name, data)  # DOS ends files so
    if file_format == "yaml" or (
        file_format == "txt" and intents.RASA_MARKDOWN.search(text.content)
    ):
        tables = [read_rasa(name, text, data, is_yaml=file_format == "yaml")]
    elif file_format in ("json", "jsonl") or _JSON_START.match(text.content):
        tables = read_json_text(name, text, data, every_row=every_row)
    else:
        tables = [_read_lines(name, text, data, file_format == "txt", labelled, every_row)]
    tables[0].warnings[:0] = text.warnings
    return tables


def _text_of(content: bytes, name: str, data: DataConfig) -> Text:
    """Other programs' own formats are full of control bytes. So is UTF-16, until it is decoded."""
    try:
        text = decode(content, name, data.encoding)
    except UserError:
        if data.encoding or not _is_binary(content):
            raise
    else:
        if data.separator or not _is_binary(text.content):
            return text
    raise _not_data(name, "is neither a table nor text")


def _is_binary(content: bytes) -> bool:
    start = content[:4096]
    controls = len(start) - len(start.translate(None, _CONTROL))
    return controls > 3 + len(start) / 50


def _not_data(name: str, what: str) -> UserError:
    return UserError(
        f"{name} {what}. That is no format that finetide reads. Export the data as CSV. "
        f"The formats are {FORMAT_NAMES}."
    )


def _read_lines(
    name: str, text: Text, data: DataConfig, is_txt: bool, labelled: bool, every_row: bool
) -> Table:
    if data.separator in (None, " ") and (table := layouts.read_fasttext(name, text)):
        return table
    if labelled and is_txt and not data.separator and layouts.starts_with_codes(text):
        return layouts.read_label_first(name, text)
    table = read_delimited(name, text, data, may_be_prose=is_txt, every_row=every_row)
    is_ragged = data.separator == " " and 10 * len(table.malformed) > table.cells.num_rows
    return layouts.read_label_first(name, text) if is_ragged else table


def _check_fields(table: Table) -> None:
    for column in table.columns.values():
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            at = pc.index(pc.greater(pc.binary_length(column), MAX_FIELD_BYTES), True).as_py()
            if at >= 0:
                raise field_too_large(table.place(table.lines[at].as_py()))
