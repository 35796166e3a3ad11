"""A request costs in line with its size. What is counted is bytes and tokens, not seconds."""

import tracemalloc

import pytest
from tokenizers import Tokenizer

from finetide.inference import Predictor
from finetide.models import sessions
from finetide.models.transformer.forward import load_transformer
from support.toys import save_toy_classifier
from support.trainings import ridge_folder

TEXTS = {
    "one word": lambda size: "A" * size,
    "a word with apostrophes": lambda size: "Ba'" * (size // 3),
    "many words": lambda size: " ".join(f"{n:04}" for n in range(size // 5)),
}


def test_an_explanation_takes_memory_in_line_with_the_text(registry, tmp_path):
    predictor = Predictor(ridge_folder(tmp_path))
    predictor.predict("cash", explain=True)

    def peak(text):
        tracemalloc.start()
        try:
            [answer] = predictor.predict(f"cash prize {text}", explain=True)
            assert answer["words"]
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    for kind, text_of in TEXTS.items():
        assert peak(text_of(8000)) < 6 * peak(text_of(2000)), kind


@pytest.fixture(params=["onnx", "torch"])
def pieces_held(request, tmp_path, monkeypatch):
    """The most pieces of cut pairs that one call of a tokenizer gives back."""
    folder = save_toy_classifier(tmp_path / "model")
    calls = []
    if request.param == "onnx":
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.enable_truncation(130)

        def encode(texts):
            calls.extend(sessions.encoded(tokenizer, [texts, texts]))
    else:
        transformer = load_transformer(folder, "classifier", "cpu")
        tokenize = type(transformer.tokenizer).__call__

        def noted(*arguments, **options):
            encoded = tokenize(*arguments, **options)
            calls.append(encoded.encodings)
            return encoded

        def encode(texts):
            transformer.rows(texts, texts)

        monkeypatch.setattr(type(transformer.tokenizer), "__call__", noted)

    def pieces_held(texts):
        calls.clear()
        encode(texts)
        return max(sum(len(row.overflowing) for row in rows) for rows in calls)

    return pieces_held


def test_a_pair_is_tokenized_in_bounded_memory(pieces_held):
    def after_a_gap(size):
        return pieces_held([" " * size + "." * size])

    assert after_a_gap(8256) <= 2 * after_a_gap(2064)
    assert pieces_held(["ba " * 700] * 40) == pieces_held(["ba " * 700] * 10)
