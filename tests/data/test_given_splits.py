"""Splits that the names of files, or a column, give."""

import shutil
from pathlib import Path

import openpyxl
import pytest

from finetide.errors import UserError
from support.remedies import offered
from support.toys import messages, write_csv

CASES = Path(__file__).parent / "cases/codes-and-rows"


def folder_of(tmp_path, names):
    for seed, name in enumerate(names.split()):
        write_csv(tmp_path / "in" / f"{name}.csv", messages(40, seed=seed))
    return tmp_path / "in"


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_word_in_a_name_stops_with_both_readings(validated, tmp_path, is_packed):
    source = CASES / "word_in_name"
    if is_packed:
        source = shutil.make_archive(tmp_path / "rows", "zip", source)
    with pytest.raises(UserError, match=r"tickets_dev_team\.csv has 'dev' in its name") as error:
        validated(source)
    by_name, alike = (validated(source, **one).summary.rows for one in offered(error))
    assert by_name["validation"] == 120
    assert sum(alike.values()) == 180 and alike["train"] > 120


@pytest.mark.parametrize(
    "names",
    [
        "dev sales",
        "dev sales training",
        "testing support",
        "valid invalid",
        "blood_test_results letters",
        "course_evaluation staff_training",
        "dev_team/week1 sales/week1",
        "dev_team test_lab",
    ],
)
def test_a_name_that_may_mean_something_else_stops(validated, tmp_path, names):
    with pytest.raises(UserError, match="split_by_name"):
        validated(folder_of(tmp_path, names))


@pytest.mark.parametrize(
    ("names", "split"),
    [
        ("eval train", "test"),
        ("tickets_eval tickets_train extra", "test"),
        ("dev_matched train", "validation"),
        ("evaluation training", "test"),
        ("in_domain_dev all_train", "validation"),
        ("dev/part1 train/part1", "validation"),
        ("test tickets", "test"),
        ("dev test tickets", "validation"),
        ("tickets_test tickets", "test"),
        ("tickets_test tickets_dev", "test"),
        ("b_testset a", "test"),
        ("b_held-out a", "test"),
        ("b_devset a", "validation"),
    ],
)
def test_a_name_gives_its_split_where_that_is_clear(validated, tmp_path, names, split):
    found = validated(folder_of(tmp_path, names))
    assert {found.splits[text] for text, _ in messages(40)} == {split}


def test_a_file_that_a_setting_names_is_clear(validated, tmp_path):
    folder = folder_of(tmp_path, "dev_team sales")
    assert validated(folder, test=str(folder / "dev_team.csv")).summary.rows["test"] == 40
    with pytest.raises(UserError, match="split_by_name"):  # it would be left out
        validated(folder, validation=str(write_csv(tmp_path / "v.csv", messages(9, seed=9))))


def test_the_names_of_sheets_and_of_folders_above_classes_count_alike(validated, write, tmp_path):
    book = openpyxl.Workbook()
    for seed, team in enumerate(("Dev", "Sales")):
        sheet = book.create_sheet(team)
        for row in [("text", "label"), *messages(40, seed=seed)]:
            sheet.append(row)
        for number, (text, label) in enumerate(messages(40, seed=seed)):
            write(text, f"{team}/{label}/{number}.txt")
    book.save(tmp_path / "rows.xlsx")
    for source in (tmp_path / "rows.xlsx", tmp_path / "in"):
        with pytest.raises(UserError, match="Dev has 'dev' in its name"):
            validated(source)
        assert validated(source, split_by_name=True).summary.rows["validation"] == 40
        assert validated(source, split_by_name=False).summary.rows["train"] > 50


def with_splits(column, words):
    rows = (f"ticket number {n},{'ab'[n % 2]},{words[n % len(words)]},{n}\n" for n in range(60))
    return f"text,label,{column},customer_id\n" + "".join(rows)


@pytest.mark.parametrize(
    ("column", "words"),
    [("Split", ["train", "dev", "test"]), ("ml_use", ["TRAINING", "VALIDATE", "Hold-out"])],
)
def test_a_column_gives_the_splits_unless_told_otherwise(validated, write, column, words):
    path = write(with_splits(column, words))
    assert list(validated(path).splits.values()) == ["train", "validation", "test"] * 20
    without = validated(write(with_splits("note", [""]), "b.csv"))
    assert validated(path, split=None).splits == without.splits
    assert "data.group decides" in validated(path, group="customer_id").warnings
    assert validated(path, group="customer_id", split=column).summary.rows["test"] == 20


@pytest.mark.parametrize("column", ["split", "subset"])
def test_a_column_of_splits_may_leave_one_to_be_carved(validated, write, column):
    rows = validated(write(with_splits(column, ["", "train", "test"]))).summary.rows
    assert rows["test"] == 20 and 0 < rows["validation"] < 10


def test_a_typo_in_a_column_of_splits_stops_at_its_line(cli, validated):
    status, _, message = cli("validate", CASES / "typo_in_split.csv")
    assert status == 2 and "line 9: 'split' holds 'tset'" in message
    assert validated(CASES / "typo_in_split.csv", split=None).summary.rows_read == 200


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ("set", ["trian", "train", "test"]),
        ("ml_use", ["trian", *["train", "test"] * 20]),
        ("split", ["tr", "te"]),
        ("split", ["dev", "test"]),
    ],
)
def test_no_column_of_splits_is_discarded_for_what_it_holds(validated, write, column, words):
    with pytest.raises(UserError, match=r"data\.split=null"):
        validated(write(with_splits(column, words)))


@pytest.mark.parametrize(
    ("column", "words"),
    [("team", ["training", "dev", "sales"]), ("fold", "01234"), ("set", ["red", "blue"])],
)
def test_a_column_about_something_else_needs_no_flag(validated, write, column, words):
    found = validated(write(with_splits(column, words)))
    assert found.splits == validated(write(with_splits("note", [""]), "b.csv")).splits
