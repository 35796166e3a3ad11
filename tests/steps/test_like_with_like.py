"""The gate compares on rows that are new to both models, and holds what rows cannot settle."""

import random
import re
import string

import pytest

from support.toys import FILLER, messages, write_csv

pytestmark = pytest.mark.slow
RIDGE = {"train__recipe": "ridge", "data__label": "label"}

NOTICE = " ".join(f"clause{number}" for number in range(100))


def distinct_rows(count, seed):
    """With a few rare words each, as real texts have."""
    rng = random.Random(seed)

    def rare_words():
        return " ".join("".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(3))

    return [(f"{text} {rare_words()}", label) for text, label in messages(count, seed=seed)]


def compared_rows(result):
    return int(re.search(r"on ([\d,]+) rows", result.gate.reason)[1].replace(",", ""))


@pytest.mark.parametrize(
    "edited",
    [
        lambda text: f"{text} [via portal]",
        lambda text: (
            f"{text}\n\nSent from the customer portal. Please do not reply to this address."
        ),
        lambda text: text.rpartition(" ")[0],
        lambda text: f"{NOTICE}\n{text}",
    ],
    ids=["suffix", "footer", "cut", "long header"],
)
def test_a_row_whose_text_was_edited_is_not_new_to_the_champion(run, tmp_path, edited):
    old, new = distinct_rows(200, seed=0), distinct_rows(100, seed=1)
    first = run(write_csv(tmp_path / "rows.csv", old), **RIDGE)
    rows = [(edited(text), label) for text, label in old + new]
    second = run(write_csv(tmp_path / "rows.csv", rows), **RIDGE)
    assert 90 <= compared_rows(second) <= len(new) + first.rows["test"]


def test_an_edited_copy_beside_the_old_row_is_not_new_to_the_champion(run, tmp_path):
    old, new = distinct_rows(200, seed=0), distinct_rows(100, seed=1)
    first = run(write_csv(tmp_path / "rows.csv", old), **RIDGE)
    rows = old + [(f"{NOTICE}\n{text}", label) for text, label in old + new]
    second = run(write_csv(tmp_path / "rows.csv", rows), **RIDGE)
    assert 90 <= compared_rows(second) <= len(new) + 2 * first.rows["test"]


def numbered(path, rows):
    cells = [(f"T{number}", *row) for number, row in enumerate(rows)]
    return write_csv(path, cells, ["ticket", "text", "label"])


def rewritten(rows):
    others = distinct_rows(3 * len(rows), seed=2)
    by_label = {name: [row for row in others if row[1] == name] for _, name in rows}
    return [by_label[label].pop() for _, label in rows]


def test_a_row_that_was_rewritten_is_known_by_its_id(run, tmp_path):
    old, new, path = distinct_rows(200, seed=0), distinct_rows(100, seed=1), tmp_path / "rows.csv"
    first = run(numbered(path, old), data__id="ticket", **RIDGE)
    second = run(numbered(path, rewritten(old) + new), data__id="ticket", **RIDGE)
    assert 90 <= compared_rows(second) <= len(new) + first.rows["test"]


def test_ids_that_start_anew_in_each_export_hide_no_new_row(run, tmp_path):
    old, new, path = distinct_rows(200, seed=0), distinct_rows(200, seed=1), tmp_path / "rows.csv"
    run(numbered(path, old), data__id="ticket", **RIDGE)
    assert compared_rows(run(numbered(path, new), data__id="ticket", **RIDGE)) >= 190


def test_a_champion_that_scores_higher_than_ever_on_untraced_rows_is_doubted(run, tmp_path):
    rng, path = random.Random(0), tmp_path / "rows.csv"
    old = distinct_rows(200, seed=0)
    noisy = [
        (text, rng.choice(["ham", "spam"]) if n % 2 else label)
        for n, (text, label) in enumerate(old)
    ]
    assert run(write_csv(path, noisy), **RIDGE).model.champion
    strict = {"gate__on_inconclusive": "keep", "data__limit": 6, **RIDGE}
    result = run(write_csv(path, rewritten(old)), **strict)
    assert result.gate.verdict == "held"
    assert "its own rows, rewritten" in result.gate.reason


@pytest.mark.parametrize(
    "columns", [{"data__text": "resolution"}, {"data__join": ["text", "resolution"]}]
)
def test_a_change_of_input_columns_is_held(run, tmp_path, columns):
    rng = random.Random(0)
    rows = [
        (" ".join(rng.choices(FILLER, k=8)) if number % 3 == 0 else text, text, label)
        for number, (text, label) in enumerate(messages(200))
    ]
    path = write_csv(tmp_path / "rows.csv", rows, ["text", "resolution", "label"])
    assert run(path, data__text="text", **RIDGE).model.champion
    result = run(path, **columns, **RIDGE)
    assert (result.gate.verdict, result.gate.champion_version) == ("held", 1)
    assert "'resolution', where the champion reads 'text'" in result.gate.reason


def test_a_precision_that_can_no_longer_be_met_holds_the_version(run, tmp_path):
    rule = {"evaluate__threshold": "precision>=0.9", "data__positive_label": "spam", **RIDGE}
    rows = messages(150)
    assert run(write_csv(tmp_path / "rows.csv", rows), **rule).model.champion

    # Most texts that look like spam now are not.
    rows += [(text, "ham") for text, _ in messages(200, ["spam"], seed=2)]
    result = run(write_csv(tmp_path / "rows.csv", rows), **rule)
    assert (result.gate.verdict, result.gate.champion_version) == ("held", 1)
    assert "no threshold gives precision>=0.9" in result.gate.reason


def test_a_precision_that_can_no_longer_be_applied_holds_the_version(run, tmp_path):
    rule = {"evaluate__threshold": "precision>=0.9", **RIDGE}
    rows = messages(150)
    assert run(write_csv(tmp_path / "rows.csv", rows), **rule).model.champion
    rows += messages(100, ["news"], seed=1)
    for _ in ("a first run", "a cached run"):
        result = run(write_csv(tmp_path / "rows.csv", rows), **rule)
        assert (result.gate.verdict, result.gate.champion_version) == ("held", 1)
        assert "the threshold cannot be applied" in result.gate.reason
