"""What it costs that a ridge keeps only the single tokens that several rows share.

The rival keeps every token and every pair of neighbours. Needs FINETIDE_TEST_DATA.
"""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
from sklearn.metrics import f1_score

import pools
from finetide.models.ridge import words

SIZES, LEAST_UNSEEN, MOST_UNSEEN = (300, 700, 2000), 300, 1500
PAIR = 2**24  # above any id, so that one number holds two of them


def with_pairs(pool: pools.Pool) -> pools.Pool:
    tokens = [np.r_[(ids[:-1] + 1) * PAIR + ids[1:], ids] for ids in pool.examples.tokens]
    return replace(pool, examples=replace(pool.examples, tokens=tokens))


def macro_f1(pool: pools.Pool, size: int, draw: int) -> float:
    order = np.random.default_rng(draw).permutation(len(pool.texts))
    rows, unseen = order[:size], order[size : size + MOST_UNSEEN]
    answers = pool.scores(pool.fit(rows), unseen).argmax(1)
    return 100 * f1_score(pool.examples.truth[unseen], answers, average="macro")


def main() -> None:
    options = pools.options_for(__doc__, ["banking77", "clinc150", "sentiments", "news"], 3)
    for name in options.sets:
        pool = pools.pool_of(name, options.keep)
        for size in (size for size in SIZES if size + LEAST_UNSEEN <= len(pool.texts)):
            ours = np.mean([macro_f1(pool, size, draw) for draw in range(options.draws)])
            with patch.object(words, "LEAST_BLOCKS", 0):
                rival = with_pairs(pool)
                theirs = np.mean([macro_f1(rival, size, draw) for draw in range(options.draws)])
            print(f"{name}, {size} rows: {ours:.1f}, and {theirs:.1f} with everything", flush=True)


if __name__ == "__main__":
    main()
