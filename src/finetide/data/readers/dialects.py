"""Splits lines into fields by one dialect of CSV, and notes what speaks for or against it."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from finetide.config.data import Quoting
from finetide.data.readers.grid import NumberedRow
from finetide.data.readers.irregular import Cells

_ESCAPE = re.compile(r'\\(["\\])')


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoting: Quoting
    skips_spaces: bool = False  # after each separator

    @property
    def quote(self) -> str:
        return "'" if self.quoting == "single" else '"'


@dataclass
class QuoteEvidence:
    """What the quotes in a file say about a dialect. The lists hold numbers of lines."""

    unclosed: list[int] = field(default_factory=list)  # a field opens with a quote that is text
    enclosed: list[int] = field(default_factory=list)  # has quotes for no clear need
    against: list[int] = field(default_factory=list)  # no writer of this dialect would write it
    joined: list[int] = field(default_factory=list)  # with others, into one row
    has_doubled: bool = False  # quotes inside a field, which only a writer that quotes does
    is_cut_off: bool = False  # the file ends inside quotes, in mid-line


def split_rows(
    lines: Iterator[str], dialect: Dialect, evidence: QuoteEvidence
) -> Iterator[NumberedRow]:
    """The rows in these lines. `evidence` is filled in as they are read."""
    if dialect.quoting == "none":
        return _unquoted_rows(lines, dialect, evidence)
    if dialect.quoting == "backslash":
        lines = (_ESCAPE.sub(_unescaped, line) for line in lines)
    return _quoted_rows(lines, dialect, evidence)


def _unescaped(escape: re.Match[str]) -> str:
    return '""' if escape[1] == '"' else escape[1]


def _unquoted_rows(
    lines: Iterator[str], dialect: Dialect, evidence: QuoteEvidence
) -> Iterator[NumberedRow]:
    for number, line in enumerate(lines, 1):
        cells = line.rstrip("\r\n").split(dialect.separator)
        if dialect.skips_spaces:
            cells = [cell.lstrip(" ") for cell in cells]

        if '"' in line and any(cell.startswith('"') for cell in cells):
            evidence.unclosed.append(number)
            if _was_quoted_by_a_writer(cells, dialect):
                evidence.against.append(number)
        yield number, cells


def _was_quoted_by_a_writer(cells: Cells, dialect: Dialect) -> bool:
    enclosed = [cell[1:-1] for cell in cells if len(cell) > 1 and cell[0] == cell[-1] == '"']
    if dialect.separator != "\t":
        return bool(enclosed)
    # Tab-separated text is often written as it is, with its quotations.
    return len(enclosed) == len(cells) or any('""' in cell for cell in enclosed)


def _quoted_rows(
    lines: Iterator[str], dialect: Dialect, evidence: QuoteEvidence
) -> Iterator[NumberedRow]:
    """Rows as the csv module reads them, except that a quote which does not close is text."""
    csv.field_size_limit(2**31 - 1)  # our own limit comes with a better message
    put_back: deque[str] = deque()
    row_lines: list[str] = []  # those that the reader has taken for its present row

    def feed() -> Iterator[str]:
        while True:
            line = put_back.popleft() if put_back else next(lines, "")
            if not line:
                return
            row_lines.append(line)
            yield line

    quote = dialect.quote
    is_tabbed = dialect.separator == "\t"
    number = 1
    while True:
        reader = csv.reader(
            feed(),
            delimiter=dialect.separator,
            quotechar=quote,
            skipinitialspace=dialect.skips_spaces,
            strict=True,
        )
        try:
            for cells in reader:
                if len(row_lines) > 1:
                    evidence.joined.extend(range(number, number + len(row_lines)))
                elif is_tabbed and quote in row_lines[0]:
                    _note_quotes(row_lines[0], cells, quote, number, evidence)
                yield number, cells
                number += len(row_lines)
                row_lines.clear()
            return
        except csv.Error as error:
            # The row's first line is read on its own, and a new reader starts after it.
            line, *swallowed = row_lines
            put_back.extendleft(reversed(swallowed))
            row_lines.clear()

            # The csv module has one type of error, so only its words tell this cause.
            evidence.is_cut_off = "end of data" in str(error) and not line.endswith(("\n", "\r"))
            if quote in line:  # else it is a stray carriage return
                evidence.unclosed.append(number)
                evidence.against.append(number)
            yield number, _split_leniently(line.rstrip("\r\n"), dialect)
            number += 1


def _note_quotes(line: str, cells: Cells, quote: str, number: int, evidence: QuoteEvidence) -> None:
    if any(quote in cell for cell in cells):
        # A writer that quotes would have doubled a quote inside a field.
        if quote * 2 in line:
            evidence.has_doubled = True
        else:
            evidence.against.append(number)
    elif line.count(quote) < 2 * len(cells):
        evidence.enclosed.append(number)


def _split_leniently(line: str, dialect: Dialect) -> Cells:
    """Split one line, taking as quoted only the fields whose quotes close."""
    quote = dialect.quote
    separator = re.escape(dialect.separator)
    spaces = " *" if dialect.skips_spaces else ""
    quoted_field = rf"{quote}((?:[^{quote}]|{quote}{quote})*+){quote} *(?={separator}|\Z)"
    bare_field = f"([^{separator}]*)"

    pattern = f"{separator}{spaces}(?:{quoted_field}|{bare_field})"
    fields = re.findall(pattern, dialect.separator + line)
    return [enclosed.replace(quote * 2, quote) or bare for enclosed, bare in fields]
