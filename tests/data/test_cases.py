"""Small files that trip other tools, and published data sets."""

import csv
import json
import re
from pathlib import Path

import pytest

from finetide.errors import UserError

CASES = Path(__file__).parent / "cases"


def column(path, name):
    with path.open(encoding="utf-8", newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


@pytest.mark.parametrize(
    ("name", "texts", "labels"),
    [
        ("null-words.csv", ["null", "NA", "nan", "fine"], ["None", "N/A", "None", "N/A"]),
        (
            "bare-quotes.tsv",
            ["plain start", '"Hi there she said', 'he said "no" twice', 'last one"'],
            ["a", "b", "a", "b"],
        ),
        (
            "messy-header.csv",
            ["good value", "broke fast", "works well", "arrived late"],
            ["pos", "neg", "pos", "neg"],
        ),
        ("excel-unicode.txt", ["発送が早い", "箱が壊れていた"], ["良い", "悪い"]),
        (
            "code-labels.csv",
            ["no fee", "lost card", "new pin", "old pin"],
            ["007", "7", "010", "007"],
        ),
        ("mixed-types.jsonl", ["one", "2024", "three"], ["1", "0", "1"]),
    ],
)
def test_awkward_files_are_read_as_they_were_meant(validated, name, texts, labels):
    result = validated(CASES / name)
    assert (result.texts, result.labels) == (texts, labels)


def test_merged_spellings_are_reported(validated):
    assert "merged: 'NEG' = 'neg', 'Pos' = 'pos'" in validated(CASES / "messy-header.csv").warnings


def test_german_excel_export_is_regression(validated):
    result = validated(CASES / "excel-german.csv", text=["Satz 1", "Satz 2"], label="Score")
    assert result.texts == ["Die Tür ist zu.", "Es kostet 5 €.", "Er kam; sie ging."]
    assert result.labels == [4.8, 0.2, 3.5]
    assert "semicolon-separated, cp1252" in result.summary.reading[0]


@pytest.mark.parametrize("name", ["blank-label.csv", "cut-short.jsonl", "extra-field.csv"])
def test_a_bad_row_stops_the_run_with_its_line(validated, name):
    with pytest.raises(UserError, match=f"{name}, line 3"):
        validated(CASES / name)


def test_bad_rows_can_be_set_aside(validated):
    result = validated(CASES / "blank-label.csv", max_bad_rows=0.5)
    assert (result.texts, result.labels) == (["first", "third", "fourth"], ["1", "0", "1"])
    assert (result.summary.rows_read, result.summary.set_aside) == (4, 1)


def test_unclear_columns_are_listed_with_the_flags_to_give(validated):
    with pytest.raises(UserError, match=r"(?s)title.*body.*topic.*priority.*--text \w+ --label"):
        validated(CASES / "unclear-columns.csv")


@pytest.mark.parametrize(
    ("source", "settings", "rows_read", "task", "classes"),
    [
        ("mrpc", {}, 4076 + 1725, "binary", 2),
        ("banking77", {}, 10003 + 3080, "multiclass", 77),
        ("stsb", {}, 5749 + 1500 + 1379, "regression", 0),
        ("goemotions", {"text": "0", "label": "1"}, 5426 + 5427, "multilabel", 28),
        ("cola", {"text": "3", "label": "1"}, 8551 + 527, "binary", 2),
        ("clinc150", {}, 15000 + 3000 + 4500 + 1200, "multiclass", 151),
        ("10kgnad/test.csv", {}, 1028, "multiclass", 9),
    ],
)
def test_published_sets_lose_no_row(
    validated, public_data, source, settings, rows_read, task, classes
):
    summary = validated(public_data / source, **settings).summary
    assert (summary.rows_read, summary.task, len(summary.labels)) == (rows_read, task, classes)
    assert summary.rows_read == sum(summary.rows.values()) + summary.set_aside


def test_the_sample_is_balanced_pairs_with_every_split(validated):
    summary = validated("sample").summary
    assert summary.labels == {"equivalent": 215, "not_equivalent": 215}
    assert summary.text == ["sentence1", "sentence2"]
    assert min(summary.rows.values()) > 30


EXPORTS = CASES / "exports"
CLASSES = ["billing", "login", "shipping"]


@pytest.mark.parametrize(
    ("name", "settings", "how", "task", "sizes", "set_aside"),
    [
        ("prodigy_binary.jsonl", {}, "Prodigy", "multiclass", 22, 23),
        ("argilla.jsonl", {}, "Argilla", "multiclass", 40, 5),
        ("ls_two_questions.json", {"label": "topic"}, "Label Studio", "multiclass", [15] * 3, 0),
        ("ls_cancelled.json", {}, "Label Studio", "multiclass", [15] * 3, 0),
        ("ls_min.json", {}, "Label Studio", "multilabel", [19] * 3, 0),
        ("doccano_hash.csv", {}, "comma", "multilabel", [19] * 3, 0),
        ("jira_labels.csv", {"text": "Summary", "label": "Labels"}, "Jira", "multilabel", 57, 0),
        ("fasttext.txt", {}, "fastText", "multiclass", [15] * 3, 0),
        ("per_class", {}, "a folder for each class", "multiclass", [3] * 3, 0),
        ("side_by_side", {}, "_labels.txt, named by mapping", "multiclass", [15] * 3, 0),
    ],
)
def test_exports_give_the_labels_that_people_gave(
    validated, name, settings, how, task, sizes, set_aside
):
    found = validated(EXPORTS / name, **settings)
    summary = found.summary
    assert (summary.task, list(summary.labels), summary.set_aside) == (task, CLASSES, set_aside)
    assert sizes in (list(summary.labels.values()), sum(summary.labels.values()))
    assert how in summary.reading[0]
    for text, label in zip(found.texts, found.labels, strict=True):
        if text.startswith(("I was charged", "The invoice", "Please refund")):
            assert "billing" in label


@pytest.mark.parametrize("name", ["numpy_hot.csv", "np2_list.csv"])
def test_vectors_that_numpy_printed_are_several_labels(validated, name):
    summary = validated(EXPORTS / name).summary
    assert (summary.task, summary.labels) == ("multilabel", dict.fromkeys("012", 19))


@pytest.mark.parametrize(
    ("name", "question"),
    [
        ("ls_two_questions.json", r"(?s)several questions.*urgency: 'low'.*topic: 'billing'"),
        ("ls_export.csv", r"(?s)likeliest label is 'sentiment'.*'Negative'.*--label sentiment"),
        ("one_half.csv", r"(?s)line 46.*'2\.5'.*data.task=regression"),
        ("jira_labels.csv", r"--text Summary --label Labels"),
    ],
)
def test_an_export_that_leaves_a_choice_stops_with_a_question(validated, name, question):
    with pytest.raises(UserError, match=question):
        validated(EXPORTS / name)


def test_minus_one_stops_and_can_be_set_aside(validated):
    with pytest.raises(UserError, match=r"""(?s)5 bad rows.*missing: '-1'.*\{"-1": null\}"""):
        validated(EXPORTS / "snli_minus1.jsonl")
    found = validated(EXPORTS / "snli_minus1.jsonl", label_map={-1: None})
    assert (list(found.summary.labels), found.summary.set_aside) == (["0", "1", "2"], 5)


@pytest.mark.parametrize(
    ("name", "held_out"),
    [
        ("clinc_shape.json", {"train": 33, "validation": 6, "test": 6}),
        ("train_eval", {"test": 12}),
        ("side_by_side", {"test": 12}),
    ],
)
def test_given_splits_are_kept(validated, name, held_out):
    assert held_out.items() <= validated(EXPORTS / name).summary.rows.items()


MORE = CASES / "more-exports"


@pytest.mark.parametrize(
    ("name", "settings", "each"),
    [
        ("survey_three_headers.csv", {"text": "Q1", "label": "Q2"}, 20),
        ("survey_three_headers.csv", {"text": "What went wrong?", "label": "Q2"}, 20),
        ("report_footer.csv", {"text": "Description", "label": "Type"}, 20),
        ("crowd_short_rows.csv", {}, 20),
        ("prodigy_three_people.jsonl", {}, 20),
        ("row_per_label.csv", {}, 25),
        ("row_per_label.csv", {"id": "id"}, 25),
        ("label_words_in_columns.csv", {"label": "tag1,tag2"}, 25),
        ("fasttext_commas.txt", {}, 25),
        ("prefixed_labels.csv", {}, 20),
        ("split_column.csv", {}, 20),
        ("chat.jsonl", {}, 20),
        ("nested_text.json", {}, 20),
        ("nlu.yml", {}, 20),
        ("intents", {}, 20),
    ],
)
def test_the_same_sixty_texts_come_from_every_source(validated, name, settings, each):
    found = validated(MORE / name, **settings)
    assert found.summary.labels == dict.fromkeys(["billing", "delivery", "repair"], each)
    assert sorted(found.texts) == sorted(column(MORE / "nan_labels.csv", "text"))
    assert (found.summary.agreement is not None) == name.startswith(("crowd", "prodigy"))


def test_columns_of_marks_are_suggested_and_may_have_any_name(validated):
    with pytest.raises(UserError, match="--label 'Bills, refunds' --label Delivery --label Rep"):
        validated(MORE / "one_or_blank.csv")
    found = validated(MORE / "one_or_blank.csv", label=["Bills, refunds", "Delivery", "Repairs"])
    assert list(found.summary.labels) == ["Bills, refunds", "Delivery", "Repairs"]
    assert found.labels.count([]) == 4
    assert validated(MORE / "one_or_blank.csv", label=found.summary.label).cached


def test_options_keep_their_own_commas(validated):
    labels = validated(MORE / "commas_in_options.csv").summary.labels
    assert labels == {"Bills, refunds and prices": 25, "Delivery": 25, "Repairs, parts": 25}
    assert len(validated(MORE / "commas_in_options.csv", label_separator=",").summary.labels) == 5


def test_an_empty_submission_is_a_row_without_labels(validated):
    found = validated(MORE / "ls_no_label_is_an_answer.json")
    assert (len(found.texts), found.labels.count([])) == (60, 12)


def test_nan_is_no_class(validated):
    with pytest.raises(UserError, match=r"(?s)line 2, .*missing: 'nan'.*data.unlabelled=skip"):
        validated(MORE / "nan_labels.csv")
    found = validated(MORE / "nan_labels.csv", unlabelled="skip")
    assert list(found.summary.labels) == ["billing", "delivery", "repair"]


CODES = CASES / "codes-and-rows"


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("codeframe_1_10.csv", "category"),
        ("padded_decimal_codes.csv", "category"),
        ("exponent_codes.csv", "label"),
        ("mixed_depth_codes.csv", "category"),
        ("dot_zero_codes.csv", "label"),
        ("thousands.csv", "label"),
        ("path_labels.csv", "category"),
    ],
)
def test_codes_are_classes_as_they_were_written(validated, name, label):
    assert validated(CODES / name).labels == column(CODES / name, label)


def test_tags_in_angle_brackets_are_several_labels(validated):
    labels = validated(CODES / "angle_tags.csv").summary.labels
    assert labels == {"auth": 23, "c#": 20, "payments": 21, "shipping": 20}


def test_tags_with_spaces_between_them_stop_until_that_is_the_separator(validated):
    path, names = CODES / "space_tags.csv", {"text": "Subject", "label": "Tags"}
    with pytest.raises(UserError, match=r"data.task=multiclass.*data.label_separator=space"):
        validated(path, **names)
    found = validated(path, **names, label_separator="space")
    assert found.labels == [sorted(cell.split()) for cell in column(path, "Tags")]


def test_decorated_labels_stop_with_a_map_that_gives_three_classes(validated):
    with pytest.raises(UserError, match="look alike") as error:
        validated(CODES / "decorated_labels.csv")
    label_map = json.loads(re.search(r"data.label_map=(\{.*\})", str(error.value))[1])
    found = validated(CODES / "decorated_labels.csv", label_map=label_map)
    assert found.summary.labels == dict.fromkeys(["billing", "delivery", "login"], 20)


def test_a_list_of_objects_gives_every_label(validated):
    path = CODES / "object_list_labels.json"
    tags = [one["tags"]["tags"] for one in json.loads(path.read_text())["conversations"]]
    found = validated(path, text="source.body", label="tags.tags.name")
    assert found.labels == [sorted(tag["name"] for tag in own) for own in tags]


def test_a_label_that_is_an_object_is_answered_with_its_fields(validated):
    path, text = CODES / "object_or_blank_label.json", "short_description"
    with pytest.raises(UserError, match=r"--label: 'assignment_group\.display_value'"):
        validated(path, text=text, label="assignment_group")
    found = validated(path, text=text, label="assignment_group.display_value", unlabelled="skip")
    assert list(found.summary.labels) == ["billing team", "delivery team", "login team"]


@pytest.mark.parametrize("name", ["Ticket No.", "Issue key", "ref"])
def test_an_id_may_have_another_name(validated, write, name):
    rows = "".join(f"T-{n},text number {n},{'ab'[n % 2]}\n" for n in range(40))
    path = write(f"{name},text,label\n{rows}T-2,text number 2,b\n")
    with pytest.raises(UserError, match=f"data.id={name}"):
        validated(path)


def test_a_long_header_is_no_rare_class(validated, write):
    rows = "".join(f"this is text number {n},{['pay', 'login'][n % 2]}\n" for n in range(40))
    found = validated(write(f"What could we do better?,Main theme of the answer\n{rows}"))
    assert list(found.summary.labels) == ["login", "pay"]
    with pytest.raises(UserError, match="may be a header or data"):
        validated(write(f"Tell us why you called,Theme\n{rows}this is an odd one,misc\n"))


def test_rows_that_were_appended_stop_until_they_are_called_corrections_or_labels(validated):
    path = CODES / "appended_corrections.csv"
    with pytest.raises(UserError, match=r"line 4.*line 202.*data.id=id.*data.task=multilabel"):
        validated(path)
    text = "Why is my fee for 1002 so high"
    for settings, label in (
        ({"id": "id"}, "login"),
        ({"task": "multilabel"}, ["billing", "login"]),
    ):
        found = validated(path, **settings)
        assert (len(found.texts), found.labels[found.texts.index(text)]) == (200, label)


def test_a_spreadsheets_error_value_is_no_text(validated):
    with pytest.raises(UserError, match=r"column 'text': a spreadsheet .*'#NAME\?'"):
        validated(CODES / "excel_error_texts.csv")
    texts = column(CODES / "excel_error_texts.csv", "text")
    found = validated(CODES / "excel_error_texts.csv", max_bad_rows=0.2)
    assert found.texts == [text for text in texts if not text.startswith("#")]
