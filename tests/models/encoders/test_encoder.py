import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer

from finetide.config.sections import ModelConfig
from finetide.errors import UserError
from finetide.models.encoders import catalog
from finetide.models.encoders.architecture import EncoderOptions
from finetide.models.encoders.base import declared_prefix
from finetide.models.encoders.encoder import LAST, LOWER, Encoder
from finetide.models.encoders.export import StatesAndVectors
from finetide.models.encoders.tokens import Translation, plain_tokenizer
from finetide.steps.context import Context
from finetide.steps.fetch_model import fetch_model
from support.toys import save_toy
from support.trainings import NoRegistry, as_sentence_encoder

IDS = [np.array([2, *range(5, 5 + length), 3]) for length in (0, 7, 3, 30)]


def encoder_for(folder, **options):
    context = Context(registry=NoRegistry())
    base = fetch_model(context, ModelConfig(checkpoint=str(folder)))
    return Encoder(
        context.store, base, EncoderOptions(base.pooling or "mean", False, False), **options
    )


def check_against_transformers(folder, pooling):
    vectors = encoder_for(folder).vectors(IDS)
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
    for ids, own in zip(IDS, vectors, strict=True):
        with torch.no_grad():
            output = model(torch.tensor(ids)[None], output_hidden_states=True)
        for place, [states] in ((LOWER, output.hidden_states[1]), (LAST, output.last_hidden_state)):
            expected = states.mean(0) if pooling == "mean" else states[0]
            assert own[place] == pytest.approx(expected.numpy(), abs=1e-4)


def test_the_vectors_are_those_of_transformers(toy):
    check_against_transformers(toy, "mean")


@pytest.mark.slow
def test_the_declared_pooling_is_used_and_half_precision_weights_are_read(tmp_path):
    plain = save_toy(tmp_path / "plain", "modernbert")
    transformers.AutoModel.from_pretrained(plain).bfloat16().save_pretrained(plain)
    check_against_transformers(as_sentence_encoder(plain, tmp_path / "base", "cls"), "first")


def test_torch_gives_the_graphs_vectors(toy):
    """That is the way on a GPU."""
    encoder = encoder_for(toy)
    module = StatesAndVectors(encoder.folder, encoder.options)
    by_torch = module.vectors(encoder.inputs(IDS, None), "cpu")
    assert by_torch == pytest.approx(encoder.vectors(IDS), abs=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_gives_the_graphs_vectors(toy, tmp_path, monkeypatch):
    on_gpu = encoder_for(toy, device="cuda").vectors(IDS)
    monkeypatch.setenv("FINETIDE_HOME", str(tmp_path / "other"))
    assert on_gpu == pytest.approx(encoder_for(toy).vectors(IDS), abs=1e-3)


def test_a_kill_costs_only_the_vectors_that_were_not_saved(toy, texts_read):
    def stop(done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        encoder_for(toy, save_seconds=0, rows_at_once=1).vectors(IDS, progress=stop)
    encoder_for(toy).vectors(IDS + IDS)
    assert len(texts_read) == len(IDS)


def test_another_machine_finds_the_vectors_in_a_remote_store(
    toy, tmp_path, monkeypatch, texts_read
):
    monkeypatch.setenv("FINETIDE_STORE", f"memory://{tmp_path.name}")
    first = encoder_for(toy).vectors(IDS)
    monkeypatch.setenv("FINETIDE_HOME", str(tmp_path / "other"))
    assert (encoder_for(toy).vectors(IDS) == first).all()
    assert len(texts_read) == len(IDS)


def test_damaged_vectors_are_computed_again(toy, home):
    before = encoder_for(toy).vectors(IDS)
    [file] = home.glob("store/vectors/*/*/vectors.npy")
    np.save(file, 0 * np.load(file))
    assert encoder_for(toy).vectors(IDS) == pytest.approx(before, abs=1e-5)


def test_a_decoder_is_refused_with_a_remedy(tmp_path):
    with pytest.raises(UserError, match=r"train\.recipe=adaptive"):
        encoder_for(save_toy(tmp_path / "gpt", "gpt2", head="AutoModel")).vectors(IDS)


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("intfloat/e5-small-v2", "query: "),
        ("intfloat/multilingual-e5-base", "query: "),
        ("intfloat/multilingual-e5-large-instruct", ""),
        ("someone/e5-small-sentiment", ""),
    ],
)
def test_e5_is_known_by_its_name(name, prefix, tmp_path):
    assert declared_prefix(tmp_path, name) == prefix


def test_e5s_companions_read_what_their_own_tokenizers_would_give(model_hub):
    context = Context(registry=NoRegistry())

    def tokenizer(checkpoint) -> Tokenizer:
        base = fetch_model(context, checkpoint.in_config(ModelConfig(init="random")))
        return plain_tokenizer(context.store.folder(base))

    first = tokenizer(catalog.E5)
    text = "My card wasn't accepted in Zürich, twice! 支付"
    assert first.encode(text).tokens[:4] == ["[CLS]", "query", ":", "my"]
    for companion in map(tokenizer, (catalog.MINILM, catalog.MPNET)):
        translated = Translation.between(first, companion)(np.array(first.encode(text).ids))
        assert translated.tolist() == companion.encode(text).ids
