"""What one cell beside the text stands for. It needs only the standard library.

A value is the same however it arrives: as a file's text, or as the number, boolean or missing
value of a database, a frame or JSON.
"""

import math
import re
import unicodedata
import zlib
from decimal import Decimal
from typing import Any

# Pandas reads most of these as missing, so a file and its frame would else differ.
MISSING = {"", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null", "\\n"}
_BOOLEANS = {"true": "1", "false": "0"}
_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+|(\.[0-9]+)?e[+-][0-9]{1,2})")
_LEADING_ZEROS = re.compile("^0+(?=[0-9]+$)")
_CURRENCY_CODE = re.compile("usd|eur|gbp|chf|cad|aud|nzd|jpy|cny|inr|brl|sek|nok|dkk|pln|czk|kr|zł")
# The last group has three digits. India's others have two.
_WHOLE_PART = r"[0-9]*|[1-9][0-9]{0,2}(?:MARK[0-9]{2,3})*MARK[0-9]{3}"
_NUMERALS = {
    decimal: re.compile(
        rf"(?:{_WHOLE_PART.replace('MARK', f'[{thousands} ]')})"
        rf"(?:[{decimal}][0-9]*)?(?:e[+-]?[0-9]+)?"
    )
    for decimal, thousands in ((".", ",'’"), (",", ".'’"))
}


def category_key(cell: Any) -> str | None:
    """A cell in lower case and without stray spaces. 1.0 and true are 1. None if it is missing."""
    normal = unicodedata.normalize("NFKC", str(cell))  # an é may be one character or two
    key = " ".join(normal.lower().split())
    if key in MISSING:
        return None
    if _FLOAT.fullmatch(key):
        return f"{Decimal(key).normalize():f}"
    return _BOOLEANS.get(key, key)


def code_of(cell: Any) -> float:
    """A category's checksum, so that a model holds no list of senders. NaN if it is missing."""
    key = category_key(cell)
    if key is None:
        return math.nan
    # A workbook and a frame hold the postcode 02035 as 2035.
    return zlib.crc32(_LEADING_ZEROS.sub("", key).encode(errors="replace"))


def number_in(cell: Any, decimal_mark: str = ".") -> float | None:
    """A cell's number, NaN if it is missing, and None if it is something else.

    `decimal_mark` decides only where a text allows two readings, as 1,234 does.
    """
    key = category_key(cell)
    if key is None:
        return math.nan
    if isinstance(cell, str):  # where 1.200 may not be 1.2
        key = _BOOLEANS.get(cell.strip().lower(), cell.lower())
    else:
        decimal_mark = "."
    amount = _without_currency(key)
    is_percentage = amount.endswith("%")
    sign, numeral = _signed(amount.removesuffix("%").strip())

    for mark in (decimal_mark, "," if decimal_mark == "." else "."):
        if _NUMERALS[mark].fullmatch(numeral) and re.match("[.,]?[0-9]", numeral):
            plain = re.sub(rf"[^0-9e+\-{mark}]", "", numeral).replace(mark, ".")
            value = sign * float(plain) / (100 if is_percentage else 1)
            return value if math.isfinite(value) else None
    return None


def _without_currency(amount: str) -> str:
    narrow = unicodedata.normalize("NFKC", amount).replace("−", "-")
    unsigned = "".join(sign for sign in narrow if unicodedata.category(sign) != "Sc")
    return _CURRENCY_CODE.sub("", unsigned, count=1).strip()


def _signed(amount: str) -> tuple[int, str]:
    """The sign and the rest. Accounts also write a negative amount as (12.50) or 12.50-."""
    negative = re.fullmatch(r"-(.*)|\((.*)\)|(.*)-", amount)
    if negative:
        return -1, "".join(negative.groups("")).strip()
    return 1, amount.removeprefix("+")
