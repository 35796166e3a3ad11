"""From a file's bytes to text."""

import io
import re
from dataclasses import dataclass

import chardet

from finetide.errors import UserError
from finetide.system.text import quoted

_USUAL = [
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
    "cp932",
]
_OTHERS = [
    "cp1250",
    "cp1251",
    "cp1253",
    "cp1254",
    "cp1255",
    "cp1256",
    "cp874",
    "euc_jp",
    "gb18030",
    "big5",
    "cp949",
]
# A few accents fit any code page, so the others take part only beyond this many.
_FEW_BYTES = 20
_ASCII = bytes(range(128))
# What cp1252 makes of other code pages: donÕt, Wa³êsa, Ìîñêâà.
_GARBLED = re.compile(r"[a-z][À-ÖØ-ÞŒŠŽŸ]|[a-z][³¹¿][^\W\d]|[^\0-\x7f\xa0…–—•]{4}|[‚ƒ].[‚ƒ]")
_ADVICE = "Save it as UTF-8, or set data.encoding (such as cp1251, shift_jis, gbk or mac_roman)."


@dataclass(frozen=True)
class Text:
    content: bytes  # UTF-8: a str would take four bytes a character once it holds one emoji
    encoding: str
    warnings: list[str]

    def lines(self, newline: str | None) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.content), "utf-8-sig", newline=newline)

    @property
    def line_ends(self) -> str:
        """By the first one, since a line break inside a text may be of another kind."""
        first = re.search(rb"\r*\n|\r", self.content)
        return {b"\n": "lf", b"\r": "cr"}.get(first[0], "crlf") if first else "lf"

    def newline(self, line_ends: str | None) -> str:
        """The `newline` for `lines`. Unless told, it allows for files that mix LF and CRLF."""
        if line_ends:
            return {"lf": "\n", "crlf": "\r\n", "cr": "\r"}[line_ends]
        return "" if self.line_ends == "cr" else "\n"


def encoding_of(content: bytes) -> str:
    candidates = _USUAL + _OTHERS if len(content.translate(None, _ASCII)) > _FEW_BYTES else _USUAL
    found = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=candidates, compat_names=False
    )
    return found["encoding"] or "utf-8"


def decode(content: bytes, name: str, given: str | None) -> Text:
    encoding = given or encoding_of(content)
    try:
        text = content.decode(encoding)
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UserError(f"{name}, line {line} is not valid {encoding}. {_ADVICE}") from error
    if encoding in ("ascii", "utf-8", "utf-8-sig"):
        return Text(content, "utf-8", [])
    if given or encoding.startswith("utf"):
        return Text(text.encode(), encoding, [])
    _require_one_encoding(content, name, encoding)
    foreign = [line.strip() for line in io.StringIO(text) if not line.isascii()]
    garbled = list(filter(_GARBLED.search, foreign))
    if encoding == "cp1252" and 2 * len(garbled) > len(foreign):
        word = next(filter(_GARBLED.search, garbled[0].split(" ")), garbled[0])
        raise UserError(
            f"{name} has too few foreign words to tell its encoding. In cp1252, one would be "
            f"{quoted(word)}. If that is right, use --set data.encoding=cp1252. {_ADVICE}"
        )
    sample = next(iter(foreign), "")
    note = f"It is read as {encoding}: {quoted(sample)}. If that looks wrong, set data.encoding."
    return Text(text.encode(), encoding, [note])


def _require_one_encoding(content: bytes, name: str, encoding: str) -> None:
    """One stray byte in UTF-8 would else have every other accent garbled."""
    lines = {n: line for n, line in enumerate(io.BytesIO(content), 1) if not line.isascii()}
    odd = [n for n, line in lines.items() if line.decode(errors="ignore").encode() != line]
    if odd and 2 * len(odd) < len(lines):
        raise UserError(
            f"{name}, line {odd[0]} is not UTF-8, though most lines are. Mend it, or read the "
            f"whole file another way, as with --set data.encoding={encoding}."
        )
