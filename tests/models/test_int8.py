import json

import numpy as np
import onnx
import pytest

from finetide.models import conversion, int8
from finetide.models.encoders import catalog
from finetide.models.model import export_onnx
from finetide.models.ridge.trainer import FIRST_ENCODER_FILE
from finetide.store.store import Store
from support.toys import TOPICS, messages
from support.trainings import always_blending, fitted

TEXTS = [text for text, _ in messages(30, list(TOPICS), seed=5)] + ["", "cash lunch " * 200]


@pytest.fixture
def toys_in_int8(toy, toy_e5, toy_catalog, monkeypatch):
    monkeypatch.setattr(catalog, "GOOD_IN_INT8", (str(toy_e5), str(toy)))


def is_int8(file):
    return int8.is_int8(onnx.load(file, load_external_data=False).graph)


@pytest.mark.parametrize("recipe", ["ridge", "blend"])
def test_a_row_has_one_answer_in_any_batch_from_the_store_and_in_an_export(
    recipe, toys_in_int8, inbox, tmp_path, monkeypatch
):
    always_blending(monkeypatch, steps=2)
    trained, _ = fitted(inbox, "auto", train__recipe=recipe)
    assert is_int8(trained.folder / "ridge.onnx")

    model = trained.model()
    together = model.scores([TEXTS])
    alone = np.concatenate([model.scores([[text]]) for text in TEXTS])
    from_store = model.outputs_with(Store(), [TEXTS]).scores
    exported = export_onnx(trained.folder, tmp_path, False).scores([TEXTS])
    for scores in (alone, from_store, exported):
        assert scores == pytest.approx(together, abs=1e-5)


def test_fp32_can_be_asked_for_and_then_be_exported_in_int8(toys_in_int8, inbox, tmp_path):
    trained, _ = fitted(inbox, "auto", train__precision="fp32")
    assert not is_int8(trained.folder / "ridge.onnx")
    assert not (trained.folder / FIRST_ENCODER_FILE).exists()

    texts = [[text for text, _ in messages(30, seed=5)]]
    exact = export_onnx(trained.folder, tmp_path, False).scores(texts)
    rounded = conversion.quantize(tmp_path).scores(texts)
    assert is_int8(tmp_path / "model.onnx")
    assert 0 < np.abs(rounded - exact).max() < 0.05


def test_a_model_that_learned_in_int8_is_exported_as_it_is(toys_in_int8, run, cli, inbox, tmp_path):
    run(
        inbox,
        model__checkpoint="auto",
        train__learning_rate=None,
        train__epochs=None,
        effort="quick",
    )
    cli("models", "export", "toy", tmp_path / "plain", "--format=onnx")
    _, output, _ = cli(
        "models", "export", "toy", tmp_path / "asked", "--format=onnx", "--int8", "--json"
    )
    assert json.loads(output)["quantization"] is None
    graphs = [(tmp_path / name / "model.onnx").read_bytes() for name in ("plain", "asked")]
    assert graphs[0] == graphs[1]
    assert "the model, in int8" in (tmp_path / "plain/README.md").read_text()


def test_each_row_of_a_matrix_keeps_its_precision_whatever_its_size():
    graph = onnx.parser.parse_graph("g (float x) => (float y) { y = Gemm(x, w) }")
    matrix = np.random.default_rng(0).normal(size=(3, 50)) * [[1e-3], [100], [0]]
    stored = int8.quantized(graph, {"w": matrix.astype(np.float32)})
    restored = stored["w"].T * stored["w.scale"][:, None]
    half_steps = np.abs(matrix).max(axis=1, keepdims=True) / (2 * int8.LARGEST_WEIGHT)
    assert (np.abs(restored - matrix) <= 1.001 * half_steps).all()
