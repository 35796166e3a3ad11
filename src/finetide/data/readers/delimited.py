"""CSV, TSV and their kin: tries the ways to read a file, and keeps the one that fits."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import NamedTuple, get_args

import pyarrow as pa
import pyarrow.compute as pc

from finetide.config.data import SEPARATORS, DataConfig, Quoting
from finetide.data.readers import names
from finetide.data.readers.decoding import Text
from finetide.data.readers.dialects import Dialect, QuoteEvidence, split_rows
from finetide.data.readers.grid import (
    SAMPLE_ROWS,
    Layout,
    NumberedRow,
    build_table,
    find_layout,
    padded,
)
from finetide.data.readers.irregular import Cells, filled, footer_start
from finetide.data.readers.names import NUMBER
from finetide.data.readers.table import MAX_FIELD_BYTES, Malformed, Table, field_too_large
from finetide.errors import UserError
from finetide.system.text import counted

NO_SEPARATOR = "\uffff"  # a non-character, for files of one column
_SEPARATOR_HINT = re.compile(rb'(?:\xef\xbb\xbf)?"?sep=([ -~\t])"?[,;\t]*[\r\n]', re.I)
_SEPARATOR_NAMES = {separator: name for name, separator in SEPARATORS.items()}
_QUOTING_NAMES = {
    "double": "CSV quoting",
    "backslash": "quotes escaped by backslash",
    "single": "single quotes",
    "none": "no quoting",
}


@dataclass(frozen=True)
class _DelimitedFile:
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


class _Faults(NamedTuple):
    """What is wrong with a reading. They compare in this order, and fewer are better."""

    misfits: int  # rows of another width
    against: int  # lines that speak against the quoting


@dataclass(frozen=True)
class _DialectTrial:
    """One dialect, tried on the first rows."""

    dialect: Dialect
    layout: Layout
    rows: list[Cells]  # those from the header on that are not empty
    faults: _Faults

    @property
    def fit(self) -> float:
        """The share of the rows that have the table's width."""
        return 1 - self.faults.misfits / len(self.rows) if self.rows else 0

    @property
    def splits_prose(self) -> bool:
        """Whether the separator mostly stands where punctuation or a decimal comma would."""
        if self.dialect.separator == "\t":
            return False
        in_prose = []
        for row in self.rows:
            for left, right in pairwise(row):
                is_spaced = self.dialect.skips_spaces or right.startswith(" ")
                in_prose.append(is_spaced or (left[-1:].isdigit() and right[:1].isdigit()))
        return 2 * sum(in_prose) > len(in_prose)

    @property
    def merit(self) -> tuple[float, ...]:
        """What ranks the separators, the weightiest first."""
        is_tab = self.dialect.separator == "\t"
        return self.layout.is_named, self.fit, is_tab, not self.splits_prose, self.layout.width


@dataclass(frozen=True)
class _FullReading:
    """One dialect, on the whole file."""

    dialect: Dialect
    table: Table
    evidence: QuoteEvidence

    @property
    def faults(self) -> _Faults:
        return _Faults(len(self.table.malformed), len(self.evidence.against))


def read_delimited(
    name: str, text: Text, data: DataConfig, *, may_be_prose: bool, every_row: bool
) -> Table:
    """Read delimited text. A file that `may_be_prose`, and is no table, has a text a line."""
    hint = _SEPARATOR_HINT.match(text.content)
    file = _DelimitedFile(name, text, data, hint[1].decode() if hint else None, every_row)
    for number, line in enumerate(islice(file.lines(), SAMPLE_ROWS), 1):
        if len(line) > 2 * MAX_FIELD_BYTES:
            raise field_too_large(f"{name}, line {number}")

    trials = _choose_separator(file, may_be_prose=may_be_prose)
    if may_be_prose and trials[0].dialect.separator == NO_SEPARATOR:
        return _read_prose(file)

    reading = _choose_quoting(file, trials)
    if not data.quoting:
        if reading.table.malformed:
            reading = _second_opinion(file, reading)
        reading.table.warnings += _quote_warnings(reading)
    reading.table.how[:0] = _description(file, reading.dialect)
    return reading.table


def _description(file: _DelimitedFile, dialect: Dialect) -> list[str]:
    is_one_column = dialect.separator == NO_SEPARATOR
    line_ends = file.data.line_ends or file.text.line_ends
    return [
        "one column" if is_one_column else f"{_separator_name(dialect)}-separated",
        file.text.encoding,
        _QUOTING_NAMES[dialect.quoting],
        f"{line_ends.upper()} line ends",
    ]


def _read_prose(file: _DelimitedFile) -> Table:
    lines = (line.rstrip("\r\n") for line in file.lines())
    texts = dict(enumerate(lines, 1))
    if not file.every_row:
        texts = {number: line for number, line in texts.items() if line.strip()}
    cells = pa.table({"text": pa.array(texts.values(), pa.string())})
    how = ["plain text", file.text.encoding]
    return Table(file.name, cells, pa.array(texts, pa.int32()), is_plain_text=True, how=how)


def _separator_name(dialect: Dialect) -> str:
    return _SEPARATOR_NAMES.get(dialect.separator, repr(dialect.separator))


def _choose_separator(file: _DelimitedFile, *, may_be_prose: bool) -> list[_DialectTrial]:
    """The trials of the best separator, with the best quoting first."""
    known = file.data.separator or file.hint
    if known:
        return _try_quotings(file, known)

    one_column = _try_quotings(file, NO_SEPARATOR)
    is_likely_prose = may_be_prose and not (file.data.text or file.data.join)
    has_lone_name = _has_lone_name(one_column[0], file.data)

    head = file.text.content[: 4 * MAX_FIELD_BYTES]
    candidates = []
    for separator in "\t;|,":
        if separator.encode() in head:
            trials = _try_quotings(file, separator)
            if _is_table(trials[0], is_likely_prose=is_likely_prose, has_lone_name=has_lone_name):
                candidates.append(trials)
    if not candidates:
        return one_column

    best, *others = sorted(candidates, key=lambda trials: trials[0].merit, reverse=True)
    if others and best[0].merit == others[0][0].merit:
        first = _separator_name(best[0].dialect)
        second = _separator_name(others[0][0].dialect)
        raise UserError(
            f"{file.name} reads equally well {first}-separated and {second}-separated. "
            f"Choose with --set data.separator={first} or --set data.separator={second}."
        )
    return best


def _has_lone_name(one_column: _DialectTrial, data: DataConfig) -> bool:
    """Whether the whole first line is one column's name, such as `text`."""
    if not one_column.rows:
        return False
    first = one_column.rows[0][0]
    return names.is_known(first) or names.name_key(first) in map(names.name_key, data.text or ())


def _is_table(trial: _DialectTrial, *, is_likely_prose: bool, has_lone_name: bool) -> bool:
    if trial.layout.width < 2:
        return False
    if trial.layout.is_named:
        return True
    if is_likely_prose:
        return trial.fit >= 0.9 and not trial.splits_prose
    if has_lone_name:  # below it, commas are text, however regular they are
        return False
    return trial.fit > 0.9 or (trial.fit > 0.5 and not trial.splits_prose)


def _try_quotings(file: _DelimitedFile, separator: str) -> list[_DialectTrial]:
    """A trial of each quoting that the file may have, the best first."""
    first_lines = [line for line in islice(file.lines(), 20) if line.strip()]
    skips_spaces = _has_spaces_after(separator, first_lines)
    trials = [
        _try_dialect(file, Dialect(separator, quoting, skips_spaces))
        for quoting in _possible_quotings(file, separator, first_lines)
    ]
    return sorted(trials, key=lambda trial: (not trial.layout.is_named, trial.faults))


def _possible_quotings(
    file: _DelimitedFile, separator: str, first_lines: list[str]
) -> list[Quoting]:
    if file.data.quoting:
        return [file.data.quoting]

    quotings: list[Quoting] = ["double", "none"]
    if b'\\"' in file.text.content:
        quotings.insert(1, "backslash")

    # Speech is often in single quotes, so they count only if the very first line has them too.
    escaped = re.escape(separator)
    single_quoted = re.compile(rf"(^|{escaped})'.*'({escaped}|\s*$)")
    if first_lines and all(map(single_quoted.search, first_lines[:3])):
        quotings.insert(0, "single")
    return quotings


def _has_spaces_after(separator: str, first_lines: list[str]) -> bool:
    if separator in ("\t", " ", NO_SEPARATOR):
        return False
    last = next((line for line in reversed(first_lines) if separator in line), "")
    lines = [*first_lines[:2], last]
    return all(line.count(separator) == line.count(f"{separator} ") for line in lines)


def _try_dialect(file: _DelimitedFile, dialect: Dialect) -> _DialectTrial:
    evidence = QuoteEvidence()
    size = SAMPLE_ROWS + (file.data.title_rows or 0)
    rows = [cells for _, cells in islice(split_rows(file.lines(), dialect, evidence), size)]
    layout = find_layout(rows, file.data)

    rows = rows[layout.title_rows :]
    rows = list(filter(filled, rows[: footer_start(rows)]))
    widths = (layout.width, len(layout.header or ()), *layout.short_widths)
    misfits = sum(len(cells) not in widths for cells in rows)
    return _DialectTrial(dialect, layout, rows, _Faults(misfits, len(evidence.against)))


def _read_whole(file: _DelimitedFile, trial: _DialectTrial) -> _FullReading:
    evidence = QuoteEvidence()
    rows = split_rows(file.lines(), trial.dialect, evidence)
    # A file that ends in mid-line may have been cut off there.
    if file.every_row and file.text.content.endswith((b"\n", b"\r")):
        rows = _with_notes_padded(rows, trial.layout.width)
    table = build_table(file.name, rows, trial.layout, file.data, every_row=file.every_row)
    return _FullReading(trial.dialect, table, evidence)


def _with_notes_padded(rows: Iterator[NumberedRow], width: int) -> Iterator[NumberedRow]:
    """Pad the short rows at the end, which are notes. Others may be halves of a broken row."""
    short: list[NumberedRow] = []
    for line, cells in rows:
        if len(cells) < width:
            short.append((line, cells))
            continue
        yield from short
        short.clear()
        yield line, cells

    for line, cells in short:
        yield line, padded(cells, width) if filled(cells) else cells


def _choose_quoting(file: _DelimitedFile, trials: list[_DialectTrial]) -> _FullReading:
    first, *others = trials
    best = _read_whole(file, first)
    for trial in others:
        if trial.layout.width != first.layout.width or trial.faults > best.faults:
            continue  # the whole file cannot do better than its first rows
        if trial.dialect.quoting == "none" and best.evidence.joined:
            best = _settle_joined_lines(file, best, _read_whole(file, trial))
        elif trial.faults < best.faults:
            best = min(best, _read_whole(file, trial), key=lambda reading: reading.faults)
    return _without_cut_row(best)


def _second_opinion(file: _DelimitedFile, first: _FullReading) -> _FullReading:
    """Before any row is called malformed, see whether another quoting reads them all."""
    for quoting in get_args(Quoting):
        if quoting == first.dialect.quoting:
            continue
        trial = _try_dialect(file, replace(first.dialect, quoting=quoting))
        if trial.faults.misfits:
            continue
        other = _read_whole(file, trial)
        if other.table.malformed or other.table.cells.num_columns != first.table.cells.num_columns:
            continue

        if quoting != "none" and not (other.evidence.against or other.evidence.joined):
            return other
        first.table.advice = (
            f"With --set data.quoting={quoting}, all {other.table.cells.num_rows:,} rows of "
            f"{file.name} can be read. Look at them with --output."
        )
    return first


def _settle_joined_lines(
    file: _DelimitedFile, quoted: _FullReading, unquoted: _FullReading
) -> _FullReading:
    """Decide between a text over several lines, and two stray quotes with rows between them."""
    joined = quoted.evidence.joined
    if not quoted.table.malformed and _has_half_rows(file, unquoted, joined):
        return quoted
    if unquoted.faults != quoted.faults:
        return min(quoted, unquoted, key=lambda reading: reading.faults)
    if quoted.dialect.separator == NO_SEPARATOR:
        return quoted  # as every CSV writer puts a line break
    if _joined_lines_have_labels(quoted, unquoted):
        return unquoted

    if quoted.dialect.separator == "\t":
        raise UserError(
            f"{file.name}, line {joined[0]}: the quotes may hold one text over several lines, or "
            "be part of the texts. Choose with --set data.quoting=double or "
            "--set data.quoting=none."
        )
    quoted.table.warnings.append(
        f"The quotes from line {joined[0]} on are read as one text over several lines. "
        "If each line is a row, set data.quoting=none."
    )
    return quoted


def _joined_lines_have_labels(quoted: _FullReading, unquoted: _FullReading) -> bool:
    """Whether most of them, read on their own, have a number or a usual value in some column."""
    joined = quoted.evidence.joined
    is_joined = pc.is_in(unquoted.table.lines, pa.array(joined, pa.int32()))
    rows = unquoted.table.cells.filter(is_joined)
    for column, usual in zip(rows.columns, quoted.table.cells.columns, strict=False):
        known = set(usual.to_pylist())
        labels = [cell for cell in column.to_pylist() if cell in known or NUMBER.fullmatch(cell)]
        if 3 * len(labels) > 2 * len(joined):
            return True
    return False


def _has_half_rows(file: _DelimitedFile, unquoted: _FullReading, lines: list[int]) -> bool:
    """Whether some of these lines, read on their own, have too few fields for a row."""
    rows = split_rows(file.lines(), unquoted.dialect, QuoteEvidence())
    widths = {line: len(cells) for line, cells in rows}
    return min(widths[line] for line in lines) < len(unquoted.table.header)


def _without_cut_row(reading: _FullReading) -> _FullReading:
    """Count the last row as malformed if the file ends inside its quotes."""
    table = reading.table
    evidence = reading.evidence
    if not evidence.is_cut_off or table.lines[-1:].to_pylist() != evidence.unclosed[-1:]:
        return reading

    [last_row] = table.cells[-1:].to_pylist()
    content = " | ".join(last_row.values())
    table = replace(table, cells=table.cells[:-1], lines=table.lines[:-1])
    table.malformed.append(
        Malformed(evidence.unclosed.pop(), "the file ends inside quotes", content)
    )
    return replace(reading, table=table)


def _quote_warnings(reading: _FullReading) -> list[str]:
    evidence = reading.evidence
    if evidence.unclosed:
        lines = counted(len(evidence.unclosed), "line")
        other = "double" if reading.dialect.quoting == "none" else "none"
        return [
            f"Quotes that open a field are kept as text on {lines} "
            f"(the first is line {evidence.unclosed[0]}), as they do not all close within their "
            f"field. To read them the other way, set data.quoting={other}."
        ]
    if evidence.enclosed and not evidence.joined and not evidence.has_doubled:
        return [
            f"Quotes around whole fields are removed, as in CSV (the first is line "
            f"{evidence.enclosed[0]}). If they are part of the text, set data.quoting=none."
        ]
    return []
