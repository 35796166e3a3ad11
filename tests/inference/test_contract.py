"""What every kind of model must do."""

import numpy as np
import pytest

from finetide.models import conversion
from finetide.models.encoders.tokens import MAX_TOKENS
from finetide.models.model import LOADERS, load
from finetide.models.ridge import model as ridge_model
from finetide.models.transformer import torch_model
from finetide.spec import Spec
from support.toys import messages, save_toy, save_toy_classifier
from support.trainings import ridge_folder

TEXTS = [*(text for text, _ in messages(6, seed=3)), "", "[PAD] é🙂", "cash prize " * 400]


def classifier(folder):
    return save_toy_classifier(folder / "model")


def masked(folder):
    Spec("mlm", ["text"], None, []).save(save_toy(folder / "model"))
    return folder / "model"


def converted(folder):
    conversion.convert(torch_model.load(classifier(folder), "cpu"), folder)
    return folder


def exported_ridge(folder):
    (folder / "out").mkdir()
    ridge_model.export_onnx(ridge_folder(folder), folder / "out")
    return folder / "out"


MAKERS = [
    ("transformer", classifier),
    ("transformer", masked),
    pytest.param("onnx", converted, marks=pytest.mark.slow),
    ("onnx", exported_ridge),
    ("ridge", ridge_folder),
]


def test_every_kind_is_tried():
    assert {getattr(maker, "values", maker)[0] for maker in MAKERS} == set(LOADERS)


@pytest.mark.parametrize(("kind", "make"), MAKERS)
def test_a_rows_outputs_are_its_own_and_survive_saving(kind, make, tmp_path):
    model = load(make(tmp_path), "cpu")
    assert (model.spec.kind or "transformer") == kind
    scores = model.scores([TEXTS])
    features = model.features([TEXTS])
    assert scores.shape == (len(TEXTS), len(model.spec.labels)) and len(features) == len(TEXTS)
    assert not model.spec.labels or scores.sum(1) == pytest.approx(1)
    assert len(np.unique(features.round(4), axis=0)) == len(TEXTS)

    short, limit = model.tokens(["cash prize"])
    long, _ = model.tokens([TEXTS[-1]])
    assert (short, long) == (4, 802) and limit in (130, MAX_TOKENS)
    if model.spec.labels:
        around = " be " * 200 * (kind == "ridge")  # it is exact only between its encoders' windows
        whole = f"{around}cash lunch ba Cash{around}"
        less = f"{around}lunch ba{around}"
        erase = list(model.erasers([["ba", whole]]))[1]
        assert erase([set(), {"cash"}]) == pytest.approx(model.scores([[whole, less]]), rel=1e-3)

    model.save(tmp_path / "saved")
    again = load(tmp_path / "saved", "cpu")
    assert again.spec == model.spec
    for text, its_scores, its_features in zip(TEXTS, scores, features, strict=True):
        alone = again.outputs([[text]])
        assert alone.scores[0] == pytest.approx(its_scores, abs=1e-4)
        assert alone.features[0] == pytest.approx(its_features, abs=1e-3)
