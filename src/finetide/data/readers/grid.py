"""Finds the table in a grid of cells: below its titles, under its header, above its footer."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise

import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.data.readers import names
from finetide.data.readers.irregular import (
    Cells,
    filled,
    footer_start,
    is_import_ids,
    shortest_row,
    subheaders,
    usual_filled,
)
from finetide.data.readers.names import NUMBER, name_key
from finetide.data.readers.table import HeaderCell, Malformed, Table, check_width, distinct_names
from finetide.system.text import counted, listed, quoted

SAMPLE_ROWS = 500
MAX_TITLE_ROWS = 30
_BATCH_ROWS = 500  # few enough to be gone before the garbage collector looks at them
_RULE = re.compile(r"[ :]*--[-: ]*")  # under the header, in Markdown and SQL clients

NumberedRow = tuple[int, Cells]  # with its line


@dataclass(frozen=True)
class Layout:
    """Where a table lies in its grid."""

    title_rows: int
    header: Cells | None
    width: int
    is_named: bool = False  # the header holds a name that is known, or that the user gave
    is_guess: bool = False  # nothing tells whether the first row is a header
    subheaders: list[Cells] = field(default_factory=list)
    short_widths: range = range(0)  # of rows whose empty last fields were not written


def find_layout(rows: list[Cells], data: DataConfig) -> Layout:
    """The layout of a grid, from its first rows."""
    start = data.title_rows if data.title_rows is not None else _table_start(rows, data)
    start = next((index for index in range(start, len(rows)) if filled(rows[index])), len(rows))
    rows = rows[start:]
    body = list(filter(filled, rows[: footer_start(rows)]))
    if not body:
        return Layout(title_rows=start, header=None, width=0)
    return _body_layout(body, start, data)


def _body_layout(body: list[Cells], title_rows: int, data: DataConfig) -> Layout:
    """Decide whether the first of a table's rows is its header, and how wide the table is."""
    first, *others = body
    usual_width = Counter(map(len, body)).most_common(1)[0][0]
    shortest = shortest_row(len(first), others)
    below = [padded(row, len(first)) for row in others if len(row) >= shortest]

    is_named = _is_named(first, below, data)
    votes = 1 if is_named else _header_votes(first, below)
    signs_needed = 2 if votes >= 0 and not data.header else 3
    further_headers = subheaders(first, below, signs_needed)

    has_header = data.header
    if has_header is None:
        has_header = bool(further_headers) or _is_voted_a_header(votes, data)
    if not has_header:
        return Layout(title_rows, header=None, width=usual_width)

    is_undecided = votes == 0 and data.header is None and not further_headers
    # Some programs end every row but the header with a separator.
    has_empty_tail = not any(filled(row[len(first) :]) for row in body)
    return Layout(
        title_rows,
        header=first,
        width=max(usual_width, len(first)) if has_empty_tail else len(first),
        is_named=is_named,
        is_guess=is_undecided and not _are_names(first, below),
        subheaders=further_headers,
        short_widths=range(shortest, len(first)),
    )


def _is_voted_a_header(votes: int, data: DataConfig) -> bool:
    """A tie counts as a header, unless the user gave every column by its number."""
    if votes:
        return votes > 0
    configured = _configured_columns(data)
    return not configured or not all(column.isdecimal() for column in configured)


def padded(cells: Cells, width: int) -> Cells:
    """A row with blank cells added up to a width."""
    return cells + [""] * (width - len(cells))


def build_table(
    file: str,
    rows: Iterable[NumberedRow],
    layout: Layout,
    data: DataConfig,
    *,
    every_row: bool = False,
) -> Table:
    """Make a table of a grid. `every_row` keeps whatever stands below the header, even a blank."""
    check_width(file, layout.width)
    builder = _TableBuilder(layout, data, every_row=every_row)
    builder.read(rows)
    return builder.table(file)


class _TableBuilder:
    """Gathers a grid's rows into Arrow batches, and notes those that it leaves out."""

    def __init__(self, layout: Layout, data: DataConfig, *, every_row: bool) -> None:
        self._layout = layout
        self._empty_rows = data.empty_rows
        self._every_row = every_row
        self._header = layout.header or []
        self._header_keys = [name_key(cell) for cell in self._header]

        # Only Qualtrics marks its further headers. Those of others are inferred.
        are_marked = any(map(is_import_ids, layout.subheaders))
        self._further_headers = layout.subheaders if are_marked or not every_row else []

        self._batches: list[pa.RecordBatch] = []
        self._lines = array("i")
        self._malformed: list[Malformed] = []
        self._empty_lines: list[int] = []
        self._repeated_headers = 0
        self._footer: list[NumberedRow] = []

    def read(self, rows: Iterable[NumberedRow]) -> None:
        width = self._layout.width
        below: Iterator[NumberedRow]
        below = islice(rows, self._layout.title_rows + bool(self._header), None)
        if not self._every_row:
            below = self._above_footer(below)

        # Looking at the first cell alone keeps the loop quick for ordinary rows.
        unusual_starts = self._unusual_starts()
        batch: list[Cells] = []
        for line, cells in below:
            if not self._lines and _is_rule(cells, width):
                continue
            if len(cells) != width or cells[0].strip().lower() in unusual_starts:
                row = self._unusual_row(line, cells)
                if self._empty_lines and self._empty_rows == "stop":
                    break
                if row is None:
                    continue
                cells = row

            if len(batch) == _BATCH_ROWS:
                self._batches.append(_to_arrow(batch, width))
                batch = []
            batch.append(cells)
            self._lines.append(line)
        self._batches.append(_to_arrow(batch, width))

    def table(self, file: str) -> Table:
        by_number = pa.Table.from_batches(self._batches)
        positions = _positions(self._layout, by_number)
        titles = (
            padded(self._header, self._layout.width) if self._header else by_number.column_names
        )
        subtitles = _second_header(self._layout)

        last_line = self._lines[-1] if self._lines else 0
        gaps = [line for line in self._empty_lines if line < last_line]
        malformed = self._malformed
        if self._empty_rows == "error":
            malformed = sorted(malformed + [Malformed(line, "an empty row", "") for line in gaps])

        return Table(
            file,
            by_number.select(list(positions.values())).rename_columns(list(positions)),
            pa.array(self._lines.tolist(), pa.int32()),
            has_header=bool(self._header),
            malformed=malformed,
            how=self._description(len(gaps)),
            warnings=self._warnings(),
            subtitles={
                name: subtitles[column]
                for name, column in positions.items()
                if subtitles.get(column)
            },
            doubt=self._doubt(),
            header={name: HeaderCell(column, titles[column]) for name, column in positions.items()},
        )

    def _above_footer(self, rows: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
        """Hold back the last rows until the end is known, and set the footer's aside."""
        last: list[NumberedRow] = []
        while batch := list(islice(rows, _BATCH_ROWS)):
            yield from last[:-_BATCH_ROWS]
            last = last[-_BATCH_ROWS:] + batch
        end = footer_start([cells for _, cells in last])
        yield from last[:end]
        self._footer = last[end:]

    def _unusual_starts(self) -> set[str]:
        """The first cells of an empty row, a repeated header, and the further headers."""
        name = self._header[0].strip().lower() if self._header else ""
        starts = {"", name, f"\ufeff{name}", f'\ufeff"{name}"'}  # joined files keep their marks
        return starts | {row[0].strip().lower() for row in self._further_headers}

    def _unusual_row(self, line: int, cells: Cells) -> Cells | None:
        """The row at the table's width, or None if it is left out."""
        width = self._layout.width
        if not filled(cells):
            if not self._keeps_blank_row(cells):
                self._empty_lines.append(line)
                return None
            cells = padded(cells, width)[:width]

        if self._is_repeated_header(cells):
            self._repeated_headers += 1
            return None

        lacks_only_unnamed = self._header and not filled(self._header[len(cells) :])
        if lacks_only_unnamed or len(cells) in self._layout.short_widths:
            cells = padded(cells, width)
        if cells in self._further_headers:
            return None
        if len(cells) != width:
            reason = f"{counted(len(cells), 'field')} where the table has {width}"
            self._malformed.append(Malformed(line, reason, " | ".join(cells)))
            return None
        return cells

    def _keeps_blank_row(self, cells: Cells) -> bool:
        width = self._layout.width
        # In a table of one column, a row that is blank can only be a blank line.
        is_row = len(cells) > 1 or width == 1
        return self._every_row and is_row and width > 0 and self._empty_rows == "skip"

    def _is_repeated_header(self, cells: Cells) -> bool:
        if self._every_row or not self._header:
            return False
        return [name_key(cell).strip('"') for cell in cells] == self._header_keys

    def _description(self, empty_rows: int) -> list[str]:
        skipped = {
            "title row": self._layout.title_rows,
            "empty row": empty_rows,
            "repeated header": self._repeated_headers,
        }
        how = ["header" if self._header else "no header"]
        how += [counted(count, what) for what, count in skipped.items() if count]
        if self._layout.short_widths:
            how.append("empty last fields left out")
        return how

    def _warnings(self) -> list[str]:
        warnings = []
        notes = [quoted(" ".join(cells).strip(), 40) for _, cells in self._footer if filled(cells)]
        if notes:
            first_line, _ = self._footer[0]
            warnings.append(f"Left out from line {first_line} on, as a footer: {listed(notes, 3)}.")

        headers = [quoted(" | ".join(filter(None, row))) for row in self._further_headers]
        if headers:
            warnings.append(
                f"Left out as further headers: {listed(headers)}. "
                "If that is data, set data.header=true."
            )
        return warnings

    def _doubt(self) -> str | None:
        if not (self._layout.is_guess and self._lines):
            return None
        return (
            f"the first row, {quoted(' | '.join(self._header))}, may be a header or data. "
            "Choose with --set data.header=true or --set data.header=false."
        )


def _is_rule(cells: Cells, width: int) -> bool:
    """Whether a row is the dashes under a header. Markdown leaves its outer two cells blank."""
    if len(cells) > 3 and not cells[0].strip() and not cells[-1].strip():
        cells = cells[1:-1]
    elif len(cells) == width == 1:
        return False
    return bool(cells) and all(map(_RULE.fullmatch, cells))


def _to_arrow(rows: list[Cells], width: int) -> pa.RecordBatch:
    columns = zip(*rows, strict=True) if rows else [()] * width
    arrays = {str(number): pa.array(cells, pa.string()) for number, cells in enumerate(columns)}
    return pa.record_batch(arrays)


def _positions(layout: Layout, cells: pa.Table) -> dict[str, int]:
    """Each column's position by its name. One with no name goes by its number, unless empty."""
    if not layout.header:
        return {str(column): column for column in range(layout.width)}

    titles = _tidied(layout.header)
    subtitles = _second_header(layout)
    for previous, column in pairwise(subtitles):  # a question stands once above all its options
        if subtitles[column] and not titles.get(column):
            titles[column] = titles.get(previous, "")

    kept = [
        column
        for column in range(layout.width)
        if titles.get(column) or filled(cells[column].unique().to_pylist())
    ]
    column_names = distinct_names(titles.get(column) or str(column) for column in kept)
    return dict(zip(column_names, kept, strict=True))


def _second_header(layout: Layout) -> dict[int, str]:
    return _tidied(layout.subheaders[0]) if layout.subheaders else {}


def _tidied(row: Cells) -> dict[int, str]:
    return {column: " ".join(cell.strip("\ufeff").split()) for column, cell in enumerate(row)}


def _configured_columns(data: DataConfig) -> list[str]:
    columns = [*(data.text or data.join or ()), *(data.levels or ()), *(data.columns or ())]
    return columns + [name for name in (data.label, data.machine_label) if name]


def _is_named(row: Cells, below: list[Cells], data: DataConfig) -> bool:
    """Whether a row holds a column's name that the user gave, or names that are well known."""
    mentioned = [*_configured_columns(data), *data.column_map]
    configured = {name_key(name) for name in mentioned if not name.isdecimal()}
    known = sum(map(names.is_known, row))
    if known > 1 or not configured.isdisjoint(map(name_key, row)):
        return True
    # One such word may as well be a label, in a file without a header.
    return known == 1 and _header_votes(row, below) >= 0


def _are_names(row: Cells, below: list[Cells]) -> bool:
    """Whether each cell is a few words, and one is shorter than nearly all that stand below it."""
    if any(len(cell.split()) > 3 for cell in row):
        return False
    for column, cell in enumerate(row):
        lengths = [len(other[column]) for other in below if other[column].strip()]
        as_short = sum(length <= len(cell) for length in lengths)
        if cell.strip() and 10 * as_short < len(lengths):
            return True
    return False


def _table_start(rows: list[Cells], data: DataConfig) -> int:
    """The number of rows above the table."""
    usual = usual_filled(rows[: footer_start(rows)])
    counts = [filled(row) for row in rows]
    starts = [
        index for index, count in enumerate(counts[: MAX_TITLE_ROWS + 1]) if count >= min(2, usual)
    ]

    for start in starts:
        is_wide = counts[start] > 1  # though the rows below may fill only their text
        is_below_titles = is_wide and _has_only_titles_above(rows, start, usual)
        if is_below_titles and _is_named(rows[start], rows[start + 1 :], data):
            return start
    return _unnamed_start(rows, starts, usual)


def _has_only_titles_above(rows: list[Cells], start: int, usual: int) -> bool:
    """Whether all up to the last gap is titles: sparse rows, comments, or rows unlike the data."""
    for index in reversed(range(start)):
        row = rows[index]
        if not filled(row):
            return True
        is_unlike_rows = index < 3 and _header_votes(row, rows[index + 2 :]) >= 0
        if not (filled(row) < usual or _is_comment(row) or is_unlike_rows):
            return False
    return True


def _unnamed_start(rows: list[Cells], starts: list[int], usual: int) -> int:
    """Where a table without known names starts: below a gap, or at what may be a header."""
    for start in starts:
        row = rows[start]
        is_above_a_gap = not all(map(filled, rows[start + 1 : start + 4]))
        if filled(row) < usual and (is_above_a_gap or _is_comment(row)):
            continue

        is_apart = start == 0 or not filled(rows[start - 1]) or _is_comment(rows[start - 1])
        return start if is_apart or _header_votes(row, rows[start + 1 :]) >= 0 else 0
    return 0


def _is_comment(row: Cells) -> bool:
    return row[0].startswith("#")


def _header_votes(first: Cells, below: list[Cells]) -> int:
    """The columns' votes on whether the first row is a header: positive if it seems to be."""
    numbers = [str(number) for number in range(len(first))]
    if len(first) > 1 and first in (numbers, ["", *numbers[:-1]]):
        return 1  # as pandas names columns that have no names

    below = [row for row in below if len(row) >= len(first) and row != first]
    votes = 0
    for column, cell in enumerate(first):
        if cell.strip():
            values = [row[column].strip().casefold() for row in below if row[column].strip()]
            votes += _column_vote(cell.strip().casefold(), values)
    return votes


def _column_vote(cell: str, values: list[str]) -> int:
    """From -2 if a column's first cell is like its other values, to 2 if it is unlike them."""
    numbers = sum(NUMBER.fullmatch(value) is not None for value in values)
    if cell in values or (NUMBER.fullmatch(cell) and 2 * numbers >= len(values)):
        return -2
    if values and numbers >= 0.9 * len(values):
        return 2

    singles = list(Counter(values).values()).count(1)
    if len(values) >= 10 and 20 * singles < len(values):
        # Nearly every other value comes again. A question is not even a rare class.
        is_question = cell.endswith("?") or len(cell) > 2 * max(map(len, values))
        return 2 if is_question else 1
    return _vote_by_words(cell, values)


def _vote_by_words(cell: str, values: list[str]) -> int:
    """A sentence is data, and a word or two above nothing but sentences is a name."""
    words = len(cell.split())
    if words > 3 or cell[-1] in ".!。":
        return -1
    fewest_words = min((len(value.split()) for value in values), default=0)
    return 1 if words < 3 < fewest_words else 0
