import csv
from dataclasses import replace
from pathlib import Path

import openpyxl
import pytest

from finetide.data import review_format as c
from finetide.data.dataset import Dataset
from finetide.data.hashes import hash_row, ordered_hash
from finetide.errors import UserError
from finetide.labelling import review_file
from finetide.spec import SPLITS, Spec
from support.remedies import offered
from support.reviews import SPEC, filled, labels_of, row
from support.toys import messages, write_csv

AWKWARD = [
    "=SUM(1)",
    "@bank",
    "'=quoted",
    "-",
    "007",
    "two\r\nlines",
    "<r>x</r>",
    "bell\x07 é 日本",
]


@pytest.fixture
def export(tmp_path):
    return write_csv(tmp_path / "export.csv", messages(200))


@pytest.mark.parametrize("suffix", review_file.FORMATS)
def test_any_text_comes_back_as_the_same_row(suffix, validated, tmp_path):
    old = [f"{text} old" for text in AWKWARD] + ["long " * 8000]
    export = write_csv(tmp_path / "export.csv", messages(100) + [(text, "ham") for text in old])
    answers = [(row(text, c.SUSPECT, "ham"), "Spam ") for text in old]
    answers += [(row(text, c.UNDECIDED), "=new") for text in AWKWARD]
    answers += [(row("left blank", c.UNDECIDED), "")]
    found = validated(export, corrections=filled(tmp_path / f"review{suffix}", answers))
    labels = {hash_row([text]): label for text, label in labels_of(found).items()}
    assert [labels[hash_row([text])] for text in old] == ["spam"] * len(old)
    assert [labels[hash_row([text])] for text in AWKWARD] == ["=new"] * len(AWKWARD)
    assert found.summary.rows_read == 100 + len(old) + len(AWKWARD)
    assert found.summary.task == "multiclass" and "'=new' (8 rows)" in found.warnings


def test_the_workbook_is_made_for_a_person(tmp_path):
    rows = [row("=SUM(1)", c.SUSPECT, "ham"), row("any", c.AT_RANDOM)]
    review_file.write(rows, SPEC, "toy@1", tmp_path / "r.xlsx")
    book = openpyxl.load_workbook(tmp_path / "r.xlsx")
    sheet, [drop_down] = book.active, book.active.data_validations.dataValidation
    assert (sheet["A2"].value, sheet["A2"].data_type) == ("=SUM(1)", "s")
    assert sheet.freeze_panes == "A2" and sheet["A2"].alignment.wrap_text
    assert (str(drop_down.sqref), drop_down.errorStyle) == ("B2:B3", "warning")
    assert drop_down.showErrorMessage
    assert [cell.value for cell in book["classes"]["A"]] == SPEC.labels
    assert (sheet["D2"].value, sheet["D3"].value) == ("spam", None)


@pytest.mark.parametrize("edit", [{"B2": "ham"}, {"B1": "mine", "B2": "ham"}, {"K2": "ham"}])
def test_only_a_review_as_it_was_written_is_written_over(edit, export, tmp_path):
    path, rows = tmp_path / "r.xlsx", [row("a", c.UNDECIDED)]
    for _ in range(2):
        review_file.write(rows, SPEC, "toy@1", path)
    for taken in (typed(path, edit), export):
        with pytest.raises(UserError, match="not a review file exactly as it was written"):
            review_file.write(rows, SPEC, "toy@1", Path(taken))


def typed(path, cells):
    book = openpyxl.load_workbook(path)
    for place, value in cells.items():
        book.active[place] = value
    book.save(path)
    return str(path)


def edited(path, edit):
    """A filled CSV, after `edit` has had its way with the rows."""
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        header, *lines = csv.reader(file)
    return str(write_csv(Path(path), edit(lines), header))


@pytest.mark.parametrize("stays", [False, True])
def test_a_row_with_a_new_text_is_a_new_row(stays, validated, tmp_path):
    export = write_csv(tmp_path / "e.csv", [*messages(50), ("where is it", "ham")])
    review = filled(tmp_path / "r.csv", [(row("where is it", c.SUSPECT, "ham"), "")])
    edited(review, lambda lines: [*lines * stays, ["where is my prize", "spam", *lines[0][2:]]])
    found = validated(export, corrections=review)
    labels = labels_of(found)
    assert (labels["where is it"], labels["where is my prize"]) == ("ham", "spam")
    assert f"the answer is for that text: r.csv, line {2 + stays}" in found.warnings


@pytest.mark.parametrize("columns", [2, 5])
def test_answers_stay_with_their_texts_if_only_some_columns_are_sorted(
    columns, validated, tmp_path
):
    old, new = messages(60), messages(12, seed=1)
    answers = [(row(text, c.SUSPECT, label), "news") for text, label in old[:5]]
    answers += [(row(text, c.UNDECIDED), label) for text, label in new]
    review, export = filled(tmp_path / "r.csv", answers), write_csv(tmp_path / "e.csv", old)
    before = validated(export, corrections=review)
    edited(
        review,
        lambda rows: [a[:columns] + b[columns:] for a, b in zip(sorted(rows), rows, strict=True)],
    )
    after = validated(export, corrections=review)
    assert (labels_of(after), after.splits) == (labels_of(before), before.splits)


def test_texts_that_a_spreadsheet_changed_are_put_back_or_named(export, validated, tmp_path):
    changed = {"007": "7", "great 😀 thanks": "great ?? thanks", "long " * 8000: "long " * 6400}
    answers = [(row(text, c.UNDECIDED), "spam") for text in changed]
    review = filled(tmp_path / "r.csv", answers)
    edited(review, lambda lines: [[changed[text], *rest] for text, *rest in lines])
    texts = set(validated(export, corrections=review).texts)
    assert texts >= changed.keys() and not texts & set(changed.values())

    edited(review, lambda lines: [[*line[:-1], line[-1][:17]] for line in lines])  # as in 0.2.0
    with pytest.raises(UserError, match=r"r\.csv, line 2: a spreadsheet seems to have changed"):
        validated(export, corrections=review)


@pytest.fixture
def unanswered(tmp_path):
    rows = [replace(row(text, c.UNDECIDED), context={"day": "Monday"}) for text in "abcde"]
    review_file.write(rows, SPEC, "toy@1", path := tmp_path / "reviews/r.xlsx")
    return path


@pytest.mark.parametrize(
    ("cells", "column"),
    [
        ({"D4": "ham"}, "suggestion"),
        ({"C4": "Spam"}, "present label"),
        ({"J1": "mine", "J4": "ham"}, "mine"),
    ],
)
def test_a_label_that_was_typed_elsewhere_stops(export, validated, unanswered, cells, column):
    with pytest.raises(UserError, match=f"row 4: what was typed under '{column}' would not be"):
        validated(export, corrections=typed(unanswered, cells))


def test_notes_in_a_review_are_no_fault(export, validated, unanswered):
    typed(unanswered, {"J1": "notes", "B2": "ham", "J2": "spam", "J3": "not sure", "F4": "Friday"})
    found = validated(export, corrections=str(unanswered))
    assert labels_of(found)["a"] == "ham"
    assert "no answer: r.xlsx [review], row 3, r.xlsx [review], row 4." in found.warnings


def test_a_sheet_or_file_of_corrections_that_cannot_be_used_stops(export, validated, unanswered):
    book = openpyxl.load_workbook(unanswered)
    more = book.create_sheet("more")
    for cells in (["message", "kind"], ["hello there", "ham"]):
        more.append(cells)
    book.save(unanswered)
    for name in ("mine.numbers", "README.md"):
        unanswered.with_name(name).write_text("answers")
    settings = {"corrections": str(unanswered.parent)}
    for cause in (r"holds mine\.numbers", r"\[more\] is given as data\.corrections"):
        with pytest.raises(UserError, match=cause) as error:
            validated(export, **settings)
        settings |= offered(error)[0]
    assert validated(export, **settings).summary.rows_read == 200


def test_several_labels_are_ticked(validated, tmp_path):
    spec = Spec("multilabel", ["text"], "labels", ["all", "ham", "spam"])
    rows = [row(text, c.UNDECIDED, suggested=["spam"]) for text in ("one", "two", "three")]
    review_file.write(rows, spec, "toy@1", path := tmp_path / "r.xlsx")
    header = [cell.value for cell in openpyxl.load_workbook(path).active[1]]
    assert header[5:8] == ["is: spam", "is: all", "is: ham"]
    typed(path, {"F2": "x", "H2": "X", "G3": 1, "B3": "fresh"})
    rows = [(text, f"['{label}', 'all']") for text, label in messages(50)]
    export = write_csv(tmp_path / "m.csv", rows, ["text", "labels"])
    found = validated(export, corrections=str(path))
    assert [labels_of(found).get(t) for t in ("one", "two", "three")] == [
        ["ham", "spam"],
        ["all", "fresh"],
        None,
    ]
    with pytest.raises(UserError, match="row 4: what was typed under 'is: spam'"):
        validated(export, corrections=typed(path, {"F4": "perhaps"}))


@pytest.mark.parametrize("settings", [{}, {"time": "day"}, {"group": "day"}])
def test_hard_rows_are_trained_on_and_random_ones_held_out(settings, validated, tmp_path):
    new = [text for text, _ in messages(80, seed=1)]
    answers = [(row(text, c.UNDECIDED), "ham") for text in new[:40]]
    answers += [(row(text, c.AT_RANDOM), "ham") for text in new[40:]]
    review = filled(tmp_path / "review.csv", answers)
    for week in ([], [(text, "") for text in new]):  # next week's export has them, unlabelled
        rows = [(*one, day) for day, one in enumerate(messages(200) + week)]
        export = write_csv(tmp_path / "export.csv", rows, ["text", "label", "day"])
        splits = validated(export, corrections=review, **settings).splits
        assert {splits[text] for text in new[:40]} == {"train"}
        assert {splits[text] for text in new[40:]} == {"validation", "test"}


def test_a_correction_keeps_its_rows_split_and_flattery_is_told(export, validated, tmp_path):
    before = validated(export)
    hams = [text for text, label in labels_of(before).items() if label == "ham"]
    test, train = (next(t for t in hams if before.splits[t] == s) for s in ("test", "train"))
    answers = [(row(text, c.SUSPECT, "ham"), "spam") for text in (test, train)]
    after = validated(export, corrections=filled(tmp_path / "r.csv", answers))
    assert after.splits == before.splits
    assert labels_of(after) == labels_of(before) | {test: "spam", train: "spam"}
    assert "In 1 test row, the label was corrected to a model's suggestion" in after.warnings


def test_conflicts_are_reported(validated, tmp_path):
    export = write_csv(tmp_path / "e.csv", [*messages(50), ("a a", "news"), ("b b", "hma")])
    first = [(row(text, c.SUSPECT, "ham"), "spam") for text in ("a a", "b b", "deleted since")]
    filled(tmp_path / "reviews/week9.csv", first)
    filled(tmp_path / "reviews/week10.csv", [(row("b b", c.SUSPECT, "hma"), "ham")])
    found = validated(export, corrections=str(tmp_path / "reviews"))
    assert (labels_of(found)["a a"], labels_of(found)["b b"]) == ("spam", "ham")
    assert list(found.summary.labels) == ["ham", "spam"] and "deleted since" not in found.texts
    for words in (
        "the later one counts: week10.csv, line 2 and week9.csv, line 3.",
        "the correction counts: week9.csv, line 2.",
        "no longer has: week9.csv, line 4.",
    ):
        assert words in found.warnings


def test_an_answer_follows_a_later_merge(export, validated, tmp_path):
    review = filled(tmp_path / "r.csv", [(row("new one", c.UNDECIDED), "spam")])
    found = validated(export, corrections=review, label_map={"spam": "junk"})
    assert labels_of(found)["new one"] == "junk" and len(found.summary.labels) == 2


def test_several_labels_values_and_pairs(validated, tmp_path):
    rows = [(text, f"['{label}', 'all']") for text, label in messages(50)]
    spec = Spec("multilabel", ["text"], "labels", ["all", "ham", "spam"])
    said = {"one": "spam; Ham", "two": c.NO_LABEL, "three": "all, fresh"}
    review = filled(tmp_path / "m.xlsx", [(row(t, c.UNDECIDED), a) for t, a in said.items()], spec)
    found = labels_of(
        validated(write_csv(tmp_path / "m.csv", rows, ["text", "labels"]), corrections=review)
    )
    assert [found[text] for text in said] == [["ham", "spam"], [], ["all", "fresh"]]

    rows = [(text, text[::-1], len(text) / 7) for text, _ in messages(50)]
    export = write_csv(tmp_path / "v.csv", rows, ["sentence1", "sentence2", "score"])
    spec = Spec("regression", ["sentence1", "sentence2"], "score", [])
    suspect = row(rows[0][0], c.SUSPECT, 1.0, 2.0, pair=rows[0][1])
    found = validated(export, corrections=filled(tmp_path / "v.xlsx", [(suspect, "-2,5")], spec))
    assert (found.records[0]["label"], found.summary.rows_read) == (-2.5, 50)
    with pytest.raises(UserError, match=r"w.xlsx \[review\], row 2: the answer 'high' is not a"):
        validated(export, corrections=filled(tmp_path / "w.xlsx", [(suspect, "high")], spec))


def test_other_files_as_corrections(export, validated, tmp_path):
    text = messages(200)[0][0]
    plain = write_csv(tmp_path / "mine.csv", [(text.upper(), "news"), ("brand new", "ham")])
    places = [str(plain), str(tmp_path / "not-yet.xlsx")]
    found = labels_of(validated(export, corrections=places, classes=["news"]))
    assert (found[text], found["brand new"]) == ("news", "ham")
    with pytest.raises(UserError, match="lacks the columns 'text' and 'your label'"):
        validated(export, corrections=str(write_csv(plain, [("a", "b")], ["body", "kind"])))
    review = Path(filled(tmp_path / "review.csv", [(row("one", c.UNDECIDED), "ham")]))
    review.write_text(review.read_text().replace("your label", "my label"))
    with pytest.raises(UserError, match="lacks the columns"):
        validated(export, corrections=str(review))


def test_a_review_file_among_the_exports_is_not_data(validated, tmp_path):
    write_csv(tmp_path / "data/export.csv", messages(20))
    answers = [(row(text, c.UNDECIDED), "ham") for text, _ in messages(90, seed=1)]
    review = filled(tmp_path / "data/review.csv", answers)
    with pytest.raises(UserError, match=r"review\.csv is a review file"):
        validated(tmp_path / "data")
    assert validated(tmp_path / "data", corrections=review).summary.rows_read == 110
    edited(review, lambda lines: [[text, "", *rest] for text, _, *rest in lines])
    assert validated(tmp_path / "data").summary.rows_read == 20


PAIRS = Spec("binary", ["premise", "hypothesis"], "label", ["no", "yes"])
DOG, ANIMAL = "a dog runs in the park", "some animal moves"


def pair_labels(found):
    pairs = [(one["sentence1"], one["sentence2"]) for one in found.records]
    return dict(zip(pairs, found.labels, strict=True))


def pair_export(tmp_path, *more):
    rows = [(text, text[::-1], "yes") for text, _ in messages(40)]
    return write_csv(tmp_path / "pairs.csv", [*rows, *more], [*PAIRS.text, "label"])


@pytest.mark.parametrize("hash_of", [hash_row, ordered_hash])
@pytest.mark.parametrize("edit", [str, lambda text: text[:-3]])
@pytest.mark.parametrize("pair", [(DOG, ANIMAL), (ANIMAL, DOG)])
def test_a_correction_leaves_the_reverse_pair_alone(hash_of, edit, pair, validated, tmp_path):
    export = pair_export(tmp_path, (DOG, ANIMAL, "no"), (ANIMAL, DOG, "no"))
    sent = replace(row(edit(pair[0]), c.SUSPECT, pair=edit(pair[1])), id=c.id_of(hash_of(pair)))
    before = validated(export)
    after = validated(export, corrections=filled(tmp_path / "r.csv", [(sent, "yes")], PAIRS))
    assert pair_labels(after) == pair_labels(before) | {pair: "yes"}
    assert after.ref.digest("rows") == before.ref.digest("rows")
    assert "different labels" not in after.warnings


def test_an_answer_for_the_reverse_of_a_pair_adds_a_row_in_its_split(validated, tmp_path):
    export = pair_export(tmp_path, (DOG, ANIMAL, "yes"))
    review = filled(tmp_path / "r.csv", [(row(ANIMAL, c.AT_RANDOM, pair=DOG), "no")], PAIRS)
    found = validated(export, corrections=review)
    assert (pair_labels(found)[DOG, ANIMAL], pair_labels(found)[ANIMAL, DOG]) == ("yes", "no")
    assert found.splits[DOG] == found.splits[ANIMAL] != "train"


def test_only_a_pair_has_an_order():
    assert ordered_hash([DOG]) == hash_row([DOG])
    hashes = {ordered_hash([DOG, ANIMAL]), ordered_hash([ANIMAL, DOG]), hash_row([DOG, ANIMAL])}
    assert len(hashes) == 3 and ordered_hash([DOG.upper(), ANIMAL]) in hashes


def context_of(found, limit=None):
    dataset = Dataset(found.ref, found.folder, SPEC, limit=limit)
    texts = [text for split in SPLITS for text in dataset.texts(split)[0]]
    return dict(zip(texts, dataset.context(*SPLITS).to_pylist(), strict=True))


def test_the_context_tells_which_rows_a_model_had_a_hand_in(validated, tmp_path):
    export = write_csv(tmp_path / "e.csv", [*messages(50), ("a a", "ham"), ("b b", "ham")])
    answers = [(row("a a", c.SUSPECT, "ham"), "spam"), (row("b b", c.SUSPECT, "ham"), "ham")]
    answers += [(row(reason, reason), "spam") for reason in (c.UNDECIDED, c.AT_RANDOM, "new kind")]
    context = context_of(validated(export, corrections=filled(tmp_path / "r.csv", answers)))
    assert {text for text in context if context[text]["picked"]} == {c.UNDECIDED, "new kind"}
    assert {text for text in context if context[text]["followed"]} == {"a a"}
    nothing = {"id": None, "group": None, "moment": None, "picked": False, "followed": False}
    nothing |= {"machine": None, "by_machine": False, "refused": False}
    assert context["b b"] == context_of(validated(export), limit=99)["a a"] == nothing


def test_the_context_has_each_rows_group_or_moment(validated, tmp_path):
    rows = [(f"text {n}", "ab"[n % 2], n, f"shop {n % 9}" if n else " ") for n in range(60)]
    export = write_csv(tmp_path / "e.csv", rows, ["text", "label", "day", "shop"])
    by_shop, by_day = (validated(export, **one) for one in ({"group": "shop"}, {"time": "day"}))
    groups = [context_of(by_shop)[text]["group"] for text, *_ in rows]
    assert groups == [None, *(hash_row([shop]) for *_, shop in rows[1:])]
    moments = {text: one["moment"] for text, one in context_of(by_day, limit=5).items()}
    assert moments == {f"text {n}": n for n in (*range(5), *range(48, 60))}
