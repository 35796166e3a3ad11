import json

import pytest

from support.toys import SMALL_BERT, messages, pinned, write_csv
from support.trainings import always_blending

TEXTS = ["This is a sentence", "This is another sentence."]
IDS = [[101, 2023, 2003, 1037, 6251, 102, 0], [101, 2023, 2003, 2178, 6251, 1012, 102]]


@pytest.fixture
def two_lines(tmp_path):
    (tmp_path / "two.txt").write_text("\n".join(TEXTS))
    return tmp_path / "two.txt"


def test_inspect_shows_ids_and_what_is_cut(cli, two_lines, model_hub):
    found = json.loads(cli("inspect", two_lines, "--model", *pinned(SMALL_BERT), "--json")[1])
    assert [example["input_ids"] for example in found["examples"]] == IDS
    assert (
        "[CLS] this is a sentence [SEP] [PAD]"
        in cli("inspect", two_lines, "--model", *pinned(SMALL_BERT))[1]
    )


def test_only_rows_over_the_limit_count_as_cut(cli, toy, tmp_path):
    path = write_csv(
        tmp_path / "rows.csv", [("ba " * words, "ab"[words % 2]) for words in (5, 6, 7, 20)]
    )
    for padding in ("dynamic", "fixed"):
        settings = ["--set=tokenize.max_length=8", f"--set=tokenize.padding={padding}"]
        assert (
            json.loads(cli("inspect", path, "--model", toy, *settings, "--json")[1])[
                "truncated_share"
            ]
            == 0.5
        )


@pytest.mark.parametrize(("words", "max_length"), [(5, 64), (70, 128), (400, 130)])
def test_the_length_follows_the_texts_up_to_the_models_limit(cli, toy, tmp_path, words, max_length):
    rows = [("ba " * words + text, label) for text, label in messages(40)]
    shown = cli("inspect", write_csv(tmp_path / "rows.csv", rows), "--model", toy, "--json")[1]
    assert json.loads(shown)["max_length"] == max_length


def test_it_names_the_model_that_the_effort_would_train(cli, toy, inbox):
    shown = cli("inspect", inbox, "--model", toy, "--effort=quick")[1]
    assert shown.startswith(f"Model: {toy}, by the ridge recipe\n")


def test_inspect_names_the_model_that_a_run_trains(
    cli, registry, inbox, toy, toy_e5, toy_catalog, monkeypatch
):
    always_blending(monkeypatch, steps=1)
    shown = json.loads(cli("inspect", inbox, "--json")[1])
    result = json.loads(cli("run", inbox, "--json")[1])

    [trained] = [trial for trial in result["candidates"] if trial["chosen"]]
    assert (shown["model"][0], shown["recipe"]) == (trained["checkpoint"], trained["recipe"])
    assert shown["model"] == [str(toy_e5), str(toy)]
    assert result["steps"]["tokenize"] == "cached"  # so it showed the very tokens
