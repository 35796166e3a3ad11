"""Weeks of retraining the default's ridge, replayed through the gate's rules.

The data grows by 10% a week from 300 rows. Each week brings a model on the new data, and a damaged
one, with a third of the labels that it learns from random. Other rows give the true accuracy.
Needs FINETIDE_TEST_DATA.
"""

from dataclasses import astuple, dataclass, replace

import numpy as np

from finetide.config.sections import GateConfig
from finetide.evaluation import rules
from finetide.evaluation.comparison import ScoredAnswers, compare
from harness import workspace
from pools import EncodedSet, options_for, pool_of

SIZES = [round(300 * 1.1**week) for week in range(14)]
RULES = ("auto", "keep")
RANDOM_SHARE = 1 / 3  # of a damaged model's labels
RESAMPLES = 300  # fewer than the gate's own, to save time


@dataclass(frozen=True)
class Candidate:
    size: int  # of the data in its week
    labels: np.ndarray  # as they were in its week
    scores: np.ndarray  # left-out ones for the rows that it learned from


@dataclass(frozen=True)
class Week:
    lag: float  # of the champion's accuracy behind the good model's
    promotes_good: bool
    promotes_damaged: bool  # when relabelled old rows give it away
    promotes_hidden_damage: bool  # when nothing does


class History:
    """One order in which a pool's rows arrive. Every tenth is a test row."""

    def __init__(self, pool: EncodedSet, seed: int) -> None:
        self.pool = pool
        self.rng = np.random.default_rng(seed)
        self.order = self.rng.permutation(len(pool.texts))
        self.truth = pool.truth[self.order]
        self.is_test = np.arange(len(self.order)) % 10 == 0
        # They are chosen once, to save time.
        self.settings = pool.fit(self.order[: SIZES[len(SIZES) // 2]]).regression.settings

    def good(self, size: int) -> Candidate:
        return self._trained(size, self.truth, scored_rows=len(self.order))

    def damaged(self, size: int) -> Candidate:
        is_random = (self.rng.random(len(self.truth)) < RANDOM_SHARE) & ~self.is_test
        random_labels = self.rng.integers(len(self.pool.spec.labels), size=len(self.truth))
        return self._trained(size, np.where(is_random, random_labels, self.truth), scored_rows=size)

    def _trained(self, size: int, labels: np.ndarray, scored_rows: int) -> Candidate:
        learned = np.flatnonzero(~self.is_test[:size])
        fitted = self.pool.fit(self.order[learned], self.settings, labels[learned])
        scores = self.pool.scores(fitted, self.order[:scored_rows])
        scores[learned] = self.pool.left_out_scores(fitted)
        return Candidate(size, labels, scores)

    def true_accuracy(self, candidate: Candidate) -> float:
        """On the rows that never arrive."""
        is_right = candidate.scores.argmax(1) == self.truth
        return is_right[SIZES[-1] :].mean()

    def wins(
        self, challenger: Candidate, champion: Candidate, rule: str, relabelled: float = 0
    ) -> bool:
        is_new = np.arange(challenger.size) >= champion.size
        rows = np.flatnonzero(is_new | self.is_test[: challenger.size])
        comparison = compare(
            challenger.labels[rows],
            ScoredAnswers.from_scores(self.pool.spec, challenger.scores[rows]),
            ScoredAnswers.from_scores(self.pool.spec, champion.scores[rows]),
            is_update=True,
        )
        comparison = replace(comparison, relabelled=relabelled)
        config = GateConfig(on_inconclusive=rule)
        return rules.against_champion(comparison, "macro_f1", config, 1, RESAMPLES).promote


def replay(pool: EncodedSet, seed: int) -> dict[str, list[Week]]:
    """What each rule makes of the same weeks."""
    history = History(pool, seed)
    champions = dict.fromkeys(RULES, history.good(SIZES[0]))
    relabelled = RANDOM_SHARE * (1 - 1 / len(pool.spec.labels))  # some are right by chance

    weeks = {rule: [] for rule in RULES}
    for size in SIZES[1:]:
        good = history.good(size)
        damaged = history.damaged(size)
        for rule in RULES:
            promotes_damaged = history.wins(damaged, champions[rule], rule, relabelled)
            promotes_hidden_damage = history.wins(damaged, champions[rule], rule)
            promotes_good = history.wins(good, champions[rule], rule)
            if promotes_good:
                champions[rule] = good
            lag = history.true_accuracy(good) - history.true_accuracy(champions[rule])
            weeks[rule].append(Week(lag, promotes_good, promotes_damaged, promotes_hidden_damage))
    return weeks


def main() -> None:
    options = options_for(__doc__, ["intents", "sentiments"], 6)
    for name in options.sets:
        with workspace(options.workspace):
            pool = pool_of(name)
        replays = [replay(pool, seed) for seed in range(options.draws)]
        for rule in RULES:
            weeks = [astuple(week) for by_rule in replays for week in by_rule[rule]]
            mean = Week(*np.mean(weeks, axis=0))
            print(
                f"{name}, {rule}: lag {100 * mean.lag:.2f}; "
                f"promoted {mean.promotes_good:.0%} of good, "
                f"{mean.promotes_damaged:.1%} of damaged, "
                f"{mean.promotes_hidden_damage:.1%} if no relabelling shows",
                flush=True,
            )


if __name__ == "__main__":
    main()
