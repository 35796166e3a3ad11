"""The takeover threshold keeps its margin, and the verdict is true of rows that it never saw."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from finetide.data.dataset import NO_ANSWER
from finetide.evaluation.abstaining import NEVER
from finetide.evaluation.takeover import AnsweredRows, loss_bounds, takeover_at, takeover_threshold
from finetide.spec import Spec

SPEC = Spec("multiclass", ["text"], "label", ["right", "model's error", "machine's error"])
MARGIN = 0.02


def rows_where(confidence, model_is_right, machine_is_right):
    count = len(confidence)
    model = np.where(model_is_right, 0, 1)
    machine = np.where(machine_is_right, 0, 2)
    return AnsweredRows(confidence, model, machine, np.zeros(count, int), np.arange(count))


def machine_of(accuracy):
    def world(rng, count):
        confidence = rng.beta(4, 1, count)
        model_is_right, machine_is_right = rng.random((2, count)) < [confidence, [accuracy] * count]
        return rows_where(confidence, model_is_right, machine_is_right)

    return world


def just_over_the_margin(rng, count):
    """The surest rows lose 2.4 points and the rest are even, so luck has many tries."""
    confidence, luck = rng.random((2, count))
    is_sure = confidence > 0.7
    model_is_right = np.where(is_sure, luck > 0.08, (luck < 0.1) | (luck > 0.2))
    return rows_where(confidence, model_is_right, is_sure | (luck > 0.1))


def verdicts(world, people, draws):
    """Each draw's verdict, with the true loss, accuracy and share at its threshold."""
    rng = np.random.default_rng(0)
    traffic = world(rng, 100_000)
    for _ in range(draws):
        sample = world(rng, 700)
        checked = sample.on(np.arange(people))
        threshold = takeover_threshold(sample, checked, MARGIN)
        accuracy = traffic.accuracy(traffic.combined(threshold))
        loss = traffic.accuracy(traffic.machine) - accuracy
        share = np.mean(traffic.confidence > threshold)
        yield takeover_at(threshold, sample, checked, MARGIN, SPEC), loss, accuracy, share


@pytest.mark.slow
@pytest.mark.parametrize(
    ("world", "people", "least_share"),
    [
        (machine_of(1), 100, 0.25),
        (machine_of(0.87), 300, 0.55),
        (just_over_the_margin, 100, 0.1),
    ],
    ids=["flawless", "strong", "even"],
)
def test_the_margin_holds_nine_times_in_ten_and_the_verdict_is_true(world, people, least_share):
    draws = 150
    said, losses, accuracies, shares = zip(*verdicts(world, people, draws), strict=True)
    assert np.sum(np.array(losses) > MARGIN) <= stats.binom.ppf(0.95, draws, 0.1)
    assert np.mean(shares) > least_share
    assert np.mean([one.local_share for one in said]) == pytest.approx(np.mean(shares), abs=0.01)
    if people:
        figures = [(one.combined_low, one.combined_accuracy, one.combined_high) for one in said]
        low, value, high = np.array(figures).T
        assert np.mean((low <= accuracies) & (accuracies <= high)) >= 0.88
        assert np.mean(value - accuracies) < 0.01  # the same rows chose the threshold


def test_a_model_that_is_clearly_better_takes_everything():
    assert np.mean([share for *_, share in verdicts(machine_of(0.6), 100, 10)]) > 0.95


def test_a_text_that_scores_lower_than_nearly_any_row_is_left_to_the_machine():
    rows = rows_where(np.linspace(0.2, 1, 600), np.ones(600, bool), np.zeros(600, bool))
    threshold = takeover_threshold(rows, rows, MARGIN)
    assert threshold > 0.2
    assert takeover_at(threshold, rows, rows, MARGIN, SPEC).local_share == pytest.approx(0.99)


def test_without_checked_rows_every_disagreement_counts_as_lost():
    rows = machine_of(0.8)(np.random.default_rng(0), 1000)
    nobody = rows.on(np.arange(0))
    disagreements = np.sum((rows.confidence > 0.9) & (rows.model != rows.machine))
    exact = stats.beta.ppf(0.9, disagreements + 1, 1000 - disagreements)
    assert loss_bounds(rows, nobody, np.array([0.9])) == pytest.approx([exact], abs=0.002)

    verdict = takeover_at(NEVER, rows, rows.on(np.arange(9)), MARGIN, SPEC)
    assert verdict.machine_accuracy is None and verdict.local_share == 0
    assert "unknown" in verdict.in_words() and "cannot stand in" in verdict.in_words()
    assert verdict.grounds().startswith("Too few random rows")


def test_a_refusal_is_a_wrong_answer_that_the_model_can_gain_on():
    rng = np.random.default_rng(0)
    answered = rows_where(rng.random(1000), np.arange(1000) % 10 > 0, np.ones(1000, bool))
    checked = answered.on(np.arange(300))
    refusing = replace(checked, machine=np.where(np.arange(300) < 90, NO_ANSWER, 0))
    assert takeover_threshold(answered, checked, MARGIN) > 0.7
    assert takeover_threshold(answered, refusing, MARGIN) < 0.02

    verdict = takeover_at(0, answered, refusing, MARGIN, SPEC)
    assert (verdict.machine_accuracy, verdict.combined_accuracy) == (0.7, 0.9)


def test_rows_of_one_group_prove_less_than_as_many_apart():
    rows = rows_where(np.linspace(0.5, 1, 600), np.ones(600, bool), np.ones(600, bool))
    grouped = replace(rows, blocks=np.arange(600) % 12)
    assert takeover_threshold(rows, rows, MARGIN) == 0.5
    assert takeover_threshold(grouped, grouped, MARGIN) == NEVER
