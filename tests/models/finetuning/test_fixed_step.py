"""The step that a GPU replays as a graph, on a CPU. The last tests need a GPU."""

import json
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from finetide.models.finetuning import graphs
from finetide.models.finetuning.fixed_step import FixedStep
from finetide.models.finetuning.learner import assemble
from finetide.models.finetuning.loop import train
from finetide.models.finetuning.mlm import masking
from finetide.models.finetuning.start import supervised
from finetide.models.transformer import fixed, heads
from finetide.models.transformer.hardware import choose_hardware
from finetide.store.arrow import read_table, write_table
from support.toys import save_toy, toy_job, toy_tokenizer

NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
TASKS = ["binary", "multilabel", "regression", "mlm"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def job_for(folder, task="binary", family="bert", dropout=False, **settings):
    base = save_toy(folder / "base", family, **{} if dropout else NO_DROPOUT)
    job = toy_job(folder, base, count=43, **{"device": "cpu"} | settings)  # the last batch is short
    for split in ("train", "validation"):
        table = pa.table(read_table(folder / split).to_pydict())
        labels = np.array(table["labels"])
        marks = list(np.eye(2, dtype=np.float32)[labels])
        values = labels * 2.5
        labels = {"multilabel": marks, "regression": values}.get(task, labels)
        write_table(table.set_column(3, "labels", pa.array(labels)), folder / split / "data.arrow")
    return replace(
        job, spec=replace(job.spec, task=task, labels=job.spec.labels * (task != "regression"))
    )


def start_of(job):
    return masking.start if job.spec.task == "mlm" else supervised(lambda *_: 0.0)


def learner_for(job):
    hardware = choose_hardware(job.settings.device, job.settings.precision)
    return assemble(job, toy_tokenizer(), start_of(job), hardware)


@pytest.fixture
def kernel(monkeypatch):
    """What the GPU's kernel does, faults included: NaN for a token outside its rows."""

    def forward(query, key, value, bounds, _, longest, __, rate, *flags):
        assert bounds.dtype == torch.int32
        parts = [torch.full_like(query[: int(bounds[0])], torch.nan)]
        for start, end in zip(bounds.tolist(), bounds.tolist()[1:], strict=False):
            assert 0 <= end - start <= longest
            row = (part[start:end].transpose(0, 1) for part in (query, key, value))
            parts.append(torch.nn.functional.scaled_dot_product_attention(*row).transpose(0, 1))
        return [torch.cat([*parts, torch.full_like(query[int(bounds[-1]) :], torch.nan)])]

    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", forward)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    ("family", "attention", "micro"),
    [
        ("bert", fixed.flash_attention, None),
        ("bert", fixed.padded_attention, 2),
        ("roberta", fixed.padded_attention, None),
        ("roberta", fixed.flash_attention, 2),
    ],
)
def test_loss_and_gradients_are_the_stock_models(tmp_path, kernel, task, family, attention, micro):
    learner, batches = learner_for(job_for(tmp_path, task, family, micro_batch_size=micro))
    learner.model.get_input_embeddings().sparse = False
    step = FixedStep(learner, 8, attention)
    objective = learner.objective
    for batch in (batches[0], batches[5]):
        loss = step.backward(step.pack(batch))
        labels = batch["labels"]
        if task == "regression":
            labels = (labels - objective.mean) / objective.spread
        expected = learner.model(**batch | {"labels": labels}).loss
        gradients = torch.autograd.grad(expected, learner.parameters)
        torch.testing.assert_close(loss, expected.detach())
        torch.testing.assert_close([p.grad for p in learner.parameters], list(gradients))


class Calls(TorchDispatchMode):
    """Every operator that is called, with all of its arguments but the tensors' values."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if "profiler" not in str(operator):
            self.seen.append(
                (operator, tree_map_only(torch.Tensor, lambda t: t.shape, (args, kwargs)))
            )
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("task", TASKS)
def test_a_step_makes_the_same_calls_whatever_its_batch_and_rate(tmp_path, task):
    settings = {"recipe": "adaptive", "class_weights": "balanced"} if task != "mlm" else {}
    learner, batches = learner_for(job_for(tmp_path, task, dropout=True, **settings))
    step = FixedStep(learner, 8, fixed.padded_attention)
    runs = []
    step.take_over_optimizer()
    learner.model.train()
    for number, rate in ((0, 1e-3), (5, 2e-3)):
        inputs = step.pack(batches[number])
        step.set_rate(rate)
        with Calls() as calls:
            step(inputs)
        runs.append(calls.seen)
    assert runs[0] == runs[1] and len(runs[0]) > 200
    reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    # Indexing has the second tag for the sake of masks, which it is not given here.
    assert {str(op) for op, _ in runs[0] if reads & set(op.tags)} <= {"aten.index.Tensor"}


def test_sizes_are_few_and_waste_little():
    sizes = {tokens: fixed.filled_size(tokens) for tokens in range(1, 16 * 512 + 1)}
    assert len(set(sizes.values())) == 32
    assert all(0 <= size - tokens < max(128, tokens / 8) for tokens, size in sizes.items())


@pytest.fixture
def recorded(monkeypatch):
    """Takes the graphs' path on a CPU, with plain calls for replays. Gives the shapes recorded."""
    shapes = []

    def record(self, work, inputs):
        shapes.append(inputs.shape)
        return work

    monkeypatch.setattr(
        graphs, "attentions_for", lambda _, s: [fixed.padded_attention] * s.cuda_graphs
    )
    monkeypatch.setattr(graphs.Recorder, "warm_up", lambda self, work, inputs: work(inputs))
    monkeypatch.setattr(graphs.Recorder, "record", record)
    return shapes


def losses_of(job, folder, **settings):
    train(replace(job, settings=replace(job.settings, **settings)), folder, start_of(job))
    summary = json.loads((folder / "training.json").read_text())
    return summary["stepping"], [loss for _, loss in summary["losses"]]


@pytest.mark.parametrize("settings", [{"recipe": "adaptive"}, {"precision": "fp16"}], ids=str)
def test_a_training_is_the_same_either_way(recorded, tmp_path, settings):
    job = job_for(tmp_path, epochs=2, **settings)
    eager = losses_of(job, tmp_path, cuda_graphs=False)
    assert eager[0] == "eager" and not recorded
    expected = pytest.approx(eager[1], abs=0.02 if "precision" in settings else 1e-4)
    assert losses_of(job, tmp_path) == ("graphs, padded attention", expected)


@pytest.mark.parametrize("fault", ["wrong", "cannot record", "out of memory later"])
def test_after_a_fault_it_goes_on_eagerly_unharmed(recorded, tmp_path, monkeypatch, caplog, fault):
    job = job_for(tmp_path, epochs=2, recipe="adaptive")
    expected = losses_of(job, tmp_path, cuda_graphs=False)[1]
    backward = FixedStep.backward
    calls = []

    def faulty(self, inputs):
        loss = backward(self, inputs)
        calls.append(loss)
        if fault == "wrong":  # in the encoder, which a zero output layer would hide
            self.learner.model.bert.encoder.layer[0].output.dense.weight.grad.mul_(3)
        elif fault == "cannot record" or len(calls) > 6:
            raise torch.OutOfMemoryError(fault)
        return loss

    monkeypatch.setattr(FixedStep, "backward", faulty)
    how, losses = losses_of(job, tmp_path)
    assert how.startswith("eager: a graph's gradient" if fault == "wrong" else f"eager: {fault}")
    assert losses == pytest.approx(expected, abs=1e-4) and "without CUDA graphs" in caplog.text


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_a_step_without_query_and_key_gradients_is_caught(request, tmp_path, monkeypatch, device):
    if device == "cpu":
        request.getfixturevalue("recorded")
    encode = fixed.encode

    def broken(encoder, tokens, picks, attend):
        return encode(encoder, tokens, picks, lambda q, k, *rest: attend(*cut(q, k), *rest))

    def cut(*parts):
        return (part.detach() for part in parts)

    job = job_for(tmp_path, device=device, precision="bf16")
    learner, batches = learner_for(job)
    assert graphs.Stepper(learner, job.settings, batches[0]).how.startswith("graphs")
    monkeypatch.setattr(fixed, "encode", broken)
    how = graphs.Stepper(learner_for(job)[0], job.settings, batches[0]).how
    assert re.fullmatch(r"eager: .*(query|key)\.\w+ is off from the eager one by 100%", how)


@needs_gpu
@pytest.mark.parametrize("fault", [lambda big: big.sum().item(), lambda big: 1 / 0])
@pytest.mark.parametrize("after", [1, 2])  # in the check's recording, and in a step's
def test_a_failed_capture_gives_its_memory_back(tmp_path, monkeypatch, fault, after):
    job = job_for(tmp_path, dropout=True, device="cuda")
    learner, batches = learner_for(job)
    backward = FixedStep.backward
    captures = []

    def faulty(self, inputs):
        if torch.cuda.is_current_stream_capturing():
            captures.append(inputs.shape)
            if len(captures) >= after:
                fault(torch.ones(2**28, device="cuda"))
        return backward(self, inputs)

    monkeypatch.setattr(FixedStep, "backward", faulty)
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    stepper = graphs.Stepper(learner, job.settings, batches[0])
    learner.model.train()
    assert stepper(batches[0], 1e-3).isfinite() and stepper.how.startswith("eager")
    assert torch.cuda.memory_reserved() - before < 2**28


def test_a_fault_after_unscaling_does_not_stop_the_eager_step(recorded, tmp_path, monkeypatch):
    clip = torch.nn.utils.clip_grad_norm_
    faults = [RuntimeError("cannot record")]

    def fails_once(*arguments):
        if faults:
            raise faults.pop()
        return clip(*arguments)

    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", fails_once)
    job = job_for(tmp_path, epochs=1, precision="fp16")
    assert losses_of(job, tmp_path)[0] == "eager: cannot record"


class Kept:
    """One checkpoint, that of a given step."""

    def __init__(self, folder, step):
        self.folder = folder
        self.step = step

    def save(self, step, write):
        if step == self.step:
            self.folder.mkdir()
            write(self.folder)

    def latest(self):
        return self.folder if self.folder.exists() else None


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_a_resumed_training_takes_the_same_steps(request, tmp_path, device):
    if device == "cpu":
        request.getfixturevalue("recorded")
    job = job_for(tmp_path, dropout=True, recipe="adaptive", device=device, checkpoint_seconds=0)
    checkpoints = Kept(tmp_path / "checkpoint", 6)
    summaries = []
    for _ in range(2):
        train(job, tmp_path, start_of(job), checkpoints)
        summaries.append(json.loads((tmp_path / "training.json").read_text()))
    unbroken, resumed = summaries
    assert resumed["resumed_from_step"] == 6 and resumed["stepping"].startswith("graphs")
    np.testing.assert_allclose(resumed["losses"], unbroken["losses"], atol=0.01 * (device != "cpu"))


def test_a_first_batch_that_does_not_fit_still_gets_graphs(recorded, tmp_path, monkeypatch):
    job = job_for(tmp_path)
    learner, batches = learner_for(job)
    losses = learner.objective.losses

    def within_memory(_, outputs, labels):
        if len(labels) > 4:
            raise torch.OutOfMemoryError
        return losses(outputs, labels)

    monkeypatch.setattr(type(learner.objective), "losses", within_memory)
    assert graphs.Stepper(learner, job.settings, batches[0]).how.startswith("graphs")


def test_the_check_leaves_no_trace_and_graphs_are_bounded(recorded, tmp_path, monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 4)
    job = job_for(tmp_path, recipe="adaptive")
    learner, batches = learner_for(job)
    stepper = graphs.Stepper(learner, job.settings, batches[0])
    assert not heads.output_layer(learner.model).weight.any()
    assert not any(t.any() for state in learner.optimizer.state.values() for t in state.values())
    for length in range(10, 120, 16):
        ids = torch.full((8, length), 7)
        stepper({"input_ids": ids, "attention_mask": ids // 7, "labels": ids[:, 0] % 2}, 1e-3)
    assert len(recorded) == 1 + 4 and stepper.how.startswith("graphs")


@needs_gpu
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("precision", ["bf16", "fp16", "fp32"])
@pytest.mark.parametrize("micro", [None, 3])
def test_graphs_learn_as_the_eager_step_does(tmp_path, task, precision, micro):
    job = job_for(tmp_path, task, device="cuda", precision=precision, micro_batch_size=micro)
    how, losses = losses_of(job, tmp_path, learning_rate=1e-3)
    eager = losses_of(job, tmp_path, learning_rate=1e-3, cuda_graphs=False)[1]
    assert how.startswith("graphs") and losses == pytest.approx(eager, abs=0.03)


@needs_gpu
def test_a_replays_dropout_follows_the_seed(tmp_path):
    job = job_for(tmp_path, dropout=True, device="cuda")
    learner, batches = learner_for(job)
    stepper = graphs.Stepper(learner, job.settings, batches[0])
    losses = []
    learner.model.train()
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        losses.append(float(stepper(batches[0], 0.0)))
    assert stepper.how.startswith("graphs") and losses[0] == losses[2] != losses[1]
