"""What editors, spreadsheets and crashes do to the answers file loses and changes no answer."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest

from finetide.data.review_format import FOUND
from finetide.errors import UserError
from support.page import DESCRIBED, ROWS, Page
from support.toys import messages, write_csv

RELEASED = Path(__file__).parent / "answers-0.3.0"
FRAGILE = {"007": "7", "1-2": "2-Jan", "1e5": "1.00E+05", "café 日本": "caf? ??"}


@pytest.fixture(params=[".jsonl", ".csv"])
def path(request, tmp_path):
    return tmp_path / f"answers{request.param}"


@pytest.fixture
def start(toy, tmp_path, path):
    texts = [[text] for text in (*dict(ROWS), *FRAGILE)]
    source = write_csv(tmp_path / "texts.csv", texts, ["text"])
    return lambda **options: Page(source, toy, answers=path, **options)


def rows_in(path):
    text = path.read_text("utf-8-sig")
    if path.suffix == ".csv":
        return list(csv.DictReader(io.StringIO(text)))
    return [json.loads(line) for line in text.splitlines()]


def labels_in(path):
    return {row["text"]: row["label"] for row in rows_in(path)}


def save(path, rows, separator=","):
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, list(rows[0]), delimiter=separator)
            writer.writeheader()
            writer.writerows(rows)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)


def trained_on(validated, source, **settings):
    found = validated(source, **settings)
    return dict(zip(found.texts, found.labels, strict=True))


def other_than(label):
    return "ham" if label != "ham" else "spam"


def test_an_editors_old_copy_brings_its_edit_and_nothing_else(start, path):
    page = start()
    page.give(ROWS[:20])
    copy = rows_in(path)
    page.give(ROWS[20:30])
    changed, undone, edited = ((text, other_than(label)) for text, label in ROWS[:3])
    page.give([changed, (undone[0], None)], insist=True)
    copy[2]["label"] = edited[1]
    save(path, copy)
    page.give(ROWS[30:31])
    wanted = dict([*ROWS[2:31], changed, edited])
    assert labels_in(path) == page.labelled() == wanted
    assert "put back" in page.get("state")["notice"]

    page.give(ROWS[2:3], insist=True)
    save(path, copy)  # its edit is no news now
    assert start().labelled() == wanted | dict(ROWS[2:3])


def test_only_the_edited_copy_takes_its_edit_back(start, path):
    page = start()
    page.give(ROWS[:3])
    older = rows_in(path)
    page.give(ROWS[3:5])
    copy = rows_in(path)
    for rows in ([copy[0] | {"label": ""}, *copy[1:]], older):
        save(path, rows)
        assert page.get("state")["labelled"] == 4
    save(path, copy)
    assert page.get("state")["labelled"] == 5


def test_a_file_cut_anywhere_loses_nothing(start, path):
    page = start()
    page.give(ROWS[:2])
    whole = path.read_bytes()
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        assert page.get("state")["labelled"] == 2
        assert path.read_bytes() == whole, whole[:size]
    path.unlink()
    assert start().labelled() == labels_in(path) == dict(ROWS[:2])


def test_an_answer_in_the_middle_of_a_save_loses_neither(start, path):
    page = start()
    page.give(ROWS[:10])
    text, label = ROWS[0]
    edited = path.read_bytes().replace(label.encode(), other_than(label).encode(), 1)
    assert text.encode() in edited
    with path.open("wb") as editor:
        page.give(ROWS[10:11])
        assert labels_in(path) == dict(ROWS[:11])
        editor.write(edited)
    page.give(ROWS[11:12])
    assert labels_in(path) == dict(ROWS[:12]) | {text: other_than(label)}


def test_rows_may_be_cleared_deleted_typed_and_given_notes(start, path, validated):
    page = start()
    page.give(ROWS[:30])
    rows = [row | {"note": ""} for row in rows_in(path)]
    rows[0]["label"] = ""
    rows[2] |= {"label": rows[2]["label"].upper(), "note": "ask again"}
    del rows[1]
    save(path, [*rows, {"text": ROWS[40][0], "label": "urgent"}])
    page.give(ROWS[30:31])
    wanted = dict(ROWS[2:31]) | {ROWS[40][0]: "urgent"}
    assert labels_in(path) == start().labelled() == wanted
    assert list(page.sizes()) == [*DESCRIBED, "urgent"]
    assert [row["text"] for row in rows_in(path) if row["note"]] == [ROWS[2][0]]
    assert page.as_run_reads_it(validated) == wanted


@pytest.mark.parametrize("path", [".csv"], indirect=True)
def test_what_a_spreadsheet_makes_of_texts_and_labels_is_put_back(start, path):
    codes = {"01": "1", "1.10": "1.1", "1.1": "1.1", "true": "TRUE"}
    given = dict(zip(FRAGILE, codes, strict=True)) | {ROWS[0][0]: "true"}
    page = start(classes=dict.fromkeys(codes, ""))
    page.give(given.items())
    rows = [
        row | {"text": FRAGILE.get(row["text"], row["text"]), "label": codes[row["label"]]}
        for row in rows_in(path)
    ]
    rows[3]["label"] = "1"  # a person typed 01
    save(path, rows[::-1], separator=";")
    page.give([(ROWS[1][0], "1.1")])
    wanted = given | {"café 日本": "01", ROWS[1][0]: "1.1"}
    assert labels_in(path) == start(classes={}).labelled() == wanted


def test_an_old_copy_brings_no_renamed_class_back(start, path):
    page = start()
    page.give(ROWS[:20])
    before = path.read_bytes()
    page.post("classes", old="spam", name="junk")
    path.write_bytes(before)
    page.give([(ROWS[20][0], "junk")])
    wanted = {text: label.replace("spam", "junk") for text, label in ROWS[:20]}
    assert labels_in(path) == wanted | {ROWS[20][0]: "junk"}


def test_an_edit_that_is_taken_back_brings_no_renamed_class_back(start, path):
    page = start()
    page.give([(ROWS[0][0], "spam"), (ROWS[1][0], "ham")])
    copy = rows_in(path)
    save(path, [copy[0] | {"label": "ham"}, copy[1]])
    page.post("classes", old="spam", name="junk")
    save(path, copy)
    assert start().labelled() == {ROWS[0][0]: "junk", ROWS[1][0]: "ham"}


def test_another_pages_file_copied_over_this_one_deletes_nothing(start, path, toy, tmp_path):
    other = tmp_path / f"other{path.suffix}"
    Page(tmp_path / "texts.csv", toy, answers=other).give(ROWS[3:10])
    page = start()
    page.give(ROWS[:5])
    for _ in ("once", "again"):
        shutil.copy(other, path)
        page.get("state")
        assert page.labelled() == dict(ROWS[:10])


def test_a_typo_in_the_file_is_asked_about_and_makes_no_class(start, path):
    page = start()
    page.give(ROWS[:2])
    first, second = rows_in(path)
    save(path, [first | {"label": "spamm"}, second])
    state = page.get("state")
    assert "'spamm' is no class, but nearly 'spam'" in state["notice"]
    assert list(page.sizes()) == list(DESCRIBED)
    assert start(classes={"spamm": ""}).labelled()[first["text"]] == "spamm"


def test_a_text_that_a_person_has_shortened_is_a_new_row(start, path):
    page = start()
    page.give(ROWS[:1])
    [row] = rows_in(path)
    shorter = row["text"].rpartition(" ")[0]
    save(path, [row | {"text": shorter}])
    page.get("state")
    assert labels_in(path)[shorter] == row["label"]


def test_a_cell_that_is_put_back_is_spoken_of(start, path):
    page = start()
    page.give([("007", "ham")])
    save(path, [rows_in(path)[0] | {"text": "7"}])
    assert "In 1 row" in page.get("state")["notice"]


@pytest.mark.parametrize("path", [".csv"], indirect=True)
def test_a_correction_typed_as_the_last_line_counts_without_a_line_end(start, path):
    page = start()
    page.give(ROWS[:2])
    text = ROWS[0][0]
    label = other_than(ROWS[0][1])
    path.write_bytes(path.read_bytes() + f"{text},{label}".encode())
    page.get("state")
    assert labels_in(path)[text] == label


def test_a_line_that_makes_no_sense_is_left_and_answers_go_on(start, path):
    page = start()
    page.give(ROWS[:2])
    before = path.read_bytes()
    broken = before + b"a,b,c,d,e,f,g,h,i,j\n"
    path.write_bytes(broken)
    page.give(ROWS[2:3])
    assert path.read_bytes() == broken and "Mend that line" in page.get("state")["notice"]
    path.write_bytes(before)
    assert start().labelled() == labels_in(path) == dict(ROWS[:3])


def test_a_run_gets_every_answer_while_the_page_is_down(start, path, validated, tmp_path, caplog):
    page = start()
    page.give(ROWS[:20])
    copy = rows_in(path)
    page.give(ROWS[20:40], FOUND)
    copy[0]["label"] = ""
    copy[1]["label"] = other_than(ROWS[1][1])
    save(path, copy)
    wanted = dict(ROWS[1:40]) | {ROWS[1][0]: copy[1]["label"]}
    assert trained_on(validated, path) == wanted
    assert "saved without 20 answers" in caplog.text
    exported = messages(30, list(DESCRIBED), seed=1)
    export = write_csv(tmp_path / "export.csv", exported)
    assert trained_on(validated, export, corrections=str(path)) == dict(exported) | wanted
    assert len(rows_in(path)) == 20  # a run writes nothing


def test_the_record_is_private_and_outlasts_a_crash(start, path):
    start().give(ROWS[:2])
    record = path.with_name(f".{path.name}.record")
    assert record.stat().st_mode & 0o777 == 0o600
    record.write_bytes(record.read_bytes() + b'[{"event": "answ')
    start().give(ROWS[2:3])
    path.unlink()
    assert start().labelled() == dict(ROWS[:3])

    record.write_bytes(b"?\n" + record.read_bytes())
    with pytest.raises(UserError, match=r"Line 1 of .* is damaged"):
        start()
    record.unlink()
    assert start().labelled() == dict(ROWS[:3])


def test_a_file_of_the_last_release_opens_whole(path, toy, tmp_path):
    """The page of 0.3.0 wrote these: one with a class a row, and one with several labels."""
    released = RELEASED / path.name
    shutil.copy(released, path)
    shown = json.loads((RELEASED / "shown.json").read_text("utf-8"))[path.name]
    page = Page(RELEASED / "texts.csv", toy, answers=path, classes={})
    assert page.labelled() == shown and page.get("state")["rows"] == len(shown) + 1
    before = rows_in(released)
    assert [{name: row[name] for name in before[0]} for row in rows_in(path)] == before

    # An editor has had it open since before the upgrade.
    page.give([("Where is my parcel?", "delivery"), ("007", "delivery")], insist=True)
    shutil.copy(released, path)
    again = Page(RELEASED / "texts.csv", toy, answers=path, classes={})
    assert again.labelled() == shown | {"Where is my parcel?": "delivery", "007": "delivery"}
