"""Labels that are paths."""

import pytest

from finetide.data.labels.paths import are_paths
from finetide.errors import UserError
from support.remedies import offered
from support.tables import dataset_of, rows_of

PATHS = [
    ("card", "lost"),
    ("card", "Other"),
    ("loan", "late, twice"),
    ("loan", "Other"),
    ("tax", ""),
]
LABELS = ["card > lost", "card > Other", "loan > late, twice", "loan > Other", "tax"]
LEVELS = ["product", "issue"]


def tickets(paths=PATHS):
    return [
        {"text": f"ticket number {number}", "product": product, "issue": issue}
        for number, (product, issue) in enumerate(paths * 8)
    ]


def test_columns_make_paths_of_any_depth(saved):
    rows = tickets()
    rows[0] |= {"product": " Card", "issue": "stolen"}
    rows[4]["issue"] = "NULL"
    spec = dataset_of(saved(rows), levels=LEVELS).spec
    assert (spec.task, spec.levels) == ("multiclass", LEVELS)
    assert sorted(spec.labels) == sorted([*LABELS, "card > stolen"])


def test_codes_are_whole_though_a_frame_has_made_floats_of_them(saved):
    spec = dataset_of(saved(tickets([("1", "10.0"), ("2", "")])), levels=LEVELS).spec
    assert spec.labels == ["1 > 10", "2"]


def test_written_paths_are_the_same(saved):
    rows = [{"text": f"ticket number {n}", "label": label} for n, label in enumerate(LABELS * 8)]
    rows[4]["label"] = "tax > "
    spec = dataset_of(saved(rows)).spec
    assert (spec.labels, spec.levels) == (LABELS, ["level 1", "level 2"])

    rows[0]["label"] = "card >  > lost"
    with pytest.raises(UserError, match=r"line 2, column 'label': the path has a gap"):
        dataset_of(saved(rows))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["card > lost", "loan > late"], True),
        (["card", "card > lost"], True),
        (["Windows > 10", "Windows > 11", "Mac > Sonoma"], True),
        (["100 > 110", "100 > 120"], True),
        (["price > 100", "price <= 100"], False),
        (["age > 65", "income > $40k", "neither"], False),
        (["supply > demand", "supply < demand", "cost > price"], False),
        (["A > B", "B > A", "tie"], False),
        (["a->b", "a->c", "> 5 years"], False),
    ],
)
def test_a_comparison_is_no_path(labels, expected):
    assert are_paths(labels) is expected


def test_a_gap_is_a_bad_row_and_no_level_is_no_label(saved):
    rows = tickets([*PATHS, ("Other", "")])
    rows[1]["product"] = ""
    rows[4]["product"] = ""
    source = saved(rows)
    with pytest.raises(UserError, match=r"(?s)line 3.*has a gap.*line 6.*is missing"):
        dataset_of(source, levels=LEVELS)
    dataset = dataset_of(source, levels=LEVELS, unlabelled="skip", max_bad_rows=0.05)
    assert dataset.summary().set_aside == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "product"}, "both name the label"),
        ({"task": "multilabel"}, "one path of classes"),
        ({"columns": ["issue"]}, "given twice"),
        ({"levels": ["product", "isue"]}, "Did you mean 'issue'"),
    ],
)
def test_settings_that_do_not_fit_levels_are_refused(saved, settings, message):
    with pytest.raises(UserError, match=message):
        dataset_of(saved(tickets()), **{"levels": LEVELS} | settings)


def test_a_column_that_refines_another_has_two_readings(saved):
    source = saved(tickets([*PATHS, ("card", "stolen")]))
    with pytest.raises(UserError, match="--level product --level issue") as error:
        dataset_of(source, label="issue,product")
    [several] = offered(error)
    assert dataset_of(source, label="issue,product", **several).spec.task == "multilabel"

    unrelated = [(topic, mood) for topic in ("card", "loan") for mood in ("glad", "sad", "calm")]
    assert dataset_of(saved(tickets(unrelated)), label="product,issue").spec.task == "multilabel"


def test_a_machine_may_answer_with_a_path_or_its_end(saved):
    rows = [row | {"llm": ""} for row in tickets()]
    rows += [
        {"text": f"said {answer}", "llm": answer} for answer in ("Loan>other", "lost", "Other")
    ]
    found = rows_of(dataset_of(saved(rows), levels=LEVELS, machine_label="llm"))
    assert [row["label"] for row in found if row["by_machine"]] == ["loan > Other", "card > lost"]


def test_a_correction_gives_a_path_by_its_levels_or_as_it_is_typed(saved):
    rows = tickets()
    by_levels = [{"text": rows[0]["text"], "product": "tax", "issue": ""}]
    typed = [{"text": rows[1]["text"], "label": "Loan>late, twice"}]
    found = rows_of(dataset_of(saved(rows), levels=LEVELS, corrections=saved(by_levels, typed)))
    labels = {row["text"]: row["label"] for row in found}
    assert [labels[row["text"]] for row in rows[:2]] == ["tax", "loan > late, twice"]

    only_its_end = saved([{"text": rows[2]["text"], "label": "lost"}])
    with pytest.raises(UserError, match="a slip for 'card > lost'"):
        dataset_of(saved(rows), levels=LEVELS, corrections=only_its_end)
