from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

from finetide.evaluation import metrics as m
from finetide.evaluation.scores import answers_of, trivial_answers, trivial_scores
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


def scikit_learns(metric, truth, answers, spec):
    if spec.task == "regression":
        correlation = getattr(stats, f"{metric}r")
        return correlation(truth, answers).statistic if np.ptp(truth) else 0
    if metric in ("accuracy", "mcc"):
        mcc = sk.matthews_corrcoef(truth.ravel(), answers.ravel())
        return mcc if metric == "mcc" else sk.accuracy_score(truth, answers)
    average, _, name = metric.rpartition("_")
    labels = None if average or spec.positive_index is None else [spec.positive_index]
    average = average or ("macro" if spec.is_single_label else "micro")
    if average == "macro" and not labels:
        labels = np.flatnonzero(m.rows_by_class(truth, spec))
    return getattr(sk, f"{name}_score")(truth, answers, labels=labels, average=average)


@pytest.mark.filterwarnings("ignore")  # of classes that a resample lacks
@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: f"{spec.task}-{spec.positive_label}")
def test_the_metrics_of_any_resample_are_scikit_learns(spec):
    rng = np.random.default_rng(0)
    shape = (2, 25, 4) if spec.task == "multilabel" else (2, 25)
    truth, answers = rng.integers(
        2 if spec.task == "multilabel" else len(spec.labels) or 7, size=shape
    )
    answers[:10] = truth[:10]
    draws = np.vstack([rng.integers(25, size=(4, 25)), np.zeros((1, 25), dtype=int)])
    weights = np.stack([np.bincount(draw, minlength=25) for draw in draws])
    for metric in spec.metrics + ["precision", "recall"] * bool(spec.labels):
        expected = [scikit_learns(metric, truth[draw], answers[draw], spec) for draw in draws]
        assert m.weighted_metric(metric, truth, answers, spec, weights) == pytest.approx(
            expected
        ), metric
        alone = m.metric_of(metric, truth[draws[0]], answers[draws[0]], spec)
        assert alone == pytest.approx(expected[0]), metric


def test_the_majority_baseline_on_mrpcs_validation_counts():
    truth = np.array([1] * 279 + [0] * 129)
    scores = trivial_scores(truth, len(truth), BINARY)
    values = m.all_metrics(truth, scores, trivial_answers(scores, BINARY), BINARY)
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
        ("precision>=0.5", [0, 0, 1, 1, 1, 1]),  # a lower threshold would only add mistakes
    ],
)
def test_a_threshold_is_fitted_and_applied(rule, expected):
    truth, yes = np.array([0, 0, 1, 0, 1, 1]), np.array([0.05, 0.1, 0.2, 0.4, 0.45, 0.9])
    scores = np.stack([1 - yes, yes], axis=1)
    spec, warnings = with_thresholds(rule, truth, scores, BINARY, by_label=False)
    assert (answers_of(scores, spec).tolist(), warnings) == (expected, [])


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
    assert (answers_of(scores, own) == truth).all() and (answers_of(scores, pooled) != truth).any()
    assert own.thresholds["rare"] == pooled.threshold
    given, _ = with_thresholds({"quiet": 0.3}, truth, scores, spec, by_label=True)
    assert answers_of(scores, given).sum(0).tolist() == [400, 100, 2]


def test_a_class_with_no_rows_is_left_out_of_the_average():
    truth, answers = np.array([0, 0, 1, 1]), np.array([0, 0, 1, 2])
    assert m.metric_of("macro_f1", truth, answers, SPECS[2]) == pytest.approx((1 + 2 / 3) / 2)
    assert m.metric_of("macro_f1", np.eye(4)[truth], np.eye(4)[truth], SPECS[3]) == 1
