"""Tells rows that are unlike the others: further headers, footers, and rows that end early."""

import re
from collections import Counter

from finetide.data.readers import names
from finetide.data.readers.names import name_key

MAX_SUBHEADERS, MAX_FOOTER_ROWS = 3, 30
_NUMBER_OR_DATE = re.compile(r"[-+−]?[0-9][-+0-9.,:/ TZ]*([AP]M)?")
_OF_A_HEADER = re.compile(r"(open-ended )?response|string|.*\(please specify\)")
_TOTAL = re.compile(r"(grand |sub)?totals?|sum|count|average|summe|gesamt|totale|totaal|合計", re.I)
_NOTE = re.compile(
    r"(?i)\(?[\d,]+ (rows?|records?)\b.{0,12}$|page \d+ of \d+|end of report|[-=_`]{3}|# |©"
    r"|(report )?(generated|exported|printed|downloaded)( (by|on|at)\b:?|:)|confidential|copyright"
    r"|total (rows|records):?|(totals?|source|notes?|(applied )?filters):"
)

Cells = list[str]


def filled(cells: Cells) -> int:
    return sum(1 for cell in cells if cell.strip())


def usual_filled(rows: list[Cells]) -> int:
    counts = Counter(filter(None, map(filled, rows)))
    return max(counts, key=lambda count: (counts[count], count), default=0)


def values_at(rows: list[Cells], at: int) -> Counter[str]:
    return Counter(row[at].strip().casefold() for row in rows if filled(row[at : at + 1]))


def _are_numbers(values: Counter[str]) -> bool:
    numbers = sum(n for value, n in values.items() if _NUMBER_OR_DATE.fullmatch(value.upper()))
    return numbers >= max(3, 0.9 * values.total())


def _are_classes(values: Counter[str]) -> bool:
    """So few values stand once that a new one would be a surprise."""
    return values.total() > 3 and 20 * list(values.values()).count(1) <= values.total()


def is_import_ids(row: Cells) -> bool:
    """The last of Qualtrics' headers."""
    return re.match(r"\{\W*ImportId", row[0]) is not None


def subheaders(header: Cells, below: list[Cells], signs_needed: int) -> list[Cells]:
    """Surveys put the questions, the options or their own ids below the columns' names."""
    count = 0
    for at, row in enumerate(below[:MAX_SUBHEADERS]):
        if is_import_ids(row):
            return below[: at + 1]
        if count == at and len(header) > 1:
            count += len(_signs_of_a_header(row, header, below[at + 1 :])) >= signs_needed
    return below[:count]


def _signs_of_a_header(row: Cells, header: Cells, below: list[Cells]) -> set[str]:
    """Any one may be chance. A single cell that is like its column speaks against them all."""
    signs: set[str] = set()
    for at, (raw, name) in enumerate(zip(row, header, strict=False)):
        cell, values = raw.strip().casefold(), values_at(below, at)
        are_numbers, is_new = _are_numbers(values), bool(cell) and cell not in values
        is_an_option = len(values) == 1 and values.total() < len(below)  # its name, or a blank
        if (cell in values and not is_an_option) or (are_numbers and re.match(r"\W?\d", cell)):
            return set()
        lengths, words = [len(value.split()) for value in values] or [0], len(cell.split())
        is_no_class = is_new and not are_numbers and _are_classes(values)
        is_wordy = is_no_class and len(values) > 1 and words > max(lengths) + 2
        is_title = names.LIKE_A_LABEL.search(cell) and not names.LIKE_A_LABEL.search(
            " ".join(values)
        )
        found = {
            "its name": is_new and name_key(cell) == name_key(name),
            "a name": is_new and (names.is_known(cell) or _OF_A_HEADER.fullmatch(cell)),
            "a title": is_no_class and is_title and words < 4,
            "no number": is_new and are_numbers,
            "a gap": not cell and are_numbers and values.total() == len(below),
            "no class": is_no_class,
            "a question": is_wordy or (is_new and max(lengths) < 6 and cell.endswith(("?", ":"))),
            "no text": is_new and len(values) > 3 and words < 3 < min(lengths),
        }
        signs |= {sign for sign, is_found in found.items() if is_found}
    return signs


def footer_start(rows: list[Cells]) -> int:
    """Where totals and notes begin: with their usual words, or after a gap and unlike any row."""
    usual, end = usual_filled(rows), len(rows)
    marked = set()
    while end > max(1, len(rows) - MAX_FOOTER_ROWS):
        row = rows[end - 1]
        is_slight = 2 * filled(row) <= usual
        if _has_a_class(row, rows[: end - 1]):
            break
        if filled(row) and _is_note(row, rows[: end - 1], is_slight):
            marked.add(end - 1)
        elif not is_slight and not _has_stray_number(row, rows[: end // 2]):
            break
        end -= 1
    shapes = {tuple(map(bool, row)) for row in rows[:end]}
    has_few_gaps = 4 * sum(not filled(row) for row in rows[:end]) < end
    for at in range(end, len(rows)):
        is_apart = has_few_gaps and filled(rows[at]) and not filled(rows[at - 1])
        is_odd = tuple(map(bool, rows[at])) not in shapes or max(marked, default=0) > at
        if at in marked or (is_apart and (is_odd or _has_stray_number(rows[at], rows[:end]))):
            return at
    return len(rows)


def _has_a_class(row: Cells, above: list[Cells]) -> bool:
    """Then it is data, whatever its text says. A number may as well be a total."""
    words = [(at, cell.strip().casefold()) for at, cell in enumerate(row) if filled([cell])]
    return len(words) > 1 and any(
        not names.NUMBER.fullmatch(word) and values_at(above, at)[word] > 1 for at, word in words
    )


def _has_stray_number(row: Cells, above: list[Cells]) -> bool:
    """As in "Run date,2026-03-01", below classes that are words."""
    columns = (
        values_at(above, at) for at, cell in enumerate(row) if _NUMBER_OR_DATE.fullmatch(cell)
    )
    return any(_are_classes(one) and not any(map(str.isdigit, "".join(one))) for one in columns)


def _is_note(row: Cells, above: list[Cells], is_slight: bool) -> bool:
    """A full row is one only if what follows its word is no value of those columns."""
    (_, word), *rest = ((at, cell.strip()) for at, cell in enumerate(row) if cell.strip())
    if len(row) > 1 and _TOTAL.fullmatch(word.rstrip(": ")):
        is_note = all(names.NUMBER.fullmatch(cell) for _, cell in rest)
    elif is_slight:
        return bool(_NOTE.match(word) or _TOTAL.fullmatch(word))
    else:
        is_note = len(row) > 1 and _NOTE.fullmatch(word) is not None
    return is_note and not any(cell.casefold() in values_at(above, at) for at, cell in rest)


def shortest_row(width: int, rows: list[Cells]) -> int:
    """The fewest fields of a whole row: under `width` if the writer leaves out empty last ones."""
    short = [row for row in rows if 1 < len(row) < width]
    full = [row for row in rows if len(row) >= width]
    if 2 * len(short) <= len(rows):
        if len(short) < max(2, len(rows) / 20) or not all(row[-1] for row in full):
            return width
        for at in range(width):  # the halves of a broken line would stand in the wrong columns
            usual, theirs = values_at(full, at), values_at(short, at)
            if theirs and _are_numbers(usual) and not _are_numbers(theirs + theirs + theirs):
                return width
            if _are_classes(usual) and 4 * sum(theirs[v] for v in usual) < 3 * theirs.total():
                return width
    return min(map(len, short[:-1] or short))  # the last may be where the file was cut
