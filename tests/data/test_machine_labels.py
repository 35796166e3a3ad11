"""Machine labels teach, and people's measure."""

import pyarrow as pa
import pytest

from finetide.config.data import DataConfig
from finetide.data.labels.matching import ClassMatcher
from finetide.data.review_format import ANSWER, AT_RANDOM, REASON, SUSPECT
from finetide.errors import UserError
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.steps.validate import ANSWERS_FILE, unanswered
from finetide.store.arrow import write_table
from finetide.store.store import Step
from support.remedies import offered
from support.tables import dataset_of, rows_of, warnings_of

CLASSES = ["billing", "login", "log_out"]


def tickets(count=300, people=100):
    return [
        {
            "text": f"ticket number {number}",
            "label": CLASSES[number % 3] if number < people else "",
            "llm": CLASSES[number % 3],
        }
        for number in range(count)
    ]


def without(rows, column):
    return [{name: cell for name, cell in row.items() if name != column} for row in rows]


def by_text(dataset):
    return {row["text"]: row for row in rows_of(dataset)}


def stored_answers(**columns):
    def build(folder):
        write_table(pa.table(columns), folder / ANSWERS_FILE)

    return Context().store.run(Step("answers", 1, build, {}, columns))


@pytest.mark.parametrize(
    "answer",
    [
        "billing",
        " BILLING.\n",
        "**billing**",
        "Label: billing",
        '**Category:** "Billing"',
        "Label:\nbilling",
        "The category is billing.",
        '{"label": "billing", "why": "not login"}',
        '```json\n{"category": "billing"}\n```',
        '["billing"]',
        "<think>login?</think>billing",
        "'BILLING'\n\nIt is about an invoice, and not about login.",
        "billing - it mentions an invoice",
        "It mentions an invoice.\nFinal answer: billing",
    ],
)
def test_a_plain_answer_is_matched(answer):
    assert ClassMatcher(CLASSES)(answer) == "billing"


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "biling",
        "not billing",
        "Not: billing",
        "billing or login",
        "billing, login",
        "billing\nlogin",
        "billing (or login)",
        '["billing", "login"]',
        "billing\nAnswer: login",
        "I'm sorry, I cannot say if this is billing.",
        "billing. I am not sure, though",
    ],
)
def test_an_answer_that_is_not_plain_is_no_class(answer):
    assert ClassMatcher(CLASSES)(answer) is None


def test_answers_are_matched_to_numbers_paths_and_other_names():
    assert list(map(ClassMatcher(["1", "2", "12"]), ["Label: 2.0", "1.", "1, 2", "-1"])) == [
        "2",
        "1",
        None,
        None,
    ]
    path_of = ClassMatcher(["card > lost", "card > other", "loan > other", "loan"])
    assert list(map(path_of, ["Card>Lost", "lost", "other", "card", "loan - other"])) == [
        "card > lost",
        "card > lost",
        None,
        None,
        None,
    ]
    swapped = ClassMatcher(["a", "b"], {"a": "b", "b": "a", "c": None})
    assert list(map(swapped, ["a", "**b**", "c"])) == ["b", "a", None]
    assert ClassMatcher(["C", "C#"])("**C#**") == "C#"


def test_people_are_split_as_usual_and_the_machine_only_teaches(saved):
    rows = tickets()
    rows[0]["llm"] = "Label: login"
    rows[1]["llm"] = "I cannot help with that."
    rows[2]["llm"] = ""
    rows[200]["llm"] = rows[201]["llm"] = "refunds"
    rows[202]["llm"] = ""
    dataset = dataset_of(saved(rows), machine_label="llm")
    found = by_text(dataset)

    alone = by_text(dataset_of(saved(without(rows[:100], "llm"))))
    people = {text: row["split"] for text, row in found.items() if not row["by_machine"]}
    assert people == {text: row["split"] for text, row in alone.items()}
    assert {row["split"] for row in found.values() if row["by_machine"]} == {"train"}
    assert dataset.spec.labels == sorted(CLASSES)

    first = [found[row["text"]] for row in rows[:3]]
    assert [(row["label"], row["machine"], row["refused"]) for row in first] == [
        ("billing", "login", False),
        ("login", None, True),
        ("log_out", None, False),
    ]
    summary = dataset.summary()
    assert vars(summary.labellers) == {
        "people": 100,
        "machine_only": 197,
        "both": 98,
        "no_class": 3,
        "unknown_share": pytest.approx(2 / 298),  # 'refunds' may be a class, and a refusal is none
    }
    assert summary.set_aside == 3
    assert "3 machine answers with no plain class, such as 'refunds' (2)" in warnings_of(dataset)
    assert dataset.unlabelled()[0] == [[row["text"] for row in rows[200:203]]]

    named = dataset_of(saved(rows), machine_label="llm", classes=["refunds", "unused"])
    assert named.spec.labels == [*sorted(CLASSES), "refunds"]
    all_named = dataset_of(saved(rows), machine_label="llm", classes=CLASSES)
    assert all_named.summary().labellers.unknown_share == 0


@pytest.mark.parametrize("settings", [{}, {"id": "id"}])
@pytest.mark.parametrize("order", [1, -1])
def test_the_two_kinds_of_label_may_be_in_two_files(saved, settings, order):
    rows = [row | {"id": number} for number, row in enumerate(tickets())]
    tables = [without(rows[:100], "llm"), without(rows, "label")][::order]
    summary = dataset_of(saved(*tables), machine_label="llm", **settings).summary()
    assert vars(summary.labellers) == {
        "people": 100,
        "machine_only": 200,
        "both": 100,
        "no_class": 0,
        "unknown_share": 0,
    }


@pytest.mark.parametrize("has_column", [True, False])
def test_with_no_person_the_common_answers_are_the_classes(saved, has_column):
    rows = tickets(people=0)
    odd = ["Label: billing", "**login**", "Log out", "I cannot classify this.", "unknown"]
    for row, answer in zip(rows, [*odd * 6, "refunds"], strict=False):
        row["llm"] = answer
    dataset = dataset_of(saved(rows if has_column else without(rows, "label")), machine_label="llm")

    assert dataset.spec.labels == sorted(CLASSES)
    assert dataset.summary().labellers.no_class == 13
    assert len(dataset.table("test")) and dataset.by_machine("validation", "test").all()
    assert "agreement with the machine, and not accuracy" in warnings_of(dataset)


def test_answers_that_show_no_classes_stop(saved):
    rows = [{"text": f"ticket number {n}", "llm": f"It is about matter {n}"} for n in range(50)]
    with pytest.raises(UserError, match=r"do not show what the classes are.*data\.classes"):
        dataset_of(saved(rows), machine_label="llm")


def test_only_its_name_makes_a_column_peoples(saved):
    rows = [row | {"channel": ["web", "mail"][n % 2]} for n, row in enumerate(tickets(people=0))]
    assert dataset_of(saved(without(rows, "label")), machine_label="llm").spec.label is None

    source = saved([row | {"checked": row["llm"]} for row in without(rows, "label")])
    with pytest.raises(UserError, match="--label checked") as error:
        dataset_of(source, machine_label="llm")
    [nobody] = offered(error)
    assert dataset_of(source, machine_label="llm", **nobody).summary().labellers.people == 0
    with pytest.raises(UserError, match="no column 'cheked'"):
        dataset_of(source, machine_label="llm", label="cheked")


@pytest.mark.parametrize(
    ("labels", "reason"),
    [(["a;b", "a", "b"] * 9, "several labels"), ([n / 41 for n in range(40)], "a number")],
)
def test_only_single_classes_have_machine_labels(saved, labels, reason):
    rows = [{"text": f"ticket {n}", "label": label, "llm": "a"} for n, label in enumerate(labels)]
    with pytest.raises(UserError, match=f"here a row has {reason}"):
        dataset_of(saved(rows), machine_label="llm")


def test_a_machines_row_gives_no_held_out_text_group_or_time_away(saved):
    rows = [row | {"customer": n % 50, "day": n % 100} for n, row in enumerate(tickets())]
    for setting in ({"group": "customer"}, {"time": "day"}):
        found = rows_of(dataset_of(saved(rows), machine_label="llm", **setting))
        held_out = [row for row in found if row["split"] != "train"]
        taught = [row for row in found if row["by_machine"]]
        assert held_out and 100 < len(taught) < 200
        if "group" in setting:
            assert not {row["group"] for row in held_out} & {row["group"] for row in taught}
        else:
            assert len(held_out) == 20
            assert max(row["moment"] for row in taught) == min(row["moment"] for row in held_out)


def test_people_in_a_test_file_also_give_validation(saved):
    rows = tickets()
    checked = saved(without(rows[:100], "llm"))
    dataset = dataset_of(saved(without(rows, "label")), test=checked, machine_label="llm")
    assert dataset.summary().rows == {"train": 200, "validation": 50, "test": 50}
    assert dataset.summary().labellers.both == 100


@pytest.mark.parametrize("people", [3, 12])
def test_a_few_corrections_keep_the_classes_and_the_machines_answers(saved, people):
    rows = without(tickets(), "label")
    corrections = saved([{"text": row["text"], "label": "login"} for row in rows[:people]])
    dataset = dataset_of(saved(rows), machine_label="llm", corrections=corrections)

    row = by_text(dataset)[rows[0]["text"]]
    assert (row["label"], row["machine"], row["by_machine"]) == ("login", "billing", False)
    assert dataset.spec.labels == sorted(CLASSES)
    assert set(dataset.by_machine("validation", "test")) == {people < 10}
    assert len(dataset.table("validation"))


def test_what_is_left_to_ask_starts_with_peoples_rows_and_keeps_its_order(saved):
    def to_ask(rows):
        data = DataConfig(source=saved(rows), machine_label="llm", classes=["refunds"])
        return unanswered(Context(), download(Context(), data), data)

    rows = [row | {"llm": row["llm"] * (n % 2)} for n, row in enumerate(tickets())]
    asked = to_ask([*rows, rows[200], rows[200] | {"text": " "}])
    [texts] = asked.texts
    assert asked.classes == [*sorted(CLASSES), "refunds"]
    assert set(texts[:50]) == {row["text"] for row in rows[:100:2]}
    assert sorted(texts[50:]) == [row["text"] for row in rows[100::2]] != texts[50:]

    [fewer] = to_ask(rows[:200]).texts
    assert fewer == [text for text in texts if text in fewer]


def test_an_llms_answers_label_a_source_that_has_no_labels(saved):
    rows = tickets(60)
    source = saved([{"text": row["text"]} for row in rows[:50]])
    answers = stored_answers(
        sentence1=[row["text"].upper() for row in rows[5:]],
        answer=["no idea", *(row["llm"] for row in rows[6:])],
        picked=[number >= 55 for number in range(5, 60)],
    )
    dataset = dataset_of(source, classes=CLASSES, options={"answers": answers})
    found = {text.lower(): row for text, row in by_text(dataset).items()}

    assert {text: row["label"] for text, row in found.items()} == {
        row["text"]: row["llm"] for row in rows[6:]
    }
    added = [found[row["text"]] for row in rows[50:]]
    assert {row["split"] for row in added} == {"train"}
    assert [row["picked"] for row in added] == [False] * 5 + [True] * 5

    unasked = dataset_of(source, classes=CLASSES, options={"asks_llm": True})
    assert unasked.summary().set_aside == 50
    with pytest.raises(UserError, match=r"data\.classes"):
        dataset_of(source, options={"asks_llm": True})


def test_answers_in_other_words_than_the_labels_stop(saved):
    source = saved([row | {"llm": CLASSES.index(row["llm"])} for row in tickets()])
    with pytest.raises(UserError, match="No answer in 'llm' names a class"):
        dataset_of(source, machine_label="llm")
    dataset = dataset_of(source, machine_label="llm", label_map=dict(enumerate(CLASSES)))
    records = list(dataset.records())
    assert all(record["label"] == record["machine_label"] for record in records)
    assert sum(record["by_machine"] for record in records) == 200


def test_corrections_of_only_the_machines_mistakes_do_not_measure(saved):
    rows = tickets()
    mended = [{"text": row["text"], "label": "login"} for row in rows[102::3]]
    dataset = dataset_of(saved(rows), machine_label="llm", corrections=saved(mended))
    found = by_text(dataset)
    marks = {(found[row["text"]]["split"], found[row["text"]]["picked"]) for row in mended}
    assert marks == {("train", True)}
    assert "only of the machine's mistakes" in warnings_of(dataset)


def test_a_review_says_which_of_the_machines_rows_may_measure(saved):
    rows = tickets()
    asked = stored_answers(sentence1=["from the traffic"], answer=["billing"], picked=[True])
    reasons = {
        rows[200]["text"]: AT_RANDOM,
        rows[201]["text"]: SUSPECT,
        "from the traffic": SUSPECT,
    }
    review = [{"text": text, ANSWER: "login", REASON: why} for text, why in reasons.items()]
    options = {"answers": asked}
    dataset = dataset_of(
        saved(rows), machine_label="llm", corrections=saved(review), options=options
    )

    at_random, *suspects = map(by_text(dataset).get, reasons)
    assert at_random["split"] != "train" and not at_random["picked"]
    for row in suspects:
        assert (row["split"], row["picked"], row["by_machine"]) == ("train", True, False)
        assert (row["label"], row["machine"]) == ("login", "billing")


def test_peoples_labels_under_another_name_are_not_passed_over(saved):
    rows = tickets()
    renamed = [row | {"team": row["llm"]} for row in without(rows[200:], "label")]
    source = saved(rows[:200], renamed)
    with pytest.raises(UserError, match="'team' holds classes") as error:
        dataset_of(source, machine_label="llm")
    assert """{"team": "label"}""" in str(error.value)
    mapped = dataset_of(source, machine_label="llm", column_map={"team": "label"})
    assert mapped.summary().labellers.people == 200


def test_judging_a_model_counts_only_peoples_rows(saved):
    dataset = dataset_of(saved(tickets()), machine_label="llm", options={"whole": True})
    assert dataset.summary().rows == {"train": 0, "validation": 0, "test": 100}
