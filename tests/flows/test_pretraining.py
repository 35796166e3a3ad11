import json

import pytest

from support.toys import SMALL_BERT_SETTINGS, VOCABULARY, messages


@pytest.mark.slow
def test_plain_text_is_split_learned_and_usable_by_name(
    run, cli, toy, inbox, tmp_path, registry, home
):
    import numpy as np

    lines = [text for text, _ in messages(400)]
    (tmp_path / "notes.txt").write_text("\n".join([*lines, "ba " * 600 + "league"]))
    options = [
        "--model",
        toy,
        "--set=tokenize.max_length=32",
        "--set=pretrain.smoothing=0",
        "--json",
    ]
    status, output, notices = cli(
        "pretrain", tmp_path / "notes.txt", *options, "--set=train.learning_rate=3e-3"
    )
    result = json.loads(output)
    assert status == 0 and "1 rows split at 32 tokens" in notices
    assert np.load(next(home.rglob("counts.npy")))[VOCABULARY.index("league")] == 1
    assert (
        result["metrics"]["validation"]["perplexity"]
        < result["baseline"]["validation"]["perplexity"]
    )
    assert result["model"]["champion"]

    idle = json.loads(
        cli("pretrain", tmp_path / "notes.txt", *options, "--set=train.learning_rate=1e-6")[1]
    )
    assert idle["baseline"] == result["baseline"]  # the masks are fixed
    assert idle["gate"]["verdict"] == "worse" and "version 1's" in idle["gate"]["reason"]

    run(inbox, model__checkpoint="notes")
    assert registry.record(registry.get("toy")).base.checkpoint == "notes@1"


@pytest.mark.slow
def test_a_pretrain_section_chains_both_in_one_flow(run, inbox, toy, registry):
    settings = {"pretrain__train__learning_rate": 3e-3, "model__init": "random"}
    result = run(inbox, **settings)
    record, pretrained = (registry.record(registry.get(name)) for name in ("toy", "toy-mlm"))
    assert record.flow_run_id == pretrained.flow_run_id == result.flow_run_id
    assert (record.base.checkpoint, record.base.base.checkpoint) == (
        "toy-mlm@1",
        str(toy),
    )
    assert pretrained.data.rows["train"] == result.rows["train"]  # no held-out text
    assert set(run(inbox, **settings).steps.values()) == {"cached"}


@pytest.mark.slow
def test_banking77s_text_lowers_held_out_perplexity(run, prefect, public_data):
    from finetide.flows import pretrain_pipeline

    settings = {"train__epochs": 1, "train__learning_rate": None, "data__limit": 3000}
    result = run(public_data / "banking77", pretrain_pipeline, **SMALL_BERT_SETTINGS, **settings)
    assert (
        result.metrics["validation"]["perplexity"]
        < 0.8 * result.baseline["validation"]["perplexity"]
    )
