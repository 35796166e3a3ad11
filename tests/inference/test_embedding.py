import pyarrow.parquet as pq
import pytest
import torch
import transformers

BERT = "google-bert/bert-base-uncased"
TEXTS = ["This is a sentence", "This is another sentence."]
IDS = [[101, 2023, 2003, 1037, 6251, 102, 0], [101, 2023, 2003, 2178, 6251, 1012, 102]]


@pytest.fixture
def two_lines(tmp_path):
    (tmp_path / "two.txt").write_text("\n".join(TEXTS))
    return tmp_path / "two.txt"


def test_embeddings_are_the_stock_models_hidden_states(cli, two_lines, tmp_path):
    ids = torch.tensor(IDS)
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(BERT)(ids, ids > 0).last_hidden_state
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
            BERT,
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
