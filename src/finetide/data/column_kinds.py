"""Whether a column beside the text holds numbers or categories, from its distinct cells."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from finetide.data.cell_values import category_key, number_in
from finetide.data.decimals import decimal_mark_of
from finetide.data.readers import names

MOSTLY = 0.8  # of the filled cells
FEW_VALUES = 12  # numbers beside a word are then steps, such as 1, 2, 3 and 4+
PROSE_WORDS = 8  # in a cell of free text; a name or an address has fewer

CellCounts = Mapping[str, int]  # rows, by what their cell holds
Content = Literal["number", "category", "dates", "lists", "text"]

_CODE_WORDS = {"code", "cd", "zip", "zipcode", "postcode", "postal", "plz", "phone", "sku", "mcc"}
_CODE_WORDS |= {"id", "key", "nr", "ref", "iban", "ean", "isbn"}
_LIST = re.compile(r'\[(".*")?\]')  # as the readers write one into a cell
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d"
    r"|(\w{3}, )?\d\d?[ -][A-Za-z]{3,9}[ -]\d\d(\d\d)?|[A-Za-z]{3,9} \d\d?, \d{4})([ T,].*)?"
)


@dataclass(frozen=True)
class ColumnReading:
    content: Content
    decimal_mark: str = "."
    unreadable: list[str] = field(default_factory=list)  # the cells of numbers that are none


Readings = dict[str, ColumnReading]  # by the column's name


def read_column(name: str, counts: CellCounts, decimal: str | None = None) -> ColumnReading:
    """What a column holds. `decimal` is the setting of that name."""
    filled = {cell: rows for cell, rows in counts.items() if category_key(cell)}
    if not filled:
        return ColumnReading("category")
    if _share(filled, _DATE.fullmatch) >= MOSTLY:
        return ColumnReading("dates")
    if _share(filled, _LIST.fullmatch) >= MOSTLY:
        return ColumnReading("lists")
    if _is_free_text(filled):
        return ColumnReading("text")

    numbers = {cell: rows for cell, rows in filled.items() if number_in(cell) is not None}
    are_mostly_numbers = sum(numbers.values()) >= MOSTLY * sum(filled.values())
    are_steps = len(numbers) < len(filled) <= FEW_VALUES
    are_booleans = all(cell.strip().isalpha() for cell in filled)
    if not are_mostly_numbers or are_steps or are_booleans or _are_codes(name, numbers):
        return ColumnReading("category")

    unreadable = [cell for cell in filled if cell not in numbers]
    return ColumnReading("number", decimal_mark_of(numbers, name, decimal), unreadable)


def _share(counts: CellCounts, applies: Callable[[str], object]) -> float:
    fitting = sum(rows for cell, rows in counts.items() if applies(cell.strip()))
    return fitting / sum(counts.values())


def _is_free_text(counts: CellCounts) -> bool:
    seldom_repeat = 2 * len(counts) > sum(counts.values())
    return seldom_repeat and _share(counts, lambda cell: len(cell.split()) >= PROSE_WORDS) > 0.5


def _are_codes(name: str, counts: CellCounts) -> bool:
    """Whether numbers name things and do not measure them, as postcodes and ids do."""
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    # `account no` is a code, and `number of items` is not.
    is_numbering = len(words) > 1 and words[-1] in ("no", "number")
    if names.is_id(name) or is_numbering or _CODE_WORDS.intersection(words[-1:]):
        return True

    keys = [category_key(cell) or "" for cell in counts]
    if not all(map(str.isdecimal, keys)):
        return False
    if any(key.startswith("0") and key != "0" for key in keys):
        return True
    widths = set(map(len, keys))
    are_long_alike = len(widths) == 1 and min(widths) >= 5
    are_round = 2 * sum(key.endswith("0") for key in keys) > len(keys)  # as salaries are
    return are_long_alike and not are_round and 2 * len(keys) <= sum(counts.values())
