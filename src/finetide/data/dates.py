"""Dates as exports write them, as numbers to order rows by."""

import re
import shlex
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from finetide.errors import UserError
from finetide.system.text import quoted

_NUMBER = re.compile(r"\s*[0-9]+(\.[0-9]+)?\s*")
# Such as 31012024, which as a number is not in the order of time.
_YEAR_LAST = re.compile(r"[0-3][0-9][0-3][0-9](19|20)[0-9]{2}")
_HAS_YEAR = re.compile(r"[0-9]{4}|[0-9]{1,2}[/. -]+\w+[/. -]+[0-9]{2}")
# Three numbers that do not begin with a full year, perhaps after a weekday or a time of day.
_THREE_NUMBERS = re.compile(
    r"(?P<before>\s*(?:[^\W\d]+\.?,? |\d\d?:[\d:]+(?: ?[AaPp][Mm])?,? )?)"
    r"(?P<day>\d\d?(?P<mark>[/.-] ?| )\d\d?(?P=mark)(?P<last>\d{4}|\d\d?))(?![\d:])"
    r"(?P<after>.*)"
)
_MAIL_DATE = re.compile(
    r"\s*([A-Za-z]{3}, *)?\d\d? +[A-Za-z]{3} +\d{2,4} +\d\d?:\d\d(:\d\d)?"
    r" +([+-]\d{4}|(?![AP]M)[A-Z]{1,5})( +\(.*\))?\s*"
)
_NAMED_ZONE = re.compile(r"(?P<time>:\d\d(\.\d+)?( ?[AaPp][Mm])?) (?P<zone>[A-Z]{3,4})(?= |$)")


@dataclass(frozen=True)
class _NumericDate:
    """A cell whose day, month and year are numbers, in an order that it does not tell."""

    cell: str
    time: str  # the rest of the cell
    formats: dict[str, str]  # by order, such as "dmy"
    days: dict[str, datetime]  # by the orders that it fits


def moments(
    cells: Collection[str], column: str, date_format: str | None = None
) -> dict[str, float]:
    """For each cell that is a date, a number that is larger the later it is."""
    if date_format:
        return _in_format(cells, column, date_format)
    numbers = {cell: float(cell) for cell in cells if _NUMBER.fullmatch(cell)}
    if numbers and all(map(_YEAR_LAST.fullmatch, numbers)):
        raise UserError(
            f"In {quoted(column)}, {quoted(next(iter(numbers)))} may be a date that begins with:\n"
            "  the day, with --set data.date_format=%d%m%Y\n"
            "  the month, with --set data.date_format=%m%d%Y"
        )
    if 2 * len(numbers) > len(cells):  # Unix times, a spreadsheet's days, or numbers of weeks
        return numbers

    unambiguous = {cell: cell for cell in cells if not _THREE_NUMBERS.fullmatch(cell)}
    numeric = [_numeric_date(match) for match in map(_THREE_NUMBERS.fullmatch, cells) if match]
    unambiguous |= _with_year_first([date for date in numeric if date.days], column)
    return _parsed(unambiguous)


def _in_format(cells: Collection[str], column: str, date_format: str) -> dict[str, float]:
    """The moments by `data.date_format`, which may leave out the time of day.

    A date that can mean only one thing is read even if it does not fit the format.
    """
    unambiguous = {}
    for cell in cells:
        whole = _strptime(cell.strip(), date_format)
        numbers = _THREE_NUMBERS.fullmatch(cell)
        if whole:
            unambiguous[cell] = whole.isoformat()
        elif numbers:
            day = _strptime(numbers["day"], date_format)
            if day:
                unambiguous[cell] = f"{day.date()} {_numeric_date(numbers).time}"
        elif not _NUMBER.fullmatch(cell):
            unambiguous[cell] = cell

    parsed = _parsed(unambiguous)
    example = next(filter(str.strip, cells), None)
    if example and not parsed:
        raise UserError(
            f"No date in {quoted(column)} fits data.date_format, {quoted(date_format)}. One is "
            f"{quoted(example)}. Write %d for the day, %m for the month, and %Y or %y for a year "
            "of four or two digits."
        )
    return parsed


def _strptime(text: str, date_format: str) -> datetime | None:
    try:
        return datetime.strptime(text, date_format)
    except (ValueError, re.error):
        return None


def _numeric_date(numbers: re.Match[str]) -> _NumericDate:
    year = "%Y" if len(numbers["last"]) == 4 else "%y"
    orders = {"dmy": ("%d", "%m", year), "mdy": ("%m", "%d", year), "ymd": ("%y", "%m", "%d")}
    formats = {order: numbers["mark"].join(parts) for order, parts in orders.items()}
    days = {order: _strptime(numbers["day"], formats[order]) for order in orders}
    valid_days = {order: day for order, day in days.items() if day}

    before = numbers["before"] if ":" in numbers["before"] else ""  # a weekday says nothing new
    time = (before + numbers["after"]).strip(" ,.T")
    return _NumericDate(numbers.string, time, formats, valid_days)


def _with_year_first(dates: list[_NumericDate], column: str) -> dict[str, str]:
    """Each cell with its year first. Stops at one that allows two readings.

    Only the orders of day, month and year that all dates fit are tried, if there are any.
    """
    shared = [order for order in ("dmy", "mdy", "ymd") if all(order in date.days for date in dates)]
    rewritten = {}
    for date in dates:
        readings = {date.days[order]: date.formats[order] for order in shared or date.days}
        if len(readings) > 1:
            raise _two_orders(date.cell, readings, column, is_mixed=not shared)
        [day] = readings
        rewritten[date.cell] = f"{day.date()} {date.time}"
    return rewritten


def _two_orders(
    cell: str, readings: dict[datetime, str], column: str, *, is_mixed: bool
) -> UserError:
    lines = [f"In {quoted(column)}, {quoted(cell)} may be:"]
    for day, date_format in readings.items():
        setting = shlex.quote(f"data.date_format={date_format}")
        lines.append(f"  {day.day} {day:%B %Y}, with --set {setting}")
    if is_mixed:
        lines.append("No one order fits all of the dates, so some would then be bad rows.")
    lines.append("Choose one, or export the dates with the year first, as in 2024-02-01.")
    return UserError("\n".join(lines))


def _parsed(dates: dict[str, str]) -> dict[str, float]:
    """The moment for each cell, from its date in a form that has only one reading."""
    import pandas as pd

    timestamps = {}
    for_pandas = {}
    for cell, date in dates.items():
        sent = _mail_date(date) if _MAIL_DATE.fullmatch(date) else None
        if sent:
            timestamps[cell] = sent.timestamp()
        elif _HAS_YEAR.search(date):  # else today's year would be taken
            for_pandas[cell] = _NAMED_ZONE.sub(_with_offset, date)

    with warnings.catch_warnings(action="ignore"):
        parsed = pd.to_datetime(list(for_pandas.values()), "coerce", utc=True, format="mixed")
    for cell, moment in zip(for_pandas, parsed, strict=True):
        if moment is not pd.NaT:
            timestamps[cell] = moment.timestamp()
    return timestamps


def _mail_date(date: str) -> datetime | None:
    """A zone that mail does not define, such as CET, counts as UTC (RFC 5322, section 4.3)."""
    try:
        sent = parsedate_to_datetime(date)
    except ValueError:
        return None
    return sent if sent.tzinfo else sent.replace(tzinfo=UTC)


def _with_offset(named: re.Match[str]) -> str:
    """The time with an offset such as -0500 in place of EST, which pandas does not know."""
    in_zone = _mail_date(f"1 Jan 2000 00:00 {named['zone']}")
    return f"{named['time']} {in_zone:%z}"
