import numpy as np
import pytest

from finetide.config.sections import GateConfig
from finetide.evaluation.bootstrap import Evidence
from finetide.promotion import rules
from finetide.promotion.rules import on_shared_classes
from finetide.spec import Spec

BINARY = Spec("binary", ["text"], "label", ["a", "b"])


def contest(only_challenger, only_champion, rows, **settings):
    """The two are right on the same rows, apart from the given numbers that only one gets."""
    truth = np.arange(rows) % 2
    challenger, champion = truth.copy(), truth.copy()
    champion[:only_challenger] ^= 1
    challenger[only_challenger : only_challenger + only_champion] ^= 1
    evidence = Evidence(BINARY, truth, challenger, champion)
    return rules.against_champion(evidence, "accuracy", GateConfig(**settings), 1, resamples=400)


@pytest.mark.parametrize(
    ("rows", "expected"), [(408, [0.02, 0.15, 0.76]), (1725, [0.002, 0.33, 1.0])]
)
def test_promotion_rates_for_two_points_worse_equal_and_three_points_better(rows, expected):
    rng, trials = np.random.default_rng(0), 300
    for gain, rate in zip((-0.02, 0, 0.03), expected, strict=True):
        draws = rng.multinomial(rows, [0.06 + gain / 2, 0.06 - gain / 2, 0.88], trials)
        promoted = np.mean([contest(wins, losses, rows).promote for wins, losses, _ in draws])
        assert promoted == pytest.approx(rate, abs=0.01 + 3 * np.sqrt(rate * (1 - rate) / trials))


@pytest.mark.parametrize(
    ("wins", "losses", "settings", "verdict", "promote"),
    [
        (40, 10, {}, "promoted", True),
        (0, 0, {}, "promoted", True),
        (10, 40, {"on_inconclusive": "promote"}, "worse", False),
        (25, 23, {}, "inconclusive", False),
        (25, 23, {"on_inconclusive": "promote"}, "inconclusive", True),
        (25, 23, {"margin": 0.05}, "promoted", True),
        (23, 25, {"margin": 0.05}, "inconclusive", False),
    ],
)
def test_verdicts(wins, losses, settings, verdict, promote):
    decision = contest(wins, losses, 400, **settings)
    assert (decision.verdict, decision.promote) == (verdict, promote)


@pytest.mark.parametrize(("wins", "losses", "settled"), [(25, 23, "promoted"), (22, 26, "worse")])
def test_the_rows_said_to_settle_it_do(wins, losses, settled):
    reason = contest(wins, losses, 400).reason
    factor = int(reason.split("about ")[1].split()[0].replace(",", "")) / 400
    more, fewer = round(factor * 1.5), round(factor / 2)
    assert contest(wins * more, losses * more, 400 * more).verdict == settled
    assert contest(wins * fewer, losses * fewer, 400 * fewer).verdict == "inconclusive"


def test_a_first_model_must_beat_the_baseline():
    truth, majority = np.array([0, 1, 1, 1]), np.ones(4, dtype=int)
    for answers, promote in ((truth, True), (majority, False)):
        evidence = Evidence(BINARY, truth, answers, majority)
        assert rules.against_baseline(evidence, "macro_f1", "it is the first").promote == promote


@pytest.mark.parametrize(
    ("knows_new", "mistakes", "verdict"),
    [(True, 2, "promoted"), (False, 2, "inconclusive"), (True, 60, "worse")],
)
def test_new_classes_are_set_apart_and_labels_matched_by_name(knows_new, mistakes, verdict):
    spec = Spec("multiclass", ["text"], "label", ["a", "b", "new"])
    truth = np.arange(300) % 3
    answers = truth.copy() if knows_new else truth % 2
    answers[: 3 * mistakes : 3] = 1
    reversed_spec = Spec("binary", ["text"], "label", ["b", "a"])
    evidence, new = on_shared_classes(spec, truth, answers, reversed_spec, 1 - truth % 2)
    assert evidence.champion.tolist() == evidence.truth.tolist() == [0, 1] * 100
    assert (new.names, new.rows, new.f1) == (["new"], 100, float(knows_new))
    assert rules.against_champion(evidence, "macro_f1", GateConfig(), 1, new).verdict == verdict


def test_without_fresh_rows_nothing_can_be_said():
    decision = contest(0, 0, 0)
    assert not decision.promote and "add test rows" in decision.reason
