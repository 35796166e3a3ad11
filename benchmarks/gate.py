"""Weeks of retraining the default's ridge, replayed through the gate's rules.

The data grows by 10% a week from 300 rows. Each week brings a model on the new data, and a damaged
one, with a third of the labels that it learns from random. Other rows give the true accuracy.
Needs FINETIDE_TEST_DATA.
"""

from dataclasses import replace

import numpy as np

from finetide.config.sections import GateConfig
from finetide.evaluation import rules
from finetide.evaluation.comparison import ScoredAnswers, compare
from pools import Pool, options_for, pool_of

SIZES = [round(300 * 1.1**week) for week in range(14)]
RULES = ("auto", "keep")


def replay(pool: Pool, seed: int) -> dict[str, list]:
    """By rule and week: the champion's lag, and whether the good and the damaged model pass.

    A damaged one is judged twice: as relabelled old rows give it away, and as if nothing did.
    """
    rng, spec = np.random.default_rng(seed), pool.examples.spec
    order = rng.permutation(len(pool.texts))
    truth, is_test = pool.examples.truth[order], np.arange(len(order)) % 10 == 0
    settings = pool.fit(order[: SIZES[len(SIZES) // 2]]).ridge.settings  # once, to save time

    def trained(size: int, labels: np.ndarray, rows: int) -> np.ndarray:
        """Honest scores for so many rows: left-out ones for those that it learned from."""
        own = np.flatnonzero(~is_test[:size])
        scores = pool.scores(fit := pool.fit(order[own], settings, labels[own]), order[:rows])
        scores[own] = fit.left_out
        return scores

    def wins(rule: str, challenger: np.ndarray, labels: np.ndarray, relabelled: float = 0) -> bool:
        learned, champion = champions[rule]
        rows = np.flatnonzero((np.arange(size) >= learned) | is_test[:size])
        ours, theirs = (
            ScoredAnswers.from_scores(spec, scores[rows]) for scores in (challenger, champion)
        )
        comparison = replace(
            compare(labels[rows], ours, theirs, is_update=True), relabelled=relabelled
        )
        config = GateConfig(on_inconclusive=rule)
        return rules.against_champion(comparison, "macro_f1", config, 1, resamples=300).promote

    champions = dict.fromkeys(RULES, (SIZES[0], trained(SIZES[0], truth, len(order))))
    found, changed = {rule: [] for rule in RULES}, (1 - 1 / len(spec.labels)) / 3
    for size in SIZES[1:]:
        is_random = (rng.random(len(truth)) < 1 / 3) & ~is_test
        wrong = np.where(is_random, rng.integers(len(spec.labels), size=len(truth)), truth)
        good, damaged = trained(size, truth, len(order)), trained(size, wrong, size)
        for rule in RULES:
            slipped = [wins(rule, damaged, wrong, seen) for seen in (changed, 0)]
            if passed := wins(rule, good, truth):
                champions[rule] = size, good
            ours, best = (
                (s.argmax(1) == truth)[SIZES[-1] :].mean() for s in (champions[rule][1], good)
            )
            found[rule].append([best - ours, passed, *slipped])
    return found


def main() -> None:
    options = options_for(__doc__, ["intents", "sentiments"], 6)
    for name in options.sets:
        pool = pool_of(name, options.keep)
        histories = [replay(pool, seed) for seed in range(options.draws)]
        for rule in RULES:
            lag, good, damaged, unseen = np.mean([one[rule] for one in histories], axis=(0, 1))
            print(f"{name}, {rule}: lag {100 * lag:.2f}; promoted {good:.0%} of good,", end=" ")
            print(f"{damaged:.1%} of damaged, {unseen:.1%} if no relabelling shows", flush=True)


if __name__ == "__main__":
    main()
