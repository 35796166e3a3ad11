"""Several answers for one text."""

import json

import pytest

from finetide.cli.data import validate
from finetide.errors import UserError
from support.remedies import offered

CROWD = [
    ("first text", "w1", "a", False),
    ("first text", "w2", "A ", False),
    ("first text", "w3", "b", False),
    ("second text", "w1", "b", False),
    ("second text", "w2", "b", False),
    ("second text", "w9", "spam", True),
    ("tied text", "w1", "a", False),
    ("tied text", "w2", "b", False),
]


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


@pytest.mark.parametrize(
    ("who", "status", "words", "settings"),
    [
        ("WorkerId", "AssignmentStatus", ("Approved", "Rejected"), {}),
        ("WorkerId", "Reject", ("", "off topic"), {}),
        ("ASSIGNMENT:worker_id", "ASSIGNMENT:status", ("APPROVED", "REJECTED"), {}),
        ("_worker_id", "_tainted", ("false", "true"), {}),
        ("Labeled by", "review", ("", "rejected"), {}),
        ("Labeled by", "rejected", ("Not selected", "Selected"), {}),
        ("who", "work status", ("submitted", "rejected"), {"annotator": "who"}),
    ],
)
def test_the_majority_counts_without_rejected_work(validated, write, who, status, words, settings):
    rows = [(*row, words[is_rejected]) for *row, is_rejected in CROWD]
    found = validated(write(table(f"text,{who},label,{status}", rows)), **settings)
    assert (found.texts, found.labels) == (["first text", "second text"], ["a", "b"])
    assert found.summary.agreement.value == pytest.approx((1 / 3 + 1 + 0) / 3)
    assert "1 row because the work was rejected" in found.warnings


def test_a_column_for_each_person_is_suggested_as_one_label(validated, write):
    rows = [(f"text number {n}", *"ab"[n % 2] * 3) for n in range(8)]
    with pytest.raises(UserError, match="--label rater_1 --label rater_2 --label rater_3"):
        validated(write(table("text,rater_1,rater_2,rater_3", rows)))


def test_a_tickets_own_status_rejects_nothing(validated, write):
    rows = [("one", "w1", "a", "open"), ("two", "w1", "b", "rejected")]
    assert validated(write(table("text,annotator,label,status", rows))).labels == ["a", "b"]


def test_each_person_may_have_a_file_and_their_last_answer_counts(validated, write):
    for number, (who, label) in enumerate(zip("xxyz", "abab", strict=True)):
        path = write(table("text,annotator,topic", [("some text", who, label)]), f"{number}.csv")
    assert validated(path.parent).labels == ["b"]


@pytest.mark.parametrize("header", ["rater1,rater2,rater3", "north,south,west"])
def test_a_column_for_each_person(validated, write, header):
    found = validated(write(f"text,{header}\none,a,a,b\ntwo,b,,b\n"), label=header)
    assert found.labels == ["a", "b"] and found.summary.agreement.texts == 2


def test_sets_of_labels_and_scores(validated, write):
    sets = [
        ("one", 1, "a|b"),
        ("one", 2, "a|c"),
        ("one", 3, "a"),
        ("two", 1, "b|c"),
        ("two", 2, "c|b"),
    ]
    assert validated(write(table("text,rater,labels", sets))).labels == [["a"], ["b", "c"]]
    scores = [("one", 1, 0.5), ("one", 2, 2), ("two", 1, 2), ("two", 2, 9), ("two", 3, 3)]
    assert validated(write(table("text,rater,score", scores))).labels == [1.25, 3]


def test_prodigy_sessions_are_people_only_if_they_were_asked_the_same(validated, write):
    def read(*said):
        records = [
            {"text": "one", "_input_hash": 1, "_session_id": who, "label": label, "answer": answer}
            for who, label, answer in said
        ]
        return validated(write("\n".join(map(json.dumps, records)), "a.jsonl")).labels

    assert read((1, "a", "accept"), (2, "b", "accept")) == [["a", "b"]]
    on_a = [(who, "a", "accept") for who in (1, 2, 3)]
    assert read(*on_a, (1, "b", "accept"), (2, "b", "reject"), (3, "b", "reject")) == ["a"]


ROWS = [(n, f"text {n}", "ab"[n % 2]) for n in range(30)]


@pytest.mark.parametrize("position", [1, 30])
def test_one_id_with_two_labels_stops_until_a_reading_is_chosen(validated, write, position):
    rows = [*ROWS[:position], (0, "text 0", "b"), *ROWS[position:]]
    path = write(table("ticket_id,text,label", rows))
    with pytest.raises(UserError, match=r"line 2.*data.id=ticket_id.*data.task=multilabel"):
        validated(path)
    for settings, label in (({"id": "ticket_id"}, "b"), ({"task": "multilabel"}, ["a", "b"])):
        found = validated(path, **settings)
        assert (len(found.texts), found.labels[found.texts.index("text 0")]) == (30, label)


def test_a_later_file_that_gives_an_id_another_label_stops(validated, write):
    write(table("id,text,label", ROWS), "week1.csv")
    folder = write(table("id,text,label", [(0, "text 0", "b")]), "week2.csv").parent
    with pytest.raises(UserError, match=r"week1.csv, line 2.*week2.csv, line 2.*data.id=id"):
        validated(folder)
    assert validated(folder, task="multilabel").labels[-1] == ["a", "b"]


@pytest.mark.parametrize("again", [(0, "text 0", "A"), (30, "text 0", "b")])
def test_another_spelling_or_another_id_is_no_correction(validated, write, again):
    found = validated(write(table("id,text,label", [*ROWS, again])))
    assert found.summary.task == "binary"


def test_validate_says_how_often_people_agree(write, capsys):
    path = write(table("text,worker,label", [row[:3] for row in CROWD[:5]]))
    validate(str(path))
    assert "Two people agree 67% of the time (" in capsys.readouterr().out
    validate(str(path), as_json=True)
    found = json.loads(capsys.readouterr().out)["agreement"]
    assert found["low"] < found["value"] < found["high"] and found["texts"] == 2


@pytest.mark.parametrize("status", ["status", "verdict of the bank"])
def test_the_offered_renamings_of_a_status_keep_the_other_renamings(validated, write, status):
    rows = [("one", "w1", "a", "approved"), ("two", "w1", "b", "rejected")]
    path = write(table(f"text,annotator,kind,{status}", rows))
    with pytest.raises(UserError, match="something was rejected") as error:
        validated(path, header=True, column_map={"kind": "label", status: "status"})

    about_work, about_text = offered(error)
    assert validated(path, header=True, **about_work).labels == ["a"]
    assert validated(path, header=True, **about_text).labels == ["a", "b"]
