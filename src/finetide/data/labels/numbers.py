"""Numbers as people write them, and the two meanings of a comma between digits."""

import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from itertools import chain

from finetide.data.decimals import MARKS, OTHER_MARK, decimal_mark_of
from finetide.data.readers import names
from finetide.errors import UserError
from finetide.system.text import quoted

FLOAT32_MAX = 3.4e38

_NUMBER = re.compile(r"[+-]?(?=[.,]?[0-9])[0-9.,']+([eE][+-]?[0-9]+)?%?")


def _tidy(label: str) -> str:
    """A number in ASCII, without the spaces that group digits or stand before a percent sign."""
    narrow = unicodedata.normalize("NFKC", label).strip().replace("−", "-")
    return re.sub(r"(?<=[0-9]) (?=[0-9]{3}|%)", "", narrow)


def is_number(label: str) -> bool:
    return _NUMBER.fullmatch(_tidy(label)) is not None


def is_named_score(column: str) -> bool:
    """Whether a name ends in a word for a score, as `Score`, `mean_rating` or `toxicityScore`."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", column)
    return bool(words) and words[-1].lower() in names.SCORES


def are_lists(labels: Collection[str], column: str) -> bool:
    """Whether a label like 4,27 is the classes 4 and 27, rather than a number."""
    with_comma = [label for label in labels if "," in label]
    lists = [label.split(",") for label in with_comma]
    if not all(re.fullmatch("0|[1-9][0-9]*", part) for part in chain.from_iterable(lists)):
        return False  # a sign, a point or a leading zero
    if any(len(items) > 2 for items in lists):
        return not all(_is_grouped(label, ",") for label in with_comma)
    if is_named_score(column) or any(first == second for first, second in lists):
        return False
    if names.leaf(column) in names.SEVERAL_LABELS:
        return True
    return _pairs_are_classes(lists, labels, column)


def _pairs_are_classes(pairs: list[list[str]], labels: Collection[str], column: str) -> bool:
    """Whether labels like 4,27 are two classes. Stops if they may as well be decimals.

    A class also stands alone or first in other cells, and the digits after a comma need not.
    """
    seconds = {second for _, second in pairs}
    firsts = {label.partition(",")[0] for label in labels}
    also_first = len(seconds & firsts) / len(seconds)
    ascend = all(int(first) < int(second) for first, second in pairs)
    are_fractions = seconds <= {"0", "5", "25", "75"}

    if also_first == 1 and ascend and not are_fractions:
        return True
    if (are_fractions and len(pairs) > 2) or also_first < (0.5 if ascend else 0.8):
        return False
    raise UserError(
        f"In {quoted(column)}, {quoted(','.join(pairs[0]))} may be a number or two labels. "
        "Choose with --set data.decimal=comma or --set data.task=multilabel."
    )


def parse_all(labels: Collection[str], column: str, decimal: str | None) -> dict[str, float]:
    """The value of each label that is a number. `decimal` is the setting of that name."""
    numbers = {label: _tidy(label) for label in labels if is_number(label)}
    decimal_mark = MARKS[decimal] if decimal else decimal_mark_of(sorted(numbers.values()), column)
    thousands_mark = OTHER_MARK[decimal_mark]

    values = {}
    for label, number in numbers.items():
        whole_part = number.partition(decimal_mark)[0].rstrip("%")
        if _is_grouped(whole_part, thousands_mark):
            number = number.replace(thousands_mark, "")
        elif decimal and thousands_mark in number:
            continue
        with suppress(ValueError):
            value = float(number.replace("'", "").replace(",", ".").rstrip("%"))
            if abs(value) < FLOAT32_MAX:
                values[label] = value / 100 if number.endswith("%") else value
    return values


def _is_grouped(number: str, mark: str) -> bool:
    """Whether the mark may group thousands, as in 12,345,678."""
    return re.fullmatch(rf"[+-]?[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+", number) is not None
