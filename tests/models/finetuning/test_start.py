from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.utils.class_weight import compute_sample_weight
from torch.nn.functional import cross_entropy

from finetide.models.finetuning.learner import assemble
from finetide.models.finetuning.loop import train
from finetide.models.finetuning.mlm import masking
from finetide.models.finetuning.recipes import suitable_epochs
from finetide.models.finetuning.start import supervised
from finetide.models.transformer.hardware import choose_hardware
from support.toys import save_toy, toy_job, toy_tokenizer


def start(job):
    return assemble(job, toy_tokenizer(), supervised(lambda *_: 0.0), choose_hardware("cpu"))


@pytest.mark.parametrize(
    ("rows", "tokens_a_row", "epochs"),
    [(100, 15, 20), (700, 15, 10), (9000, 15, 3), (800, 250, 5), (800, 500, 3)],
)
def test_few_rows_get_more_epochs_unless_they_are_long(rows, tokens_a_row, epochs):
    assert suitable_epochs(rows, rows * tokens_a_row, 16) == epochs


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "modernbert"])
def test_rates_fall_from_the_top_down(family, tmp_path):
    learner, _ = start(toy_job(tmp_path, save_toy(tmp_path / "base", family), recipe="adaptive"))
    factors = {p: g["factor"] for g in learner.optimizer.param_groups for p in g["params"]}
    in_order = [factors[p] for p in learner.model.parameters() if p in factors]
    assert in_order == sorted(in_order) and sorted(set(in_order)) == pytest.approx(
        [0.64, 0.8, 1, 10]
    )
    assert learner.model.get_input_embeddings().weight not in factors


def test_a_trained_head_for_the_same_classes_is_kept_and_one_for_others_is_not(toy, tmp_path):
    job = toy_job(tmp_path, toy, recipe="adaptive")
    train(job, tmp_path / "first", supervised(lambda *_: 0.0))
    again = replace(job, base=tmp_path / "first/model")
    saved, model = load_file(again.base / "model.safetensors"), start(again)[0].model
    torch.testing.assert_close(model.state_dict(), saved, rtol=0, atol=0)
    other = start(replace(again, spec=replace(job.spec, labels=["no", "yes"])))[0].model
    assert not other.classifier.weight.any() and other.config.num_hidden_layers == 3
    masked = replace(again, spec=replace(job.spec, task="mlm"))
    learner, _ = assemble(masked, toy_tokenizer(), masking.start, choose_hardware("cpu"))
    assert learner.model.config.num_hidden_layers == 2


def test_balanced_weights_are_scikit_learns(toy, tmp_path):
    learner, batches = start(toy_job(tmp_path, toy, count=9, class_weights="balanced"))
    batch = batches.rows.batch(np.arange(9))
    losses = cross_entropy(learner.transformer.logits(batch), batch["labels"], reduction="none")
    expected = losses.detach().numpy() @ compute_sample_weight("balanced", batch["labels"].numpy())
    actual = learner.objective.summed_loss(learner.transformer, batch).item()
    assert actual == pytest.approx(expected) and actual != pytest.approx(losses.sum().item())


@pytest.mark.parametrize(
    ("asked", "width", "has_bf16", "used"),
    [
        ("auto", 256, True, "bf16"),
        ("auto", 256, False, "fp32"),
        ("auto", 32, True, "fp32"),
        ("fp32", 256, True, "fp32"),
    ],
)
def test_a_cpu_takes_bf16_only_where_it_gains(tmp_path, monkeypatch, asked, width, has_bf16, used):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bf16)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    job = toy_job(tmp_path, save_toy(tmp_path / "base", hidden_size=width), precision=asked)
    learner, _ = assemble(
        job, toy_tokenizer(), supervised(lambda *_: 0.0), choose_hardware("cpu", asked)
    )
    assert learner.hardware.precision == used
