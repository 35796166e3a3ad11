"""JSON, workbooks, Parquet and Arrow."""

import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from finetide.errors import UserError

TEXTS, LABELS = ["good value", "broke fast", "works well"], ["pos", "neg", "pos"]
RECORDS = [{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]
ARRAYS = [list(record.values()) for record in RECORDS]


def workbook(sheets, change=lambda book: None):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        json.dumps({"version": 2, "data": RECORDS}),
        json.dumps({"export": {"items": RECORDS}}),
        json.dumps({"text": TEXTS, "label": LABELS}),
        json.dumps({"text": dict(enumerate(TEXTS)), "label": dict(enumerate(LABELS))}),
        json.dumps(dict(enumerate(RECORDS))),
        json.dumps({"columns": ["text", "label"], "index": [0, 1, 2], "data": ARRAYS}),
        json.dumps([["text", "label"], *ARRAYS]),
        "\r\n".join(map(json.dumps, RECORDS)),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    ],
)
def test_shapes_of_json_give_the_same_rows(validated, write, content):
    result = validated(write(content, "data.json"))
    assert (result.texts, result.labels) == (TEXTS, LABELS)


def test_label_studio_export_is_read_with_or_without_paths(validated, write):
    def result(label):
        return [{"id": 1, "result": [{"value": {"choices": [label]}, "from_name": "mood"}]}]

    tasks = [
        {"data": {"text": text}, "annotations": result(label), "predictions": result("guess")}
        for text, label in ARRAYS
    ]
    tasks.append({"data": {"text": "not seen yet"}, "annotations": [], "predictions": []})
    path = write(json.dumps(tasks), "export.json")
    with pytest.raises(UserError, match=r"record 4, .* missing(?s:.*)data.unlabelled=skip"):
        validated(path)
    for label in (
        None,
        "annotations.result.value.choices",
        "annotations[0].result[0].value.choices",
    ):
        found = validated(path, label=label, unlabelled="skip")
        assert (found.texts, found.labels, found.summary.task) == (TEXTS, LABELS, "binary")


def test_json_values_keep_their_spelling(validated, write):
    values = ["1.50", "true", "12345678901234567890123", '"cut \\ud83d"']
    lines = [f'{{"text": {value}, "label": {n % 2}}}' for n, value in enumerate(values)]
    result = validated(write("\n".join(lines), "data.jsonl"))
    assert result.texts == [*values[:3], "cut \ufffd"]


def test_a_column_may_change_its_type_far_into_a_file(validated, write, monkeypatch):
    monkeypatch.setattr("finetide.data.records.BATCH_ROWS", 1)
    records = [{"text": "one", "label": 1}, {"text": "two", "label": ["a", "b"], "note": 1}]
    result = validated(write("\n".join(map(json.dumps, records)), "data.jsonl"))
    assert result.labels == [["1"], ["a", "b"]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[\n{"text": "a", "label": 1},\n{"text": "b" "label": 0}]', "line 3: not valid JSON"),
        ('{"text": "a", "label": 1}\n{"text": "b", "label": 0, "label": 1}', "line 2: the key"),
        ('{"text": "a", "label": 1}\n7', "line 2: not a record"),
        ('{"a":' * 100 + "1" + "}" * 100, "nested more than 64"),
        ("[" * 100_000, "nested more than 64"),
    ],
    ids=range(5),
)
def test_broken_json_is_named(validated, write, content, cause):
    with pytest.raises(UserError, match=cause):
        validated(write(content, "data.json"))


def test_workbook_cells_are_read_as_shown(validated, write):
    def merge(book):
        book["Tickets"].merge_cells("A1:B1")
        book["Tickets"].merge_cells("B4:B5")
        book["Old"].sheet_state = "hidden"

    rows = [["Tickets"], [], ["text", "label"], [2024, 1.0], ["007"], [True, 0]]
    sheets = {"Notes": [["About this file"]], "Tickets": rows, "Old": [rows[2], ["stale", 1]]}
    result = validated(write(workbook(sheets, merge), "data.xlsx"))
    assert (result.texts, result.labels) == (["2024", "007", "TRUE"], ["1", "1", "0"])
    assert [row["line"] for row in result.records] == [4, 5, 6]


def test_sheets_named_for_splits_are_those_splits(validated, write):
    sheets = {"Train": [["text", "label"], *ARRAYS], "Test": [["label", "text"], ["neg", "late"]]}
    path = write(workbook(sheets), "data.xlsx")
    assert validated(path).table("test")["sentence1"].to_pylist() == ["late"]
    assert validated(path, sheet="test").texts == ["late"]
    with pytest.raises(UserError, match=r"no sheet 'Dev'.*'Train', 'Test'"):
        validated(path, sheet="Dev")


def test_a_far_off_cell_is_refused_before_it_fills_memory(validated, write):
    content = workbook({"A": ARRAYS}, lambda book: book["A"].cell(1_000_000, 16_000, "x"))
    with pytest.raises(UserError, match="limit of 50,000,000 cells"):
        validated(write(content, "data.xlsx"))


@pytest.mark.parametrize("writer", [pq.ParquetWriter, pa.ipc.new_file, pa.ipc.new_stream])
def test_declared_classes_keep_their_order_and_minus_one_is_no_label(validated, write, writer):
    features = {"label": {"_type": "ClassLabel", "names": ["pos", "neg"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    for name, table in {
        "train": pa.table({"text": TEXTS, "label": [0, 1, 0]}, metadata=metadata),
        "test": pa.table({"text": ["unseen"], "label": [-1]}, metadata=metadata),
    }.items():
        path = write(b"", f"{name}.{'parquet' if writer is pq.ParquetWriter else 'arrow'}")
        with writer(str(path), table.schema) as file:
            file.write_table(table)
    result = validated(path.parent)
    assert (result.labels, list(result.summary.labels)) == (LABELS, ["pos", "neg"])
    assert (result.summary.rows["test"], result.summary.set_aside) == (0, 1)


def test_typed_parquet_columns_are_read(validated, tmp_path):
    table = pa.table(
        {
            "data": [{"text": text} for text in TEXTS],
            "label": pa.array(LABELS).dictionary_encode(),
            "tags": [["a", "b"], [], ["b"]],
            "score": pa.array([0.1, 4.8, 3], pa.float32()),
        }
    )
    pq.write_table(table, path := tmp_path / "data.parquet")
    assert (validated(path).texts, validated(path).labels) == (TEXTS, LABELS)
    assert validated(path, label="tags").labels == [["a", "b"], [], ["b"]]
    assert validated(path, label="score").labels == [0.1, 4.8, 3]
