"""Putting a table's rows into groups by some of its columns. Dates go by the month."""

import math
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from finetide.data import columns
from finetide.data.dates import moments
from finetide.data.months import month_numbers
from finetide.data.readers.table import Table
from finetide.errors import UserError

Group = dict[str, str | None]  # a value for each column; None for a blank
MAX_GROUPS = 2000
UNREADABLE_DATE = "(unreadable date)"
# Without the time of day, whose zone could move a row into another month.
_DAY = re.compile(
    r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? +)?(?P<day>"
    r"\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d\b"
    r"|\d\d?[ /-][A-Za-z]{3,9}[ /-]\d\d(\d\d)?\b|[A-Za-z]{3,9} \d\d?, \d{4})"
)
_TIME_OF_DAY = re.compile(r"[ ,T]*%[HI].*")


def groups_in(
    cells: pa.Table, by: list[str], source: str, date_format: str | None = None
) -> list[tuple[Group, NDArray[np.int64]]]:
    """Each group with the indexes of its rows. If `by` is empty, all rows are one group."""
    table = Table(source, cells, pa.array([], pa.int32()))
    values = [_values(table, columns.require(table, name, "--by"), date_format) for name in by]
    values = list(map(_with_one_spelling_a_month, values))
    rows_by_key: dict[tuple[str, ...], list[int]] = {}
    for row, *row_values in zip(range(len(cells)), *values, strict=True):
        rows_by_key.setdefault(tuple(row_values), []).append(row)
    if len(rows_by_key) > MAX_GROUPS:
        raise UserError(
            f"--by makes {len(rows_by_key):,} groups, and {MAX_GROUPS:,} is the limit. "
            "Give fewer columns, or ones with fewer values."
        )

    months = [month_numbers(set(column)) for column in values]
    groups = []
    for key in sorted(rows_by_key, key=lambda key: list(map(_place, key, months))):
        group: Group = {name: value or None for name, value in zip(by, key, strict=True)}
        groups.append((group, np.array(rows_by_key[key])))
    return groups


def _values(table: Table, name: str, date_format: str | None) -> list[str]:
    """A column's cells, with months in place of dates if most of them are dates."""
    cells = [(cell or "").strip() for cell in columns.as_text(table, name).to_pylist()]
    days = {match.string: match["day"] for match in map(_DAY.match, set(cells)) if match}
    dated = sum(cell in days for cell in cells)
    filled = sum(map(bool, cells))
    if 2 * dated <= filled:
        return cells

    epoch = datetime.fromtimestamp(0, UTC)
    day_format = date_format and _TIME_OF_DAY.sub("", date_format)
    seconds = moments(sorted(set(days.values())), name, day_format)
    months = {day: f"{epoch + timedelta(seconds=seconds[day]):%Y-%m}" for day in seconds}
    unread = set(days.values()) - months.keys()
    if len(unread) < len(months):  # so they are faulty dates, and not codes that look like dates
        months |= dict.fromkeys(unread, UNREADABLE_DATE)
    return [months.get(days.get(cell, ""), cell) for cell in cells]


def _with_one_spelling_a_month(values: list[str]) -> list[str]:
    """Where "Jan 2024" and "January 2024" both occur, the first stands for both."""
    months = month_numbers(dict.fromkeys(values))
    spellings: dict[int, str] = {}
    for value, number in months.items():
        spellings.setdefault(number, value)
    return [spellings[months[value]] if value in months else value for value in values]


def _place(value: str, months: dict[str, int]) -> tuple[float, str]:
    """A blank comes first, then months in the order of time, and then all else."""
    return months.get(value, math.inf if value else 0), _in_natural_order(value)


def _in_natural_order(value: str) -> str:
    """Ward 9 comes before ward 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), value.casefold())
