"""A review row's id, by which to tell what a spreadsheet or a person has done to the row."""

import base64
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

MAX_CELL = 32_000  # characters; Excel's limit is a little above
# What a spreadsheet takes for a number, a date or a formula, and what it makes of those.
_VALUE = re.compile(r"(?i)[\d\W]*(e[+-]?\d+|[ap]m)?|\d+[- /]\w{3,9}([- /]\d+)?|\w{3,9}[- /]\d+")
_FORMULA_ERROR = re.compile(r"#[A-Z/0]+[?!]?|Err:\d+")


@dataclass(frozen=True)
class RowId:
    hash: int  # of the texts as they were sent out
    seal: str | None  # of the row's other cells. Release 0.2.0 wrote none
    texts: list[str] | None  # themselves, if a spreadsheet might change them

    @classmethod
    def read(cls, cell: str) -> "RowId | None":
        if not (found := re.fullmatch(r"r([0-9a-f]{16})(?:-([0-9a-f]{4}))?(?:-(\S+))?", cell)):
            return None
        try:
            texts = zlib.decompress(base64.b64decode(found[3] or "")).decode().split("\0\0")
        except (ValueError, zlib.error):
            texts = None
        return cls(int(found[1], 16), found[2], texts)


def sealed(row_id: str, texts: Sequence[str], notes: Sequence[str]) -> str:
    packed = base64.b64encode(zlib.compress("\0\0".join(texts).encode())).decode()
    is_fragile = any(not t.isascii() or len(t) > MAX_CELL or _VALUE.fullmatch(t) for t in texts)
    return f"{row_id}-{seal_of(notes)}" + f"-{packed}" * (is_fragile and len(packed) < MAX_CELL)


def seal_of(notes: Sequence[str]) -> str:
    """In any order. A spreadsheet reformats dates and numbers, so of those only codes count."""

    def bare(note: str) -> str:
        code = re.fullmatch(r"0*(\d{1,4})(\.0+)?", note.strip())
        return code[1] if code else re.sub(r"[\W\d_]", "", note.casefold())

    kept = map(bare, notes)
    return f"{zlib.crc32(' '.join(sorted(filter(None, kept))).encode()) % 2**16:04x}"


def is_damaged(text: str, original: str | None = None) -> bool:
    """Whether a spreadsheet may have made this text, of that one or else of any."""
    is_value = bool(_VALUE.fullmatch(text) or _FORMULA_ERROR.fullmatch(text))
    if original is None:
        return is_value or len(text) >= MAX_CELL or bool(re.search(r"\?\?|\B\?|\?\w|\ufffd", text))
    plain, meant = (re.sub(r"[^!-~]|[?']", "", one) for one in (text, original))
    is_recoded = plain == meant and bool(plain or not text.strip("? \ufffd"))
    was_value = bool(_VALUE.fullmatch(original) or original.startswith(("=", "+", "-", "@")))
    return is_recoded or original.startswith(text.rstrip()) or (is_value and was_value)
