"""From a file's bytes to text."""

import io
import re
from dataclasses import dataclass

import chardet

from finetide.errors import UserError
from finetide.system.text import quoted

_USUAL_ENCODINGS = [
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
_OTHER_ENCODINGS = [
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
    """A file's text, with the encoding that it was read in."""

    content: bytes  # UTF-8: a str would take four bytes a character once it holds one emoji
    encoding: str
    warnings: list[str]

    def lines(self, newline: str | None) -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(self.content), "utf-8-sig", newline=newline)

    @property
    def line_ends(self) -> str:
        """The kind of the first line end. A line break inside a text may be of another."""
        first = re.search(rb"\r*\n|\r", self.content)
        if not first or first[0] == b"\n":
            return "lf"
        return "cr" if first[0] == b"\r" else "crlf"

    def newline(self, line_ends: str | None) -> str:
        """The `newline` for `lines`. Unless told, it allows for files that mix LF and CRLF."""
        if line_ends:
            return {"lf": "\n", "crlf": "\r\n", "cr": "\r"}[line_ends]
        return "" if self.line_ends == "cr" else "\n"


def encoding_of(content: bytes) -> str:
    has_few_accents = len(content.translate(None, _ASCII)) <= _FEW_BYTES
    candidates = _USUAL_ENCODINGS if has_few_accents else _USUAL_ENCODINGS + _OTHER_ENCODINGS
    detected = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=candidates, compat_names=False
    )
    return detected["encoding"] or "utf-8"


def decode(content: bytes, name: str, configured: str | None) -> Text:
    """Decode a file by `data.encoding`, or else by the encoding that chardet finds."""
    encoding = configured or encoding_of(content)
    try:
        text = content.decode(encoding)
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UserError(f"{name}, line {line} is not valid {encoding}. {_ADVICE}") from error

    if encoding in ("ascii", "utf-8", "utf-8-sig"):
        return Text(content, "utf-8", [])
    if configured or encoding.startswith("utf"):
        return Text(text.encode(), encoding, [])

    # Any bytes fit a code page, so a wrong one raises no error by itself.
    foreign_lines = [line.strip() for line in io.StringIO(text) if not line.isascii()]
    _require_one_encoding(content, name, encoding)
    if encoding == "cp1252":
        _require_western_words(foreign_lines, name)

    sample = next(iter(foreign_lines), "")
    note = f"It is read as {encoding}: {quoted(sample)}. If that looks wrong, set data.encoding."
    return Text(text.encode(), encoding, [note])


def _require_western_words(lines: list[str], name: str) -> None:
    """Stop where chardet has taken English with a few words of another code page for cp1252."""
    garbled = list(filter(_GARBLED.search, lines))
    if 2 * len(garbled) > len(lines):
        word = next(filter(_GARBLED.search, garbled[0].split(" ")), garbled[0])
        raise UserError(
            f"{name} has too few foreign words to tell its encoding. In cp1252, one would be "
            f"{quoted(word)}. If that is right, use --set data.encoding=cp1252. {_ADVICE}"
        )


def _require_one_encoding(content: bytes, name: str, encoding: str) -> None:
    """Stop at a stray byte in UTF-8, for whose sake every other accent would be garbled."""
    numbered = enumerate(io.BytesIO(content), 1)
    foreign = {number: line for number, line in numbered if not line.isascii()}
    invalid = [
        number for number, line in foreign.items() if line.decode(errors="ignore").encode() != line
    ]
    if invalid and 2 * len(invalid) < len(foreign):
        raise UserError(
            f"{name}, line {invalid[0]} is not UTF-8, though most lines are. Mend it, or read the "
            f"whole file another way, as with --set data.encoding={encoding}."
        )
