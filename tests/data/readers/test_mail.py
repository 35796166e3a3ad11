import base64
import shutil
from email.message import EmailMessage
from pathlib import Path

import pytest

from finetide.config.data import DataConfig
from finetide.data.batch.inputs import read_input
from finetide.errors import UserError

MAIL = Path(__file__).parents[1] / "cases/more-exports/mail"
PAGE = "<head><style>p {color: red}</style></head><p>It cost\n<b>5</b>&nbsp;&euro;.</p>Grüße"


def message(body="It cost 5 €.\nGrüße", subject="Käse", **options):
    mail = EmailMessage()
    mail["From"], mail["Subject"] = "customer@example.com", subject
    mail.set_content(body, **options)
    return mail


def with_more(mail):
    mail.add_alternative(PAGE, subtype="html")
    mail.add_attachment("not this", filename="note.txt")
    return mail


def mbox(*messages):
    return b"".join(b"From - Mon Jan  5 10:00:00 2026\n" + bytes(one) + b"\n" for one in messages)


def texts(path):
    return read_input(str(path), DataConfig(), None, 1).texts[0].to_pylist()


@pytest.mark.parametrize(
    "content",
    [
        bytes(message(cte="base64")),
        bytes(message(charset="iso-8859-15", cte="quoted-printable")).replace(b"\n", b"\r\n"),
        bytes(message(PAGE, subtype="html")),
        bytes(with_more(message())),
        bytes(with_more(message(" "))),
        bytes(message()).replace(b'"utf-8"', b"us-ascii"),
        bytes(message()).replace(b'"utf-8"', b"unknown-8bit"),
        '\ufeffFrom: "a <\nSubject: Käse\n\nIt cost 5 €.\nGrüße'.encode(),
        mbox(message()),
        bytes(message(cte="base64")).replace(b"base64", b"BASE64 "),
    ],
    ids=range(10),
)
def test_any_message_gives_its_subject_and_visible_body(write, content):
    assert texts(write(content, "one.eml")) == ["Käse\nIt cost 5 €.\nGrüße"]


def test_every_text_part_is_read_but_attachments_and_second_versions(write):
    mail = with_more(message("before the picture"))
    mail.add_attachment(b"GIF89a", maintype="image", subtype="gif", disposition="inline")
    mail.add_attachment("after the picture", disposition="inline")
    mail.add_attachment("<p>and in <b>HTML</b></p>", subtype="html", disposition="inline")
    expected = "Käse\nbefore the picture\nafter the picture\nand in HTML"
    assert texts(write(bytes(mail), "one.eml")) == [expected]


@pytest.mark.parametrize(
    ("words", "charset", "codec"),
    [
        ("สวัสดี", "windows-874", "cp874"),
        ("שלום", "iso-8859-8-i", "iso8859_8"),
        ("it’s 5 €", "iso-8859-1", "cp1252"),
    ],
)
def test_charsets_are_read_as_mail_programs_mean_them(write, words, charset, codec):
    word = words.split("’")[0]
    subject = f"=?{charset}?B?{base64.b64encode(word.encode(codec)).decode()}?="
    head = f"Subject: {subject}\nContent-Type: text/plain; charset={charset}\n\n"
    assert texts(write(head.encode() + words.encode(codec), "one.eml")) == [f"{word}\n{words}"]


def test_one_broken_message_does_not_stop_a_mailbox(validated, write):
    broken = message("Grüße".encode("utf-16") + b"\x81", maintype="text", subtype="plain")
    broken.set_param("charset", "utf-16")
    write(mbox(message()), "box/billing.mbox")
    found = validated(write(mbox(broken), "box/repair.mbox").parent)
    assert found.texts[1] == "Käse\nGrüße\ufffd" and "garbled" in found.warnings


def test_folders_give_classes_zipped_or_not_and_need_none_to_predict(validated, tmp_path):
    for source in (MAIL, shutil.make_archive(tmp_path / "mail", "zip", MAIL)):
        found = validated(source)
        assert found.labels == ["billing"] * 3 + ["delivery"] * 3 + ["repair"] * 3
        assert found.texts[0].startswith("Order 0 – question\n") and texts(source) == found.texts


@pytest.mark.parametrize(
    "form",
    ["{}.mbox", "{}/2026.mbox", "{}.mbox/mbox", "{}/2026/1.eml", "{}/cur/17.M1.host:2,S"],
)
def test_other_layouts_of_mailboxes(validated, write, form):
    write("Exported on Monday", "box/notes.txt")
    for label in ("billing", "repair"):
        path = write(mbox(message(f">From {label}")), "box/" + form.format(label))
    found = validated(next(one for one in path.parents if one.name == "box"))
    assert found.labels == ["billing", "repair"] and found.texts[0] == "Käse\nFrom billing"


def test_one_mailbox_needs_labels_of_its_own(validated, write):
    messages = [message("one"), message("two")]
    with pytest.raises(UserError, match="nothing gives its classes"):
        validated(write(mbox(*messages), "Inbox"))
    for one, labels in zip(messages, ["Inbox,Unread,Bills", "Archived,Repairs"], strict=True):
        one["X-Gmail-Labels"] = labels
    assert validated(write(mbox(*messages), "all.mbox")).labels == ["Bills", "Repairs"]


def test_stray_mail_and_configs_beside_a_table_are_ignored(validated, write):
    for name in ("a.eml", "b.eml", "nlu.yml", "c.yaml"):
        write(bytes(message()), name)
    assert validated(write("text,label\none,a\ntwo,b\n").parent).texts == ["one", "two"]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"just words", "not a mail message"), (b"!BDN\0\0", "Outlook's own")]
)
def test_what_is_not_mail_is_named(write, content, cause):
    with pytest.raises(UserError, match=cause):
        texts(write(content, "one.eml"))
