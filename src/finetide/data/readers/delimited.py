"""CSV, TSV and their kin: tries the ways to read a file, and keeps the one that fits."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from typing import get_args

import pyarrow as pa
import pyarrow.compute as pc

from finetide.config.data import SEPARATORS, DataConfig, Quoting
from finetide.data.readers import names
from finetide.data.readers.decoding import Text
from finetide.data.readers.grid import SAMPLE_ROWS, Layout, Row, build_table, find_layout
from finetide.data.readers.irregular import Cells, filled, footer_start
from finetide.data.readers.names import NUMBER
from finetide.data.readers.table import MAX_FIELD_BYTES, Malformed, Table, field_too_large
from finetide.errors import UserError
from finetide.system.text import counted

NO_SEPARATOR = "\uffff"  # a non-character, for files of one column
_ESCAPE = re.compile(r'\\(["\\])')
_NAMES = {separator: name for name, separator in SEPARATORS.items()}
_QUOTING = {
    "double": "CSV quoting",
    "backslash": "quotes escaped by backslash",
    "single": "single quotes",
    "none": "no quoting",
}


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


@dataclass(frozen=True)
class _Source:
    name: str
    text: Text
    data: DataConfig
    hint: str | None  # from a first line like `sep=;`, which Excel obeys
    every_row: bool

    def lines(self) -> Iterator[str]:
        lines = self.text.lines(self.text.newline(self.data.line_ends))
        if self.hint:
            next(lines)
            yield "\n"  # keeps the numbers of the lines
        yield from lines


@dataclass(frozen=True)
class _Trial:
    """One dialect, tried on the first rows."""

    dialect: Dialect
    layout: Layout
    rows: list[Cells]  # those from the header on that are not empty
    faults: tuple[int, int]  # rows of another width; lines that speak against the quoting

    @property
    def fit(self) -> float:
        return 1 - self.faults[0] / len(self.rows) if self.rows else 0

    @property
    def splits_prose(self) -> bool:
        """Whether the separator mostly stands where punctuation or a decimal comma would."""
        pairs = [pair for row in self.rows for pair in pairwise(row)]
        inside = sum(
            self.dialect.skips_spaces or b[:1] == " " or (a[-1:].isdigit() and b[:1].isdigit())
            for a, b in pairs
        )
        return self.dialect.separator != "\t" and 2 * inside > len(pairs)


@dataclass(frozen=True)
class _Reading:
    """One dialect, on the whole file."""

    dialect: Dialect
    table: Table
    tally: Tally

    @property
    def faults(self) -> tuple[int, int]:
        return len(self.table.malformed), len(self.tally.against)


def read_delimited(
    name: str, text: Text, data: DataConfig, *, may_be_prose: bool, every_row: bool
) -> Table:
    hint = re.match(rb'(?:\xef\xbb\xbf)?"?sep=([ -~\t])"?[,;\t]*[\r\n]', text.content, re.I)
    source = _Source(name, text, data, hint[1].decode() if hint else None, every_row)
    for number, line in enumerate(islice(source.lines(), SAMPLE_ROWS), 1):
        if len(line) > 2 * MAX_FIELD_BYTES:
            raise field_too_large(f"{name}, line {number}")
    trials = _choose_separator(source, may_be_prose)
    if may_be_prose and trials[0].dialect.separator == NO_SEPARATOR:
        return _read_prose(source)
    reading = _choose_quoting(source, trials)
    if reading.table.malformed and not data.quoting:
        reading = _second_opinion(source, reading)
    table, dialect = reading.table, reading.dialect
    table.how[:0] = [
        "one column" if dialect.separator == NO_SEPARATOR else f"{_named(dialect)}-separated",
        text.encoding,
        _QUOTING[dialect.quoting],
        f"{(data.line_ends or text.line_ends).upper()} line ends",
    ]
    if not data.quoting:
        table.warnings += _quote_warnings(reading)
    return table


def _read_prose(source: _Source) -> Table:
    lines = (line.rstrip("\r\n") for line in source.lines())
    texts = dict(enumerate(lines, 1))
    if not source.every_row:
        texts = {number: line for number, line in texts.items() if line.strip()}
    cells = pa.table({"text": pa.array(texts.values(), pa.string())})
    how = ["plain text", source.text.encoding]
    return Table(source.name, cells, pa.array(texts, pa.int32()), is_plain_text=True, how=how)


def _named(dialect: Dialect) -> str:
    return _NAMES.get(dialect.separator, repr(dialect.separator))


def _choose_separator(source: _Source, may_be_prose: bool) -> list[_Trial]:
    """The trials of the best separator, with the best quoting first."""
    if given := source.data.separator or source.hint:
        return _try_quotings(source, given)
    head = source.text.content[: 4 * MAX_FIELD_BYTES]
    candidates = [_try_quotings(source, mark) for mark in "\t;|," if mark.encode() in head]
    one_column = _try_quotings(source, NO_SEPARATOR)
    # Below a lone name like `text`, commas are text, however regular they are.
    wanted = set(map(names.name_key, source.data.text or ()))
    firsts = (row[0] for row in one_column[0].rows[:1])
    is_one_named = any(names.is_known(cell) or names.name_key(cell) in wanted for cell in firsts)

    def is_table(trial: _Trial) -> bool:
        if trial.layout.width < 2 or trial.layout.is_named:
            return trial.layout.width >= 2
        if may_be_prose and not (source.data.text or source.data.join):
            return trial.fit >= 0.9 and not trial.splits_prose
        return not is_one_named and trial.fit > 0.5 and (trial.fit > 0.9 or not trial.splits_prose)

    def merit(trials: list[_Trial]) -> tuple[float, ...]:
        best = trials[0]
        is_tab = best.dialect.separator == "\t"
        return best.layout.is_named, best.fit, is_tab, not best.splits_prose, best.layout.width

    ranked = sorted((t for t in candidates if is_table(t[0])), key=merit, reverse=True)
    if len(ranked) > 1 and merit(ranked[0]) == merit(ranked[1]):
        first, second = (_named(trials[0].dialect) for trials in ranked[:2])
        raise UserError(
            f"{source.name} reads equally well {first}-separated and {second}-separated. "
            f"Choose with --set data.separator={first} or --set data.separator={second}."
        )
    return ranked[0] if ranked else one_column


def _try_quotings(source: _Source, separator: str) -> list[_Trial]:
    quotings: list[Quoting] = ["double", "none"]
    if b'\\"' in source.text.content:
        quotings.insert(1, "backslash")
    first_lines = [line for line in islice(source.lines(), 20) if line.strip()]
    # Speech is often in single quotes, so they count only if the very first line has them too.
    s = re.escape(separator)
    if first_lines and all(re.search(rf"(^|{s})'.*'({s}|\s*$)", line) for line in first_lines[:3]):
        quotings.insert(0, "single")
    last = next((line for line in reversed(first_lines) if separator in line), "")
    skips_spaces = separator not in ("\t", " ", NO_SEPARATOR) and all(
        line.count(separator) == line.count(f"{separator} ") for line in (*first_lines[:2], last)
    )
    trials = [
        _try(source, Dialect(separator, quoting, skips_spaces))
        for quoting in ([source.data.quoting] if source.data.quoting else quotings)
    ]
    return sorted(trials, key=lambda trial: (not trial.layout.is_named, trial.faults))


def _try(source: _Source, dialect: Dialect) -> _Trial:
    tally = Tally()
    size = SAMPLE_ROWS + (source.data.title_rows or 0)
    rows = [cells for _, cells in islice(split_rows(source.lines(), dialect, tally), size)]
    layout = find_layout(rows, source.data)
    rows = rows[layout.title_rows :]
    rows = list(filter(filled, rows[: footer_start(rows)]))
    widths = (layout.width, len(layout.header or ()), *layout.short_widths)
    misfits = sum(len(cells) not in widths for cells in rows)
    return _Trial(dialect, layout, rows, (misfits, len(tally.against)))


def _read(source: _Source, trial: _Trial) -> _Reading:
    tally = Tally()
    rows = split_rows(source.lines(), trial.dialect, tally)
    # A file that ends in mid-line may have been cut off there.
    if source.every_row and source.text.content.endswith((b"\n", b"\r")):
        rows = _with_last_rows_filled_up(rows, trial.layout.width)
    table = build_table(source.name, rows, trial.layout, source.data, every_row=source.every_row)
    return _Reading(trial.dialect, table, tally)


def _with_last_rows_filled_up(rows: Iterator[Row], width: int) -> Iterator[Row]:
    """Notes below a table have fewer fields. Within it, so do the halves of a broken row."""
    short: list[Row] = []
    for line, cells in rows:
        if len(cells) < width:
            short.append((line, cells))
            continue
        yield from short
        short.clear()
        yield line, cells
    for line, cells in short:
        yield line, cells + [""] * (width - len(cells)) if filled(cells) else cells


def _choose_quoting(source: _Source, trials: list[_Trial]) -> _Reading:
    best = _read(source, trials[0])
    for trial in trials[1:]:
        if trial.layout.width != trials[0].layout.width or trial.faults > best.faults:
            continue  # the whole file cannot do better than its first rows
        if trial.dialect.quoting == "none" and best.tally.joined:
            best = _settle_joined_lines(source, best, _read(source, trial))
        elif trial.faults < best.faults:
            best = min(best, _read(source, trial), key=lambda reading: reading.faults)
    return _without_cut_row(best)


def _second_opinion(source: _Source, first: _Reading) -> _Reading:
    """Before any row is called malformed, see whether another quoting reads them all."""
    for quoting in get_args(Quoting):
        trial = _try(source, replace(first.dialect, quoting=quoting))
        if quoting == first.dialect.quoting or trial.faults[0]:
            continue
        other = _read(source, trial)
        if other.table.malformed or other.table.cells.num_columns != first.table.cells.num_columns:
            continue
        if quoting != "none" and not (other.tally.against or other.tally.joined):
            return other
        first.table.advice = (
            f"With --set data.quoting={quoting}, all {other.table.cells.num_rows:,} rows of "
            f"{source.name} can be read. Look at them with --output."
        )
    return first


def _settle_joined_lines(source: _Source, quoted: _Reading, bare: _Reading) -> _Reading:
    """A text over several lines, or two stray quotes with whole rows between them?"""
    if not quoted.table.malformed and _has_half_rows(source, bare, quoted.tally.joined):
        return quoted
    if bare.faults != quoted.faults:
        return min(quoted, bare, key=lambda reading: reading.faults)
    if quoted.dialect.separator == NO_SEPARATOR:
        return quoted  # as every CSV writer puts a line break
    joined = quoted.tally.joined
    rows = bare.table.cells.filter(pc.is_in(bare.table.lines, pa.array(joined, pa.int32())))
    for cells, usual in zip(rows.columns, quoted.table.cells.columns, strict=False):
        known = set(usual.to_pylist())
        labels = [cell for cell in cells.to_pylist() if cell in known or NUMBER.fullmatch(cell)]
        if 3 * len(labels) > 2 * len(joined):
            return bare  # those lines have labels of their own
    if quoted.dialect.separator != "\t":
        quoted.table.warnings.append(
            f"The quotes from line {joined[0]} on are read as one text over several lines. "
            "If each line is a row, set data.quoting=none."
        )
        return quoted
    raise UserError(
        f"{source.name}, line {joined[0]}: the quotes may hold one text over several lines, or "
        "be part of the texts. Choose with --set data.quoting=double or --set data.quoting=none."
    )


def _has_half_rows(source: _Source, bare: _Reading, lines: list[int]) -> bool:
    """Whether some of these lines, read on their own, have too few fields for a row."""
    widths = {line: len(cells) for line, cells in split_rows(source.lines(), bare.dialect, Tally())}
    return min(widths[line] for line in lines) < len(bare.table.header)


def _without_cut_row(reading: _Reading) -> _Reading:
    table, tally = reading.table, reading.tally
    if not tally.is_cut_off or table.lines[-1:].to_pylist() != tally.unclosed[-1:]:
        return reading
    content = " | ".join(table.cells[-1:].to_pylist()[0].values())
    cut = Malformed(tally.unclosed.pop(), "the file ends inside quotes", content)
    table = replace(table, cells=table.cells[:-1], lines=table.lines[:-1])
    table.malformed.append(cut)
    return replace(reading, table=table)


def _quote_warnings(reading: _Reading) -> list[str]:
    tally = reading.tally
    if tally.unclosed:
        other = "double" if reading.dialect.quoting == "none" else "none"
        return [
            f"Quotes that open a field are kept as text on {counted(len(tally.unclosed), 'line')} "
            f"(the first is line {tally.unclosed[0]}), as they do not all close within their "
            f"field. To read them the other way, set data.quoting={other}."
        ]
    if tally.enclosed and not tally.joined and not tally.has_doubled:
        return [
            f"Quotes around whole fields are removed, as in CSV (the first is line "
            f"{tally.enclosed[0]}). If they are part of the text, set data.quoting=none."
        ]
    return []
