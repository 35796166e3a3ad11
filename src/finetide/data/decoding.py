"""From a file's bytes to UTF-8."""

import codecs
import gzip
import io
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

from finetide.data.limits import check_unpacked_size
from finetide.errors import UserError
from finetide.text import quoted

CHUNK = 2**22
_MARKS = {  # UTF-32's begins with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_UTF8_LETTER = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|\xf0[\x80-\xbf]{3}")
_ADVICE = "Save it as UTF-8, or set data.encoding (such as cp1251, shift_jis, gbk or mac_roman)."


@dataclass(frozen=True)
class Text:
    content: bytes  # UTF-8: a str would take four bytes a character once it holds one emoji
    encoding: str
    warnings: list[str]

    def lines(self, newline: str) -> io.TextIOWrapper:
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


def unpack(path: Path, name: str) -> bytes:
    content = path.read_bytes()
    if not content.startswith(b"\x1f\x8b"):
        return content
    unpacked = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(content)) as file:
            while chunk := file.read(CHUNK):
                unpacked.write(chunk)
                check_unpacked_size(name, len(content), unpacked.tell())
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{name} is cut off or damaged ({error}). Copy it again.") from error
    return unpacked.getvalue()


def decode(content: bytes, name: str, encoding: str | None) -> Text:
    """By the byte-order mark, else as UTF-8, else as cp1252 if that is plausible."""
    known = encoding or _marked_or_wide(content)
    warnings = []
    if (offset := _first_fault(content, known or "utf-8")) is not None:
        before = content[:offset].decode(known or "utf-8", "replace")
        line = before.count("\n") + 1
        place = f"{name}, line {line}"
        if known:
            raise UserError(f"{place} is not valid {known}. {_ADVICE}")
        _check_is_western(content, place)
        known = "cp1252"
        example = content[max(0, offset - 15) : offset + 15].decode(known)
        warnings.append(
            f"Line {line} is not UTF-8, so the file is read as cp1252 (Western Windows): "
            f"{quoted(example)}. If that looks wrong, set data.encoding."
        )
    if known not in (None, "utf-8", "utf-8-sig"):
        content = content.decode(str(known)).encode()
    if b"\0" in content[:4096] and content[:4096].count(0) * 50 > len(content[:4096]):
        raise UserError(f"{name} holds NUL bytes, so it is not text, or it is damaged. {_ADVICE}")
    return Text(content.removesuffix(b"\x1a"), known or "utf-8", warnings)  # DOS's end-of-file mark


def _marked_or_wide(content: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero half of its ASCII characters.
    even, odd = content[0:4096:2], content[1:4096:2]
    for zeros, others, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > max(len(zeros) / 20, 5 * others.count(0), 1):
            return encoding
    return None


def _first_fault(content: bytes, encoding: str) -> int | None:
    decoder = codecs.getincrementaldecoder(encoding)()
    for start in range(0, len(content), CHUNK):
        end = min(start + CHUNK, len(content))
        try:
            decoder.decode(content[start:end], final=end == len(content))
        except UnicodeDecodeError as error:
            return end - len(error.object) + error.start
        except UnicodeError:  # UTF-16 without the mark that its name promises
            return start
    return None


def _check_is_western(content: bytes, place: str) -> None:
    """cp1252 gives some letter for nearly any byte, so that it decodes is no proof."""
    if content.startswith(codecs.BOM_UTF8) or _has_utf8_line(content):
        raise UserError(
            f"{place} is not UTF-8, though other lines are: the file mixes encodings, or is cut "
            "off. Mend that line, or export the file again as UTF-8."
        )
    runs = re.findall(rb"[\x80-\xff]+", content[:CHUNK])
    # Western words have an accent here and there; other scripts are such bytes throughout.
    is_other_script = 2 * sum(len(run) for run in runs if len(run) > 3) > sum(map(len, runs))
    # Mac Roman's commonest accents are cp1252's rarest signs, in the middle of a word.
    is_mac = len(re.findall(rb"[a-z][\x86-\x8b\x8e\x9f\xa7]", content[:CHUNK])) * 3 > len(runs)
    if is_other_script or is_mac or re.search(rb"[\x81\x8d\x8f\x90\x9d]", content):
        raise UserError(f"{place} is neither UTF-8 nor Western Windows text. {_ADVICE}")


def _has_utf8_line(content: bytes) -> bool:
    """Whether some whole line is UTF-8 beyond ASCII, which is rare by chance."""
    return any(
        not line.isascii() and _UTF8_LETTER.search(line) and _first_fault(line, "utf-8") is None
        for line in io.BytesIO(content)
    )
