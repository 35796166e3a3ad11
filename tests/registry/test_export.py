"""An export holds nothing of a training row's text."""

import tarfile
from pathlib import Path

import onnx
import pytest

from support.toys import VOCABULARY, messages, save_toy, write_csv

SECRET = ["ingrid", "halvorsen", "birch", "lane", "has", "lupus"]
FORMS = {"transformers": "ridge.onnx", "onnx": "model.onnx"}


def grams_in(file):
    """As anyone can read them from the graph."""
    [node] = [one for one in onnx.load(file).graph.node if one.op_type == "TfIdfVectorizer"]
    settings = {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}
    words = [[*VOCABULARY, *SECRET][number] for number in settings["pool_int64s"]]
    singles = [*settings["ngram_counts"], len(words)][1]
    return set(words[:singles]), words[singles:]


def test_no_export_holds_a_rows_words_or_their_order_or_quotes_a_row(run, cli, tmp_path):
    from transformers import BertTokenizer

    words = [*VOCABULARY, *SECRET]
    base = save_toy(tmp_path / "base", vocab_size=len(words))
    BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(base)
    copies = [(" ".join(SECRET) + ending, "ham") for ending in ("", "", "!", " ba", " do")]
    write_csv(tmp_path / "d/train.csv", messages(80) + copies)
    write_csv(tmp_path / "d/test.csv", messages(20, seed=1))
    run(tmp_path / "d", effort="quick", model__checkpoint=str(base))

    for form, graph in FORMS.items():
        assert cli("models", "export", "toy", tmp_path / form, f"--format={form}")[0] == 0
        singles, pairs = grams_in(tmp_path / form / graph)
        assert "cash" in singles and not singles & set(SECRET) and not pairs
        assert not (tmp_path / form / "report.html").exists()
        readme = (tmp_path / form / "README.md").read_text()
        assert "visible text of HTML" in readme and "A blank row has no answer" in readme

        asked = tmp_path / f"{form}-with-texts"
        said = cli("models", "export", "toy", asked, f"--format={form}", "--with-texts")[1]
        assert (asked / "report.html").exists() and "quotes labelled rows" in said


@pytest.mark.slow
def test_a_released_ridge_is_exported_once_it_is_trained_again_or_with_its_texts(
    cli, tmp_path, monkeypatch
):
    with tarfile.open(Path(__file__).parents[1] / "compatibility/release-0.3.0.tar.xz") as packed:
        packed.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    for form in FORMS:
        status, _, error = cli("models", "export", "blend", "out", f"--format={form}")
        assert status == 2 and "blend@latest" in error and not Path("out").exists()
        status, _, notice = cli(
            "models", "export", "blend", form, f"--format={form}", "--with-texts"
        )
        assert status == 0 and "put those texts together" in notice

    assert cli("run", "blend.yaml")[0] == 0
    assert cli("models", "export", "blend@latest", "out")[0] == 0
    assert not grams_in("out/ridge.onnx")[1]
