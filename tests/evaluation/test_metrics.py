from dataclasses import replace

import numpy as np
import pytest

from finetide.evaluation import metrics as m
from finetide.evaluation.bootstrap import on_draws
from finetide.evaluation.threshold import with_thresholds
from finetide.spec import Spec

BINARY = Spec("binary", ["text"], "label", ["no", "yes"])
SPECS = [
    BINARY,
    replace(BINARY, positive_label="no"),
    Spec("multiclass", ["text"], "label", list("abcdefghijkl")),
    Spec("multilabel", ["text"], "label", list("abcd")),
    Spec("multilabel", ["text"], "label", list("abcd"), positive_label="c"),
    Spec("regression", ["text"], "label", []),
]


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: f"{spec.task}-{spec.positive_label}")
def test_the_bootstraps_metrics_are_scikit_learns(spec):
    rng = np.random.default_rng(0)
    shape = (2, 25, 4) if spec.task == "multilabel" else (2, 25)
    truth, answers = rng.integers(
        2 if spec.task == "multilabel" else len(spec.labels) or 7, size=shape
    )
    answers[:10] = truth[:10]
    draws = np.vstack([rng.integers(25, size=(4, 25)), np.zeros((1, 25), dtype=int)])
    for metric in spec.metrics:
        expected = [m.metric_of(metric, truth[draw], answers[draw], spec) for draw in draws]
        assert on_draws(metric, truth, answers, spec, draws) == pytest.approx(expected), metric


def test_the_majority_baseline_on_mrpcs_validation_counts():
    truth = np.array([1] * 279 + [0] * 129)
    scores = m.trivial_scores(truth, len(truth), BINARY)
    values = m.all_metrics(truth, scores, m.trivial_answers(scores, BINARY), BINARY)
    expected = {"accuracy": 0.684, "f1": 0.812, "mcc": 0, "recall": 1, "loss": 0.624}
    assert {name: values[name] for name in expected} == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize(
    ("labels", "positive"),
    [(["0", "1"], 1), (["ham", "spam"], 1), (["equivalent", "not_equivalent"], 0)],
)
def test_the_default_positive_class(labels, positive):
    assert replace(BINARY, labels=labels).positive_index == positive


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (0.35, [0, 0, 0, 1, 1, 1]),
        ("best_f1", [0, 0, 1, 1, 1, 1]),
        ("precision>=0.9", [0, 0, 0, 0, 1, 1]),
    ],
)
def test_a_threshold_is_fitted_and_applied(rule, expected):
    truth, yes = np.array([0, 0, 1, 0, 1, 1]), np.array([0.05, 0.1, 0.2, 0.4, 0.45, 0.9])
    scores = np.stack([1 - yes, yes], axis=1)
    spec, warnings = with_thresholds(rule, truth, scores, BINARY, by_label=False)
    assert (m.answers_of(scores, spec).tolist(), warnings) == (expected, [])


def test_a_precision_out_of_reach_is_a_warning():
    scores = np.array([[0.8, 0.2], [0.1, 0.9]])
    assert (
        "0.500" in with_thresholds("precision>=0.9", np.array([1, 0]), scores, BINARY, False)[1][0]
    )


def test_each_label_gets_its_own_threshold_unless_it_has_too_few_rows():
    spec = Spec("multilabel", ["text"], "label", ["loud", "quiet", "rare"])
    truth = np.stack([np.arange(400) % 2, np.arange(400) % 4 == 0, np.arange(400) < 2], axis=1)
    scores = np.where(truth, [0.95, 0.4, 0.9], [0.6, 0.02, 0.01])
    pooled, _ = with_thresholds("best_f1", truth, scores, spec, by_label=False)
    own, _ = with_thresholds("best_f1", truth, scores, spec, by_label=True)
    assert (m.answers_of(scores, own) == truth).all() and (
        m.answers_of(scores, pooled) != truth
    ).any()
    assert own.thresholds["rare"] == pooled.threshold
    given, _ = with_thresholds({"quiet": 0.3}, truth, scores, spec, by_label=True)
    assert m.answers_of(scores, given).sum(0).tolist() == [400, 100, 2]


def test_a_class_with_no_rows_is_left_out_of_the_average():
    truth, answers = np.array([0, 0, 1, 1]), np.array([0, 0, 1, 2])
    assert m.metric_of("macro_f1", truth, answers, SPECS[2]) == pytest.approx((1 + 2 / 3) / 2)
    assert m.metric_of("macro_f1", truth, answers, SPECS[2], True) == pytest.approx((1 + 2 / 3) / 3)
    assert m.metric_of("macro_f1", np.eye(4)[truth], np.eye(4)[truth], SPECS[3]) == 1
