"""How often `monitor` raises a false alarm, and how often it finds new topics.

A fifth of a set's classes are held back as new. Each check draws its earlier texts afresh, and 500
recent ones, of which none or 15% are new. Needs FINETIDE_TEST_DATA.
"""

import re
import statistics

import numpy as np

from finetide.labelling.drift import Drift, drift
from finetide.labelling.scored import ScoredRows
from finetide.models.ridge.kernel import Kernel
from harness import workspace
from pools import EncodedSet, options_for, pool_of

RECENT = 500
EARLIER = (300, 1800)
NEW_SHARE = 0.15
LABELLED = 300  # of the earlier texts. A ridge centres its features on those


def check(
    pool: EncodedSet, earlier_count: int, new_share: float, seed: int, *, frozen: bool
) -> Drift:
    rng = np.random.default_rng(100 + seed)
    class_count = len(pool.spec.labels)
    order = rng.permutation(len(pool.texts))
    is_new_class = rng.permutation(class_count) % 5 == 0
    is_new = is_new_class[pool.truth[order]]

    usual = order[~is_new]
    new_count = round(new_share * RECENT)
    recent = np.concatenate([order[is_new][:new_count], usual[: RECENT - new_count]])
    earlier = usual[RECENT:][:earlier_count]
    kernel = Kernel.fit(pool.examples.only(earlier[:LABELLED]))

    def scored(rows: np.ndarray) -> ScoredRows:
        features = np.hstack(kernel.features(pool.examples, rows))
        return ScoredRows(pool.table(rows), np.eye(class_count)[pool.truth[rows]], features)

    return drift(scored(recent), scored(earlier), pool.spec, None, RECENT, frozen_features=frozen)


def admitted_percent(result: Drift) -> int:
    """The share of new topics that it tells the user it could have missed."""
    return 0 if result.drifted else int(re.search(r"about (\d+)%", result.reason)[1])


def summary(pool: EncodedSet, earlier_count: int, draws: int, *, frozen: bool) -> str:
    calm = [check(pool, earlier_count, 0, seed, frozen=frozen) for seed in range(draws)]
    moved = [check(pool, earlier_count, NEW_SHARE, seed, frozen=frozen) for seed in range(draws)]
    false_alarms = sum(result.drifted for result in calm)
    true_alarms = sum(result.drifted for result in moved)
    admitted = statistics.median(map(admitted_percent, calm))
    return (
        f"{earlier_count} earlier texts: {false_alarms} false alarms and {true_alarms} found, "
        f"of {draws}; it says that it could miss {admitted:.0f}%"
    )


def main() -> None:
    options = options_for(__doc__, ["intents", "clinc150"], 50)
    for name in options.sets:
        with workspace(options.workspace):
            pool = pool_of(name)
        for frozen, title in ((True, "a ridge"), (False, "a fine-tuned model")):
            for earlier_count in EARLIER:
                figures = summary(pool, earlier_count, options.draws, frozen=frozen)
                print(f"{name}, {title}, {figures}", flush=True)


if __name__ == "__main__":
    main()
