"""Labelled text that is no table: a label before each line, beside it, or as its folder."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import PurePosixPath

import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.data.readers import names
from finetide.data.readers.decoding import Text, decode
from finetide.data.readers.grid import SAMPLE_ROWS
from finetide.data.readers.lists import FASTTEXT, as_list
from finetide.data.readers.table import Table
from finetide.data.sources.listing import File, class_folders, side_by_side, split_in
from finetide.errors import UserError
from finetide.system.text import counted

_FASTTEXT_LABELS = re.compile(r"(?:^| )__label__[^\s,;|]+([,;|]__label__[^\s,;|]+)*[,;|]?(?= |$)")
# fastText's own scripts write a comma between the labels and the text.
_LEADING_COMMA = re.compile(r"^(\s*(?:__label__\S+\s+(?:,\s+(?=__label__))?)+),(?:\s|$)")
_ONE_LABEL = re.compile(r"(?:^|\s)__label__\S+")
_LABEL_FIELDS = re.compile(r"(?:__label__[^\s,;|]+[,;|\t])++(?!__label__)")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_CODE = re.compile(r"([-+]?[0-9]{1,3}|[A-Z]+:[a-z]+) [^\t]+")  # as SST-2 and TREC have


@dataclass(frozen=True)
class _Example:
    line: int
    label: str | list[str] | None
    text: str


def _lines(text: Text) -> list[str]:
    return [line.rstrip("\r\n") for line in text.lines(text.newline(None))]


def _table(name: str, examples: list[_Example], how: list[str]) -> Table:
    labels = pa.array([example.label for example in examples])
    texts = pa.array([example.text for example in examples], pa.string())
    lines = pa.array([example.line for example in examples], pa.int32())
    cells = pa.table({"label": labels, "text": texts})
    return Table(name, cells, lines, how=how, label="label", has_own_text=True)


def _first_lines(text: Text) -> list[str]:
    lines = (line.strip() for line in text.lines(text.newline(None)))
    return list(islice(filter(None, lines), SAMPLE_ROWS))


def read_fasttext(name: str, text: Text) -> Table | None:
    """Read lines that have `__label__` words among their text. Any other file gives None."""
    if b"__label__" not in text.content[:100_000]:
        return None
    sample = _first_lines(text)
    has_header = names.is_known(sample[0]) and len(sample) > 1
    # As fields of their own, labels make a table, unless their number varies.
    label_counts = {line.count(FASTTEXT) for line in sample} - {0}
    are_fields = len(label_counts) > 1

    first = _without_csv_marks(sample[1] if has_header else sample[0], are_fields=are_fields)
    if not _FASTTEXT_LABELS.search(first) or not _FASTTEXT_LABELS.sub("", first):
        return None

    examples = []
    for number, written in enumerate(_lines(text), 1):
        line = _without_csv_marks(written, are_fields=are_fields)
        is_header = has_header and line.strip() == sample[0]
        if line.strip() and not is_header:
            examples.append(_fasttext_example(number, line))
    return _table(name, examples, ["fastText", text.encoding])


def _fasttext_example(number: int, line: str) -> _Example:
    leading = _LEADING_COMMA.match(line)
    if leading:
        line = leading[1].replace(" , ", " ") + line[leading.end() :]
    labels = as_list("".join(_ONE_LABEL.findall(line)).rstrip(",;|"))
    return _Example(number, labels, _ONE_LABEL.sub("", line).strip())


def _without_csv_marks(line: str, *, are_fields: bool) -> str:
    """A line of fastText without the separators and quotes that a CSV writer has added."""
    fields = _LABEL_FIELDS.match(line) if are_fields else None
    labels = fields[0] if fields else ""
    rest = line.removeprefix(labels)

    enclosed = _QUOTED.fullmatch(rest)
    if enclosed and (labels or FASTTEXT in rest):
        rest = enclosed[1].replace('""', '"')
    rest = re.sub(r"(__label__\S+)\t(?=__label__)", r"\1 ", rest)
    return " ".join([*labels.split(), rest])


def starts_with_codes(text: Text) -> bool:
    """Whether each line begins with a class's code. Any other first word may be the text's own."""
    lines = _first_lines(text)
    if not lines or not all(map(_CODE.fullmatch, lines)):
        return False
    codes = {line.split()[0] for line in lines}
    second_words = {line.split()[1] for line in lines}
    is_delimited = second_words <= set(",;|")
    return 2 * len(codes) <= len(lines) and not is_delimited


def read_label_first(name: str, text: Text) -> Table:
    """Read lines whose first word is the label."""
    examples = []
    for number, line in enumerate(_lines(text), 1):
        label, _, rest = line.strip().partition(" ")
        if label:
            examples.append(_Example(number, label, rest.strip()))
    return _table(name, examples, ["a label, a space and the text", text.encoding])


def read_class_folders(name: str, files: dict[File, bytes], data: DataConfig) -> list[Table]:
    """Read a folder for each class. A file is one text, but a class's only file has one a line."""
    classes = class_folders([file.name for file in files])
    contents = {file.name: content for file, content in files.items() if file.name in classes}
    # Tab-separated exports may lie in a folder for each year.
    if all(b"\t" in content.partition(b"\n")[0] for content in contents.values()):
        return []
    by_line = len({PurePosixPath(path).parent for path in contents}) == len(contents)

    how = ["a folder for each class", f"a text in each {'line' if by_line else 'file'}"]
    if len(files) > len(contents):
        how.append(f"{counted(len(files) - len(contents), 'file')} outside those folders ignored")

    by_split: dict[str | None, dict[str, Text]] = defaultdict(dict)
    for path, content in contents.items():
        split = split_in(str(PurePosixPath(path).parent.parent))
        by_split[split][path] = decode(content, f"{name}/{path}", data.encoding)

    tables = []
    for split, texts in by_split.items():
        table = _class_table(name, texts, classes, by_line=by_line)
        tables.append(replace(table, part=split, split=split, how=list(how)))
    return tables


def _class_table(
    name: str, files: dict[str, Text], classes: dict[str, str], *, by_line: bool
) -> Table:
    examples: list[_Example] = []
    row_files = []
    warnings = []
    for path, text in files.items():
        rows = filter(str.strip, _lines(text)) if by_line else [text.content.decode("utf-8-sig")]
        for row in rows:
            examples.append(_Example(len(examples) + 1, classes[path], row.strip()))
            row_files.append(f"{name}/{path}")
        warnings += [f"{path}: {warning}" for warning in text.warnings]
    return replace(_table(name, examples, []), row_files=row_files, warnings=warnings)


def read_side_by_side(name: str, files: dict[File, bytes], data: DataConfig) -> list[Table]:
    """Read each file of texts with the file that has their labels, line for line."""
    contents = {file.name: content for file, content in files.items()}

    def decoded(path: str) -> Text:
        return decode(contents[path].rstrip(b"\r\n"), f"{name}/{path}", data.encoding)

    tables = []
    for path, partner in side_by_side(list(contents)).items():
        text = decoded(path)
        texts = _lines(text)
        labels = _lines(decoded(partner))
        if len(texts) != len(labels):
            if all("\t" in line for line in texts):
                return []  # a table, with a list of its classes beside it
            raise UserError(
                f"{name}/{path} has {counted(len(texts), 'line')} and {partner} has "
                f"{len(labels):,}. Texts and labels in files side by side need a line for each row."
            )

        how = [f"labels from {partner}"]
        mapping = str(PurePosixPath(path).with_name("mapping.txt"))
        if mapping in contents:
            labels = _named_by_mapping(labels, decoded(mapping))
            how.append("named by mapping.txt")

        examples = list(map(_Example, count(1), labels, texts))
        table = _table(f"{name}/{path}", examples, how)
        tables.append(replace(table, split=split_in(path), warnings=text.warnings))
    return tables


def _named_by_mapping(labels: list[str], mapping: Text) -> list[str]:
    """Replace codes by the names that a file gives them, on lines such as `0 negative`."""
    pairs = [line.split(maxsplit=1) for line in _lines(mapping)]
    class_names = dict(pair for pair in pairs if len(pair) == 2)
    return [class_names.get(label.strip(), label) for label in labels]
