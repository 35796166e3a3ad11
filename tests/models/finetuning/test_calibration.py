import numpy as np
import pytest
import torch
import transformers
from scipy import special

from finetide.models.finetuning.calibration import MAX_TEMPERATURE, calibrate
from support.toys import toy_config


def classifier(labels):
    config = toy_config(num_labels=labels)
    return transformers.AutoModelForSequenceClassification.from_config(config).eval()


@pytest.mark.parametrize("overconfidence", [0.4, 3.0])
def test_the_temperature_undoes_a_known_distortion_in_the_models_own_outputs(overconfidence):
    rng = np.random.default_rng(0)
    honest = rng.normal(0, 2, (4999, 6))
    classes = (honest + rng.gumbel(size=honest.shape)).argmax(1)
    marks = (rng.random(honest.shape) < special.expit(honest)).astype(np.float32)
    model = classifier(6)
    ids = torch.tensor([[2, 7, 8, 3]])

    for truth in (classes, marks):
        before = model(ids).logits
        temperature = calibrate(model, honest * overconfidence, truth)
        assert temperature == pytest.approx(overconfidence, rel=0.06)
        torch.testing.assert_close(model(ids).logits, before / temperature)


def test_a_few_rows_that_are_all_right_do_not_make_a_model_certain():
    truth = np.arange(30) % 2
    logits = np.c_[np.eye(2)[truth] * 9, np.full(30, -20)]  # the third class has no training row
    scores = special.softmax(logits / calibrate(classifier(3), logits, truth), axis=1)
    assert 0.95 < scores.max() <= 31 / 32  # and that class does not make it unsure either


def test_a_model_that_is_always_wrong_keeps_a_head():
    truth = np.arange(30) % 2
    assert calibrate(classifier(2), np.eye(2)[1 - truth], truth) == MAX_TEMPERATURE
