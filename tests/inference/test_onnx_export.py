import json
import random
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

from finetide.data.dataset import texts_of
from finetide.inference import Predictor, onnx_export
from finetide.models import conversion, onnx_model
from finetide.models.model import Outputs
from finetide.registry.rows import used_as
from support.toys import TOPICS, messages, save_toy, sentence, write_csv

pytestmark = pytest.mark.slow
rng = random.Random(0)
TARGET = {"evaluate__target_accuracy": 0.9, "tokenize__max_length": 24}
KINDS = {
    "pairs": (
        [("sentence1", "sentence2", "label"), *((sentence(rng), *row) for row in messages(400))],
        "bert",
        TARGET | {"evaluate__threshold": 0.999},
    ),
    "multilabel": (
        [("text", "labels")]
        + [
            (sentence(rng, *two), "|".join(two))
            for _ in range(400)
            if (two := rng.sample([*TOPICS], 2))
        ],
        "roberta",
        TARGET | {"data__label_separator": "|"},
    ),
    "regression": (
        [("text", "label"), *((text, len(text) / 7) for text, _ in messages(400))],
        "distilbert",
        {"tokenize__max_length": 24},
    ),
}


def close_to(answer):
    numbers = [key for key in ("score", "scores", "value") if answer.get(key) is not None]
    return answer | {key: pytest.approx(answer[key], abs=1e-4) for key in numbers}


@pytest.mark.parametrize("kind", KINDS)
def test_the_folder_answers_as_predict_does(kind, run, cli, tmp_path):
    (header, *rows), family, settings = KINDS[kind]
    base, out = save_toy(tmp_path / "base", family), tmp_path / "out"
    run(write_csv(tmp_path / "rows.csv", rows, header), model__checkpoint=str(base), **settings)
    status, _, error = cli("models", "export", "toy@1", out, "--format=onnx")
    assert status == 0, error
    assert str(tmp_path.parent).encode() not in (out / "model.onnx").read_bytes()
    assert sys.prefix.encode() not in (out / "model.onnx").read_bytes()

    odd = [("ba cash " * 9, "lunch " * 300), ("Unknöwn!", "vote"), ("be " * 30, "cash " * 30)]
    odd.append((" ", "cash"))
    given = [row[: len(header) - 1] for row in (*odd, *rows[:60])]
    expected = Predictor("toy@1").predict(*zip(*given, strict=True))
    assert Predictor(out).predict(*zip(*given, strict=True)) == list(map(close_to, expected))

    [program] = re.findall(r"```python\n(.*?)```", (out / "README.md").read_text(), re.S)
    (out / "predict.py").write_text(program)
    predict = runpy.run_path(out / "predict.py")["predict"]
    assert json.loads(json.dumps([predict(*row) for row in given])) == list(map(close_to, expected))

    has_node = shutil.which("node")
    if not has_node or subprocess.run(["node", "-r", "onnxruntime-node", "-e", ""]).returncode:
        pytest.skip("Node finds no onnxruntime-node on NODE_PATH")
    [program] = re.findall(r"```js\n(.*?)```", (out / "README.md").read_text(), re.S)
    (out / "predict.cjs").write_text(program)
    for row, answer in zip(given[:6], expected, strict=False):
        printed = subprocess.check_output(["node", out / "predict.cjs", *row])
        assert json.loads(printed) == [close_to(answer)]


def test_int8_is_scored_and_does_not_depend_on_the_batch(
    run, cli, registry, inbox, tmp_path, monkeypatch
):
    write_graph = conversion._write_graph
    traced = tmp_path / "traced.onnx"

    def trace_once(source, path):
        """Every export here is of one model, and tracing it takes most of the time."""
        if not traced.exists():
            write_graph(source, traced)
        shutil.copyfile(traced, path)

    monkeypatch.setattr(conversion, "_write_graph", trace_once)
    run(inbox, evaluate__target_accuracy=0.9)
    shutil.rmtree(tmp_path / "home/store")
    out, flags = tmp_path / "out", ["--format=onnx", "--int8", "--json"]
    figures = json.loads(cli("models", "export", "toy", out, *flags)[1])["quantization"]
    assert figures["rows"] > 20 and figures["int8"]["macro_f1"] > 0.95
    assert b"MatMulInteger" in (out / "model.onnx").read_bytes()
    model, texts = onnx_model.load(out), [text for text, _ in messages(40, seed=5)]
    alone = np.concatenate([model.scores([[text]]) for text in texts])
    assert np.array_equal(model.scores([texts]), alone)

    def ruined(folder):
        model = onnx_model.load(folder)
        model.outputs = lambda texts, _: Outputs(*np.ones((2, len(texts[0]), 2)))
        return model

    monkeypatch.setattr(conversion, "quantize", ruined)
    status, _, error = cli("models", "export", "toy", tmp_path / "refused", *flags)
    assert status == 2 and "over a point" in error and not (tmp_path / "refused").exists()
    assert cli("models", "export", "toy", tmp_path / "forced", *flags, "--force")[0] == 0

    def one_wrong(folder):
        model = onnx_model.load(folder)
        found = model.outputs(texts_of(used_as(registry.sample(registry.get("toy")), "test")))
        found.scores[0] = found.scores[0, ::-1].copy()
        model.outputs = lambda *_: found
        return model

    monkeypatch.setattr(conversion, "quantize", one_wrong)
    figures = json.loads(cli("models", "export", "toy", tmp_path / "luck", *flags)[1])
    before, after = (figures["quantization"][form]["macro_f1"] for form in ("fp32", "int8"))
    assert before - after > onnx_export.MAX_METRIC_DROP

    check = "import sys, finetide.inference as i; i.Predictor(sys.argv[1]).predict('a');"
    check += "assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", check, out], check=True)
