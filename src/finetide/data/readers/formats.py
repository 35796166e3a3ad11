"""Reads a file of any supported format. Its content decides, and its name only breaks ties."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from finetide.config.data import DataConfig
from finetide.data.readers import archives, chat, database_copies, intents, layouts, mail
from finetide.data.readers.columnar import read_columnar
from finetide.data.readers.decoding import Text, decode
from finetide.data.readers.delimited import read_delimited
from finetide.data.readers.records import read_json_text, read_rasa
from finetide.data.readers.table import MAX_FIELD_BYTES, Table, field_too_large
from finetide.data.readers.workbook import read_workbook
from finetide.data.sources.listing import FORMAT_NAMES, PHRASES, File, format_of
from finetide.errors import UserError
from finetide.store.shards import files_of

# Formats, by their first bytes.
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_WORKBOOK = (b"PK\x03\x04", _OLD_OFFICE)
_COLUMNAR = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
_SQLITE = b"SQLite format 3\0"
_NOT_DATA = {
    rb"%PDF-": "is a PDF file",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|(?s:RIFF....WEBP|....ftyphei)": "is an image",
    rb"\$FL[23]@\(#\)": "is an SPSS file",
    rb"<stata_dta>": "is a Stata file",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": "is a SAS file",
    rb"RD[ABX][23]\n|X\n\0\0\0[\2\3]": "is an R data file",
    rb"\x80[\2-\5]": "is a Python pickle",
    rb"\{\\rtf1": "is an RTF document",
    rb"BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|(?s:.{257})ustar": "is an archive, but not zip",
    rb"version https://git-lfs": "is a Git LFS pointer, not yet fetched by `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html[ >]|\?xml )": "is a web page or XML",
}
_OUTLOOK_STREAM = "__substg1.0_".encode("utf-16-le")
_DOCUMENTS = {b"word/document.xml": "a Word document", b"ppt/presentation.xml": "a presentation"}
_CONTROL = bytes([*range(9), *range(14, 27)])  # none of these is text, or a terminal's code
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')


@dataclass(frozen=True)
class _ReadOptions:
    data: DataConfig
    labelled: bool
    every_row: bool


def read_file(
    path: Path, name: str, data: DataConfig, *, labelled: bool = False, every_row: bool = False
) -> list[Table]:
    """The tables in a file: one, or one for each sheet, named list or member of an archive.

    Messages call it `name`. Only if it is `labelled` is plain text searched for labels.
    `every_row` makes rows of blank rows and footers too, and lets each table give its rows back.
    """
    options = _ReadOptions(data, labelled, every_row)
    content = b"".join(piece.read_bytes() for piece in files_of(path))
    content = archives.decompressed(content, name)
    if archives.is_archive(content, name):
        tables = _read_archive(content, name, options)
    else:
        tables = _read_content(content, name, options)

    tables = [chat.with_turns(table, labelled=labelled) for table in tables]
    for table in tables:
        _check_field_sizes(table)
    return tables


def _read_archive(content: bytes, name: str, options: _ReadOptions) -> list[Table]:
    data = options.data
    members = archives.members(content, name, data.ignore)

    tables = mail.read_mailboxes(name, members)
    if not tables and options.labelled:
        tables = layouts.read_side_by_side(name, members, data)
        tables = tables or layouts.read_class_folders(name, members, data)
    if tables:
        return tables

    for file, member in members.items():
        for table in _read_content(member, f"{name}/{file.name}", options):
            table.place_in(file.split)
            tables.append(_with_intent(table, file))
    return tables


def _with_intent(table: Table, file: File) -> Table:
    """Add the intent to one of Dialogflow's files of phrases, which has it only in its name."""
    phrases = PHRASES.search(file.name)
    if not phrases:
        return table
    cells = table.cells.append_column("intent", pa.repeat(phrases[1], len(table.cells)))
    # The key `trainingPhrases` names no split.
    return replace(table, cells=cells, records=None, split=file.split)


def _read_content(content: bytes, name: str, options: _ReadOptions) -> list[Table]:
    file_format = format_of(name) or "txt"
    if content.startswith(database_copies.MARK):
        return [database_copies.read_copy(name, content)]
    if content.startswith(_SQLITE):
        raise UserError(
            f"{name} is a SQLite database. Give it by itself and on this machine, as "
            "sqlite:///PATH, with --table NAME or --query SQL."
        )
    _refuse_office_files(content, name)
    if content.startswith(_WORKBOOK):
        return read_workbook(name, content, options.data, every_row=options.every_row)
    if content.startswith(_COLUMNAR) or (content and file_format in ("parquet", "arrow")):
        return [read_columnar(name, content)]

    for start, what in _NOT_DATA.items():
        if re.match(start, content):
            raise _not_data(name, what)
    if file_format == "mail" or mail.MBOX_START.match(content):
        return [mail.read_mail(name, content)]

    text = _decode_text(content.removesuffix(b"\x1a"), name, options.data)  # DOS ends files so
    tables = _read_text(text, name, file_format, options)
    tables[0].warnings[:0] = text.warnings
    return tables


def _refuse_office_files(content: bytes, name: str) -> None:
    """Name those that begin as a workbook does, and are none."""
    is_message = content.startswith(_OLD_OFFICE) and _OUTLOOK_STREAM in content
    if is_message or content.startswith(b"!BDN"):
        raise UserError(f"{name} is in Outlook's own format. Export the mail as .eml or mbox.")

    if content.startswith(_WORKBOOK) and b"xl/workbook" not in content:
        for member, what in _DOCUMENTS.items():
            if member in content:
                raise _not_data(name, f"is {what}")


def _decode_text(content: bytes, name: str, data: DataConfig) -> Text:
    """Decode a file, unless it is full of control bytes. UTF-16 is so only until it is decoded."""
    try:
        text = decode(content, name, data.encoding)
    except UserError:
        if data.encoding or not _is_binary(content):
            raise
        raise _not_data(name, "is neither a table nor text") from None

    if _is_binary(text.content) and not data.separator:
        raise _not_data(name, "is neither a table nor text")
    return text


def _read_text(text: Text, name: str, file_format: str, options: _ReadOptions) -> list[Table]:
    is_txt = file_format == "txt"
    if file_format == "yaml" or (is_txt and intents.RASA_MARKDOWN.search(text.content)):
        return [read_rasa(name, text, options.data, is_yaml=not is_txt)]
    if file_format in ("json", "jsonl") or _JSON_START.match(text.content):
        return read_json_text(name, text, options.data, every_row=options.every_row)
    return [_read_lines(text, name, options, is_txt=is_txt)]


def _read_lines(text: Text, name: str, options: _ReadOptions, *, is_txt: bool) -> Table:
    separator = options.data.separator
    if separator in (None, " "):
        fasttext = layouts.read_fasttext(name, text)
        if fasttext:
            return fasttext
    if options.labelled and is_txt and not separator and layouts.starts_with_codes(text):
        return layouts.read_label_first(name, text)

    table = read_delimited(
        name, text, options.data, may_be_prose=is_txt, every_row=options.every_row
    )
    is_ragged = separator == " " and 10 * len(table.malformed) > table.cells.num_rows
    return layouts.read_label_first(name, text) if is_ragged else table


def _check_field_sizes(table: Table) -> None:
    for column in table.columns.values():
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            is_too_large = pc.greater(pc.binary_length(column), MAX_FIELD_BYTES)
            row = pc.index(is_too_large, True).as_py()
            if row >= 0:
                raise field_too_large(table.place(table.lines[row].as_py()))


def _is_binary(content: bytes) -> bool:
    start = content[:4096]
    controls = len(start) - len(start.translate(None, _CONTROL))
    return controls > 3 + len(start) / 50


def _not_data(name: str, what: str) -> UserError:
    return UserError(
        f"{name} {what}. That is no format that finetide reads. Export the data as CSV. "
        f"The formats are {FORMAT_NAMES}."
    )
