"""What it costs that a ridge keeps only the single tokens that several rows share.

The rival keeps every token and every pair of neighbours. Needs FINETIDE_TEST_DATA.
"""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
from sklearn.metrics import f1_score

from finetide.models.ridge import words
from harness import workspace
from pools import EncodedSet, options_for, pool_of

SIZES = (300, 700, 2000)
LEAST_UNSEEN = 300
MOST_UNSEEN = 1500
PAIR = 2**24  # above any id, so that one number holds two of them


def with_pairs(pool: EncodedSet) -> EncodedSet:
    tokens = [np.r_[(ids[:-1] + 1) * PAIR + ids[1:], ids] for ids in pool.examples.tokens]
    return replace(pool, examples=replace(pool.examples, tokens=tokens))


def mean_macro_f1(pool: EncodedSet, size: int, draws: int) -> float:
    figures = []
    for draw in range(draws):
        order = np.random.default_rng(draw).permutation(len(pool.texts))
        unseen = order[size : size + MOST_UNSEEN]
        answers = pool.scores(pool.fit(order[:size]), unseen).argmax(1)
        figures.append(f1_score(pool.truth[unseen], answers, average="macro"))
    return 100 * np.mean(figures)


def main() -> None:
    options = options_for(__doc__, ["banking77", "clinc150", "sentiments", "news"], 3)
    for name in options.sets:
        with workspace(options.workspace):
            pool = pool_of(name)
        for size in SIZES:
            if size + LEAST_UNSEEN > len(pool.texts):
                continue
            shared = mean_macro_f1(pool, size, options.draws)
            with patch.object(words, "LEAST_BLOCKS", 0):
                rival = mean_macro_f1(with_pairs(pool), size, options.draws)
            print(f"{name}, {size} rows: {shared:.1f}, and {rival:.1f} with everything", flush=True)


if __name__ == "__main__":
    main()
