"""Splits delimited text into rows in one given way, and tallies what speaks against that way."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from finetide.config.data import Quoting
from finetide.data.layout import Cells, Row

NO_SEPARATOR = "\uffff"  # a non-character, for files of one column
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
class Tally:
    """Lines of note, each by its number."""

    unclosed: list[int] = field(default_factory=list)  # a field opens with a quote that is text
    enclosed: list[int] = field(default_factory=list)  # has quotes for no clear need
    against: list[int] = field(default_factory=list)  # no writer of this dialect would write it
    joined: list[int] = field(default_factory=list)  # with others, into one row
    has_doubled: bool = False  # quotes inside a field, which only a writer that quotes does
    is_cut_off: bool = False  # the file ends inside quotes, in mid-line


def split_rows(lines: Iterator[str], dialect: Dialect, tally: Tally) -> Iterator[Row]:
    if dialect.quoting == "backslash":
        lines = (_ESCAPE.sub(lambda m: '""' if m[1] == '"' else m[1], line) for line in lines)
    return (_bare_rows if dialect.quoting == "none" else _quoted_rows)(lines, dialect, tally)


def _bare_rows(lines: Iterator[str], dialect: Dialect, tally: Tally) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        cells = line.rstrip("\r\n").split(dialect.separator)
        if dialect.skips_spaces:
            cells = [cell.lstrip(" ") for cell in cells]
        if '"' in line and (opened := [cell for cell in cells if cell.startswith('"')]):
            tally.unclosed.append(number)
            enclosed = [cell[1:-1] for cell in opened if len(cell) > 1 and cell.endswith('"')]
            # Tab-separated text is often written as it is, with its quotations.
            if enclosed and (
                dialect.separator != "\t"
                or len(enclosed) == len(cells)
                or any('""' in cell for cell in enclosed)
            ):
                tally.against.append(number)
        yield number, cells


def _quoted_rows(lines: Iterator[str], dialect: Dialect, tally: Tally) -> Iterator[Row]:
    """As the csv module reads them, except that a quote which does not close is text."""
    csv.field_size_limit(2**31 - 1)  # our own limit comes with a better message
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line

    number, quote, is_tabbed = 1, dialect.quote, dialect.separator == "\t"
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
                if len(taken) > 1:
                    tally.joined.extend(range(number, number + len(taken)))
                elif is_tabbed and quote in taken[0]:
                    _note_quotes(taken[0], cells, quote, number, tally)
                yield number, cells
                number += len(taken)
                taken.clear()
        except csv.Error as error:
            line, *swallowed = taken
            again.extendleft(reversed(swallowed))
            taken.clear()
            tally.is_cut_off = "end of data" in str(error) and not line.endswith(("\n", "\r"))
            if quote in line:  # else it is a stray carriage return
                tally.unclosed.append(number)
                tally.against.append(number)
            yield number, _split_leniently(line.rstrip("\r\n"), dialect)
            number += 1
        else:
            return


def _note_quotes(line: str, cells: Cells, quote: str, number: int, tally: Tally) -> None:
    """A writer that quotes would have doubled a quote inside a field."""
    if any(quote in cell for cell in cells):
        if quote * 2 in line:
            tally.has_doubled = True
        else:
            tally.against.append(number)
    elif line.count(quote) < 2 * len(cells):
        tally.enclosed.append(number)


def _split_leniently(line: str, dialect: Dialect) -> Cells:
    q, s = dialect.quote, re.escape(dialect.separator)
    spaces = " *" if dialect.skips_spaces else ""
    one_field = rf"{s}{spaces}(?:{q}((?:[^{q}]|{q}{q})*+){q} *(?={s}|\Z)|([^{s}]*))"
    fields = re.findall(one_field, dialect.separator + line)
    return [enclosed.replace(q * 2, q) or bare for enclosed, bare in fields]
