import json
import signal
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from finetide.errors import UserError
from finetide.models.finetuning.learner import _rows_that_fit, assemble
from finetide.models.finetuning.loop import train
from finetide.models.finetuning.mlm import masking
from finetide.models.finetuning.recipes import schedule
from finetide.models.finetuning.start import supervised
from finetide.models.transformer.forward import Transformer
from finetide.models.transformer.hardware import choose_hardware
from finetide.store.arrow import read_table
from finetide.store.checkpoints import StoredCheckpoints
from finetide.store.store import Store
from support.toys import save_toy_classifier, toy_job, toy_tokenizer

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def likelihood(logits, labels):
    return float(torch.tensor(logits).log_softmax(1)[range(len(labels)), labels].mean())


def start_of(job, metric=likelihood):
    return masking.start if job.spec.task == "mlm" else supervised(metric)


def trained(job, folder, metric=likelihood, **options):
    train(job, folder, start_of(job, metric), **options)
    weights = {k: v.clone() for k, v in load_file(folder / "model/model.safetensors").items()}
    return weights, json.loads((folder / "training.json").read_text())


def gradient(job):
    learner, batches = assemble(job, toy_tokenizer(), start_of(job), choose_hardware("cpu"))
    learner.backward(batches[0])
    return learner, [parameter.grad for parameter in learner.parameters]


@pytest.mark.parametrize(
    ("task", "recipe"), [("binary", "adaptive"), ("binary", "classic"), ("mlm", "classic")]
)
@pytest.mark.parametrize("stop", [7, 10, 15], ids=["mid-epoch", "end of an epoch", "last step"])
def test_ctrl_c_saves_and_resuming_gives_identical_weights(toy, tmp_path, stop, task, recipe):
    job = toy_job(tmp_path, toy, device="cpu", recipe=recipe)
    job = replace(job, spec=replace(job.spec, task=task))
    unbroken, _ = trained(job, tmp_path / "unbroken")
    checkpoints = StoredCheckpoints(Store(), "key")
    with pytest.raises(KeyboardInterrupt):
        train(
            job,
            tmp_path,
            start_of(job),
            checkpoints,
            lambda p: p.step == stop and signal.raise_signal(signal.SIGINT),
        )
    resumed, summary = trained(job, tmp_path / "resumed", checkpoints=checkpoints)
    assert (summary["resumed_from_step"], summary["examples"]) == (stop, 120)
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


def test_the_best_epoch_is_kept_even_across_a_resume(toy, tmp_path):
    job = toy_job(tmp_path, toy, device="cpu", checkpoint_seconds=0)
    seen = []

    def first_is_best(logits, labels):
        seen.append(likelihood(logits, labels))
        return -len(seen)

    checkpoints = StoredCheckpoints(Store(), "key")
    best, summary = trained(job, tmp_path / "best", first_is_best, checkpoints=checkpoints)
    resumed, _ = trained(job, tmp_path / "resumed", checkpoints=checkpoints)
    assert summary["best_epoch"] == 1 and seen[0] != seen[2]
    torch.testing.assert_close(resumed, best, rtol=0, atol=0)
    frozen = replace(job.settings, epochs=1, learning_rate=1e-12)
    _, again = trained(
        replace(job, base=tmp_path / "best/model", settings=frozen), tmp_path / "again"
    )
    assert again["scores"] == [pytest.approx(seen[0], abs=1e-6)]
    last = replace(job, settings=replace(job.settings, keep="last"))
    assert trained(last, tmp_path / "last", first_is_best)[1]["best_epoch"] == 3


@pytest.mark.parametrize("task", ["binary", "mlm"])
def test_micro_batches_give_the_same_gradient(toy, tmp_path, task):
    job = toy_job(tmp_path, toy)
    job = replace(job, spec=replace(job.spec, task=task))
    in_parts = replace(job, settings=replace(job.settings, micro_batch_size=3))
    torch.testing.assert_close(gradient(in_parts)[1], gradient(job)[1])


@pytest.mark.parametrize("task", ["binary", "mlm"])
def test_the_kept_gradient_of_the_words_holds_only_the_last_batch(toy, tmp_path, task):
    job = toy_job(tmp_path, toy)
    job = replace(job, spec=replace(job.spec, task=task))
    learner, batches = assemble(job, toy_tokenizer(), start_of(job), choose_hardware("cpu"))
    for step in (0, 1):
        learner.backward(batches[step])
    table = learner.model.get_input_embeddings()
    table.sparse = False
    [expected] = torch.autograd.grad(learner.model(**batches[1]).loss, table.weight)
    torch.testing.assert_close(table.weight.grad, expected)


def test_running_out_of_memory_halves_the_micro_batch(toy, tmp_path, monkeypatch):
    job = toy_job(tmp_path, toy)
    logits = Transformer.logits
    room = 2
    _, expected = gradient(job)

    def scarce(self, batch):
        if torch.is_grad_enabled() and len(batch["input_ids"]) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return logits(self, batch)

    monkeypatch.setattr(Transformer, "logits", scarce)
    learner, actual = gradient(job)
    assert learner.micro_batch_size == 2
    torch.testing.assert_close(actual, expected)
    room = 0
    with pytest.raises(UserError, match="Even one row"):
        gradient(job)


def test_scoring_halves_a_batch_that_does_not_fit(toy, tmp_path, monkeypatch):
    job = toy_job(tmp_path, toy)
    logits = Transformer.logits
    learner, batches = assemble(job, toy_tokenizer(), start_of(job), choose_hardware("cpu"))
    rows = batches.rows
    expected = learner.transformer.all_logits(rows, rows.by_length(32))

    def scarce(self, batch):
        if len(batch["input_ids"]) > 3:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return logits(self, batch)

    monkeypatch.setattr(Transformer, "logits", scarce)
    torch.testing.assert_close(learner.transformer.all_logits(rows, rows.by_length(32)), expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rate": 1e30}, "Lower train.learning_rate"),
        ({"device": "cuda:99"}, "train.device is cuda:99"),
        ({"drop_last": True, "batch_size": 64}, "leaves no batch"),
    ],
)
def test_hopeless_settings_stop_with_advice(toy, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        train(toy_job(tmp_path, toy, **settings), tmp_path, supervised(likelihood))


@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("cpu", "bf16"),
        *(pytest.param("cuda", p, marks=needs_gpu) for p in ("bf16", "fp16", "fp32")),
    ],
)
def test_it_learns_in_mixed_precision(toy, tmp_path, device, precision):
    job = toy_job(tmp_path, toy, count=200, device=device, precision=precision)
    weights, summary = trained(job, tmp_path)
    assert (summary["precision"], summary["forward"]) == (precision, "packed")
    assert max(summary["scores"]) > -0.2
    assert {weight.dtype for weight in weights.values()} == {torch.float32}


def test_the_rate_rises_and_then_falls():
    assert [schedule(step, 6, 0.3) for step in range(6)] == [0.5, 1, 1, 0.75, 0.5, 0.25]
    assert schedule(0, 1, 0) == schedule(0, 1, 1) == 1


def test_long_batches_are_split_by_tokens_for_the_same_gradient(toy, tmp_path, monkeypatch):
    job = toy_job(tmp_path, toy, recipe="adaptive")
    sizes = []
    logits = Transformer.logits
    _, whole = gradient(job)
    monkeypatch.setattr("finetide.models.finetuning.learner.TOKENS_AT_ONCE", 30)
    monkeypatch.setattr(
        Transformer,
        "logits",
        lambda *given: sizes.append(len(given[1]["input_ids"])) or logits(*given),
    )
    torch.testing.assert_close(gradient(job)[1], whole)
    assert sizes[-3:] == [3, 3, 2]


@pytest.mark.parametrize(("length", "rows"), [(20, 32), (100, 20), (128, 16), (256, 4), (600, 1)])
def test_fewer_tokens_go_at_once_when_texts_are_long(length, rows):
    assert _rows_that_fit([length] * 32) == rows


@pytest.mark.parametrize(("lead", "epoch"), [(0.1, 3), (0.2, 1)])
def test_the_adaptive_recipe_keeps_an_early_epoch_only_for_a_clear_lead(toy, tmp_path, lead, epoch):
    scores = iter([0.7 + lead, 0.7, 0.7])  # on 11 rows, whose noise is 0.15
    job = toy_job(tmp_path, toy, recipe="adaptive")
    assert trained(job, tmp_path, lambda *_: next(scores))[1]["best_epoch"] == epoch


def test_the_classic_recipe_ends_where_trainer_does(tmp_path):
    import transformers as hf

    still = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    base = save_toy_classifier(tmp_path / "base", **still)
    job = toy_job(tmp_path, base, device="cpu", shuffle=False, warmup=0, keep="last")
    actual, _ = trained(job, tmp_path / "actual")
    arguments = hf.TrainingArguments(
        tmp_path / "expected",
        per_device_train_batch_size=8,
        learning_rate=5e-3,
        weight_decay=0.01,
        train_sampling_strategy="sequential",
        use_cpu=True,
        save_strategy="no",
        report_to="none",
    )
    model = hf.AutoModelForSequenceClassification.from_pretrained(base)
    rows = read_table(tmp_path / "train").to_pylist()
    hf.Trainer(model, arguments, hf.DataCollatorWithPadding(toy_tokenizer()), rows).train()
    # A key's bias has no true gradient, so Adam moves it by rounding errors alone.
    expected = {name: w for name, w in model.state_dict().items() if not name.endswith("key.bias")}
    torch.testing.assert_close(
        {name: actual[name] for name in expected}, expected, atol=1e-3, rtol=0
    )
