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

Row = tuple[int, Cells]  # with its line


@dataclass(frozen=True)
class Layout:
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
    start = next((at for at in range(start, len(rows)) if filled(rows[at])), len(rows))
    body = [row for row in rows[start : start + footer_start(rows[start:])] if filled(row)]
    if not body:
        return Layout(start, None, 0)
    first, usual = body[0], Counter(map(len, body)).most_common(1)[0][0]
    shortest = shortest_row(len(first), body[1:])
    below = [row + [""] * (len(first) - len(row)) for row in body[1:] if len(row) >= shortest]
    is_named = _is_named(first, below, data)
    votes = 1 if is_named else _header_votes(first, below)
    by_number = all(column.isdecimal() for column in _given(data) or ["name"])
    has_header = votes > 0 or (votes == 0 and not by_number)
    more = subheaders(first, below, 2 if votes >= 0 and not data.header else 3)
    if not (has_header or more if data.header is None else data.header):
        return Layout(start, None, usual)
    # Some programs end every row but the header with a separator.
    is_padded = usual > len(first) and not any(filled(row[len(first) :]) for row in body)
    is_guess = votes == 0 and data.header is None and not more and not _are_names(first, below)
    width = usual if is_padded else len(first)
    return Layout(start, first, width, is_named, is_guess, more, range(shortest, len(first)))


def build_table(
    file: str, rows: Iterable[Row], layout: Layout, data: DataConfig, *, every_row: bool = False
) -> Table:
    """With `every_row`, whatever stands below the header is a row, even if it is blank."""
    check_width(file, layout.width)
    header, width = layout.header or [], layout.width
    # Only Qualtrics marks its further headers. Those of others are inferred.
    has_marked_headers = any(map(is_import_ids, layout.subheaders))
    further_headers = layout.subheaders if has_marked_headers or not every_row else []
    keys = [name_key(cell) for cell in header]
    # Looking at the first cell alone keeps the loop quick for ordinary rows.
    first = header[0].strip().lower() if header else ""
    unusual_starts = {"", first, f"\ufeff{first}", f'\ufeff"{first}"'}
    unusual_starts |= {row[0].strip().lower() for row in further_headers}
    batches: list[pa.RecordBatch] = []
    batch: list[Cells] = []
    lines = array("i")
    malformed: list[Malformed] = []
    empty: list[int] = []
    repeats, footer = 0, list[Row]()
    below = islice(rows, layout.title_rows + bool(header), None)
    for line, cells in below if every_row else _above_footer(below, footer):
        if not lines and _is_rule(cells, width):
            continue
        if len(cells) != width or cells[0].strip().lower() in unusual_starts:
            if not filled(cells):
                # In a table of one column, a row that is blank can only be a blank line.
                is_row = len(cells) > 1 or width == 1
                if not (every_row and is_row and width and data.empty_rows == "skip"):
                    empty.append(line)
                    if data.empty_rows == "stop":
                        break
                    continue
                cells = (cells + [""] * width)[:width]
            if not every_row and header and [name_key(cell).strip('"') for cell in cells] == keys:
                repeats += 1
                continue
            lacks_only_unnamed = header and not filled(header[len(cells) :])
            if lacks_only_unnamed or len(cells) in layout.short_widths:
                cells = cells + [""] * (width - len(cells))
            if cells in further_headers:
                continue
            if len(cells) != width:
                reason = f"{counted(len(cells), 'field')} where the table has {width}"
                malformed.append(Malformed(line, reason, " | ".join(cells)))
                continue
        if len(batch) == _BATCH_ROWS:
            batches.append(_to_arrow(batch, width))
            batch = []
        batch.append(cells)
        lines.append(line)

    warnings = []
    if notes := [quoted(" ".join(cells).strip(), 40) for _, cells in footer if filled(cells)]:
        warnings.append(f"Left out from line {footer[0][0]} on, as a footer: {listed(notes, 3)}.")
    if more := [quoted(" | ".join(filter(None, row))) for row in further_headers]:
        warnings.append(
            f"Left out as further headers: {listed(more)}. If that is data, set data.header=true."
        )
    doubt = None
    if layout.is_guess and lines:
        doubt = (
            f"the first row, {quoted(' | '.join(header))}, may be a header or data. "
            "Choose with --set data.header=true or --set data.header=false."
        )
    empty = [line for line in empty if lines and line < lines[-1]]
    if data.empty_rows == "error":
        malformed = sorted(malformed + [Malformed(line, "an empty row", "") for line in empty])
    skipped = {"title row": layout.title_rows, "empty row": len(empty), "repeated header": repeats}
    how = ["header" if header else "no header"]
    how += [counted(count, what) for what, count in skipped.items() if count]
    how += ["empty last fields left out"] if layout.short_widths else []
    by_number = pa.Table.from_batches([*batches, _to_arrow(batch, width)])
    positions = _positions(layout, by_number)
    written = header + [""] * width if header else by_number.column_names
    return Table(
        file,
        by_number.select(list(positions.values())).rename_columns(list(positions)),
        pa.array(lines.tolist(), pa.int32()),
        has_header=bool(header),
        malformed=malformed,
        how=how,
        warnings=warnings,
        subtitles=_subtitles(layout, positions),
        doubt=doubt,
        header={name: HeaderCell(at, written[at]) for name, at in positions.items()},
    )


def _is_rule(cells: Cells, width: int) -> bool:
    """Dashes in only some cells of a row are data. Markdown leaves the outer two blank."""
    if len(cells) > 3 and not cells[0].strip() and not cells[-1].strip():
        cells = cells[1:-1]
    elif len(cells) == width == 1:
        return False
    return bool(cells) and all(map(_RULE.fullmatch, cells))


def _to_arrow(rows: list[Cells], width: int) -> pa.RecordBatch:
    columns = zip(*rows, strict=True) if rows else [()] * width
    return pa.record_batch(
        {str(n): pa.array(cells, pa.string()) for n, cells in enumerate(columns)}
    )


def _above_footer(rows: Iterator[Row], footer: list[Row]) -> Iterator[Row]:
    """Holds back the last rows until the end is known, and leaves the footer's in `footer`."""
    last: list[Row] = []
    while batch := list(islice(rows, _BATCH_ROWS)):
        yield from last[:-_BATCH_ROWS]
        last = last[-_BATCH_ROWS:] + batch
    end = footer_start([cells for _, cells in last])
    yield from last[:end]
    footer += last[end:]


def _positions(layout: Layout, cells: pa.Table) -> dict[str, int]:
    """By name. A column without a name goes by its number, or is dropped if it is empty as well."""
    if not layout.header:
        return {str(at): at for at in range(layout.width)}
    titles, subtitles = _tidied(layout.header), _second_header(layout)
    for before, at in pairwise(subtitles):  # a question stands once above all its options
        if subtitles[at] and not titles.get(at):
            titles[at] = titles.get(before, "")
    kept = [
        at for at in range(layout.width) if titles.get(at) or filled(cells[at].unique().to_pylist())
    ]
    return dict(zip(distinct_names(titles.get(at) or str(at) for at in kept), kept, strict=True))


def _subtitles(layout: Layout, positions: dict[str, int]) -> dict[str, str]:
    second = _second_header(layout)
    return {name: second[at] for name, at in positions.items() if second.get(at)}


def _second_header(layout: Layout) -> dict[int, str]:
    return _tidied(layout.subheaders[0]) if layout.subheaders else {}


def _tidied(row: Cells) -> dict[int, str]:
    return {at: " ".join(cell.strip("\ufeff").split()) for at, cell in enumerate(row)}


def _given(data: DataConfig) -> list[str]:
    return [*(data.text or data.join or ()), *([data.label] if data.label else ())]


def _is_named(row: Cells, below: list[Cells], data: DataConfig) -> bool:
    given = {name_key(column) for column in _given(data) if not column.isdecimal()}
    known = [at for at, cell in enumerate(row) if names.is_known(cell) or name_key(cell) in given]
    if len(known) > 1 or any(name_key(row[at]) in given for at in known):
        return True
    # One such word may as well be a label, in a file without a header.
    return bool(known) and _header_votes(row, below) >= 0


def _are_names(row: Cells, below: list[Cells]) -> bool:
    """A few words each, and one that is shorter than nearly all that stands below it."""
    if any(len(cell.split()) > 3 for cell in row):
        return False
    for at, cell in enumerate(row):
        lengths = [len(other[at]) for other in below if other[at].strip()]
        if cell.strip() and 10 * sum(length <= len(cell) for length in lengths) < len(lengths):
            return True
    return False


def _table_start(rows: list[Cells], data: DataConfig) -> int:
    """Titles fill fewer cells than rows do, are unlike them, begin with #, or end at a gap."""
    counts = [filled(row) for row in rows]
    usual = usual_filled(rows[: footer_start(rows)])
    starts = [at for at, count in enumerate(counts[: MAX_TITLE_ROWS + 1]) if count >= min(2, usual)]

    def is_title(at: int) -> bool:
        is_unlike_rows = at < 3 and _header_votes(rows[at], rows[at + 2 :]) >= 0
        return counts[at] < usual or rows[at][0].startswith("#") or is_unlike_rows

    def is_below_titles(at: int) -> bool:
        gap = max((above for above in range(at) if not counts[above]), default=-1)
        return all(map(is_title, range(gap + 1, at)))

    for at in starts:
        is_wide = counts[at] > 1  # though the rows below may fill only their text
        if is_wide and is_below_titles(at) and _is_named(rows[at], rows[at + 1 :], data):
            return at
    # With no name to go by, rows are passed over only above a gap or what may be a header.
    for at in starts:
        if counts[at] < usual and (0 in counts[at + 1 : at + 4] or rows[at][0].startswith("#")):
            continue
        is_apart = at == 0 or not counts[at - 1] or rows[at - 1][0].startswith("#")
        return at if is_apart or _header_votes(rows[at], rows[at + 1 :]) >= 0 else 0
    return 0


def _header_votes(first: Cells, below: list[Cells]) -> int:
    """Each column votes on whether its first cell is unlike the others."""
    counting = [str(number) for number in range(len(first))]
    if len(first) > 1 and first in (counting, ["", *counting[:-1]]):
        return 1  # as pandas names columns that have no names
    below = [row for row in below if len(row) >= len(first) and row != first]
    votes = 0
    for at, cell in enumerate(cell.strip().casefold() for cell in first):
        column = [row[at].strip().casefold() for row in below if row[at].strip()]
        if not cell:
            continue
        numbers = sum(NUMBER.fullmatch(value) is not None for value in column)
        if cell in column or (NUMBER.fullmatch(cell) and 2 * numbers >= len(column)):
            votes -= 2
        elif column and numbers >= 0.9 * len(column):
            votes += 2
        elif len(column) >= 10 and 20 * list(Counter(column).values()).count(1) < len(column):
            # Nearly every other value comes again. A question is not even a rare class.
            votes += 1 + (cell.endswith("?") or len(cell) > 2 * max(map(len, column)))
        elif len(cell.split()) > 3 or cell[-1] in ".!。":
            votes -= 1
        elif len(cell.split()) < 3 and column and min(len(value.split()) for value in column) > 3:
            votes += 1
    return votes
