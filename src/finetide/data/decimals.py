"""Whether a column's numbers have a decimal point or a decimal comma."""

import re
from collections.abc import Collection, Iterable

from finetide.data.cell_values import number_in
from finetide.errors import UserError
from finetide.system.text import quoted

MARKS = {"point": ".", "comma": ","}  # by their word in data.decimal
OTHER_MARK = {".": ",", ",": "."}

_MARK = re.compile("[.,]")
_MAY_BE_GROUPED = re.compile("[.,][0-9]{3}(?![0-9])")
# Nobody groups thousands before an exponent, or with two kinds of mark.
_IS_NOT_GROUPED = re.compile("[0-9](['’ ]|[eE][+-]?)[0-9]")


def decimal_mark_of(cells: Collection[str], column: str, setting: str | None = None) -> str:
    """The mark that the cells with one reading have. It decides for those with two.

    `setting` is data.decimal, which counts where the cells prove no mark, or both.
    """
    doubtful = [cell for cell in with_two_readings(cells) if not _IS_NOT_GROUPED.search(cell)]
    proven = proven_marks(set(cells) - set(doubtful))
    if len(proven) == 1:
        return proven.pop()
    if setting:
        return MARKS[setting]

    # With no other sign, a point is a decimal point.
    undecided = [cell for cell in doubtful if proven or "," in cell]
    if undecided:
        raise UserError(
            f"In {quoted(column)}, {quoted(undecided[0])} may have decimals or thousands. "
            "Choose with --set data.decimal=comma or --set data.decimal=point."
        )
    return "."


def with_two_readings(cells: Iterable[str]) -> list[str]:
    """The cells such as 1,234, in which a mark may stand before decimals or thousands."""
    may_be_grouped = filter(_MAY_BE_GROUPED.search, cells)
    return [cell for cell in may_be_grouped if number_in(cell, ".") != number_in(cell, ",")]


def proven_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks of some cells that each have one reading."""
    proven = set()
    for cell in cells:
        mark = _proven_mark(cell)
        if mark and mark not in proven and number_in(cell) is not None:
            proven.add(mark)
    return proven


def _proven_mark(cell: str) -> str | None:
    marks: list[str] = _MARK.findall(cell)
    if not marks:
        return None
    last = marks[-1]
    groups_thousands = marks.count(last) > 1
    return OTHER_MARK[last] if groups_thousands else last
