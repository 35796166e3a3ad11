import json

import pyarrow.parquet as pq
import pytest
import torch
import transformers

from support.toys import SMALL_BERT, write_csv

BERT = "google-bert/bert-base-uncased"
TEXTS = ["This is a sentence", "This is another sentence."]
IDS = [[101, 2023, 2003, 1037, 6251, 102, 0], [101, 2023, 2003, 2178, 6251, 1012, 102]]


@pytest.fixture
def two_lines(tmp_path):
    (tmp_path / "two.txt").write_text("\n".join(TEXTS))
    return tmp_path / "two.txt"


def test_scores_are_those_that_minicons_publishes(cli):
    keys, lost = "The keys to the cabinet {} on the table.", "The traveler lost the souvenir."
    scored = json.loads(
        cli("score", BERT, keys.format("are"), lost, keys.format("is"), "--json")[1]
    )
    scored += json.loads(cli("score", BERT, lost, "--within-word", "--json")[1])
    assert [row["score"] for row in scored] == pytest.approx(
        [-13.963, -18.015, -23.415, -32.780], abs=0.01
    )
    assert [token["token"] for token in scored[1]["tokens"]][4:7] == ["so", "##uven", "##ir"]
    assert sum(token["score"] for token in scored[1]["tokens"]) == pytest.approx(scored[1]["score"])


def test_an_over_long_text_is_refused_and_an_empty_one_scores_zero(cli, toy):
    status, _, message = cli("score", toy, "ba " * 200)
    assert status == 2 and "202 tokens" in message
    assert json.loads(cli("score", toy, "", "--json")[1]) == [{"score": 0, "tokens": []}]


def test_fill_mask_agrees_with_the_stock_pipeline(cli):
    text = "Paris is the [MASK] of France."
    stock = transformers.pipeline("fill-mask", SMALL_BERT)(text)
    ours = json.loads(cli("fill-mask", SMALL_BERT, text, "--json")[1])
    assert [(c["token"], c["score"]) for c in ours] == [
        (c["token_str"], pytest.approx(c["score"], abs=1e-4)) for c in stock
    ]
    assert "Write [MASK]" in cli("fill-mask", SMALL_BERT, "No gap.")[2]


def test_inspect_shows_ids_and_what_is_cut(cli, two_lines):
    found = json.loads(cli("inspect", two_lines, "--model", SMALL_BERT, "--json")[1])
    assert [example["input_ids"] for example in found["examples"]] == IDS
    assert (
        "[CLS] this is a sentence [SEP] [PAD]"
        in cli("inspect", two_lines, "--model", SMALL_BERT)[1]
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


def test_embeddings_are_the_stock_models_hidden_states(cli, two_lines, tmp_path):
    ids = torch.tensor(IDS)
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(BERT)(ids, ids > 0).last_hidden_state
    assert states.shape == (2, 7, 768)
    real = [states[0, :6], states[1]]
    expected = {
        "all": real,
        "first": [row[0] for row in real],
        "mean": [row.mean(0) for row in real],
    }
    for pooling, vectors in expected.items():
        cli(
            "embed",
            BERT,
            "--input",
            two_lines,
            "--output",
            tmp_path / "out.parquet",
            "--pooling",
            pooling,
        )
        written = pq.read_table(tmp_path / "out.parquet").to_pydict()
        assert written["text"] == TEXTS
        torch.testing.assert_close(
            list(map(torch.tensor, written["embedding"])), vectors, atol=1e-4, rtol=0
        )
