"""Mail, as .eml files or mbox: the subject and the body are the text."""

import email.policy
import mailbox
import re
import tempfile
from contextlib import closing, suppress
from email.message import EmailMessage
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

import pyarrow as pa

from finetide.data.readers.decoding import decode
from finetide.data.readers.table import Table
from finetide.errors import UserError

MBOX_START = re.compile(rb"(\xef\xbb\xbf)?From \S+ .*\d{4}.*\r?\n[\w-]+: ")
_OF_GMAIL = re.compile(
    r"Inbox|Sent|Unread|Opened|Important|Starred|Archived|Trash|Drafts?|Category .+|IMAP_.+"
)


def read_mail(name: str, content: bytes) -> list[dict[str, Any]]:
    """A record for each message."""
    content = content.removeprefix(b"\xef\xbb\xbf").lstrip()
    if not content.startswith(b"From "):
        return [_record(name, content)] if content else []
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "mbox")).write_bytes(content)
        with closing(mailbox.mbox(path)) as box:
            messages = (
                re.sub(rb"(?m)^>(>*From )", rb"\1", box.get_bytes(n)) for n in box.iterkeys()
            )
            return [_record(f"{name}, message {n}", one) for n, one in enumerate(messages, 1)]


def mail_table(name: str, records: list[dict[str, Any]]) -> Table:
    cells = {key: [one.get(key) for one in records] for key in (records[0] if records else ())}
    label = "mailbox" if any(cells.get("mailbox", ())) else None
    lines = pa.array(range(1, len(records) + 1), pa.int32())
    others = [key for key in cells if key != "text"]
    how = ["mail, with the subject and the body as the text"]
    return Table(name, pa.table(cells), lines, "message", how=how, label=label, not_inferred=others)


def _record(place: str, content: bytes) -> dict[str, Any]:
    message = email.message_from_bytes(content, policy=email.policy.default)
    if not any(key in message for key in ("from", "subject", "content-type")):
        raise UserError(
            f"{place} has no sender or subject, so it is not a mail message. Export it again. In "
            "an mbox file, a line of a body that begins with 'From ' has to be written '>From '."
        )
    subject, body = _header(message, "subject"), _body(message)
    labels = map(str.strip, _header(message, "x-gmail-labels").split(","))
    return {
        "text": "\n".join(filter(None, (subject, body))),
        "mailbox": [one for one in labels if one and not _OF_GMAIL.fullmatch(one)] or None,
        "subject": subject,
        "body": body,
    } | {key: _header(message, key) for key in ("from", "to", "date")}


def _header(message: EmailMessage, key: str) -> str:
    # As a subject, since the parsers of addresses fail on some that are really sent.
    raw = next((value for name, value in message.raw_items() if name.lower() == key), "")
    return " ".join(email.policy.default.header_fetch_parse("subject", raw).split())


def _body(message: EmailMessage) -> str:
    for kind in ("plain", "html"):
        if (part := message.get_body((kind,))) and (coding := part["content-transfer-encoding"]):
            part.replace_header("content-transfer-encoding", coding.strip())  # else it is ignored
        if part is None or not isinstance(content := part.get_payload(decode=True), bytes):
            continue
        text = _decoded(content, part.get_content_charset() or "utf-8")
        if text := (_VisibleText(text).text() if kind == "html" else text).strip():
            return text.replace("\r\n", "\n")
    return ""


def _decoded(content: bytes, charset: str) -> str:
    """Senders often name the wrong charset. What stays garbled is warned of with the rows."""
    with suppress(LookupError, ValueError):
        return content.decode(charset)
    with suppress(UserError):
        return decode(content, "", None).content.decode()
    with suppress(LookupError, ValueError):
        return content.decode(charset, "replace")
    return content.decode(errors="replace")


class _VisibleText(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self._pieces, self._is_hidden = list[str](), False
        self.feed(page)
        self.close()

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._is_hidden = tag in ("style", "script", "title")
        self._pieces += "\n" * bool(re.fullmatch(r"br|p|div|li|t[rdh]|h\d|blockquote", tag))

    def handle_endtag(self, tag: str) -> None:
        self.handle_starttag(tag, None)
        self._is_hidden = False

    def handle_data(self, data: str) -> None:
        self._pieces += [] if self._is_hidden else [re.sub(r"\s+", " ", data)]

    def text(self) -> str:
        return "\n".join(filter(None, map(str.strip, "".join(self._pieces).split("\n"))))
