"""How near the headline is to the truth, and how often its range and the certificate hold.

Each draw fits the ridge to 300 to 600 rows of a set. The truth is its score on all the other rows.
Needs FINETIDE_TEST_DATA and FINETIDE_REAL_TEXT.
"""

import numpy as np

from finetide.evaluation.abstaining import LEFT_OUT_RISK, fit_cutoff
from finetide.evaluation.estimate import estimate_of
from finetide.evaluation.metrics import metric_of
from finetide.evaluation.scores import answers_of, are_right, confidence_of
from finetide.evaluation.threshold import with_left_out_thresholds
from pools import SIZES, Pool, options_for, pool_of

FEWEST, MOST = 300, 600
KINDS, TARGETS = ("plain", "near-duplicates", "picked"), (0.8, 0.9, 0.95)


def one_draw(pool: Pool, kind: str, seed: int) -> list[float]:
    """The headline's error and the test split's, the range, and targets certified and missed."""
    rng, truth, spec = np.random.default_rng(100 + seed), pool.examples.truth, pool.examples.spec
    order, size = rng.permutation(len(pool.texts)), rng.integers(FEWEST, MOST + 1)
    test, rows, unseen = order[: size // 10], order[size // 10 : size], order[2 * size :]
    measuring = np.arange(len(rows))
    if kind != "plain":
        rows = rows[: -size // 3]
        if (
            kind == "picked"
        ):  # the least sure, from rows of their own, so the unseen stay a fair draw
            scores = pool.scores(pool.fit(rows), offered := order[size : 2 * size])
            more = offered[confidence_of(scores, answers_of(scores, spec), spec).argsort()]
            measuring = np.arange(len(rows))
        else:
            more = rng.choice(rows[: size // 6], size // 3)
        rows = np.r_[rows, more[: size // 3]]
        measuring = measuring if kind == "picked" else np.arange(len(rows))
    fit = pool.fit(rows)
    once = np.unique(fit.examples.blocks[measuring], return_index=True)[1]
    known, left_out = truth[rows[once]], fit.left_out[once]
    if spec.task == "multilabel":
        spec = with_left_out_thresholds(known, left_out, spec)
    tested, scores = pool.scores(fit, test), pool.scores(fit, unseen)
    real = metric_of("macro_f1", truth[unseen], answers_of(scores, spec), spec)
    answers = answers_of(np.r_[left_out, tested], spec)
    said = estimate_of("macro_f1", np.r_[known, truth[test]], answers, spec, "left-out")
    split = metric_of("macro_f1", truth[test], answers_of(tested, spec), spec)

    (sure, right), (later, are_later_right) = (
        (
            confidence_of(given, answers_of(given, spec), spec),
            are_right(true, answers_of(given, spec)),
        )
        for given, true in ((left_out, known), (scores, truth[unseen]))
    )
    cutoffs = {target: fit_cutoff(sure, right, target, LEFT_OUT_RISK) for target in TARGETS}
    missed = [
        are_later_right[later > c.threshold].mean() < t for t, c in cutoffs.items() if c.certified
    ]
    errors = [said.value - real, abs(said.value - real), abs(split - real), said.high - said.low]
    return [*errors, said.low <= real <= said.high, len(missed), sum(missed)]


def show(title: str, draws: list[list[float]]) -> None:
    bias, error, split, width, held = 100 * np.mean(draws, 0)[:5]
    certified, missed = np.sum(draws, 0)[5:]
    print(
        f"{title}: off by {error:.1f} points ({bias:+.1f} on average), the test split "
        f"by {split:.1f}; a range of {width:.1f} held in {held:.0f}%; "
        f"{missed:.0f} of {certified:.0f} certified missed",
        flush=True,
    )


def main() -> None:
    options, found = options_for(__doc__, list(SIZES), 10), {kind: [] for kind in KINDS}
    for name in options.sets:
        pool = pool_of(name, options.keep)
        for kind in KINDS:
            show(
                f"{name}, {kind}", draws := [one_draw(pool, kind, n) for n in range(options.draws)]
            )
            found[kind] += draws
    for kind, draws in found.items():
        show(f"all, {kind}", draws)


if __name__ == "__main__":
    main()
