"""Mail, as .eml files or mbox: the subject and the body are the text."""

import codecs
import email.policy
import mailbox
import re
import tempfile
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from email.message import EmailMessage
from pathlib import Path
from typing import cast

import pyarrow as pa

from finetide.data.markup import text_of_html
from finetide.data.readers.decoding import encoding_of
from finetide.data.readers.table import RawRow, Table, row_numbers
from finetide.data.sources.listing import SPLIT_WORDS, File, split_in
from finetide.errors import UserError

MBOX_START = re.compile(rb"(\xef\xbb\xbf)?From \S+ .*\d{4}.*\r?\n[\w-]+: ")
# What a path owes to mbox, Apple Mail or Maildir, and not to whoever sorted the mail.
_MAILBOX_PART = re.compile(r"(?i)\.mbo?x(/mbox|\.gz)?$|(?<![^/])(cur|new)/(?=\d+\.[^/]*\.)")
_GMAIL_SYSTEM_LABEL = re.compile(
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


def read_mail(name: str, content: bytes) -> Table:
    """Read one message, or an mbox file of many."""
    return _table(name, _messages(name, content))


def read_mailboxes(name: str, files: dict[File, bytes]) -> list[Table]:
    """Read mail whose class is its folder, or its mbox file where those lie side by side."""
    if any(file.format != "mail" for file in files):
        return []

    messages: dict[str | None, list[RawRow]] = defaultdict(list)
    places: dict[str | None, list[str]] = defaultdict(list)
    for file, folders in _mail_folders(list(files)).items():
        label = _class_among(folders)
        split = split_in("/".join(folder for folder in folders if folder != label))
        place = f"{name}/{file.name}"
        in_file = _messages(place, files[file])
        for number, message in enumerate(in_file, 1):
            if label:
                message["mailbox"] = [label]
            messages[split].append(message)
            places[split].append(f"{place}, message {number}" if len(in_file) > 1 else place)

    return [
        replace(_table(name, messages[split]), part=split, split=split, row_files=places[split])
        for split in messages
    ]


def _mail_folders(files: list[File]) -> dict[File, list[str]]:
    """The folders above each file. An mbox counts as one, unless real ones part the classes."""
    paths = {file: _MAILBOX_PART.sub("", file.name).split("/") for file in files}
    parents = {path[-2] for path in paths.values() if len(path) > 1} - SPLIT_WORDS.keys()
    boxes_are_folders = len(files) > 1 and len(parents) <= 1

    folders = {}
    for file, path in paths.items():
        is_folder = boxes_are_folders and re.search(r"(?i)\.mbo?x\b", file.name)
        folders[file] = path if is_folder else path[:-1]
    return folders


def _class_among(folders: list[str]) -> str | None:
    """The innermost folder that names no split and, if there is a choice, no year."""
    candidates = [folder for folder in folders if folder.lower() not in SPLIT_WORDS]
    undated = [folder for folder in candidates if not re.match(r"\d{4}\b", folder)]
    return next(reversed(undated or candidates), None)


def _table(name: str, messages: list[RawRow]) -> Table:
    cells = pa.Table.from_pylist(messages)
    has_labels = any(message["mailbox"] for message in messages)
    return Table(
        name,
        cells,
        row_numbers(len(messages)),
        unit="message",
        how=["mail, with the subject and the body as the text"],
        label="mailbox" if has_labels else None,
        not_inferred=[column for column in cells.column_names if column != "text"],
        has_own_text=True,
    )


def _messages(name: str, content: bytes) -> list[RawRow]:
    content = content.removeprefix(codecs.BOM_UTF8).lstrip()
    if not content:
        return []
    if not content.startswith(b"From "):
        return [_record(name, content)]

    records = []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "mbox")  # the library reads only files
        path.write_bytes(content)
        with closing(mailbox.mbox(path)) as box:
            for number, key in enumerate(box.iterkeys(), 1):
                unescaped = re.sub(rb"(?m)^>(>*From )", rb"\1", box.get_bytes(key))
                records.append(_record(f"{name}, message {number}", unescaped))
    return records


def _record(place: str, content: bytes) -> RawRow:
    message = email.message_from_bytes(content, policy=email.policy.default)
    if not any(key in message for key in ("from", "subject", "content-type")):
        raise UserError(
            f"{place} has no sender or subject, so it is not a mail message. Export it again. In "
            "an mbox file, a line of a body that begins with 'From ' has to be written '>From '."
        )

    subject = _header(message, "subject")
    body = _body(message)
    labels = map(str.strip, _header(message, "x-gmail-labels").split(","))
    own_labels = [label for label in labels if label and not _GMAIL_SYSTEM_LABEL.fullmatch(label)]
    return {
        "text": "\n".join(filter(None, (subject, body))),
        "mailbox": own_labels or None,
        "subject": subject,
        "body": body,
        "from": _header(message, "from"),
        "to": _header(message, "to"),
        "date": _header(message, "date"),
    }


def _header(message: EmailMessage, key: str) -> str:
    # As a subject, since the parsers of addresses fail on some that are really sent.
    raw = next((value for name, value in message.raw_items() if name.lower() == key), "")
    return " ".join(email.policy.default.header_fetch_parse("subject", raw).split())


def _body(part: EmailMessage) -> str:
    """What a mail program shows: every part in turn, but only one of several alternatives."""
    if part.is_attachment():
        return ""
    if part.get_content_type() in ("text/plain", "text/html"):
        return _part_text(part)
    if not part.is_multipart() or part.get_content_type() == "message/delivery-status":
        return ""

    parts = cast(list[EmailMessage], part.get_payload())
    if part.get_content_subtype() == "alternative":
        plain_first = sorted(parts, key=lambda version: version.get_content_subtype() != "plain")
        return next(filter(None, map(_body, plain_first)), "")
    return "\n".join(filter(None, map(_body, parts)))


def _part_text(part: EmailMessage) -> str:
    coding = part["content-transfer-encoding"]
    if coding:  # the library ignores one that has a space after it
        part.replace_header("content-transfer-encoding", coding.strip())

    charset = part.get_content_charset() or "us-ascii"
    part.set_param("charset", _SUPERSETS.get(charset, charset))
    try:
        text = part.get_content(errors="strict")
    except (LookupError, ValueError):  # the sender named no charset, or a wrong one
        part.set_param("charset", encoding_of(cast(bytes, part.get_payload(decode=True))))
        text = part.get_content()

    if part.get_content_subtype() == "html":
        text = text_of_html(text)
    return str(text).replace("\r\n", "\n").strip()
