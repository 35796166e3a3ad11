import random

import pytest
from safetensors.torch import load_file, save_file

from finetide.errors import UserError
from finetide.models.transformer.loading import clipped, load_model
from support.toys import VOCABULARY, save_toy, toy_tokenizer


@pytest.mark.parametrize("head", ["classifier", "masked language model", "encoder"])
def test_an_encoder_whose_weights_did_not_load_is_refused(tmp_path, head):
    path = save_toy(tmp_path) / "model.safetensors"
    load_model(tmp_path, head)
    save_file({f"module.{name}": value.clone() for name, value in load_file(path).items()}, path)
    with pytest.raises(UserError, match=r"lacks 37 of its encoder's 37 weights.*'module\."):
        load_model(tmp_path, head)


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_clipped_text_gives_the_same_tokens(side):
    rng = random.Random(0)
    tokenizer = toy_tokenizer(truncation_side=side)
    odd = [" " * 3000, "x" * 500, "\n"]
    texts = [" ".join(rng.choices([*VOCABULARY[5:], *odd], k=2000)) for _ in range(10)]
    short = clipped(tokenizer, texts, 16)
    assert all(len(part) < len(text) / 3 for part, text in zip(short, texts, strict=True))
    actual = tokenizer(short, truncation=True, max_length=16)
    expected = tokenizer(texts, truncation=True, max_length=16)
    assert actual["input_ids"] == expected["input_ids"]
