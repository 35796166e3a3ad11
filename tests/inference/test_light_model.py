from dataclasses import replace

import numpy as np
import pytest

from finetide.evaluation.outlier_score import OutlierScore
from finetide.inference import light_model
from finetide.models.transformer import torch_model
from finetide.system.files import read_json, write_json
from support.toys import messages, save_toy_classifier

TEXTS = [*(text for text, _ in messages(6, seed=3)), "", "[PAD] é🙂", "cash " * 90 + "lunch " * 90]


def saved(folder, sides=1, family="bert", settings=None, **options):
    source = save_toy_classifier(folder / "source", family=family, **options)
    file = source / "tokenizer_config.json"
    write_json(file, read_json(file) | (settings or {}))
    model = torch_model.load(source, "cpu")
    model.spec = replace(model.spec, text=["a", "b"][:sides], max_distance=1.0)
    model.familiarity = OutlierScore.fit(model.features([TEXTS] * sides), np.arange(9) % 3)
    model.save(folder / "saved")
    return folder / "saved"


@pytest.mark.parametrize(
    ("sides", "settings"),
    [
        (1, {}),
        (2, {}),
        (2, {"model_max_length": 20, "truncation_side": "left"}),
        (1, {"model_input_names": ["input_ids", "attention_mask"], "do_lower_case": False}),
    ],
)
def test_it_answers_as_torch_does(sides, settings, tmp_path):
    folder, texts = saved(tmp_path, sides, settings=settings), [TEXTS, TEXTS[::-1]][:sides]
    light, heavy = light_model.load(folder, "cpu"), torch_model.load(folder, "cpu")
    ours, theirs = light.outputs(texts), heavy.outputs(texts)
    assert ours.scores == pytest.approx(theirs.scores, abs=1e-5)
    assert ours.features == pytest.approx(theirs.features, abs=1e-5)
    assert ours.distances == pytest.approx(theirs.distances, rel=1e-3)
    assert light.tokens(TEXTS[-sides:]) == heavy.tokens(TEXTS[-sides:])


@pytest.mark.parametrize(
    "options",
    [
        {"family": "distilbert"},
        {"hidden_act": "relu"},
        {"is_decoder": True},
        {"sides": 2, "settings": {"model_input_names": ["input_ids", "attention_mask"]}},
    ],
)
def test_what_the_graph_would_get_wrong_is_left_to_torch(options, tmp_path):
    assert light_model.load(saved(tmp_path, **options), "cpu") is None


def test_a_gpu_is_left_to_torch(tmp_path):
    assert light_model.load(saved(tmp_path), "cuda") is None
