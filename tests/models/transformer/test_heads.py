import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification

from finetide.models.transformer import heads
from finetide.models.transformer.forward import fastest
from finetide.models.transformer.heads import fit_head
from finetide.models.transformer.loading import load_model
from finetide.spec import Spec
from support.toys import messages, save_toy, toy_config, toy_tokenizer


@pytest.mark.parametrize(
    ("labels", "grow", "kept"),
    [
        (["ham", "spam"], False, {0: 1, 1: 0}),
        (["no", "yes"], False, {}),
        (["ham", "news", "spam"], False, {}),
        (["ham", "news", "spam"], True, {0: 1, 2: 0}),
    ],
)
def test_a_trained_head_is_matched_by_name_or_replaced(tmp_path, labels, grow, kept):
    save_toy(tmp_path, head="AutoModelForSequenceClassification", id2label={0: "SPAM", 1: "HAM"})
    model, missing = load_model(tmp_path, "classifier")
    before = model.classifier.weight.clone()
    fit_head(model, Spec("multiclass", ["text"], "label", labels), missing, grow)
    after = model.classifier.weight
    assert {
        new: old for new in range(len(labels)) for old in (0, 1) if after[new].equal(before[old])
    } == kept
    assert list(model.config.id2label.values()) == labels


def opened(family, by_mean):
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_config(toy_config(family))
    names = ["input_ids", "attention_mask"]
    encoder, _ = fastest(model, toy_tokenizer(model_input_names=names))
    rows = encoder.rows([text for text, _ in messages(64)])
    means = encoder.pooled(rows, [np.arange(64)], "mean")
    heads.init_pooler(encoder, rows, by_mean)
    return encoder, rows, means


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "modernbert"])
def test_each_familys_pooler_starts_centred_and_of_one_size(family):
    encoder, rows, _ = opened(family, by_mean=False)
    pooler = heads.pooler_of(encoder.model)
    with heads.inputs_to(pooler) as inputs:
        encoder.model.eval()(**rows.batch(np.arange(64)))
    outputs = pooler(inputs[0])
    assert outputs.mean(0).abs().max() < 1e-3
    assert outputs.square().mean().sqrt().item() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_stock_model_loads_the_pooling_layer_and_reads_the_mean(family, tmp_path):
    encoder, rows, means = opened(family, by_mean=True)
    encoder.model.save_pretrained(tmp_path)
    stock = AutoModelForSequenceClassification.from_pretrained(tmp_path)
    first = stock.base_model(**rows.batch(np.arange(64))).last_hidden_state[:, 0]
    expected = torch.nn.functional.layer_norm(means - means.mean(0), means.shape[1:])
    torch.testing.assert_close(first, expected, atol=0.06, rtol=0)
    heads.drop_mean_pooling(encoder.model)
    torch.testing.assert_close(encoder.pooled(rows, [np.arange(64)], "mean"), means)
