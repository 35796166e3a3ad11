"""Corrections fit the data as it is, and bring in no class that nobody meant."""

import json

import pytest

from finetide.data import review_format as c
from finetide.errors import UserError
from finetide.labelling import review_file
from support.remedies import offered
from support.reviews import filled, labels_of, row
from support.toys import messages, write_csv

ROWS = [(f"T-{n}", f"about {n}", text, label) for n, (text, label) in enumerate(messages(60))]
ID, SUBJECT, BODY, _ = next(one for one in ROWS if one[3] == "ham")


def export(tmp_path, header=("id", "subject", "body", "queue"), rows=ROWS):
    return write_csv(tmp_path / "export.csv", rows, header)


def corrections(tmp_path, header, *rows):
    return str(write_csv(tmp_path / "mine.csv", rows, header))


@pytest.mark.parametrize("new", ["Corrected queue", "new_label", "queue_new"])
def test_the_corrected_label_counts_and_not_the_old_one_beside_it(validated, tmp_path, new):
    mine = corrections(tmp_path, ("id", "queue", new), (ID, "ham", "spam"))
    after = validated(export(tmp_path), corrections=mine, text="body", label="queue")
    assert labels_of(after)[BODY] == "spam"


@pytest.mark.parametrize("body", ["body", "text"])
def test_corrections_may_have_the_joined_columns(validated, tmp_path, body):
    path = export(tmp_path, ("id", "subject", body, "queue"))
    settings = {"join": ["subject", body], "label": "queue"}
    given = [(BODY, SUBJECT, "spam"), ("<p>no subject</p>", "", "ham")]
    mine = corrections(tmp_path, (body, "subject", "queue"), *given)
    changed = {f"{SUBJECT}\n{BODY}": "spam", "no subject": "ham"}
    after = validated(path, corrections=mine, **settings)
    assert labels_of(after) == labels_of(validated(path, **settings)) | changed


@pytest.mark.parametrize(
    ("own", "header", "settings"),
    [
        ("id", ("id", "queue"), {"id": "id"}),
        ("id", ("ID", "label"), {}),
        ("Issue key", ("Issue key", "queue"), {}),
        ("ticket", ("id", "label"), {"id": "ticket"}),
        ("id", ("id", "Correct label"), {}),
    ],
)
def test_an_id_and_a_label_are_enough(validated, tmp_path, own, header, settings):
    path = export(tmp_path, (own, "subject", "body", "queue"))
    settings = settings | {"text": "body", "label": "queue"}
    before = validated(path, **settings)
    after = validated(path, corrections=corrections(tmp_path, header, (ID, "spam")), **settings)
    assert labels_of(after) == labels_of(before) | {BODY: "spam"}
    assert after.splits == before.splits


def test_an_id_names_its_latest_row_and_may_give_it_its_first_label(validated, write, tmp_path):
    write("id,text,label\n7,old words,ham\n8,other words,ham\n", "week1.csv")
    folder = write("id,text,label\n7,new words,\n", "week2.csv").parent
    mine = corrections(tmp_path, ("id", "label"), ("7.0", "spam"))
    found = validated(folder, id="id", corrections=mine, classes=["spam"])
    assert labels_of(found) == {"other words": "ham", "new words": "spam"}


@pytest.mark.parametrize(("row_id", "cause"), [("T-999", "no row"), (ID, "several texts")])
def test_an_id_that_names_no_one_row_stops(validated, tmp_path, row_id, cause):
    path = export(tmp_path, rows=[*ROWS, (ID, "", "another text", "ham")])
    mine = corrections(tmp_path, ("id", "queue"), (row_id, "spam"))
    with pytest.raises(UserError, match=rf"mine\.csv, line 2: {cause} .*'{row_id}'"):
        validated(path, text="body", label="queue", corrections=mine)


@pytest.fixture
def plain(tmp_path):
    return write_csv(tmp_path / "export.csv", messages(60))


@pytest.mark.parametrize("name", ["refunds", "spma", "**spam**"])
def test_an_unknown_class_stops_with_both_readings(validated, plain, tmp_path, name):
    mine = corrections(tmp_path, ("text", "label"), ("fine", "Ham"), (BODY, name))
    with pytest.raises(UserError, match=r"mine\.csv, line 3: .* is none of the classes") as error:
        validated(plain, corrections=mine)
    mapping, declaring = offered(error)
    assert mapping == {"label_map": {name: "CLASS" if name == "refunds" else "spam"}}
    assert labels_of(validated(plain, corrections=mine, label_map={name: "spam"}))[BODY] == "spam"
    assert labels_of(validated(plain, corrections=mine, **declaring))[BODY] == name


def test_all_unknown_classes_are_named_at_once(validated, plain, tmp_path):
    mine = corrections(tmp_path, ("text", "label"), ("fine", "refunds"), (BODY, "parcels"))
    with pytest.raises(UserError, match=r"(?s)'refunds' is none.*The same goes for 'parcels'"):
        validated(plain, corrections=mine)


def test_an_unknown_label_among_several_stops(validated, tmp_path):
    rows = [(text, json.dumps([label, "all"])) for text, label in messages(60)]
    path = write_csv(tmp_path / "export.csv", rows, ("text", "labels"))
    with pytest.raises(UserError, match="'fresh' is none of the classes"):
        validated(path, corrections=corrections(tmp_path, ("text", "labels"), (BODY, "all;fresh")))


def test_a_correction_to_a_class_that_is_not_wanted_sets_its_row_aside(validated, plain, tmp_path):
    mine = corrections(tmp_path, ("text", "label"), (BODY, "junk"))
    found = validated(plain, corrections=mine, label_map={"junk": None})
    assert BODY not in found.texts and list(found.summary.labels) == ["ham", "spam"]


@pytest.mark.parametrize("suffix", review_file.FORMATS)
def test_a_review_may_bring_a_new_class_but_no_slip(validated, tmp_path, suffix):
    path = write_csv(tmp_path / "e.csv", [*messages(60), ("to the point", "relevant")])

    def review(name, *answers):
        rows = [(row(f"text {n}", c.UNDECIDED), answer) for n, answer in enumerate(answers)]
        return filled(tmp_path / f"{name}{suffix}", rows)

    found = validated(path, corrections=review("good", "refunds", "irrelevant", "Refunds"))
    assert (found.summary.labels["refunds"], found.summary.labels["irrelevant"]) == (2, 1)
    for slip, meant in {"spma": "spam", "refnuds": "refunds", "Spam.": "spam"}.items():
        with pytest.raises(UserError, match=f"(?s)'{slip}' is none.*a slip for '{meant}'"):
            validated(path, corrections=review(slip, slip, "refunds", "refunds"))


def from_page(tmp_path, text, label, by="ann"):
    notes = {c.REASON: c.UNDECIDED, c.BY: by, c.TIME: "2024-01-01", c.PRESENT: "", c.SUGGESTION: ""}
    path = tmp_path / "answers.jsonl"
    path.write_text(json.dumps({"text": text, "label": label} | notes) + "\n")
    return str(path)


def test_the_page_confirms_a_class_and_an_edit_of_its_file_does_not(validated, plain, tmp_path):
    found = validated(plain, corrections=from_page(tmp_path, BODY, "span"))
    assert labels_of(found)[BODY] == "span"
    with pytest.raises(UserError, match="'span' is none of the classes"):
        validated(plain, corrections=from_page(tmp_path, BODY, "span", by="the answers file"))


HTML = {
    "<div><p>Hello,&nbsp;</p><p>caf&eacute; is shut</p></div>": "Hello,\ncafé is shut",
    "<p>I typed:&lt;b&gt;x&lt;/b&gt;</p>": "I typed:<b>x</b>",
    f'<p style="{"color:red;" * 4000}">cut off in a review</p>': "cut off in a review",
}


@pytest.mark.parametrize("texts", [HTML.keys(), HTML.values()], ids=["as written", "visible"])
@pytest.mark.parametrize("suffix", review_file.FORMATS)
def test_a_review_of_html_meets_its_rows(validated, tmp_path, texts, suffix):
    path = write_csv(tmp_path / "e.csv", [*messages(60), *((html, "ham") for html in HTML)])
    answers = [(row(text, c.SUSPECT, "ham"), "spam") for text in texts]
    answers.append((row("<p>a new row</p>", c.UNDECIDED), "ham"))
    found = validated(path, corrections=filled(tmp_path / f"r{suffix}", answers))
    changed = dict.fromkeys(HTML.values(), "spam") | {"a new row": "ham"}
    assert labels_of(found) == dict(messages(60)) | changed


def test_the_pages_answer_about_joined_html_meets_its_row(validated, tmp_path):
    path = export(tmp_path, rows=[*ROWS, ("T-99", "Q&amp;A <urgent>", "<p>call me</p>", "ham")])
    answers = from_page(tmp_path, "Q&amp;A <urgent>\n<p>call me</p>", "spam")
    found = validated(path, join=["subject", "body"], label="queue", corrections=answers)
    assert labels_of(found)["Q&amp;A <urgent>\ncall me"] == "spam"
    assert found.summary.rows_read == 61


def test_the_pages_answers_among_other_columns_are_not_left_out(validated, tmp_path):
    from_page(export(tmp_path / "in").parent, BODY, "spam")
    with pytest.raises(UserError, match=r"answers\.jsonl .* Give it as data\.corrections"):
        validated(tmp_path / "in", text="body", label="queue")
