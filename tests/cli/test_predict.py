"""`predict` gives one row out for each row in, and changes nothing that it passes through."""

import csv
import datetime
import io
import json
import shutil
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from finetide.spec import Spec
from finetide.system.text import as_typed
from support.toys import messages, save_toy_classifier, write_csv

CASES = Path(__file__).parents[1] / "data/cases"
ROWS = CASES / "codes-and-rows"
FORMATS = ["csv", "xlsx", "jsonl", "parquet"]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return save_toy_classifier(tmp_path_factory.mktemp("classifier"))


@pytest.fixture
def model(classifier, tmp_path):
    """As if it had been trained on a column `text`, unless told otherwise."""
    folder = shutil.copytree(classifier, tmp_path / "model")

    def trained_on(**changes):
        replace(Spec("binary", ["text"], "label", ["ham", "spam"]), **changes).save(folder)
        return folder

    trained_on()
    return trained_on


@pytest.fixture
def predict(cli, model, tmp_path):
    def predict_into(suffix, source, *flags):
        output = tmp_path / f"out.{suffix}"
        arguments = ["--input", source, "--output", output, *flags]
        status, _, message = cli("predict", tmp_path / "model", *arguments)
        assert status == 0, message
        return output

    return predict_into


def grid_of(path):
    if path.suffix == ".xlsx":
        return [list(row) for row in openpyxl.load_workbook(path).active.values]
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def records_of(path):
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    header, *rows = grid_of(path)
    return [dict(zip(header, row, strict=True)) for row in rows]


def own(record):
    return {name: cell for name, cell in record.items() if not name.startswith("predicted_")}


def workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize("suffix", FORMATS)
def test_blank_rows_keep_their_place_and_get_no_label(predict, suffix):
    source = ROWS / "predict_blank_rows.csv"
    texts = [row["text"] for row in records_of(source)]
    written = records_of(predict(suffix, source))
    assert [row["text"] or "" for row in written] == texts and len(texts) == 60
    for row in written:
        is_blank = not row["text"]
        assert str(row["predicted_empty"]) == str(is_blank)
        assert (not row["predicted_label"]) == (not row["predicted_score"]) == is_blank


@pytest.mark.parametrize(
    ("source", "rows", "flags"),
    [
        ("codes-and-rows/predict_sparse_last_rows.csv", 11, []),
        ("more-exports/report_footer.csv", 64, ["--text", "Description"]),
        ("more-exports/survey_three_headers.csv", 60, ["--text", "Q1"]),
    ],
)
def test_no_footer_is_looked_for(predict, source, rows, flags):
    assert len(records_of(predict("csv", CASES / source, *flags))) == rows


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("in.csv", "text\n\n---\ntext\n\nTotal\n\n", ["", "---", "text", "", "Total", ""]),
        ("in.csv", "id,text\n,\n1,cash\n\n,\n", ["", "cash", ""]),
        ("in.txt", "\ncash\n \n\n", ["", "cash", " ", ""]),
        ("in.json", '["cash", null, "lunch"]', ["cash", None, "lunch"]),
        ("in.jsonl", '{}\n{"text": "cash"}\n\n{"text": null}\n', [None, "cash", None]),
        ("in.xlsx", workbook([["text"], ["cash"], [], ["Total"]]), ["cash", None, "Total"]),
    ],
    ids=range(6),
)
def test_whatever_stands_below_the_header_is_a_row(predict, write, name, content, texts):
    assert [row.get("text") for row in records_of(predict("jsonl", write(content, name)))] == texts


@pytest.mark.parametrize(
    "content", ["id,text,n\n1,half\nof it,2\n" + "3,b,4\n" * 5, "id,text,n\n1,a,2\n3,cu"]
)
def test_a_broken_or_cut_row_still_stops(cli, model, write, content):
    status, _, message = cli("predict", model(), "--input", write(content))
    assert status == 2 and "2 fields where the table has 3" in message


def test_a_workbook_keeps_its_types_and_formats(predict):
    source = ROWS / "predict_xlsx_cells.xlsx"
    before, after = (
        openpyxl.load_workbook(one).active for one in (source, predict("xlsx", source))
    )
    for old, new in zip(before.rows, after.rows, strict=True):
        for was, now in zip(old, new, strict=False):
            assert (now.value, now.data_type) == (was.value, was.data_type)
            assert now.number_format == was.number_format
    assert records_of(predict("csv", source))[0]["zip"] == "02035"
    first = records_of(predict("parquet", source))[0]
    assert (first["opened"], first["share"]) == (datetime.datetime(2025, 3, 1, 9), 0.125)


def test_a_workbook_keeps_its_errors_and_gets_no_formula(predict, write):
    rows = [["Report"], [], [None, "text", "n"], [None, "cash", "#N/A"], [None, "lunch", 2]]
    written = grid_of(predict("xlsx", write(workbook(rows), "in.xlsx")))
    assert [row[:2] for row in written] == [["text", "n"], ["cash", "#N/A"], ["lunch", 2]]
    assert (
        openpyxl.load_workbook(predict("xlsx", write("text\n=1+1\n"))).active["A2"].data_type == "s"
    )


def test_json_keeps_each_record_as_it_was(predict, write):
    source = ROWS / "predict_nested.jsonl"
    assert list(map(own, records_of(predict("jsonl", source)))) == records_of(source)
    first = records_of(predict("parquet", source))[0]
    assert (first["id"], first["via"], first["meta"]) == (
        1436278513418522631,
        {"channel": "web"},
        "{}",
    )
    first = records_of(predict("csv", source))[0]
    assert (first["via.channel"], first["fields"]) == ("web", '[{"id": 1, "value": "x"}]')
    line = (
        '{"text": "cut \\ud83d", "n": [1.50, 1e400, NaN, 12345678901234567890123], "c": [{"a": 1}]'
    )
    assert predict("jsonl", write(line + "}\n", "in.jsonl")).read_text().startswith(line + ", ")


def test_parquet_keeps_its_types(predict, tmp_path):
    table = pa.table(
        {
            "text": pa.array(["cash", None]).dictionary_encode(),
            "price": pa.array([Decimal("1.50"), None], pa.decimal128(5, 2)),
            "at": pa.array([1, 2], pa.timestamp("ns", "Europe/Oslo")),
            "user": [{"tags": [1, 2]}, None],
            "image": [b"\xff", b""],
        }
    )
    pq.write_table(table, path := tmp_path / "in.parquet")
    assert pq.read_table(predict("parquet", path)).select(table.column_names) == table
    for suffix in ("csv", "xlsx", "jsonl"):
        assert len(records_of(predict(suffix, path))) == 2


def test_headers_stay_as_written_and_earlier_answers_are_kept(predict, write):
    once = predict("csv", write(",text,a  b,tag,tag\n0,cash,1,2,3\n"))
    twice = grid_of(predict("csv", write(once.read_bytes())))[0]
    assert twice[:5] == ["", "text", "a  b", "tag", "tag"]
    assert {"predicted_scores.ham", "predicted_scores_2.ham"} < set(twice)


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.csv", "id,text\n"),
        ("in.json", "[]"),
        ("in.json", '{"count": 0, "results": []}'),
        ("in.jsonl", ""),
    ],
)
def test_no_rows_in_are_no_rows_out(predict, write, name, content, suffix):
    output = predict(suffix, write(content, name))
    assert records_of(output) == []
    if (name, suffix) == ("in.csv", "csv"):
        assert grid_of(output)[0][:3] == ["id", "text", "predicted_label"]


@pytest.mark.parametrize("title", ["May,,\n", "May,,\n,,\n"])
def test_a_title_is_left_out_though_the_rows_fill_only_their_text(predict, write, title):
    texts = [text for text, _ in messages(30)]
    source = write(f"{title}text,label,notes\n" + "".join(f"{text},,\n" for text in texts))
    assert [record["text"] for record in records_of(predict("jsonl", source))] == texts


def test_records_under_keys_keep_their_keys(predict, write):
    source = write('{"t1": {"text": "lunch"}, "t2": {"text": "cash"}}', "in.json")
    assert [record["index"] for record in records_of(predict("jsonl", source))] == ["t1", "t2"]


def test_no_rows_print_an_empty_list(cli, model, write):
    assert cli("predict", model(), "--input", write("text\n"), "--json")[:2] == (0, "[]\n")


def test_what_a_workbook_cannot_hold_is_refused_before_the_scoring(
    cli, model, write, tmp_path, monkeypatch
):
    source, output = write(f"text,note\ncash,\nlunch,{'🙂' * 20_000}\n"), tmp_path / "out.xlsx"
    monkeypatch.setattr("finetide.cli.batch.progress_bar", lambda _: pytest.fail("it scored"))
    status, _, message = cli("predict", model(), "--input", source, "--output", output)
    assert status == 2 and "line 3: 'note' has more than" in message and not output.exists()


@pytest.mark.parametrize("command", ["predict", "embed"])
def test_another_column_is_read_only_if_it_is_named_or_alone(cli, model, write, tmp_path, command):
    run = [command, model(text=["body"]), "--output", tmp_path / "out.parquet", "--input"]
    other = write("id,text\n1,cash prize for you\n")
    status, _, message = cli(*run, other)
    assert status == 2 and "has no column 'body'" in message and "--text COL" in message
    assert cli(*run, other, "--text", "text")[0] == 0
    assert cli(*run, write("body\nhello, world\n"))[0] == 0
    assert records_of(tmp_path / "out.parquet")[0]["body"] == "hello, world"
    status, _, message = cli(*run, write("Feedback\ncash prize\nlunch garden\n"))
    assert status == 0 and "read from the column 'Feedback'" in message
    assert len(records_of(tmp_path / "out.parquet")) == 2


def test_a_first_row_that_may_be_data_stops(cli, model, write):
    run = ["predict", model(), "--json", "--input", write("lunch today\ncash\nprize\n")]
    status, _, message = cli(*run)
    assert status == 2 and "data.header=true or --set data.header=false" in message
    assert len(json.loads(cli(*run, "--set", "data.header=false")[1])) == 3


def test_no_file_of_a_folder_is_left_out_for_a_renamed_column(cli, model, write):
    write("id,text\n1,cash prize for you\n", "week1.csv")
    folder = write("id,body\n2,lunch in the garden\n", "week2.csv").parent
    run = ["predict", model(), "--json", "--input", folder]
    status, _, message = cli(*run)
    assert status == 2 and "week2.csv" in message
    assert len(json.loads(cli(*run, "--set", "data.column_map={body: text}")[1])) == 2
    assert len(json.loads(cli(*run, "--set", "data.ignore=week2.csv")[1])) == 1


def test_a_sheet_of_notes_is_no_data_and_one_with_a_renamed_column_stops(cli, model, write):
    rows, notes = [["id", "text"], [1, "cash prize"]], [["About"], ["Exported on Monday"]]
    run = ["predict", model(), "--json", "--input"]
    assert len(json.loads(cli(*run, write(workbook(notes, rows), "in.xlsx"))[1])) == 1
    renamed = workbook(rows, [["id", "body"], [2, "lunch in the garden"]])
    assert cli(*run, write(renamed, "in.xlsx"))[0] == 2


def test_embed_reads_the_visible_text_of_joined_columns(cli, model, write, tmp_path):
    folder = model(text=["a + b"], join=["a", "b"], visible_text=True)
    source = write("a,b\nba,cash prize\nba,<div><b>cash</b> prize</div>\n")
    assert cli("embed", folder, "--input", source, "--output", tmp_path / "out.parquet")[0] == 0
    plain, html = (row["embedding"] for row in records_of(tmp_path / "out.parquet"))
    assert html == pytest.approx(plain, abs=1e-5)


def test_count_leaves_out_rows_that_show_no_text(run, cli, tmp_path):
    run(write_csv(tmp_path / "rows.csv", messages(80)), train__recipe="ridge")
    rows = [("<div><br></div>", "a"), ("", "b"), ("<p>cash prize</p>", "b"), ("lunch garden", "c")]
    source = write_csv(tmp_path / "new.csv", rows, ["text", "ward"])
    found = json.loads(cli("count", "toy", "--input", source, "--by", "ward", "--json")[1])
    answered = [(one["group"]["ward"], one["label"]) for one in found["counts"] if one["predicted"]]
    assert (found["empty_rows"], answered) == (2, [("b", "spam"), ("c", "ham")])
    other = write_csv(tmp_path / "other.csv", rows, ["message", "ward"])
    assert "has no column 'text'" in cli("count", "toy", "--input", other)[2]


def test_a_row_that_lacks_a_usual_column_is_not_confident(cli, model, write):
    join = ["company", "narrative"]
    folder = model(text=[" + ".join(join)], join=join, usual_columns=join, min_confidence=0.0)

    def confident(content):
        output = cli("predict", folder, "--json", "--input", write(content))[1]
        return [answer["confident"] for answer in json.loads(output)]

    assert confident('company,narrative\nba,cash\n"ba\nbe",\n,\n') == [True, False, False]
    assert confident('company\n"ba\nbe"\n') == [False]


@pytest.mark.parametrize("task", ["binary", "multilabel"])
@pytest.mark.parametrize("flags", [[], ["--explain"]])
def test_the_terminal_shows_a_blank_row_without_an_answer(cli, model, task, flags):
    status, output, _ = cli("predict", model(task=task), " ", *flags)
    assert status == 0 and "empty" in output
    assert not any(word in output for word in ("ham", "spam", "None", "(none)"))


@pytest.fixture
def quickly(model, monkeypatch, tmp_path):
    """As `predict`, with the model loaded once and no command line to parse."""
    from finetide.cli import use
    from finetide.models.model import load

    loaded = load(folder := model(), "cpu", False)
    monkeypatch.setattr("finetide.inference.predicting.load_classifier", lambda *_, **__: loaded)

    def predict_into(suffix, source):
        use.predict(str(folder), input_file=str(source), output=str(tmp_path / f"out.{suffix}"))
        return tmp_path / f"out.{suffix}"

    return predict_into


seeded = settings(
    max_examples=40,
    derandomize=True,
    database=None,
    phases=[Phase.generate],
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
words = st.sampled_from(["", " ", "Total", "text", "(2 rows)", "007", "1.50", "NA", "---", "=A1"])
cells = words | st.text('ab é🙂,;"\n', max_size=8).map("x{}".format)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | cells,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)


@seeded
@given(
    st.lists(st.tuples(cells, cells, cells), max_size=8),
    st.integers(1, 3),
    st.sampled_from(FORMATS),
)
def test_any_csv_keeps_every_row_and_cell(quickly, write, rows, width, suffix):
    header, file = ["text", "note", "n"][:width], io.StringIO()
    rows = [list(row[:width]) for row in rows]
    csv.writer(file).writerows([header, *rows])
    written = records_of(quickly(suffix, write(file.getvalue())))
    unguarded = as_typed if suffix == "csv" else str
    assert [[unguarded(row[name] or "") for name in header] for row in written] == rows


@seeded
@given(
    st.lists(
        st.fixed_dictionaries({"text": cells}, optional={"a": values, "b": values}), max_size=5
    )
)
def test_any_json_keeps_every_record(quickly, write, records):
    source = write("".join(json.dumps(one) + "\n" for one in records), "in.jsonl")
    written = map(own, records_of(quickly("jsonl", source)))
    assert list(map(json.dumps, written)) == list(map(json.dumps, records))
    for suffix in ("parquet", "xlsx"):
        texts = [row["text"] or "" for row in records_of(quickly(suffix, source))]
        assert texts == [one["text"] for one in records]


moments = st.datetimes(datetime.datetime(1901, 1, 1)).map(
    lambda one: one.replace(microsecond=0, fold=0)
)
typed = st.none() | st.booleans() | st.integers(-(10**14), 10**14) | st.just(0.125) | moments


@seeded
@given(st.lists(st.tuples(st.sampled_from([None, "cash", "Total", 7]), typed, typed), max_size=8))
def test_any_workbook_keeps_every_row_and_cell(quickly, write, rows):
    rows = [("text", "a", "b"), *rows, ("the last", None, None)]
    written = grid_of(quickly("xlsx", write(workbook(rows), "in.xlsx")))
    assert repr([tuple(row[:3]) for row in written]) == repr(rows)
