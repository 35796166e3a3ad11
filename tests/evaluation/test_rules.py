from dataclasses import replace

import numpy as np
import pytest

from finetide.config.sections import GateConfig
from finetide.evaluation import rules
from finetide.evaluation.bootstrap import Evidence
from finetide.evaluation.comparison import ScoredAnswers, compare
from finetide.spec import Spec

BINARY = Spec("binary", ["text"], "label", ["a", "b"])


def scored(spec, answers, sure=0.9):
    others = (1 - sure) / (len(spec.labels) - 1)
    return ScoredAnswers.from_scores(
        spec, np.where(np.eye(len(spec.labels))[answers], sure, others)
    )


def contest(
    only_challenger, only_champion, rows, sure=0.9, is_update=False, relabelled=0, **settings
):
    """The two are right on the same rows, apart from the given numbers that only one gets."""
    truth = np.arange(rows) % 2
    challenger, champion = truth.copy(), truth.copy()
    champion[:only_challenger] ^= 1
    challenger[only_challenger : only_challenger + only_champion] ^= 1
    ours, theirs = scored(BINARY, challenger, sure), scored(BINARY, champion)
    comparison = replace(compare(truth, ours, theirs, is_update=is_update), relabelled=relabelled)
    return rules.against_champion(comparison, "accuracy", GateConfig(**settings), 1, resamples=400)


@pytest.mark.slow
def test_promotion_rates_for_two_points_worse_equal_and_three_points_better():
    rng = np.random.default_rng(0)
    rows = 408
    trials = 300
    for gain, rate in {-0.02: 0.02, 0: 0.15, 0.03: 0.76}.items():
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
        (24, 25, {"is_update": True}, "inconclusive", True),
        (24, 25, {"is_update": True, "sure": 0.999}, "inconclusive", True),
        (24, 25, {"is_update": True, "relabelled": 0.2}, "inconclusive", False),
        (28, 22, {"is_update": True, "relabelled": 0.2}, "inconclusive", True),
        (20, 25, {"is_update": True, "sure": 0.94}, "inconclusive", False),
        (25, 23, {"is_update": True, "on_inconclusive": "keep"}, "inconclusive", False),
        (10, 40, {"is_update": True}, "worse", False),
    ],
)
def test_verdicts(wins, losses, settings, verdict, promote):
    decision = contest(wins, losses, 400, **settings)
    assert (decision.verdict, decision.promote) == (verdict, promote)
    assert decision.in_brief() == ("promoted" if promote else "not promoted")


@pytest.mark.parametrize(("excess", "promote"), [(1e-6, True), (1e-2, False)])
def test_an_update_may_be_less_sure_by_a_negligible_amount(excess, promote):
    truth = np.arange(10) % 2
    comparison = compare(truth, scored(BINARY, truth), scored(BINARY, truth), is_update=True)
    comparison = replace(comparison, challenger_errors=comparison.champion_errors + excess)
    decision = rules.against_champion(comparison, "accuracy", GateConfig(), 1, resamples=400)
    assert (decision.verdict, decision.promote) == ("inconclusive", promote)


@pytest.mark.parametrize(("wins", "losses", "settled"), [(25, 23, "promoted"), (22, 26, "worse")])
def test_the_rows_said_to_settle_it_do(wins, losses, settled):
    reason = contest(wins, losses, 400).reason
    factor = int(reason.split("about ")[1].split()[0].replace(",", "")) / 400
    more, fewer = round(factor * 1.5), round(factor / 2)
    assert contest(wins * more, losses * more, 400 * more).verdict == settled
    assert contest(wins * fewer, losses * fewer, 400 * fewer).verdict == "inconclusive"


@pytest.mark.parametrize(("classes", "rows"), [(2, 40), (18, 27), (77, 300)])
def test_a_first_model_must_beat_chance_by_a_bound(classes, rows, monkeypatch):
    monkeypatch.setattr(rules, "SHUFFLES", 40)
    rng, spec = (
        np.random.default_rng(0),
        replace(BINARY, task="multiclass", labels=[*range(classes)]),
    )

    def promotes(knows):
        truth, guess = rng.integers(classes, size=(2, rows))
        answers = np.where(rng.random(rows) < knows, truth, guess)
        evidence = Evidence(spec, truth, answers, np.zeros(rows, dtype=int))
        return rules.against_chance(evidence, "macro_f1", GateConfig(), "it is the first").promote

    assert np.mean([promotes(0) for _ in range(100)]) <= 0.1  # 5%, give or take the draw
    assert all(promotes(0.8) for _ in range(10))


def test_a_champion_is_scored_through_a_merge_and_gives_way_unless_the_other_is_worse():
    old = Spec("multiclass", ["text"], "label", ["a", "b1", "b2"])
    said, renames = np.arange(300) % 3, {"b1": "b", "b2": "b"}
    truth, config = said.clip(max=1), GateConfig(on_inconclusive="keep")
    for mistakes, promote in ((2, True), (40, False)):
        answers = np.where(np.arange(300) < mistakes, 1 - truth, truth)
        ours, theirs = scored(BINARY, answers), scored(old, said)
        comparison = compare(truth, ours, theirs, renames=renames)
        assert (comparison.evidence.champion == truth).all()
        assert theirs.in_terms_of(BINARY, renames).scores[1] == pytest.approx([0.05, 0.95])
        decision = rules.against_champion(comparison, "accuracy", config, 1)
        assert decision.promote == promote == ("are gone ('b1', 'b2')" in decision.reason)


def test_a_new_class_with_no_test_rows_is_not_measured():
    spec, truth = replace(BINARY, task="multiclass", labels=["a", "b", "c"]), np.arange(40) % 2
    comparison = compare(truth, scored(spec, truth), scored(BINARY, truth))
    assert "(c) not measured" in rules.against_champion(comparison, "f1", GateConfig(), 1).reason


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
    comparison = compare(truth, scored(spec, answers), scored(reversed_spec, 1 - truth % 2))
    evidence, new = comparison.evidence, comparison.new
    assert evidence.champion.tolist() == evidence.truth.tolist() == [0, 1] * 100
    assert (new.names, new.rows, new.f1) == (["new"], 100, float(knows_new))
    assert rules.against_champion(comparison, "macro_f1", GateConfig(), 1).verdict == verdict


@pytest.mark.parametrize("is_learned", [True, False])
def test_a_new_class_that_is_taken_for_an_old_one_may_be_its_new_name(is_learned):
    spec, truth = replace(BINARY, task="multiclass", labels=["a", "b", "c"]), np.arange(30) % 3
    ours, theirs = scored(spec, truth if is_learned else truth % 2), scored(BINARY, truth % 2)
    assert compare(truth, ours, theirs).likely_renames == (() if is_learned else (("a", "c"),))


def test_without_fresh_rows_nothing_can_be_said():
    decision = contest(0, 0, 0)
    assert not decision.promote and "add labelled rows" in decision.reason


@pytest.mark.parametrize("rows", [30, 60, 100, 400])
def test_a_model_that_is_worse_by_the_margin_is_seldom_promoted_on_few_rows(rows):
    """Where the two hardly ever differ, most samples show no difference at all."""
    rng = np.random.default_rng(0)
    for differing in (0.03, 0.1):
        shares = [(differing - 0.03) / 2, (differing + 0.03) / 2, 1 - differing]
        draws, counts = np.unique(rng.multinomial(rows, shares, 400), axis=0, return_counts=True)
        worthy = draws[:, 0] >= draws[:, 1]  # the others are never promoted
        promoted = [contest(*draw[:2], rows, margin=0.03).promote for draw in draws[worthy]]
        assert counts[worthy] @ promoted / 400 <= 0.05


def test_models_that_agree_on_few_rows_are_not_shown_to_be_alike():
    decision = contest(0, 0, 30)
    assert (
        not decision.promote and "bounds -0." in decision.reason and "settle" not in decision.reason
    )


@pytest.mark.parametrize("setting", ["auto", "keep"])
def test_a_mistyped_class_that_goes_does_not_promote_a_worse_model(setting):
    truth, old = np.arange(100) % 2, replace(BINARY, task="multiclass", labels=["a", "b", "bb"])
    ours, theirs = np.r_[1 - truth[:3], truth[3:]], np.r_[truth[:-1], 2]
    comparison = compare(truth, scored(BINARY, ours), scored(old, theirs))
    config = GateConfig(on_inconclusive=setting)
    assert not rules.against_champion(comparison, "accuracy", config, 1).promote
