import json
from pathlib import Path

import numpy as np
import pytest

from finetide.errors import UserError
from finetide.evaluation.abstaining import NEVER, fit_cutoff
from finetide.evaluation.metrics import calibration_error
from finetide.evaluation.outlier_score import OutlierScore, distance_limit, rows_to_fit
from finetide.inference import Predictor
from support.toys import messages, write_csv

# The chance that an answer is right, by its confidence.
WORLDS = {
    "calibrated": lambda confidence: confidence,
    "overconfident": lambda confidence: confidence**2.5,
    "always just short": lambda confidence: np.full_like(confidence, 0.9499),
    "wrong when surest": lambda confidence: np.where(confidence > 0.9995, 0.9, confidence),
}


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("rows", [300, 2000])
def test_a_certified_target_is_missed_at_most_one_time_in_twenty(world, rows):
    rng, chance, trials = np.random.default_rng(0), WORLDS[world], 600
    everything = np.sort(1 - 0.7 * rng.beta(0.4, 3, 400_000))
    # The true accuracy of the answers from each place upwards.
    accuracies = (chance(everything)[::-1].cumsum() / np.arange(1, len(everything) + 1))[::-1]
    certified = missed = 0
    for _ in range(trials):
        confidence = rng.choice(everything, rows)
        cutoff = fit_cutoff(confidence, rng.random(rows) < chance(confidence), 0.95)
        if cutoff.certified:
            certified += 1
            missed += accuracies[np.searchsorted(everything, cutoff.threshold)] < 0.95
    # Two standard errors of the simulation itself, where the true rate is 5% exactly.
    assert missed / trials <= 0.05 + 2 * (0.05 * 0.95 / trials) ** 0.5
    assert certified / trials > 0.8 or world != "calibrated"


def test_too_few_rows_give_an_estimate_and_how_many_would_do():
    confidence, right = np.linspace(0.6, 0.99, 59), np.ones(59, bool)
    few = fit_cutoff(confidence[:58], right[:58], 0.95)
    assert (few.certified, few.rows_needed) == (False, 59) and 0.59 < few.threshold < 0.6
    assert fit_cutoff(confidence, right, 0.95).certified


def test_a_model_that_never_meets_the_target_answers_nothing():
    cutoff = fit_cutoff(np.linspace(0.5, 0.9, 200), np.arange(200) % 2 == 0, 0.95)
    assert (cutoff.threshold, cutoff.certified, cutoff.rows_needed) == (NEVER, False, None)


def test_equal_confidences_are_answered_together():
    confidence = np.repeat([0.99, 0.8], 200)
    assert fit_cutoff(confidence, np.arange(400) < 300, 0.95).threshold == pytest.approx(0.895)


def test_calibration_error():
    confidence, right = np.array([0.95] * 4 + [0.55] * 4), np.array([1, 1, 1, 0, 1, 1, 1, 0])
    assert calibration_error(confidence, right) == pytest.approx(0.2)


def test_a_text_can_be_on_a_classs_side_and_yet_unlike_it():
    rng, groups = np.random.default_rng(0), np.arange(600) % 3
    features = 5 * np.eye(20)[groups] + rng.normal(size=(600, 20)) * np.r_[[1] * 19, 0.01]
    familiarity = OutlierScore.fit(features[:300], groups[:300])
    limit = distance_limit(familiarity.distances(features[300:]))
    # No farther than the rows vary in other directions, but in one where they do not.
    assert (familiarity.distances(features[300:] + 2 * np.eye(20)[19]) > limit).all()


def test_a_rare_class_keeps_its_rows_in_a_sample():
    groups = np.r_[np.zeros(1000), 1, 1, np.full(500, 2)]
    assert np.unique(groups[rows_to_fit(groups, 42)], return_counts=True)[1].tolist() == [20, 2, 20]


@pytest.mark.slow
def test_a_target_marks_answers_without_training_again(run, cli, tmp_path):
    source = write_csv(tmp_path / "inbox.csv", messages(1000))
    plain = run(source)
    assert plain.automation is None and "Set evaluate.target_accuracy" in plain.about_automation
    assert plain.metrics["test"]["calibration_error"] < 0.03
    assert "confident" not in Predictor("toy").predict("cash prize")[0]

    result = run(source, evaluate__target_accuracy=0.95)
    assert (result.steps["train"], result.model.version, result.model.champion) == ("cached", 2, 1)
    assert result.automation.certified and result.automation.coverage > 0.85
    answers = Predictor("toy").predict([text for text, _ in messages(200, seed=9)])
    assert np.mean([answer["confident"] for answer in answers]) > 0.85
    strange = Predictor("toy").predict([text for text, _ in messages(200, ["news"])])
    assert np.mean([answer["confident"] for answer in strange]) < 0.2
    assert result.about_automation in Path(result.model.report).read_text()

    assert cli("models", "export", "toy", tmp_path / "out")[0] == 0
    text = messages(1, seed=9)[0][0]
    [exported] = json.loads(cli("predict", tmp_path / "out", text, "--json")[1])
    assert exported["confident"] == answers[0]["confident"]

    unproven = run(source, evaluate__target_accuracy=0.999)
    model = Predictor(f"toy@{unproven.model.version}")
    answers = model.predict([text for text, _ in messages(200, seed=9)])
    assert not any(answer["confident"] for answer in answers)
    assert not unproven.automation.certified and "takes about" in unproven.about_automation


def test_a_regression_has_no_target(run, tmp_path):
    source = write_csv(tmp_path / "values.csv", [(t, len(t) / 7) for t, _ in messages(200)])
    with pytest.raises(UserError, match="is for classes"):
        run(source, evaluate__target_accuracy=0.9)
