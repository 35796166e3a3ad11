"""Dates as exports write them, as numbers to order rows by."""

import logging
import re
import warnings
from collections.abc import Collection

from finetide.display.text import quoted
from finetide.errors import UserError

_YEAR_LAST = re.compile(r"\s*([0-9]{1,2})([/.-])([0-9]{1,2})\2[0-9]{2}")
_NUMBER = re.compile(r"\s*[0-9]+(\.[0-9]+)?\s*")
_HAS_YEAR = re.compile(r"[0-9]{4}|[0-9]{1,2}[/. -]+\w+[/. -]+[0-9]{2}")
CLEAR_MAJORITY = 3  # times as many dates in one order as in the other
log = logging.getLogger(__name__)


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
    days = [date.string for date in dates if int(date[1]) > 12 or date[2] == "."]
    months = [date.string for date in dates if int(date[3]) > 12]
    clear = {*days, *months}
    doubtful = [d.string for d in dates if int(d[1]) != int(d[3]) and d.string not in clear]
    is_day_first = len(days) > len(months)
    if not doubtful:
        return is_day_first
    fewer, more = sorted((days, months), key=len)
    both = f"Dates are in both orders: {quoted(days[0])}, {quoted(months[0])}. " if fewer else ""
    remedy = "Export the dates with the year first, as in 2024-02-01."
    if len(more) <= CLEAR_MAJORITY * len(fewer):
        raise UserError(
            f"{both}In {quoted(column)}, {quoted(doubtful[0])} may begin with the day or the "
            f"month. {remedy}"
        )
    if fewer:  # as a spreadsheet leaves them, when it has read only some cells as dates
        log.warning(
            "%sDates like %s are read with the %s first, as most are written, and some may be "
            "misread. %s",
            both,
            quoted(doubtful[0]),
            "day" if is_day_first else "month",
            remedy,
        )
    return is_day_first
