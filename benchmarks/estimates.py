"""How near the headline is to the truth, and how often its range and the certificate hold.

Each draw fits the ridge to 300 to 600 rows of a set. The truth is its score on all the other rows.
Needs FINETIDE_TEST_DATA and FINETIDE_REAL_TEXT.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from finetide.evaluation.abstaining import LEFT_OUT_RISK, fit_cutoff
from finetide.evaluation.estimate import estimate_of
from finetide.evaluation.metrics import metric_of
from finetide.evaluation.record import Estimate
from finetide.evaluation.scores import answers_of, are_right, confidence_of
from finetide.evaluation.threshold import with_left_out_thresholds
from finetide.spec import Spec
from harness import workspace
from pools import EncodedSet, options_for, pool_of

USUAL_SETS = ["sentiments", "sst2", "intents", "feedback", "themes", "clinc150"]
FEWEST = 300
MOST = 600
KINDS = ("plain", "near-duplicates", "picked")  # what a third of the labelled rows are
TARGETS = (0.8, 0.9, 0.95)


@dataclass(frozen=True)
class Scored:
    spec: Spec
    truth: np.ndarray
    scores: np.ndarray

    @property
    def answers(self) -> np.ndarray:
        return answers_of(self.scores, self.spec)

    @property
    def confidence(self) -> np.ndarray:
        return confidence_of(self.scores, self.answers, self.spec)

    @property
    def is_right(self) -> np.ndarray:
        return are_right(self.truth, self.answers)

    @property
    def macro_f1(self) -> float:
        return metric_of("macro_f1", self.truth, self.answers, self.spec)


@dataclass(frozen=True)
class Draw:
    headline: Estimate
    on_test_split: float
    on_unseen_rows: float  # which is taken for the truth
    misses: list[bool]  # for each certified target


def one_draw(pool: EncodedSet, kind: str, seed: int) -> Draw:
    rng = np.random.default_rng(100 + seed)
    order = rng.permutation(len(pool.texts))
    size = rng.integers(FEWEST, MOST + 1)
    test_rows = order[: size // 10]
    rows = order[size // 10 : size]
    offered_rows = order[size : 2 * size]  # to pick from, so that the unseen stay a fair draw
    unseen_rows = order[2 * size :]

    added = order[:0]
    if kind != "plain":
        rows = rows[: -size // 3]
    if kind == "near-duplicates":
        added = rng.choice(rows[: size // 6], size // 3)
    if kind == "picked":
        added = least_sure(pool, rows, offered_rows)[: size // 3]
    learned = np.concatenate([rows, added])
    fitted = pool.fit(learned)

    # Picked rows are no fair sample, and a block of near-duplicates counts once.
    fair_count = len(rows) if kind == "picked" else len(learned)
    _, measuring = np.unique(fitted.examples.blocks[:fair_count], return_index=True)
    truth = pool.truth[learned[measuring]]
    scores = pool.left_out_scores(fitted)[measuring]
    spec = pool.spec
    if spec.task == "multilabel":
        spec = with_left_out_thresholds(truth, scores, spec)

    left_out = Scored(spec, truth, scores)
    test = Scored(spec, pool.truth[test_rows], pool.scores(fitted, test_rows))
    unseen = Scored(spec, pool.truth[unseen_rows], pool.scores(fitted, unseen_rows))
    all_truth = np.concatenate([left_out.truth, test.truth])
    all_answers = np.concatenate([left_out.answers, test.answers])
    headline = estimate_of("macro_f1", all_truth, all_answers, spec, "left-out")
    return Draw(headline, test.macro_f1, unseen.macro_f1, missed_targets(left_out, unseen))


def least_sure(pool: EncodedSet, learned: np.ndarray, offered: np.ndarray) -> np.ndarray:
    scored = Scored(pool.spec, pool.truth[offered], pool.scores(pool.fit(learned), offered))
    return offered[scored.confidence.argsort()]


def missed_targets(left_out: Scored, unseen: Scored) -> list[bool]:
    """For each target that the left-out rows certify, whether the unseen rows miss it."""
    misses = []
    for target in TARGETS:
        cutoff = fit_cutoff(left_out.confidence, left_out.is_right, target, LEFT_OUT_RISK)
        if cutoff.certified:
            is_answered = unseen.confidence > cutoff.threshold
            misses.append(unseen.is_right[is_answered].mean() < target)
    return misses


def show(title: str, draws: list[Draw]) -> None:
    real = 100 * np.array([draw.on_unseen_rows for draw in draws])
    errors = 100 * np.array([draw.headline.value for draw in draws]) - real
    split_errors = 100 * np.array([draw.on_test_split for draw in draws]) - real
    low = 100 * np.array([draw.headline.low for draw in draws])
    high = 100 * np.array([draw.headline.high for draw in draws])
    held = np.mean((low <= real) & (real <= high))
    misses = [miss for draw in draws for miss in draw.misses]
    print(
        f"{title}: off by {np.abs(errors).mean():.1f} points ({errors.mean():+.1f} on average), "
        f"the test split by {np.abs(split_errors).mean():.1f}; "
        f"a range of {np.mean(high - low):.1f} held in {held:.0%}; "
        f"{sum(misses)} of {len(misses)} certified missed",
        flush=True,
    )


def main() -> None:
    options = options_for(__doc__, USUAL_SETS, 10)
    all_draws = defaultdict(list)
    for name in options.sets:
        with workspace(options.workspace):
            pool = pool_of(name)
        for kind in KINDS:
            draws = [one_draw(pool, kind, seed) for seed in range(options.draws)]
            show(f"{name}, {kind}", draws)
            all_draws[kind] += draws
    for kind, draws in all_draws.items():
        show(f"all, {kind}", draws)


if __name__ == "__main__":
    main()
