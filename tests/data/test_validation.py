"""Splits, repeated exports, checks and the step's output."""

import csv
import subprocess
import sys
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest

from finetide.data.hashes import hash_text
from finetide.data.summary import require_trainable
from finetide.errors import UserError
from finetide.spec import Spec


def tickets(numbers, header="text,label\n"):
    return header + "".join(f"ticket number {n},{'ab'[n % 2]}\n" for n in numbers)


def test_hashes_never_change(validated, write):
    assert (
        hash_text("  Ｈello\n WORLD ").hex() == hash_text("hello world").hex() == "878633aa32a3b150"
    )
    rows = validated(write("text_a,text_b,label\none,two,a\nTwo,one,b\n")).records
    assert [row["hash"] for row in rows] == [14722016373900388162] * 2


def test_adding_rows_moves_none_between_splits(validated, write):
    before = validated(write(tickets(range(500))))
    after = validated(write(tickets(reversed(range(1000)))))
    assert before.splits.items() <= after.splits.items()
    assert after.summary.rows == pytest.approx(
        {"train": 800, "validation": 100, "test": 100}, abs=25
    )


def test_a_group_stays_in_one_split(validated, write):
    rows = "".join(f"customer {n % 50} says {n},{'ab'[n % 2]},c{n % 50}\n" for n in range(300))
    result = validated(write("text,label,customer\n" + rows), group="customer")
    places = {(text.split()[1], split) for text, split in result.splits.items()}
    assert len(places) == 50
    assert {split for _, split in places} == {"train", "validation", "test"}


def test_a_folder_gives_splits_by_name_and_lists_what_it_ignores(validated, write):
    write(tickets(range(200)), "tickets_train.csv")
    write("Label\tText\na\tTICKET  number 4\nb\tnew\nb\tnew\n", "ticketsTest.tsv")
    write("Some notes, in prose.\nAnd more.\n", "notes.txt")
    write("name,size\nx,1\n", "stats.csv")
    result = validated(write("# Tickets", "README.md").parent)
    assert result.table("test")["sentence1"].to_pylist() == ["TICKET  number 4", "new"]
    assert "ticket number 4" not in result.texts
    assert result.summary.rows["validation"] > 10
    assert (result.summary.rows_read, result.summary.set_aside) == (203, 2)
    ignored = {line.partition(":")[0] for line in result.summary.reading if "ignored" in line}
    assert ignored == {"README.md", "notes.txt", "stats.csv"}


def test_a_broken_export_among_good_ones_is_not_ignored(validated, write):
    write(tickets(range(20)), "week1.csv")
    with pytest.raises(UserError, match=r"week2\.jsonl, line 1"):
        validated(write('{"text": "cut', "week2.jsonl").parent)


@pytest.mark.parametrize("test", ["text\nfirst\nsecond\n", "text,label\nfirst,-1\nsecond,-1\n"])
def test_validation_stands_in_for_an_unlabelled_test_split(validated, write, test):
    write(tickets(range(100)), "train.csv")
    result = validated(write(test, "test.csv").parent)
    assert (result.table("test").num_rows, result.summary.set_aside) == (0, 2)
    assert list(result.summary.labels) == ["a", "b"]
    assert "validation stands in" in result.warnings


def test_given_held_out_files_are_used_whatever_their_names(validated, write):
    write(tickets(range(50)), "a.csv")
    held_out = write(tickets(range(50, 53)), "b.csv")
    result = validated(held_out.parent, validation=str(held_out))
    assert (result.summary.rows["validation"], result.summary.rows_read) == (3, 53)


def test_repeated_exports_are_resolved_by_id_or_by_name(validated, write):
    write("id,text,label\n1,first,typo\n2,second,\n3,third,a\n", "week9.csv")
    folder = write("label,text,id\na,first,1\nb,second,2\n", "week10.csv").parent
    by_id = validated(folder, id="id")
    assert (by_id.texts, by_id.labels) == (["third", "first", "second"], ["a", "a", "b"])
    assert list(by_id.summary.labels) == ["a", "b"]
    assert validated(folder, files="latest").texts == ["first", "second"]


def test_every_bad_row_is_reported_together(validated, write):
    with pytest.raises(UserError) as error:
        validated(write("text,label\nfine,a\n ,b\nx,y,z\nnone,\n"))
    assert str(error.value).splitlines()[1:4] == [
        "  data.csv, line 3, column 'text': the text is empty: ' '",
        "  data.csv, line 4: 3 fields where the table has 2: 'x | y | z'",
        "  data.csv, line 5, column 'label': the label is missing: ''",
    ]


def test_set_aside_rows_are_saved_with_reasons_and_no_live_formula(validated, write):
    result = validated(write(tickets(range(9)) + "=SUM(A1:A9),\n"), max_bad_rows=0.1)
    with Path(result.summary.set_aside_file).open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [
            ["file", "line", "reason", "text", "label"],
            ["data.csv", "11", "the label is missing (column 'label')", "'=SUM(A1:A9)", ""],
        ]


def test_doubtful_rows_are_warned_of_with_counts_and_examples(validated, write):
    extra = f"ticket number 1,a\nthe cafÃ© is shut,a\n{'long ' * 500},a\nlonely,c\n"
    warnings = validated(write(tickets(range(100)) + extra)).warnings
    assert "different labels: 2 rows, such as 'ticket number 1' (data.csv, line 3)" in warnings
    assert "Duplicate texts: 1 row" in warnings
    assert "saved: 1 row, such as 'the cafÃ© is shut'" in warnings
    assert "2,400 characters: 1 row" in warnings
    assert "fewer than 5 training rows: 'c'" in warnings


def test_too_little_data_validates_but_does_not_train(validated, write):
    with pytest.raises(UserError, match="too few rows"):
        require_trainable(validated(write(tickets([1]))).summary)
    with pytest.raises(UserError, match="only the class 'a'"):
        require_trainable(validated(write(tickets(range(0, 200, 2)))).summary)
    require_trainable(validated(write(tickets(range(100)))).summary)


def test_output_has_plain_types_and_the_same_bytes_anywhere(
    validated, write, monkeypatch, tmp_path
):
    path = write(tickets(range(14_000)))
    first = validated(path)
    assert first.table("train").schema == pa.schema(
        {"sentence1": pa.string(), "label": pa.int64(), "idx": pa.int32()}
    )
    assert max(map(len, first.table("train").to_batches())) == 10_000
    monkeypatch.setenv("FINETIDE_HOME", str(tmp_path / "other"))
    second = validated(path)
    assert (second.cached, second.ref.files) == (False, first.ref.files)


def test_only_settings_that_change_the_rows_rerun_the_step(validated, write):
    path = write(tickets(range(20)))
    validated(path)
    assert validated(path, limit=5, positive_label="a").cached
    assert not validated(path, quoting="none").cached


def test_a_renamed_file_stays_cached_under_its_new_name(validated, write):
    path = write(tickets([1, 2, 2]), "train.csv")
    validated(path)
    result = validated(path.rename(path.with_name("test.csv")))
    assert result.cached
    assert result.summary.reading[0].startswith("test.csv: 3 rows")
    assert "(test.csv, line 4)" in result.warnings


def test_a_cached_run_imports_no_heavy_library(validated):
    validated("sample")
    code = (
        "import sys; from finetide.cli.data import validate; validate('sample');"
        "assert not {'polars', 'pandera', 'datasets', 'torch', 'prefect'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_unlabelled_rows_fall_in_the_splits_they_have_when_labelled(validated, write):
    path = write(tickets(range(200)))
    result = validated(path, labelled=False)
    assert result.splits == validated(path).splits
    assert Spec.load(result.folder) == Spec("mlm", ["text"], None, [], visible_text=True)
    assert result.table("train").column_names == ["sentence1", "idx"]


def test_plain_text_is_a_document_a_line(validated, write):
    lines = [f'"Well, this is line {n}' for n in range(1000)]
    result = validated(write("\n\n".join(lines), "corpus.txt"), labelled=False)
    assert result.texts == lines
    assert result.summary.rows == pytest.approx({"train": 950, "validation": 50, "test": 0}, abs=15)


def test_joined_columns_are_one_text_and_only_a_row_with_none_is_bad(validated, write):
    rows = "hello,please call,,a\n,no subject, ,b\nno body,,ps,a\n"
    path, join = write("subject,body,note,queue\n" + rows), ["subject", "body", "note"]
    result = validated(path, join=join)
    assert result.texts == ["hello\nplease call", "no subject", "no body\nps"]
    assert (result.labels, Spec.load(result.folder).join) == (["a", "b", "a"], join)
    with pytest.raises(UserError, match=r"line 2, column 'subject \+ body': the text is empty"):
        validated(write("subject,body,queue\n, ,a\nx,y,b\n"), join=join[:2])


def test_many_files_take_few_lines(cli, write):
    for n in range(40):
        write(b"text,label\ncaf\xe9 number %d,a\nticket %d,b\n" % (n, n), f"{n}.csv")
        folder = write("", f"{n}.png").parent
    lines = cli("validate", folder)[1]
    assert len(lines.splitlines()) < 70 and "and 32 more read" in lines and "32 more ign" in lines


def test_long_ids_stay_apart_or_are_refused(validated, write):
    def book(ids):
        book = openpyxl.Workbook()
        for row in [("id", "text", "label"), *zip(ids, ["one", "two"], "ab", strict=True)]:
            book.active.append(row)
        book.save(path := write("", "data.xlsx"))
        return path

    assert validated(book([1234567890123451, 1234567890123452]), id="id").texts == ["one", "two"]
    for ids in ([1234567890123450] * 2, [123456789012345678, 123456789012345679]):
        with pytest.raises(UserError, match=r"row 2: other texts have the id .* 15 digits"):
            validated(book(ids), id="id")


def test_the_brief_reading_lists_few_files_of_each_kind_whatever_their_names(validated, write):
    write(tickets(range(9)), "a: ignored, or not.csv")
    for number in range(10):
        path = write("", f"empty{number}.csv")

    lines = validated(path.parent).summary.brief_reading()
    assert lines[0].startswith("a: ignored, or not.csv: 9 rows")
    assert lines[-1].startswith("and 2 more ignored")
    assert len(lines) == 10


@pytest.mark.parametrize(
    ("content", "is_offered"),
    [("text,label\nfine,a\nx,y,z\n", True), ("text,label\nfine,a\n ,b\n", False)],
)
def test_quotes_are_the_remedy_only_for_malformed_rows(validated, write, content, is_offered):
    with pytest.raises(UserError) as error:
        validated(write(content))
    assert ("must be in quotes" in str(error.value)) == is_offered
