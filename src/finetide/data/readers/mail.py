"""Mail, as .eml files or mbox: the subject and the body are the text."""

import codecs
import email.policy
import mailbox
import re
import tempfile
from contextlib import closing
from email.message import EmailMessage
from pathlib import Path
from typing import Any, cast

import pyarrow as pa

from finetide.data.markup import text_of_html
from finetide.data.readers.decoding import encoding_of
from finetide.data.readers.table import Table
from finetide.errors import UserError

MBOX_START = re.compile(rb"(\xef\xbb\xbf)?From \S+ .*\d{4}.*\r?\n[\w-]+: ")
_OF_GMAIL = re.compile(
    r"Inbox|Sent|Unread|Opened|Important|Starred|Archived|Trash|Drafts?|Category .+|IMAP_.+"
)
# Names that mail programs write and Python lacks. Headers use them too, so they are registered.
_CHARSETS = {
    "windows_874": "cp874",
    "iso_8859_8_i": "iso8859_8",
    "iso_8859_6_i": "iso8859_6",
    "windows_31j": "cp932",
    "x_sjis": "cp932",
    "x_gbk": "gbk",
    "x_euc_jp": "euc_jp",
    "x_mac_roman": "mac_roman",
}
codecs.register(lambda name: codecs.lookup(_CHARSETS[name]) if name in _CHARSETS else None)
# Windows programs name these, and then write the further characters of their own code pages.
_SUPERSETS = {"iso-8859-1": "cp1252", "gb2312": "gb18030", "ks_c_5601-1987": "cp949"}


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
    return Table(
        name,
        pa.table(cells),
        lines,
        "message",
        how=how,
        label=label,
        not_inferred=others,
        has_own_text=True,
    )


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


def _body(part: EmailMessage) -> str:
    """What a mail program shows: every part in turn, but only one of several alternatives."""
    if part.is_attachment():
        return ""
    if part.get_content_type() in ("text/plain", "text/html"):
        return _text(part)
    if not part.is_multipart() or part.get_content_type() == "message/delivery-status":
        return ""
    parts = cast(list[EmailMessage], part.get_payload())
    if part.get_content_subtype() == "alternative":
        plain_first = sorted(parts, key=lambda one: one.get_content_subtype() != "plain")
        return next(filter(None, map(_body, plain_first)), "")
    return "\n".join(filter(None, map(_body, parts)))


def _text(part: EmailMessage) -> str:
    if coding := part["content-transfer-encoding"]:
        part.replace_header("content-transfer-encoding", coding.strip())  # else it is ignored
    charset = part.get_content_charset() or "us-ascii"
    part.set_param("charset", _SUPERSETS.get(charset, charset))
    try:
        text = part.get_content(errors="strict")
    except (LookupError, ValueError):  # the sender named no charset, or a wrong one
        part.set_param("charset", encoding_of(cast(bytes, part.get_payload(decode=True))))
        text = part.get_content()
    text = text_of_html(text) if part.get_content_subtype() == "html" else text
    return str(text).replace("\r\n", "\n").strip()
