"""Tells rows that are unlike the others: further headers, footers, and rows that end early."""

import re
from collections import Counter

from finetide.data.readers import names
from finetide.data.readers.names import name_key

MAX_SUBHEADERS = 3
MAX_FOOTER_ROWS = 30
_NUMBER_OR_DATE = re.compile(r"[-+−]?[0-9][-+0-9.,:/ TZ]*([AP]M)?")
_SURVEY_SUBHEADER = re.compile(r"(open-ended )?response|string|.*\(please specify\)")
_TOTAL = re.compile(r"(grand |sub)?totals?|sum|count|average|summe|gesamt|totale|totaal|合計", re.I)
_NOTE = re.compile(
    r"(?i)\(?[\d,]+ (rows?|records?)\b.{0,12}$|page \d+ of \d+|end of report|[-=_`]{3}|# |©"
    r"|(report )?(generated|exported|printed|downloaded)( (by|on|at)\b:?|:)|confidential|copyright"
    r"|total (rows|records):?|(totals?|source|notes?|(applied )?filters):"
)

Cells = list[str]


def filled(cells: Cells) -> int:
    """The number of cells that are not blank."""
    return sum(1 for cell in cells if cell.strip())


def usual_filled(rows: list[Cells]) -> int:
    """The commonest number of filled cells in a row. Of two that tie, it is the larger."""
    counts = Counter(filter(None, map(filled, rows)))
    return max(counts, key=lambda count: (counts[count], count), default=0)


def column_values(rows: list[Cells], column: int) -> Counter[str]:
    """How often each value stands in a column, whatever its case. Blanks do not count."""
    cells = (row[column].strip().casefold() for row in rows if column < len(row))
    return Counter(filter(None, cells))


def _are_numbers(values: Counter[str], *, at_least: int = 3) -> bool:
    numbers = sum(
        count for value, count in values.items() if _NUMBER_OR_DATE.fullmatch(value.upper())
    )
    return numbers >= max(at_least, 0.9 * values.total())


def _are_classes(values: Counter[str]) -> bool:
    """Whether so few values stand only once that a new one would be a surprise."""
    singles = list(values.values()).count(1)
    return values.total() > 3 and 20 * singles <= values.total()


def is_import_ids(row: Cells) -> bool:
    """Whether this is the last of Qualtrics' headers."""
    return re.match(r"\{\W*ImportId", row[0]) is not None


def subheaders(header: Cells, below: list[Cells], signs_needed: int) -> list[Cells]:
    """The rows of questions, options or ids that surveys put below the columns' names."""
    candidates = below[:MAX_SUBHEADERS]
    for index, row in enumerate(candidates):
        if is_import_ids(row):
            return below[: index + 1]
    if len(header) < 2:
        return []

    for index, row in enumerate(candidates):
        if len(_signs_of_a_header(row, header, below[index + 1 :])) < signs_needed:
            return below[:index]
    return candidates


def _signs_of_a_header(row: Cells, header: Cells, below: list[Cells]) -> set[str]:
    """The ways in which a row is unlike those below. Any one of them may be chance."""
    signs: set[str] = set()
    for column, (written, name) in enumerate(zip(row, header, strict=False)):
        cell = written.strip().casefold()
        values = column_values(below, column)
        if _fits_its_column(cell, values, len(below)):
            return set()  # one such cell outweighs all the signs

        if cell and cell not in values:
            signs |= _signs_in_a_cell(cell, name, values)
        elif not cell and _are_numbers(values) and values.total() == len(below):
            signs.add("a gap")
    return signs


def _fits_its_column(cell: str, values: Counter[str], rows: int) -> bool:
    # An option's column holds its name or a blank, so its header is like its values.
    is_an_option = len(values) == 1 and values.total() < rows
    if cell in values and not is_an_option:
        return True
    return _are_numbers(values) and re.match(r"\W?\d", cell) is not None


def _signs_in_a_cell(cell: str, name: str, values: Counter[str]) -> set[str]:
    """The signs of a header in a cell whose text stands nowhere else in its column."""
    words = len(cell.split())
    value_words = [len(value.split()) for value in values] or [0]
    is_above_numbers = _are_numbers(values)
    is_above_classes = not is_above_numbers and _are_classes(values)
    is_wordy = is_above_classes and len(values) > 1 and words > max(value_words) + 2
    is_title = names.LIKE_A_LABEL.search(cell) and not names.LIKE_A_LABEL.search(" ".join(values))

    signs = {
        "its name": name_key(cell) == name_key(name),
        "a name": names.is_known(cell) or _SURVEY_SUBHEADER.fullmatch(cell),
        "a title": is_above_classes and is_title and words < 4,
        "no number": is_above_numbers,
        "no class": is_above_classes,
        "a question": is_wordy or (max(value_words) < 6 and cell.endswith(("?", ":"))),
        "no text": len(values) > 3 and words < 3 < min(value_words),
    }
    return {sign for sign, is_there in signs.items() if is_there}


def footer_start(rows: list[Cells]) -> int:
    """Where totals and notes begin: with their usual words, or after a gap and unlike any row."""
    end, notes = _sure_rows(rows)
    body = rows[:end]
    shapes = set(map(_shape, body))
    has_few_gaps = 4 * sum(not filled(row) for row in body) < end

    for index in range(end, len(rows)):
        row = rows[index]
        if index in notes:
            return index
        follows_a_gap = has_few_gaps and filled(row) and not filled(rows[index - 1])
        is_odd = _shape(row) not in shapes or max(notes, default=0) > index
        if follows_a_gap and (is_odd or _has_stray_number(row, body)):
            return index
    return len(rows)


def _shape(row: Cells) -> tuple[bool, ...]:
    return tuple(map(bool, row))


def _sure_rows(rows: list[Cells]) -> tuple[int, set[int]]:
    """How many rows are surely data, and the indexes of the notes among those that follow."""
    usual = usual_filled(rows)
    end = len(rows)
    notes = set()
    while end > max(1, len(rows) - MAX_FOOTER_ROWS):
        row = rows[end - 1]
        above = rows[: end - 1]
        if _has_a_class(row, above):
            break

        is_sparse = 2 * filled(row) <= usual
        if filled(row) and _is_note(row, above, is_sparse=is_sparse):
            notes.add(end - 1)
        elif not is_sparse and not _has_stray_number(row, rows[: end // 2]):
            break
        end -= 1
    return end, notes


def _has_a_class(row: Cells, above: list[Cells]) -> bool:
    """Whether a row repeats a word of its column. A number may as well be a total."""
    if filled(row) < 2:
        return False
    for column, cell in enumerate(row):
        word = cell.strip().casefold()
        if word and not names.NUMBER.fullmatch(word) and column_values(above, column)[word] > 1:
            return True
    return False


def _has_stray_number(row: Cells, above: list[Cells]) -> bool:
    """Whether a number stands below classes that are words, as in "Run date,2026-03-01"."""
    for column, cell in enumerate(row):
        if _NUMBER_OR_DATE.fullmatch(cell):
            values = column_values(above, column)
            if _are_classes(values) and not any(map(str.isdigit, "".join(values))):
                return True
    return False


def _is_note(row: Cells, above: list[Cells], *, is_sparse: bool) -> bool:
    """Whether a row begins with the usual words of a total or a note."""
    cells = {column: cell.strip() for column, cell in enumerate(row) if cell.strip()}
    first = cells.pop(min(cells))
    if len(row) > 1 and _TOTAL.fullmatch(first.rstrip(": ")):
        is_note = all(map(names.NUMBER.fullmatch, cells.values()))
    elif is_sparse:
        return bool(_NOTE.match(first) or _TOTAL.fullmatch(first))
    else:
        is_note = len(row) > 1 and _NOTE.fullmatch(first) is not None

    # A full row whose other cells hold their columns' values is data after all.
    return is_note and not any(
        cell.casefold() in column_values(above, column) for column, cell in cells.items()
    )


def shortest_row(width: int, rows: list[Cells]) -> int:
    """The fewest fields of a whole row: under `width` if the writer leaves out empty last ones."""
    short = [row for row in rows if 1 < len(row) < width]
    full = [row for row in rows if len(row) >= width]
    if 2 * len(short) <= len(rows):
        are_rare = len(short) < max(2, len(rows) / 20)
        writes_empty_last_fields = not all(row[-1] for row in full)
        if are_rare or writes_empty_last_fields or _are_misplaced(short, full, width):
            return width
    return min(map(len, short[:-1] or short))  # the last may be where the file was cut


def _are_misplaced(short: list[Cells], full: list[Cells], width: int) -> bool:
    """Whether the short rows' cells stand in the wrong columns, as a broken line's halves do."""
    for column in range(width):
        usual = column_values(full, column)
        values = column_values(short, column)
        if values and _are_numbers(usual) and not _are_numbers(values, at_least=1):
            return True
        known = sum(values[value] for value in usual)
        if _are_classes(usual) and 4 * known < 3 * values.total():
            return True
    return False
