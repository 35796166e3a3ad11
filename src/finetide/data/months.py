"""Months as people write them, as numbers that rise by one from each month to the next."""

import re
from collections.abc import Collection

# In English, German, French, Spanish, Italian, Portuguese and Dutch.
_NAMES = (
    "january januar jänner janvier enero gennaio janeiro januari",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
)
_YEAR = r"(?P<year>(19|20)\d\d)"
_NAME = r"(?P<month>[^\W\d_]{3,})\.?"
_FORMS = (
    rf"{_YEAR}(?:[-/. ]|-?m)(?P<month>\d\d?)",  # 2024-01, 2024M1
    rf"{_YEAR}(?P<month>\d\d)",  # 202401
    rf"{_YEAR}年(?P<month>\d\d?)月",
    rf"(?P<month>\d\d?)[-/. ]{_YEAR}",  # 1/2024
    rf"{_NAME}(?: de |[-/, ]*){_YEAR}",  # January 2024
    rf"{_YEAR}[-/, ]*{_NAME}",  # 2024 Jan
    rf"{_NAME}(?:[-/ ]| ?['’])(?P<year>\d\d)",  # Jan-24
)


def month_numbers(values: Collection[str]) -> dict[str, int]:
    """The number of each value that is a month, or nothing if the values are not months.

    Some may be words such as "unknown". Names without a year go from January to December.
    """
    numbers = {value: _with_year(value.casefold()) for value in values if value}
    if not any(numbers.values()):
        numbers = {value: _named(value.casefold().rstrip(".")) for value in numbers}

    months = {value: number for value, number in numbers.items() if number}
    others = numbers.keys() - months.keys()
    # Beside 2012/13, 2011/12 is no month.
    has_other_numbers = any(re.search(r"\d", value) for value in others)
    return {} if has_other_numbers or len(others) > len(months) else months


def _with_year(value: str) -> int | None:
    for form in _FORMS:
        match = re.fullmatch(form, value)
        if not match:
            continue
        month = int(match["month"]) if match["month"].isdecimal() else _named(match["month"])
        year = int(match["year"])
        if year < 100:
            year += 2000 if year < 69 else 1900  # as strptime has it
        if month and month <= 12:
            return 12 * year + month
    return None


def _named(word: str) -> int | None:
    """The month, from 1, whose name this is or begins."""
    months = [
        month
        for month, names in enumerate(_NAMES, 1)
        if any(name.startswith(word) for name in names.split())
    ]
    return months[0] if len(months) == 1 and len(word) >= 3 else None
