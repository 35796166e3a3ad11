"""Exports in the forms that the tools' documentation gives."""

import csv
import io
import json

import pytest

from finetide.errors import UserError

TEXTS = ["good value", "broke fast", "works well", "came late"]


@pytest.fixture
def read(validated, write):
    def read(records, form="jsonl", **settings):
        records = [
            {"text": t} | one if "data" not in one else one
            for t, one in zip(TEXTS, records, strict=False)
        ]
        if form == "csv":
            file = io.StringIO()
            writer = csv.DictWriter(file, dict.fromkeys(key for one in records for key in one))
            writer.writeheader()
            writer.writerows(records)
            return validated(write(file.getvalue()), **settings)
        return validated(write("\n".join(map(json.dumps, records)), "data.jsonl"), **settings)

    return read


def reasons(found):
    with (found.folder / "set-aside.csv").open() as file:
        return [row["reason"] for row in csv.DictReader(file)]


def annotation(*choices, question="mood", value=None, **more):
    return {"result": [{"from_name": question, "value": value or {"choices": choices}}], **more}


def tasks(*annotations):
    return [
        {"data": {"text": text}, "annotations": said, "predictions": [annotation("guess")]}
        for text, said in zip(TEXTS, annotations, strict=False)
    ]


@pytest.mark.parametrize(
    "label",
    [None, "Mood", "annotations.result.value.choices", "annotations[0].result[0].value.choices"],
)
def test_label_studio_gives_only_submitted_annotations(read, label):
    cancelled = annotation("neg", was_cancelled=True)
    records = tasks([cancelled, annotation("pos")], [annotation("neg")], [cancelled], [])
    found = read(records, label=label)
    assert (found.texts, found.labels) == (TEXTS[:2], ["pos", "neg"])
    assert reasons(found) == ["the annotator skipped the text", "has no label yet"]


def test_annotators_are_counted_and_ground_truth_wins(read):
    pos, neg, sure = annotation("pos"), annotation("neg"), annotation("neg", ground_truth=True)
    found = read(tasks([neg, pos, pos], [pos, pos, sure], [pos, neg]))
    assert (found.labels, reasons(found)) == (["pos", "neg"], ["the annotators disagree"])
    assert "disagree on 1 row; the majority" in found.warnings


def test_taxonomies_are_paths_and_spans_are_no_labels(read):
    def paths(*chosen):
        span = {"from_name": "part", "value": {"start": 0, "end": 4, "choices": ["word"]}}
        return [{"result": [span, *annotation(value={"taxonomy": chosen})["result"]]}]

    found = read(tasks(paths(["card", "lost"]), paths(["card", "new"], ["fees"])))
    assert found.labels == [["card > lost"], ["card > new", "fees"]]


def test_a_wrong_question_is_answered_with_the_right_ones(read):
    with pytest.raises(UserError, match=r"no question 'topic':\n  mood: 'pos'"):
        read(tasks([annotation("pos")]), label="topic")


@pytest.mark.parametrize("form", ["jsonl", "csv"])
@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["a, b", {"choices": ["c", "d"]}], [["a, b"], ["c", "d"]]),
        ([[{"taxonomy": [["a", "b"]]}], [{"taxonomy": [["c"]]}]], ["a > b", "c"]),
        ([[{"rating": 4}], [{"rating": 1}]], ["4", "1"]),
    ],
)
def test_the_short_forms_of_label_studio(read, form, cells, labels):
    if form == "csv":
        cells = [cell if isinstance(cell, str) else json.dumps(cell) for cell in cells]
    marks = {"annotator": 1, "annotation_id": 7, "lead_time": 2.5}
    records = [marks | {"id": n, "mood": cell} for n, cell in enumerate(cells)]
    records.append({"id": 2, "mood": None})
    found = read(records, form)
    assert (found.labels, reasons(found)) == (labels, ["has no label yet"])


def test_a_short_form_with_several_questions_asks_which(read):
    said = [{"choices": ["a", "b"]}, "a"]
    records = [{"annotator": 1, "topic": one, "stars": [{"rating": 3}]} for one in said]
    with pytest.raises(UserError, match=r"(?s)several questions.*stars.*topic"):
        read(records)


def test_argilla_lists_as_pandas_writes_them(read):
    cell = "[array(['a', 'b'], dtype=object)\n array(['c'], dtype=object)]"
    records = [{"q.responses": cell, "q.responses.status": "['submitted' 'draft']"}]
    assert read(records, "csv").labels == [["a", "b"]]


def test_a_task_with_a_row_for_each_annotator_is_one_row(read):
    said = [
        (1, "first one", "a"),
        (1, "first one", "b"),
        (1, "first one", "a"),
        (2, "next one", "b"),
    ]
    records = [
        {"id": task, "text": text, "label": label, "annotator": n, "annotation_id": n}
        for n, (task, text, label) in enumerate(said)
    ]
    assert read(records, "csv", id="id").labels == ["a", "b"]


@pytest.mark.parametrize("label", [None, "answer", "label"])
def test_prodigy_with_one_label_learns_yes_and_no(read, label):
    records = [{"label": "SPAM", "answer": one} for one in ("accept", "reject", "ignore")]
    assert read(records, label=label).labels == ["accept", "reject"]


def test_prodigy_asks_about_a_text_once_for_each_label(read):
    said = [(1, "a", "accept"), (2, "a", "reject"), (1, "b", "accept"), (2, "b", "accept")]
    records = [{"text": f"text {n}", "_input_hash": n, "label": a, "answer": b} for n, a, b in said]
    assert read(records).labels == [["a", "b"], ["b"]]


@pytest.mark.parametrize("column", ["label.suggestion.score", "prediction.score"])
def test_a_models_confidence_is_never_taken_for_the_label(read, column):
    with pytest.raises(UserError, match="not clear"):
        read([{column: 0.5}, {column: 0.7}])


def test_one_odd_answer_does_not_let_the_rejected_ones_in(read):
    said = zip("abab", ["Accept", "accept", "reject", "maybe"], strict=True)
    assert read([{"label": label, "answer": answer} for label, answer in said]).labels == ["a", "b"]


def test_prodigy_files_about_different_labels_are_not_mixed(validated, write):
    for label in ("SPAM", "RUDE"):
        records = [{"text": one, "label": label, "answer": one} for one in ("accept", "reject")]
        path = write("\n".join(map(json.dumps, records)), f"{label}.jsonl")
    with pytest.raises(UserError, match=r"(?s)several questions.*RUDE.*SPAM"):
        validated(path.parent)


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_prodigy_choices(read, form):
    def records(first):
        chosen = zip([first, ["b"], [], ["a"]], ["accept"] * 3 + ["reject"], strict=True)
        return [{"accept": labels, "answer": answer} for labels, answer in chosen]

    assert read(records(["a", "b"]), form).labels == [["a", "b"], ["b"], []]
    single = read(records(["a"]), form)
    assert single.labels == ["a", "b"] and "no class was chosen" in reasons(single)[0]


def flat(value, status):
    return {"q.responses": [value], "q.responses.status": [status], "q.suggestion.score": 0.5}


def nested(value, status):
    response = {"value": value, "user_id": "u", "status": status}
    return {"responses": {"q": [response]}, "suggestions": {"q": {"value": "z", "score": 0.5}}}


def feedback(value, status):
    response = {"user_id": "u", "value": value, "status": status}
    return {"q": [response], "q-suggestion": "z", "q-suggestion-metadata": {"score": 0.5}}


def older(value, status):
    status = {"submitted": "Validated", "draft": "Edited", "discarded": "Discarded"}[status]
    return {"annotation": value, "annotation_agent": "u", "status": status, "prediction": None}


@pytest.mark.parametrize(
    ("shape", "form"),
    [(flat, "jsonl"), (flat, "csv"), (nested, "jsonl"), (feedback, "jsonl"), (older, "jsonl")],
)
@pytest.mark.parametrize("values", [["a", "b", "c", "c"], [["a", "b"], ["b"], ["c"], ["c"]]])
def test_argilla_gives_only_submitted_responses(read, shape, form, values):
    statuses = ["submitted", "submitted", "draft", "discarded"]
    found = read(list(map(shape, values, statuses)), form)
    assert found.labels == values[:2]
    assert reasons(found) == ["the response was not submitted", "the annotator discarded the text"]


def test_spacy_cats_are_labels_unless_they_are_scores(read, validated, write):
    cats = [{"a": 1.0, "b": 0.0}, {"a": 0.0, "b": 1.0}, {"a": 0.8, "b": 0.2}]
    found = read([{"cats": one} for one in cats])
    assert (found.labels, reasons(found)) == (["a", "b"], ["its cats are scores, not 0 or 1"])
    pairs = [["one", {"cats": {"a": True, "b": True}}], ["two", {"cats": {"a": False, "b": False}}]]
    assert validated(write(json.dumps(pairs), "data.json")).labels == [["a", "b"], []]


@pytest.mark.parametrize(
    ("form", "cells"), [("jsonl", [["C#"], ["a", "b"], []]), ("csv", ["C#", "a#b", ""])]
)
def test_doccano_rows_without_labels_are_not_negatives(read, form, cells):
    found = read([{"id": n, "label": cell, "Comments": []} for n, cell in enumerate(cells)], form)
    assert (found.labels, reasons(found)) == ([["C#"], ["a", "b"]], ["has no label yet"])


def test_repeated_columns_are_one_list_unless_one_is_given_by_number(validated, write):
    for header in ("text,tag,tag", "text,tag,tag.1"):
        path = write(f"{header}\none,a,b\ntwo,b,\n")
        assert validated(path, text="text", label="tag").labels == [["a", "b"], ["b"]]
        assert validated(path, text="text", label="1").labels == ["a", "b"]


def test_a_list_of_objects_is_read_whole_unless_a_position_is_given(read):
    records = [{"tags": [{"label": "a"}, {"label": "b"}]}, {"tags": [{"label": "b"}]}]
    assert read([*records, {"tags": []}], label="tags.label").labels == [["a", "b"], ["b"], []]
    assert read(records, "csv", label="tags.label").labels == [["a", "b"], ["b"]]
    assert read(records, label="tags.0.label").labels == ["a", "b"]
    with pytest.raises(UserError, match=r"--label tags\.label\b"):
        read(records)
    with pytest.raises(UserError, match=r"holds objects.*'tags\.label'"):
        read(records, label="tags")


def test_objects_that_repeat_a_label_are_votes(read):
    records = [{"votes": [{"for": one} for one in said]} for said in ("baa", "bb")]
    assert read(records, label="votes.for").labels == ["a", "b"]
