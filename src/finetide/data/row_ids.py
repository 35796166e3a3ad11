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
    """An id such as `r0123456789abcdef-1a2b-eJwL`, of which the last two parts may be absent."""

    hash: int  # of the texts as they were sent out
    seal: str | None  # a checksum of the row's other cells
    texts: list[str] | None  # a copy of the texts, if a spreadsheet might change them

    @classmethod
    def read(cls, cell: str) -> "RowId | None":
        match = re.fullmatch(r"r([0-9a-f]{16})(?:-([0-9a-f]{4}))?(?:-(\S+))?", cell)
        if not match:
            return None
        row_hash, seal, packed = match.groups()
        try:
            texts = zlib.decompress(base64.b64decode(packed or "")).decode().split("\0\0")
        except (ValueError, zlib.error):
            texts = None
        return cls(int(row_hash, 16), seal, texts)


def sealed(row_id: str, texts: Sequence[str], notes: Sequence[str]) -> str:
    """The whole id of a row, as `RowId.read` reads it."""
    parts = [row_id, seal_of(notes)]
    packed = base64.b64encode(zlib.compress("\0\0".join(texts).encode())).decode()
    if any(map(_is_fragile, texts)) and len(packed) < MAX_CELL:
        parts.append(packed)
    return "-".join(parts)


def _is_fragile(text: str) -> bool:
    return not text.isascii() or len(text) > MAX_CELL or bool(_VALUE.fullmatch(text))


def seal_of(notes: Sequence[str]) -> str:
    """A checksum of some cells, in any order."""
    stable = sorted(filter(None, map(_stable_part, notes)))
    checksum = zlib.crc32(" ".join(stable).encode()) % 2**16
    return f"{checksum:04x}"


def _stable_part(note: str) -> str:
    """A cell's letters or its short code, which a spreadsheet does not reformat."""
    code = re.fullmatch(r"0*(\d{1,4})(\.0+)?", note.strip())
    return code[1] if code else re.sub(r"[\W\d_]", "", note.casefold())


def is_damaged(text: str, original: str | None = None) -> bool:
    """Whether a spreadsheet may have made this text out of the original, or else out of any."""
    is_value = bool(_VALUE.fullmatch(text) or _FORMULA_ERROR.fullmatch(text))
    if original is None:
        has_lost_letters = bool(re.search(r"\?\?|\B\?|\?\w|\ufffd", text))
        return is_value or len(text) >= MAX_CELL or has_lost_letters

    remains = _ascii_part(text)
    has_only_lost_letters = not text.strip("? \ufffd")
    is_recoded = remains == _ascii_part(original) and (bool(remains) or has_only_lost_letters)
    is_cut = original.startswith(text.rstrip())
    was_value = bool(_VALUE.fullmatch(original)) or original.startswith(("=", "+", "-", "@"))
    return is_recoded or is_cut or (is_value and was_value)


def _ascii_part(text: str) -> str:
    """What survives any code page, without the marks that a spreadsheet puts in."""
    return re.sub(r"[^!-~]|[?']", "", text)
