"""Dates as exports write them, as numbers to order rows by."""

import re
import warnings
from collections.abc import Collection

from finetide.display.text import quoted
from finetide.errors import UserError

_YEAR_LAST = re.compile(r"\s*([0-9]{1,2})([/.-])([0-9]{1,2})\2[0-9]{2}")
_NUMBER = re.compile(r"\s*[0-9]+(\.[0-9]+)?\s*")
_HAS_YEAR = re.compile(r"[0-9]{4}|[0-9]{1,2}[/. -]+\w+[/. -]+[0-9]{2}")


def moments(cells: Collection[str], column: str) -> dict[str, float]:
    """For each cell that is a date, a number that is larger the later it is."""
    import pandas as pd

    numbers = {cell: float(cell) for cell in cells if _NUMBER.fullmatch(cell)}
    if 2 * len(numbers) > len(cells):  # Unix times, a spreadsheet's days, or numbers of weeks
        return numbers
    year_last = {cell: match for cell in cells if (match := _YEAR_LAST.match(cell))}
    is_day_first = _is_day_first(year_last.values(), column)
    found: dict[str, float] = {}
    dated = [cell for cell in cells if _HAS_YEAR.search(cell)]  # else today's year would be taken
    for is_year_last in (True, False):
        part = [cell for cell in dated if (cell in year_last) == is_year_last]
        with warnings.catch_warnings(action="ignore"):
            dates = pd.to_datetime(
                part, "coerce", is_year_last and is_day_first, utc=True, format="mixed"
            )
        found |= {c: d.timestamp() for c, d in zip(part, dates, strict=True) if d is not pd.NaT}
    return found


def _is_day_first(dates: Collection[re.Match[str]], column: str) -> bool:
    """Whether 01/02/2024 is in February, by the dates that can be read in one way only."""
    day_first = any(int(date[1]) > 12 or date[2] == "." for date in dates)
    month_first = any(int(date[3]) > 12 for date in dates)
    doubtful = [date.string for date in dates if int(date[1]) != int(date[3])]
    if doubtful and day_first == month_first:
        raise UserError(
            f"In {quoted(column)}, {quoted(doubtful[0])} may begin with the day or the month. "
            "Export the dates with the year first, as in 2024-02-01."
        )
    return day_first
