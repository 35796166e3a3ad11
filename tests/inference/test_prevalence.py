from dataclasses import astuple

import numpy as np
import pytest
from scipy.special import softmax

from finetide.inference.prevalence import Quantifier
from finetide.spec import Spec

SPEC = Spec("multiclass", ["text"], "label", list("abcdef"))


def drawn(rng, rows, shares):
    """A model that is too sure, favours the first class, and cannot see the last."""
    truth = rng.choice(6, rows, p=shares)
    looks = np.where(truth == 5, rng.choice(5, rows), truth)
    signs = 2.2 * np.eye(6)[looks] + rng.normal(size=(rows, 6))
    signs[:, 5] = -1
    return truth, softmax(3 * signs + [2, 0, 0, 0, 0, 0], 1)


def test_ranges_hold_and_the_error_falls_when_the_shares_shift():
    rng = np.random.default_rng(0)
    held = []
    widths = []
    errors = []
    plain_errors = []
    for _ in range(40):
        quantifier = Quantifier.fit(*drawn(rng, 400, [0.196] * 5 + [0.02]), SPEC)
        truth, scores = drawn(rng, 1500, [*0.98 * rng.dirichlet([6] * 5), 0.02])
        true_counts = np.bincount(truth, minlength=6)
        plain_counts = np.bincount(scores.argmax(1), minlength=6)
        counts = quantifier.counts(scores)
        assert counts.estimate.sum() == pytest.approx(1500, abs=0.5)
        held.append((counts.low <= true_counts) & (true_counts <= counts.high))
        widths.append(counts.high - counts.low)
        errors.append(np.abs(counts.estimate - true_counts))
        plain_errors.append(np.abs(plain_counts - true_counts))

    assert np.mean(held) >= 0.85
    assert np.mean(errors) < np.mean(plain_errors) / 2
    assert np.mean(widths) < 7 * np.mean(errors)
    assert quantifier.is_countable.tolist() == [True] * 5 + [False]


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
@pytest.mark.parametrize("rows", [1, 500])
def test_saturated_scores_and_a_class_with_no_row_give_a_range(task, rows):
    spec = Spec(task, ["text"], "label", list("abc"))
    marks = np.eye(3)[[0, 1] * 10]
    quantifier = Quantifier.fit(marks.argmax(1) if spec.is_single_label else marks, marks, spec)
    estimate, low, high = astuple(quantifier.counts(np.eye(3)[[0] * rows]))
    assert ((low >= 0) & (low <= estimate) & (estimate <= high) & (high <= rows)).all()
    assert estimate[0] > 0.9 * rows and quantifier.is_countable.tolist() == [True, True, False]
