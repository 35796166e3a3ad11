"""Scores and figures by level, and the threshold of the deepest sure path."""

from dataclasses import replace

import numpy as np
import pytest

from finetide.evaluation.abstaining import NEVER, UnseenRows, fit_abstention, fit_sure_paths
from finetide.evaluation.estimate import figures_by_level
from finetide.evaluation.levels import level_scores, sure_paths
from finetide.evaluation.scores import familiar_confidence
from finetide.spec import Spec

LABELS = ["card", "card > lost", "card > other", "loan > late", "loan > other"]
SPEC = Spec("multiclass", ["text"], "label", LABELS, levels=["team", "topic"])


def test_a_path_is_cut_where_its_score_falls_under_the_threshold():
    scores = np.array(
        [
            [0.1, 0.5, 0.3, 0.1, 0.0],
            [0.0, 0.0, 0.1, 0.0, 0.9],
            [0.5, 0.1, 0.0, 0.2, 0.2],
            [0.9, 0.0, 0.1, 0.0, 0.0],
        ]
    )
    answers = scores.argmax(1)
    expected = np.array([[0.9, 0.5], [0.9, 0.9], [0.6, np.nan], [1, np.nan]])
    assert level_scores(scores, answers, SPEC) == pytest.approx(expected, nan_ok=True)

    spec = replace(SPEC, min_confidence=0.8, min_path_confidence=0.8, max_distance=1.0)
    assert sure_paths(scores, answers, None, spec) == ["card", "loan > other", None, "card"]
    assert sure_paths(scores, answers, np.array([2, 1, 1, 2]), spec)[::3] == [None, None]


@pytest.mark.parametrize("thresholds", [(0.9, 0.3), (0.5, 0.95), (0.7, NEVER), (NEVER, 0.5)])
def test_the_sure_path_is_whole_just_where_the_answer_is_confident(thresholds):
    spec = replace(SPEC, min_confidence=thresholds[0], min_path_confidence=thresholds[1])
    scores = overconfident_rows(np.random.default_rng(0), 500).scores
    answers = scores.argmax(1)
    paths = sure_paths(scores, answers, None, spec)
    are_whole = [path == LABELS[answer] for path, answer in zip(paths, answers, strict=True)]
    assert are_whole == (familiar_confidence(scores, None, spec) > spec.min_confidence).tolist()


def test_one_name_under_two_parents_is_two_classes():
    truth = np.array([1, 2, 2, 0])
    top, leaf = figures_by_level(truth, np.array([1, 4, 1, 1]), SPEC, "held-out")
    assert (top.name, top.accuracy, leaf.name, leaf.accuracy) == ("team", 0.75, "topic", 0.25)
    assert {figures.label: figures.rows for figures in top.classes} == {"card": 4, "loan": 0}


def overconfident_rows(rng, count):
    team = rng.beta(0.15, 0.15, (count, 1))
    scores = np.hstack(
        [team * rng.dirichlet([0.4] * 3, count), (1 - team) * rng.dirichlet([0.4] * 2, count)]
    )
    chances = 0.97 * scores + 0.03 / len(LABELS)
    truth = (chances.cumsum(1) < rng.random((count, 1))).sum(1)
    return UnseenRows(truth, scores, None)


def fitted(rows, traffic, target=0.9):
    """A spec with both thresholds, and the figures of whole and of sure paths."""
    whole = fit_abstention(SPEC, target, rows, traffic)
    spec = replace(SPEC, min_confidence=whole.threshold)
    sure = fit_sure_paths(spec, target, rows, traffic)
    return replace(spec, min_path_confidence=sure.threshold), whole, sure


def test_sure_paths_meet_the_target_and_reach_more_rows_than_whole_paths():
    rng = np.random.default_rng(0)
    traffic = overconfident_rows(rng, 20_000)
    fits = [fitted(overconfident_rows(rng, 400), traffic) for _ in range(60)]
    certified = [(spec, sure) for spec, _, sure in fits if sure.certified]
    assert len(certified) > 40
    assert sum(sure.accuracy < 0.9 for _, sure in certified) <= 6

    _, whole, _ = fitted(traffic, traffic)
    assert np.mean([sure.coverage for _, sure in certified]) > whole.coverage + 0.2

    # The figures are those of the paths that `predict` gives.
    spec, fit = certified[0]
    paths = sure_paths(traffic.scores, traffic.scores.argmax(1), None, spec)
    given = [(path, LABELS[true]) for path, true in zip(paths, traffic.truth, strict=True) if path]
    assert len(given) / len(paths) == pytest.approx(fit.coverage) == sum(fit.shares)
    assert np.mean([label.startswith(path) for path, label in given]) == pytest.approx(fit.accuracy)
