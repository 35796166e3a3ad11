"""The small BERT on MRPC. benchmarks/quality.py measures the larger public sets."""

import json

import datasets
import pytest

from finetide.models.finetuning.batches import Batches
from finetide.models.finetuning.job import Settings
from finetide.models.transformer.loading import load_tokenizer
from finetide.models.transformer.rows import Rows
from finetide.store.arrow import read_table
from support.toys import SMALL_BERT, SMALL_BERT_SETTINGS, pinned


@pytest.mark.parametrize("padding", ["dynamic", "fixed"])
def test_mrpcs_arrow_caches_and_batches(cli, registry, mrpc, home, padding):
    found = json.loads(
        cli(
            "inspect",
            mrpc,
            "--model",
            *pinned(SMALL_BERT),
            "--set=train.recipe=classic",
            f"--set=tokenize.padding={padding}",
            "--json",
        )[1]
    )
    assert (found["real_tokens"], found["padding"]["fixed"]["tokens"]) == (195_290, 469_504)
    assert found["padding"]["dynamic"]["tokens"] == pytest.approx(280_000, rel=0.02)
    tokenized, selected = (next(home.glob(f"store/{step}/*/*/")) for step in ("tokenize", "select"))
    splits = datasets.load_from_disk(tokenized)
    assert splits.num_rows == {"train": 3668, "validation": 408, "test": 1725}
    first = splits["train"][0]
    assert first["sentence1"].startswith("Amrozi accused his brother") and (
        first["label"],
        first["idx"],
    ) == (1, 0)
    train = datasets.load_from_disk(selected)["train"]
    assert train.column_names == ["labels", "input_ids", "token_type_ids", "attention_mask"]
    assert train.features["labels"].names == ["not_equivalent", "equivalent"]
    assert train.format["type"] == "torch"
    batch = Batches(
        Rows(read_table(selected / "train"), load_tokenizer(selected / "tokenizer")), Settings()
    )[0]
    assert batch["input_ids"].shape == (
        16,
        128 if padding == "fixed" else batch["attention_mask"].sum(1).max(),
    )


@pytest.mark.slow
def test_mrpc_is_learned(run, mrpc):
    settings = SMALL_BERT_SETTINGS | {"train__learning_rate": 1e-4}
    test = run(mrpc, train__recipe="classic", **settings).metrics["test"]
    # Six other seeds gave an MCC of 0.294 and a loss of 0.586, with deviations of 0.013 and 0.005.
    # Answering the commoner class gives 0 and 0.638.
    assert test["mcc"] > 0.24 and test["loss"] < 0.61
