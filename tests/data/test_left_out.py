"""No file or sheet that may be data is left out, unless the user says so."""

import zipfile
from pathlib import Path

import openpyxl
import pytest

from finetide.errors import UserError
from support.remedies import offered
from support.toys import messages, write_csv

CASES = Path(__file__).parent / "cases/codes-and-rows"
OLD, NEW = messages(30), messages(90, seed=1)


def test_a_renamed_label_column_stops_with_both_readings(cli, validated):
    status, _, message = cli("validate", CASES / "renamed_column")
    assert status == 2 and "week1.csv is unlike week2.csv" in message
    with pytest.raises(UserError) as error:
        validated(CASES / "renamed_column")
    together, without = (validated(CASES / "renamed_column", **one) for one in offered(error))
    assert (together.summary.rows_read, without.summary.rows_read) == (150, 90)
    assert "week1.csv: ignored, data.ignore names it" in without.summary.reading


@pytest.mark.parametrize("name", ["week1.csv", "test.csv"])
@pytest.mark.parametrize(
    "header",
    [("text", "queue"), ("body", "label"), ("Beschreibung", "Gruppe"), ("text", "category_id")],
)
def test_any_renamed_column_stops_and_can_be_mapped(validated, tmp_path, name, header):
    write_csv(tmp_path / "in" / name, OLD, header)
    folder = write_csv(tmp_path / "in/week2.csv", NEW).parent
    with pytest.raises(UserError, match=f"{name} is unlike") as error:
        validated(folder, text="text", label="label")
    found = validated(folder, **offered(error)[0])
    assert dict(zip(found.texts, found.labels, strict=True)) == dict(OLD + NEW)


def test_an_export_with_other_columns_and_other_classes_stops(validated, tmp_path):
    rows = [(text, label.replace("am", "")) for text, label in OLD]
    write_csv(tmp_path / "in/week1.csv", rows, ("body", "topic"))
    with pytest.raises(UserError, match=r"week1\.csv is unlike"):
        validated(write_csv(tmp_path / "in/week2.csv", NEW).parent)


def test_a_date_and_a_source_are_no_renamed_label(validated, tmp_path):
    rows = [(text, "2024-01-02", "web") for text, _ in OLD]
    write_csv(tmp_path / "in/test.csv", rows, ("text", "created", "source"))
    summary = validated(write_csv(tmp_path / "in/train.csv", NEW).parent).summary
    assert (summary.rows_read, summary.set_aside) == (len(OLD + NEW), len(OLD))


def test_a_code_book_may_lack_a_class(validated, tmp_path):
    meanings = [(name, f"mail that is called {name}") for name in ("ham", "spam")]
    write_csv(tmp_path / "in/codes.csv", meanings, ("category", "meaning"))
    rows = messages(90, ("ham", "spam", "news"))
    assert validated(write_csv(tmp_path / "in/week2.csv", rows).parent).summary.rows_read == 90


def test_an_export_that_lost_its_header_stops(validated, tmp_path):
    write_csv(tmp_path / "in/week1.csv", OLD[1:], OLD[0])
    with pytest.raises(UserError, match=r"week1\.csv is unlike"):
        validated(write_csv(tmp_path / "in/week2.csv", NEW).parent)


def test_texts_for_pretraining_are_not_left_out_either(validated, tmp_path):
    write_csv(tmp_path / "in/week1.csv", OLD, ("body", "label"))
    with pytest.raises(UserError, match=r"week1\.csv is unlike"):
        validated(write_csv(tmp_path / "in/week2.csv", NEW).parent, labelled=False)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        (("label", "description"), [("ham", "mail that is wanted"), ("spam", "mail that is not")]),
        (("label", "count"), [("ham", 40), ("spam", 50)]),
        (("id", "label"), [(f"row-{n:020}", "ham") for n in range(30)]),
        (("id", "text"), list(enumerate(text for text, _ in OLD))),
        (("name", "country"), [(f"Customer number {n}", "NZ") for n in range(30)]),
        (("text", "category"), []),
    ],
)
def test_tables_of_other_things_need_no_flag(validated, tmp_path, header, rows):
    write_csv(tmp_path / "in/other.csv", rows, header)
    summary = validated(write_csv(tmp_path / "in/week2.csv", NEW).parent).summary
    assert summary.rows_read == len(NEW)
    assert summary.reading[0].startswith("other.csv: ignored")
    assert any("no labels" in warning for warning in summary.warnings) == (header == ("id", "text"))


def workbook(folder):
    book = openpyxl.Workbook()
    for name, rows in {"May": [("text", "kind"), *OLD], "June": [("text", "label"), *NEW]}.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(folder / "rows.xlsx")
    return folder / "rows.xlsx"


def archive(folder):
    with zipfile.ZipFile(folder / "rows.zip", "w") as file:
        file.write(write_csv(folder / "a.csv", OLD, ("text", "kind")), "set/may.csv")
        file.write(write_csv(folder / "a.csv", NEW), "set/june.csv")
    return folder / "rows.zip"


@pytest.mark.parametrize("packed", [workbook, archive])
def test_sheets_and_members_of_an_archive_are_like_files(validated, tmp_path, packed):
    path = packed(tmp_path)
    with pytest.raises(UserError, match=r"(?i)may.* is unlike") as error:
        validated(path)
    assert [validated(path, **one).summary.rows_read for one in offered(error)] == [120, 90]


@pytest.mark.parametrize("name", ["week3.xml", "week3.csv.bz2", "survey.sav"])
def test_data_in_a_format_that_is_not_read_stops(validated, write, tmp_path, name):
    folder = write_csv(tmp_path / "in/week2.csv", NEW).parent
    for spare in ("week2.sav", "week3.pdf", "download.tar.gz"):
        write(b"\0\1", spare)
    assert validated(folder).summary.rows_read == len(NEW)
    write(b"\0\1", name)
    with pytest.raises(UserError, match=f"{name} may be more of the data") as error:
        validated(folder)
    assert validated(folder, **offered(error)[0]).summary.rows_read == len(NEW)


def test_every_file_that_is_given_as_held_out_is_used(validated, tmp_path):
    write_csv(tmp_path / "held/test.csv", OLD[:10])
    held_out = write_csv(tmp_path / "held/more.csv", OLD[10:]).parent
    found = validated(write_csv(tmp_path / "rows.csv", NEW), test=str(held_out))
    assert found.summary.rows["test"] == len(OLD)


def test_a_second_label_column_is_not_passed_over(validated, tmp_path):
    rows = [(text, label, "urgent" * (n % 3 == 0)) for n, (text, label) in enumerate(NEW)]
    path = write_csv(tmp_path / "rows.csv", rows, ("text", "label", "label2"))
    with pytest.raises(UserError, match="--label label --label label2"):
        validated(path)
    assert validated(path, label="label").summary.task == "binary"


def test_a_status_beside_an_annotator_may_be_the_texts_own(validated, tmp_path):
    rows = [(*row, "ann", ("approved", "rejected")[n % 3 == 0]) for n, row in enumerate(NEW)]
    path = write_csv(tmp_path / "rows.csv", rows, ("text", "label", "coder", "status"))
    with pytest.raises(UserError, match="'status' says that something was rejected") as error:
        validated(path)
    assert [validated(path, **one).summary.set_aside for one in offered(error)] == [30, 0]


def test_an_archive_is_spare_only_if_its_files_lie_beside_it(validated, tmp_path):
    folder = write_csv(tmp_path / "in/week1.csv", OLD).parent
    with zipfile.ZipFile(folder / "week2.zip", "w") as file:
        file.write(write_csv(tmp_path / "week2.csv", NEW), "week2.csv")
    with zipfile.ZipFile(folder / "photos.zip", "w") as file:
        file.writestr("one.png", b"")
    assert validated(folder).summary.rows_read == len(OLD + NEW)
    for name in ("week2.csv", "renamed.csv"):
        unpacked = write_csv(folder / name, NEW)
        assert validated(folder).summary.rows_read == len(OLD + NEW)
        unpacked.unlink()


def test_texts_in_a_subfolder_of_a_class_are_of_that_class(validated, write):
    for number, (text, label) in enumerate(OLD):
        folder = write(text, f"{label}/{number}.txt").parents[1]
    write("an older text", "spam/2023/1.txt")
    found = validated(folder)
    assert dict(zip(found.texts, found.labels, strict=True)) == dict(OLD) | {
        "an older text": "spam"
    }
