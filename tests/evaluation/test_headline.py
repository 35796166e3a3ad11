from dataclasses import replace

import numpy as np
import pytest

from finetide.config.sections import GateConfig
from finetide.evaluation import rules
from finetide.evaluation.bootstrap import Evidence
from finetide.evaluation.comparison import ScoredAnswers, compare
from finetide.evaluation.decision import Decision
from finetide.evaluation.estimate import classes_of, estimate_of, headline_on
from finetide.evaluation.headline import Headline
from finetide.evaluation.record import BaseCheckpoint, DataProfile, Record
from finetide.spec import Spec

BINARY = Spec("binary", ["text"], "label", ["ok", "fraud"])
REGRESSION = Spec("regression", ["text"], "label", [])
GOOD = Headline("accuracy", 0.834, 0.79, 0.86, 400, classes=8, trivial=0.2)


def uneven(found, false_alarms):
    """The truth of 950 rows to 50, and answers that find so many of the 50."""
    truth = (np.arange(1000) < 50).astype(int)
    answers = np.zeros(1000, int)
    answers[:found] = 1
    answers[50 : 50 + false_alarms] = 1
    return truth, answers


def record_with(**fields):
    base = BaseCheckpoint(checkpoint="toy", revision="1")
    return Record(spec=BINARY, metric="macro_f1", base=base, config={}, **fields)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "It gets 83% right (probably 79% to 86%, on 400 rows)."),
        ({"trivial": 0.7}, "on 400 rows); always giving one answer gets 70% right."),
        ({"trivial": 0.8}, "on 400 rows), but always giving one answer gets 80% right."),
        ({"has_learned": False}, "It is no better than always giving one answer, though"),
        ({"classes": 200}, "It has too few rows to be measured well"),
        ({"is_agreement": True}, "It agrees with the machine on 83% ("),
        ({"metric": "macro_f1"}, "It scores 0.83 out of 1 in macro-F1 (probably 0.79 to 0.86"),
        ({"metric": "mae", "trivial": 2}, "It is off by 0.834 on average ("),
        ({"value": 0.999, "high": 1}, "It gets 99.9% right (probably 79% to 100%"),
    ],
)
def test_the_words_say_what_the_figure_is_and_what_would_make_it_mislead(changes, words):
    assert words in replace(GOOD, **changes).in_words()


def test_a_lead_is_the_difference_of_the_printed_figures_and_less_error_is_ahead():
    assert GOOD.against("it", 0.834, 0.756) == "7 points ahead of it, which gets 76% right"
    assert GOOD.against("it", 0.834, 0.826).startswith("level with it")
    assert GOOD.against("it", 0.965, 0.855) == "10 points ahead of it, which gets 86% right"
    errors = replace(GOOD, metric="mae")
    assert errors.against("it", 0.5, 0.75).startswith("0.25 ahead of it")
    assert errors.against("it", 0.75, 0.5).startswith("0.25 behind it")


def test_the_share_right_is_the_accuracy_also_in_a_record_that_has_only_macro_f1():
    truth, answers = uneven(found=10, false_alarms=10)
    measured = headline_on("macro_f1", truth, answers, BINARY, "left-out")
    estimate = estimate_of("macro_f1", truth, answers, BINARY, "left-out")
    derived = record_with(estimate=estimate, classes=classes_of(truth, answers, BINARY)).headline

    assert estimate.value < 0.7
    assert measured.value == pytest.approx(0.95) == derived.value
    assert (derived.low, derived.high) == pytest.approx((measured.low, measured.high), abs=0.01)
    assert "always giving one answer gets 95% right" in derived.in_words()
    assert headline_on("mcc", truth, answers, BINARY, "left-out").metric == "mcc"


def test_a_record_with_only_test_metrics_has_a_headline_and_an_imported_one_has_none():
    metrics = {"test": {"macro_f1": 0.5, "accuracy": 0.8}}
    first_release = record_with(metrics=metrics, data=DataProfile(rows={"test": 100}))
    assert first_release.headline.in_brief() == "80% right (73% to 86%)"
    assert record_with().headline is None


def test_the_range_of_the_mean_error_holds_it_nine_times_in_ten_also_with_repeated_rows():
    rng = np.random.default_rng(0)
    blocks = np.arange(160) // 4
    held = []
    for _ in range(500):
        errors = rng.exponential(size=40)[blocks]
        found = headline_on("spearman", np.zeros(160), errors, REGRESSION, "held-out", blocks)
        held.append(found.low <= 1 <= found.high)
    assert np.mean(held) == pytest.approx(0.9, abs=0.045)


def test_a_verdict_that_the_accuracy_would_contradict_says_what_it_went_by():
    truth, timid = uneven(found=1, false_alarms=0)
    _, bold = uneven(found=48, false_alarms=60)

    def verdict(challenger, champion):
        models = (
            ScoredAnswers.from_scores(BINARY, np.eye(2)[one]) for one in (challenger, champion)
        )
        return rules.against_champion(compare(truth, *models), "macro_f1", GateConfig(), 1, 200)

    small_classes = "when small classes count as much as large ones."
    won = verdict(bold, timid)
    assert (won.figure, won.champion_figure, won.rows) == (0.938, 0.951, 1000)
    assert won.in_words() == f"Promoted: it is clearly better {small_classes}"
    assert verdict(timid, bold).in_words() == f"Not promoted: it is clearly worse {small_classes}"

    # One row more than always giving one answer is 95% against 95%.
    for answers in (bold, uneven(found=3, false_alarms=2)[1]):
        evidence = Evidence(BINARY, truth, answers, np.zeros(1000, int))
        first = rules.against_chance(evidence, "macro_f1", GateConfig(), "it is the first")
        assert first.in_words() == f"Promoted: it beats guessing, but only {small_classes}"


def test_a_decision_that_was_stored_without_plain_words_gets_some():
    assert Decision("promoted", True, "macro_f1 0.9").in_words() == "Promoted: it passed the check."
