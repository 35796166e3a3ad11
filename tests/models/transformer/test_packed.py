from types import SimpleNamespace

import pytest
import torch
import transformers

from finetide.models.finetuning.mlm.masking import MaskedLanguage
from finetide.models.finetuning.objectives import Supervised
from finetide.models.transformer import attention, forward, packed
from finetide.models.transformer.attention import Dropout, GroupLayout
from finetide.models.transformer.forward import Transformer, fastest
from finetide.models.transformer.heads import PROBLEM_TYPES
from finetide.models.transformer.rows import pad
from support.toys import VOCABULARY, save_toy, toy_config, toy_tokenizer

LENGTHS = (9, 4, 13, 4, 2, 9)


def example(task):
    torch.manual_seed(1)
    ids = pad([torch.randint(5, len(VOCABULARY), (length,)) for length in LENGTHS], 0)
    labels = {
        "binary": torch.randint(2, (6,)),
        "multiclass": torch.randint(3, (6,)),
        "multilabel": torch.randint(2, (6, 3)).float(),
        "regression": torch.randn(6),
        "mlm": torch.where((torch.rand(ids.shape) < 0.3) & (ids > 0), ids, -100),
    }[task]
    return {
        "input_ids": ids,
        "token_type_ids": ids % 2,
        "attention_mask": (ids > 0).long(),
        "labels": labels,
    }


def build(family, task, **options):
    config = toy_config(family, initializer_range=0.2, **options)
    if task == "mlm":
        return transformers.AutoModelForMaskedLM.from_config(config).eval()
    config.num_labels = {"binary": 2, "regression": 1}.get(task, 3)
    config.problem_type = PROBLEM_TYPES[task]
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):  # they start at 0, where leaving one out would not show
            torch.nn.init.normal_(parameter, std=0.2)
    return model


def gradients(model, loss):
    return dict(
        zip(
            dict(model.named_parameters()),
            torch.autograd.grad(loss, model.parameters()),
            strict=True,
        )
    )


@pytest.mark.parametrize("kind", ["grouped", "fused"])
@pytest.mark.parametrize("task", [*PROBLEM_TYPES, "mlm"])
@pytest.mark.parametrize("family", packed.FAMILIES)
def test_loss_and_every_gradient_equal_the_stock_models(family, task, kind, monkeypatch):
    if kind == "fused":  # what a GPU runs
        encode = packed.encode
        monkeypatch.setattr(packed, "encode", lambda *inputs, fused: encode(*inputs, fused=True))
    model = build(family, task, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    forward, why_stock = fastest(model, toy_tokenizer())
    assert (forward.is_packed, why_stock) == (True, None)
    model.train()
    batch = example(task)
    objective = MaskedLanguage(None) if task == "mlm" else Supervised(task, None)
    actual = objective.summed_loss(forward, batch) / objective.count_targets(batch)
    expected = model(**batch).loss
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-6)
    torch.testing.assert_close(
        gradients(model, actual), gradients(model, expected), rtol=1e-3, atol=2e-5
    )


@pytest.mark.parametrize("family", ["distilbert", "modernbert"])
def test_other_families_use_the_stock_pass_but_only_the_masked_outputs(family):
    model = build(family, "mlm")
    batch = example("mlm")
    del batch["token_type_ids"]
    forward, why_stock = fastest(model, toy_tokenizer())
    assert not forward.is_packed and family in why_stock
    shapes = []
    model.get_output_embeddings().register_forward_hook(lambda *call: shapes.append(call[2].shape))
    targets = int((batch["labels"] != -100).sum())
    loss = MaskedLanguage(None).summed_loss(forward, batch) / targets
    assert shapes == [(targets, len(VOCABULARY))]
    torch.testing.assert_close(loss, model(**batch).loss)


def test_a_mismatch_falls_back_to_the_stock_pass():
    forward, why_stock = fastest(build("bert", "binary", is_decoder=True), toy_tokenizer())
    assert not forward.is_packed and "did not match" in why_stock


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_has_its_rate_keeps_the_mean_and_is_new_each_time(rate):
    torch.manual_seed(0)
    stock = torch.nn.Dropout(rate)
    ones = torch.ones(1001, 499)
    shared = Dropout()
    draws = [shared(ones, stock), shared(ones, stock), Dropout()(ones, stock)]
    dropped = [(draw == 0).float() for draw in draws]
    assert [mask.mean().item() for mask in dropped] == pytest.approx([rate] * 3, abs=0.003)
    assert draws[0].mean().item() == pytest.approx(1, abs=0.006)
    neighbours = dropped[0][:, 1:] * dropped[0][:, :-1]
    for both in (dropped[0] * dropped[1], dropped[0] * dropped[2], neighbours):
        assert both.mean().item() == pytest.approx(rate**2, abs=0.003)
    assert torch.equal(Dropout()(ones, stock.eval(), plus=ones), 2 * ones)


@pytest.mark.parametrize("setting", ["hidden_dropout_prob", "attention_probs_dropout_prob"])
def test_dropout_disturbs_the_packed_pass_as_much_as_the_stock_pass(setting):
    rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, setting: 0.2}
    model = build("bert", "binary", classifier_dropout=0.0, **rates).train()
    batch = {
        name: tensor[:1].repeat_interleave(1500, 0) for name, tensor in example("binary").items()
    }
    with torch.no_grad():
        actual, expected = (
            Transformer(model, toy_tokenizer(), is_packed).logits(batch).std(0)
            for is_packed in (True, False)
        )
    assert expected.min() > 0.01
    torch.testing.assert_close(actual, expected, rtol=0.1, atol=0)


def test_attentions_own_backward_pass_is_right_with_dropout_on():
    layout = GroupLayout([(2, 3), (1, 1), (1, 4)], heads=2)
    stock = SimpleNamespace(scaling=0.7, dropout=torch.nn.Dropout(0.4))

    def attend(*parts):
        torch.manual_seed(0)
        return attention.attend(layout, stock, Dropout(), *parts)

    parts = [torch.randn(11, 6, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    assert torch.autograd.gradcheck(attend, parts)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_for_apples_gpu_batches_have_few_widths_and_the_same_outputs(tmp_path, monkeypatch, family):
    save_toy(tmp_path, family, "AutoModelForSequenceClassification")
    transformer = forward.load_transformer(tmp_path, "classifier", "cpu")
    widths = set()
    rows = transformer.rows(["ba " * length for length in range(1, 127, 5)] + ["ba " * 500])
    batches = rows.by_length(2)
    expected = transformer.all_logits(rows, batches), transformer.pooled(rows, batches, "mean")
    monkeypatch.setattr(forward, "FEW_SHAPES", ("cpu",))
    transformer.model.get_input_embeddings().register_forward_hook(
        lambda _, given, __: widths.add(given[0].shape[1])
    )
    actual = transformer.all_logits(rows, batches), transformer.pooled(rows, batches, "mean")
    torch.testing.assert_close(actual, expected)
    assert widths - {transformer.limit} <= {16, 32, 64, 128}
