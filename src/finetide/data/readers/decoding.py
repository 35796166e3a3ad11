"""From a file's bytes to text."""

import io
import re
from dataclasses import dataclass

from charset_normalizer import from_bytes

from finetide.display.text import quoted
from finetide.errors import UserError

# Unrestricted, the guess takes Western Windows text for some other code page.
_GUESSED = ["cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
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


def decode(content: bytes, name: str, encoding: str | None) -> Text:
    try:
        # What is UTF-8 is never left to a guess, which takes "5 €" in a short file for cp1252.
        text = content.decode(encoding or "utf-8")
        if "\0" in text[:4]:  # UTF-16 without a mark can pass for UTF-8
            raise UnicodeError
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        if encoding:
            raise UserError(f"{name}, line {line} is not valid {encoding}. {_ADVICE}") from error
        return _guess(content, name, line)
    return Text(text.encode() if encoding else content, encoding or "utf-8", [])


def _guess(content: bytes, name: str, line: int) -> Text:
    match = from_bytes(content, cp_isolation=_GUESSED, threshold=0.5).best()
    if match is None:
        raise UserError(f"{name}, line {line} is neither UTF-8 nor Western Windows text. {_ADVICE}")
    text, encoding = str(match), match.encoding.replace("_", "-")
    example = "".join(text.split("\n", line)[line - 1 : line])
    warning = (
        f"Line {line} is not UTF-8, so the whole file is read as {encoding}: {quoted(example)}. "
        "If that looks wrong, mend the line or set data.encoding."
    )
    return Text(text.encode(), encoding, [] if match.bom else [warning])
