"""How often `monitor` raises a false alarm, and how often it finds new topics.

A fifth of a set's classes are held back as new. Each check draws its earlier texts afresh, and 500
recent ones, of which none or 15% are new. Needs FINETIDE_TEST_DATA.
"""

import re

import numpy as np
import pyarrow as pa

from finetide.labelling.drift import drift
from finetide.labelling.scored import ScoredRows
from finetide.models.ridge.kernel import centred
from pools import Pool, options_for, pool_of

RECENT, EARLIER, NEW_SHARE = 500, (300, 1800), 0.15


def check(pool: Pool, frozen: bool, earlier: int, share: float, seed: int) -> tuple[bool, int]:
    """The verdict, and the percentage that it says it could have missed."""
    rng = np.random.default_rng(100 + seed)
    spec = pool.examples.spec
    order = rng.permutation(len(pool.texts))
    is_new = rng.permutation(len(spec.labels))[pool.examples.truth[order]] % 5 == 0
    usual, count = order[~is_new], round(share * RECENT)
    recent, before = np.r_[order[is_new][:count], usual[: RECENT - count]], usual[RECENT:][:earlier]
    features = np.hstack(
        [
            centred(one, one[before[:300]].mean(0) / np.linalg.norm(one, axis=1).mean())
            for one in pool.examples.vectors
        ]
    )

    def scored(rows: np.ndarray) -> ScoredRows:
        texts = pa.table({"sentence1": [pool.texts[n] for n in rows]})
        return ScoredRows(
            texts, np.eye(len(spec.labels))[pool.examples.truth[rows]], features[rows]
        )

    found = drift(scored(recent), scored(before), spec, None, RECENT, frozen_features=frozen)
    said = re.search(r"about (\d+)%", found.reason)
    return found.drifted, int(said[1]) if said else 0


def main() -> None:
    options = options_for(__doc__, ["intents", "clinc150"], 50)
    for name in options.sets:
        pool = pool_of(name, options.keep)
        for frozen, title in ((True, "a ridge"), (False, "a fine-tuned model")):
            for earlier in EARLIER:
                calm, moved = (
                    np.array([check(pool, frozen, earlier, share, n) for n in range(options.draws)])
                    for share in (0, NEW_SHARE)
                )
                print(
                    f"{name}, {title}, {earlier} earlier texts: {calm[:, 0].sum()} false alarms "
                    f"and {moved[:, 0].sum()} found, of {options.draws}; "
                    f"it says that it could miss {np.median(calm[:, 1]):.0f}%",
                    flush=True,
                )


if __name__ == "__main__":
    main()
