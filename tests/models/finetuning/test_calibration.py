import numpy as np
import pytest
from scipy import special

from finetide.models.finetuning.calibration import fit_temperature


@pytest.mark.parametrize("overconfidence", [0.4, 3.0])
def test_the_temperature_undoes_a_known_distortion(overconfidence):
    rng = np.random.default_rng(0)
    honest = rng.normal(0, 2, (5000, 6))
    classes = (honest + rng.gumbel(size=honest.shape)).argmax(1)
    marks = (rng.random(honest.shape) < special.expit(honest)).astype(np.float32)
    for truth in (classes, marks):
        fitted = fit_temperature(honest * overconfidence, truth)
        assert fitted == pytest.approx(overconfidence, rel=0.06)


def test_a_few_rows_that_are_all_right_do_not_make_a_model_certain():
    truth = np.arange(30) % 2
    logits = np.c_[np.eye(2)[truth] * 9, np.full(30, -20)]  # the third class has no training row
    scores = special.softmax(logits / fit_temperature(logits, truth), axis=1)
    assert scores.max(1) == pytest.approx(31 / 32, abs=0.005)
