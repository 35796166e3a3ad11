import json

import pytest

from finetide.errors import UserError

TEXTS, LABELS = ["good value", "broke fast", "works well"], ["pos", "neg", "pos"]
RECORDS = [{"text": text, "label": label} for text, label in zip(TEXTS, LABELS, strict=True)]
ARRAYS = [list(record.values()) for record in RECORDS]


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


def test_json_values_keep_their_spelling(validated, write):
    values = ["1.50", "true", "12345678901234567890123", '"cut \\ud83d"']
    lines = [f'{{"text": {value}, "label": {n % 2}}}' for n, value in enumerate(values)]
    result = validated(write("\n".join(lines), "data.jsonl"))
    assert result.texts == [*values[:3], "cut \ufffd"]


def test_a_column_may_change_its_type_far_into_a_file(validated, write, monkeypatch):
    monkeypatch.setattr("finetide.data.readers.records.BATCH_ROWS", 1)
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
