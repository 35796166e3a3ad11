import json

import pytest
import transformers

from support.toys import BERT, COMMITS, SMALL_BERT, pinned


def test_scores_are_those_that_minicons_publishes(cli, model_hub):
    keys = "The keys to the cabinet {} on the table."
    lost = "The traveler lost the souvenir."
    scored = json.loads(
        cli("score", *pinned(BERT), keys.format("are"), lost, keys.format("is"), "--json")[1]
    )
    scored += json.loads(cli("score", *pinned(BERT), lost, "--within-word", "--json")[1])
    assert [row["score"] for row in scored] == pytest.approx(
        [-13.963, -18.015, -23.415, -32.780], abs=0.01
    )
    assert [token["token"] for token in scored[1]["tokens"]][4:7] == ["so", "##uven", "##ir"]
    assert sum(token["score"] for token in scored[1]["tokens"]) == pytest.approx(scored[1]["score"])


def test_an_over_long_text_is_refused_and_an_empty_one_scores_zero(cli, toy):
    status, _, message = cli("score", toy, "ba " * 200)
    assert status == 2 and "202 tokens" in message
    assert json.loads(cli("score", toy, "", "--json")[1]) == [{"score": 0, "tokens": []}]


def test_fill_mask_agrees_with_the_stock_pipeline(cli, model_hub):
    text = "Paris is the [MASK] of France."
    stock = transformers.pipeline("fill-mask", SMALL_BERT, revision=COMMITS[SMALL_BERT])(text)
    ours = json.loads(cli("fill-mask", *pinned(SMALL_BERT), text, "--json")[1])
    assert [(c["token"], c["score"]) for c in ours] == [
        (c["token_str"], pytest.approx(c["score"], abs=1e-4)) for c in stock
    ]
    assert "Write [MASK]" in cli("fill-mask", *pinned(SMALL_BERT), "No gap.")[2]
