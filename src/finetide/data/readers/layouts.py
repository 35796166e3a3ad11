"""Labelled text that is no table: a label before each line, beside it, or as its folder."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.data.labels.lists import FASTTEXT, as_list
from finetide.data.readers import names
from finetide.data.readers.decoding import Text, decode
from finetide.data.readers.grid import SAMPLE_ROWS
from finetide.data.readers.mail import mail_table, read_mail
from finetide.data.readers.table import Table
from finetide.data.sources.listing import SPLIT_WORDS, File, class_folders, side_by_side, split_in
from finetide.errors import UserError
from finetide.system.text import counted

_FASTTEXT = re.compile(r"(?:^| )__label__[^\s,;|]+([,;|]__label__[^\s,;|]+)*[,;|]?(?= |$)")
# fastText's own scripts write a comma between the labels and the text.
_LEADING_COMMA = re.compile(r"^(\s*(?:__label__\S+\s+(?:,\s+(?=__label__))?)+),(?:\s|$)")
_LABELS = re.compile(r"(?:^|\s)__label__\S+")
_MAILBOX_PART = re.compile(r"(?i)\.mbo?x(/mbox|\.gz)?$|(?<![^/])(cur|new)/(?=\d+\.[^/]*\.)")
_CODE = re.compile(r"([-+]?[0-9]{1,3}|[A-Z]+:[a-z]+) [^\t]+")  # as SST-2 and TREC have


def _lines(text: Text) -> list[str]:
    return [line.rstrip("\r\n") for line in text.lines(text.newline(None))]


def _table(name: str, rows: dict[int, tuple[object, str]], how: list[str]) -> Table:
    """Of a label and a text for each line."""
    labels, texts = ([row[at] for row in rows.values()] for at in (0, 1))
    cells = pa.table({"label": pa.array(labels), "text": pa.array(texts, pa.string())})
    return Table(name, cells, pa.array(rows, pa.int32()), how=how, label="label", has_own_text=True)


def _first_lines(text: Text) -> list[str]:
    lines = (line.strip() for line in text.lines(text.newline(None)))
    return list(islice(filter(None, lines), SAMPLE_ROWS))


def read_fasttext(name: str, text: Text) -> Table | None:
    if b"__label__" not in text.content[:100_000]:
        return None
    first = _first_lines(text)
    has_header = names.is_known(first[0]) and len(first) > 1
    # As fields of their own, labels make a table, unless their number varies.
    are_fields = len({line.count(FASTTEXT) for line in first} - {0}) > 1
    line = _plain(first[has_header], are_fields)
    if not _FASTTEXT.search(line) or not _FASTTEXT.sub("", line):
        return None
    rows: dict[int, tuple[object, str]] = {}
    for number, line in enumerate((_plain(one, are_fields) for one in _lines(text)), 1):
        if line.strip() and not (has_header and line.strip() == first[0]):
            if leading := _LEADING_COMMA.match(line):
                line = leading[1].replace(" , ", " ") + line[leading.end() :]
            labels = as_list("".join(_LABELS.findall(line)).rstrip(",;|"))
            rows[number] = labels, _LABELS.sub("", line).strip()
    return _table(name, rows, ["fastText", text.encoding])


def _plain(line: str, are_fields: bool) -> str:
    """Without the separators and quotes that a CSV writer adds."""
    fields = re.match(r"(?:__label__[^\s,;|]+[,;|\t])++(?!__label__)" if are_fields else "", line)
    labels, rest = (fields[0], line[fields.end() :]) if fields else ("", line)
    is_quoted = re.fullmatch(r'"((?:[^"]|"")*+)"', rest)
    if is_quoted and (labels or FASTTEXT in rest):
        rest = is_quoted[1].replace('""', '"')
    return " ".join([*labels.split(), re.sub(r"(__label__\S+)\t(?=__label__)", r"\1 ", rest)])


def starts_with_codes(text: Text) -> bool:
    """A first word may as well be the text's own, so only codes are taken for labels unasked."""
    lines = _first_lines(text)
    if not lines or not all(map(_CODE.fullmatch, lines)):
        return False
    codes, seconds = ({line.split()[at] for line in lines} for at in (0, 1))
    return 2 * len(codes) <= len(lines) and not seconds <= set(",;|")


def read_label_first(name: str, text: Text) -> Table:
    parts = {n: line.strip().partition(" ") for n, line in enumerate(_lines(text), 1)}
    rows: dict[int, tuple[object, str]] = {n: (a, b.strip()) for n, (a, _, b) in parts.items() if a}
    return _table(name, rows, ["a label, a space and the text", text.encoding])


def read_class_folders(name: str, files: dict[File, bytes], data: DataConfig) -> list[Table]:
    """A file is one text, unless each class has just one file: then each line is."""
    classes = class_folders([file.name for file in files])
    contents = {file.name: content for file, content in files.items() if file.name in classes}
    # Exports may lie in a folder for each year.
    if all(b"\t" in content.partition(b"\n")[0] for content in contents.values()):
        return []
    by_line = len({PurePosixPath(path).parent for path in contents}) == len(contents)
    rows: dict[str | None, list[tuple[str, str, str]]] = defaultdict(list)
    warnings: dict[str | None, list[str]] = defaultdict(list)
    for path, content in contents.items():
        text = decode(content, f"{name}/{path}", data.encoding)
        split = split_in(str(PurePosixPath(path).parent.parent))
        lines = filter(str.strip, _lines(text)) if by_line else [text.content.decode("utf-8-sig")]
        rows[split] += [(f"{name}/{path}", classes[path], line.strip()) for line in lines]
        warnings[split] += [f"{path}: {warning}" for warning in text.warnings]
    tables = []
    for split, found in rows.items():
        how = ["a folder for each class", f"a text in each {'line' if by_line else 'file'}"]
        if others := len(files) - len(contents):
            how.append(f"{counted(others, 'file')} outside those folders ignored")
        table = _table(name, {n: row[1:] for n, row in enumerate(found, 1)}, how)
        table.part, table.split, table.warnings = split, split, warnings[split]
        table.row_files = [row[0] for row in found]
        tables.append(table)
    return tables


def read_mailboxes(name: str, files: dict[File, bytes], _: DataConfig) -> list[Table]:
    """A message's class is its folder, or its mbox file where those lie side by side."""
    if any(file.format != "mail" for file in files):
        return []
    paths = {file: _MAILBOX_PART.sub("", file.name).split("/") for file in files}
    are_apart = len({path[-2] for path in paths.values() if path[1:]} - SPLIT_WORDS.keys()) > 1
    records: dict[str | None, list[dict[str, Any]]] = defaultdict(list)
    places: dict[str | None, list[str]] = defaultdict(list)
    for file, (*folders, stem) in paths.items():
        is_box = re.search(r"(?i)\.mbo?x\b", file.name) and not are_apart and len(files) > 1
        above = [*folders, stem] if is_box else folders
        classes = [one for one in above if one.lower() not in SPLIT_WORDS]
        label = next((one for one in reversed(classes) if not re.match(r"\d{4}\b", one)), None)
        label = label or next(reversed(classes), None)
        split = split_in("/".join(one for one in above if one != label))
        found = read_mail(place := f"{name}/{file.name}", files[file])
        records[split] += [one | {"mailbox": [label]} if label else one for one in found]
        numbers = range(1, len(found) + 1)
        places[split] += [f"{place}, message {n}" if found[1:] else place for n in numbers]
    return [
        replace(mail_table(name, records[split]), part=split, split=split, row_files=places[split])
        for split in records
    ]


def read_side_by_side(name: str, files: dict[File, bytes], data: DataConfig) -> list[Table]:
    contents = {file.name: content for file, content in files.items()}

    def lines(path: str) -> list[str]:
        return _lines(decode(contents[path].rstrip(b"\r\n"), f"{name}/{path}", data.encoding))

    tables = []
    for path, partner in side_by_side(list(contents)).items():
        texts, labels = lines(path), lines(partner)
        if len(texts) != len(labels):
            if all("\t" in text for text in texts):
                return []  # a table, with a list of its classes beside it
            raise UserError(
                f"{name}/{path} has {counted(len(texts), 'line')} and {partner} has "
                f"{len(labels):,}. Texts and labels in files side by side need a line for each row."
            )
        how = [f"labels from {partner}"]
        if (mapping := str(PurePosixPath(path).with_name("mapping.txt"))) in contents:
            pairs = [line.split(maxsplit=1) for line in lines(mapping)]
            meant = dict(pair for pair in pairs if len(pair) == 2)
            labels = [meant.get(label.strip(), label) for label in labels]
            how.append("named by mapping.txt")
        table = _table(f"{name}/{path}", dict(enumerate(zip(labels, texts, strict=True), 1)), how)
        table.split = split_in(path)
        table.warnings += decode(contents[path], path, data.encoding).warnings
        tables.append(table)
    return tables
