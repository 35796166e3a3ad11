import pyarrow.parquet as pq
import pytest
import torch
import transformers

from finetide.system.files import write_json
from support import hub as hub_support
from support.hub import REPO
from support.toys import BERT, COMMITS, pinned, save_toy

own_hub = hub_support.own_hub

TEXTS = ["This is a sentence", "This is another sentence."]
IDS = [[101, 2023, 2003, 1037, 6251, 102, 0], [101, 2023, 2003, 2178, 6251, 1012, 102]]


@pytest.fixture
def two_lines(tmp_path):
    (tmp_path / "two.txt").write_text("\n".join(TEXTS))
    return tmp_path / "two.txt"


def test_embeddings_are_the_stock_models_hidden_states(cli, two_lines, tmp_path, model_hub):
    ids = torch.tensor(IDS)
    with torch.no_grad():
        stock = transformers.AutoModel.from_pretrained(BERT, revision=COMMITS[BERT])
        states = stock(ids, ids > 0).last_hidden_state
    assert states.shape == (2, 7, 768)
    real = [states[0, :6], states[1]]
    expected = {
        "all": real,
        "first": [row[0] for row in real],
        "mean": [row.mean(0) for row in real],
    }
    for pooling, vectors in expected.items():
        cli(
            "embed",
            *pinned(BERT),
            "--input",
            two_lines,
            "--output",
            tmp_path / "out.parquet",
            "--pooling",
            pooling,
        )
        written = pq.read_table(tmp_path / "out.parquet").to_pydict()
        assert written["text"] == TEXTS
        torch.testing.assert_close(
            list(map(torch.tensor, written["embedding"])), vectors, atol=1e-4, rtol=0
        )


def sentence_encoder(folder, pooling):
    (save_toy(folder) / "1_Pooling").mkdir()
    write_json(folder / "1_Pooling/config.json", pooling)
    modules = [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]
    write_json(folder / "modules.json", modules)
    return folder


@pytest.fixture
def embed(cli, registry, two_lines, tmp_path):
    """Gives the vectors, or the error."""

    def embed(model, *arguments):
        output = tmp_path / "out.parquet"
        status, _, error = cli("embed", model, "--input", two_lines, "--output", output, *arguments)
        return error if status else pq.read_table(output)["embedding"].to_pylist()

    return embed


@pytest.mark.parametrize(
    ("declared", "pooling"),
    [
        ({"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}, "mean"),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "first"),
        ({"pooling_mode": "mean"}, "mean"),
    ],
)
def test_a_hub_model_is_pooled_as_it_declares(declared, pooling, own_hub, embed, tmp_path):
    own_hub.publish(sentence_encoder(tmp_path / "model", declared))
    vectors = {name: embed(REPO, "--pooling", name) for name in ("first", "mean")}
    assert vectors["first"] != vectors["mean"]
    assert embed(REPO) == vectors[pooling]
    own_hub.stop()
    assert embed(REPO) == vectors[pooling]


def test_a_pooling_that_cannot_be_followed_is_not_replaced_by_another(embed, toy, tmp_path):
    assert embed(toy) == embed(toy, "--pooling=first")
    folder = sentence_encoder(tmp_path / "model", {"pooling_mode_max_tokens": True})
    assert "pools its tokens by max_tokens" in embed(folder)
    (folder / "1_Pooling/config.json").unlink()
    assert "lacks its 1_Pooling/config.json" in embed(folder)
    assert len(embed(folder, "--pooling=mean")) == 2
