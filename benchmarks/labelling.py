"""What `review` finds in public data. Needs FINETIDE_TEST_DATA.

suspects   flipped labels among the first 100 suspects; cleanlab's too, if it is installed
choosing   five rounds of chosen rows against random ones, with the default's ridge as the model
scale      the time and memory of `review` by the number of unlabelled rows
"""

import argparse
import importlib.util
import random
from pathlib import Path

import numpy as np
import pyarrow as pa

import pools
import sets
from finetide.config import load_config
from finetide.data.review_format import AT_RANDOM
from finetide.labelling.next_rows import choose_next
from finetide.labelling.scored import Reference, ScoredRows
from finetide.labelling.steps import left_out_scores
from finetide.models.encoders import catalog
from finetide.spec import SPLITS
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.steps.validate import validate
from harness import finetide, timed_command, workspace

ROWS = 3000
FLIPS = 150
SUSPECTS = 100

FIRST_TRAINED = 240
FIRST_HELD_OUT = 60
ROUNDS = 5
ROUND_ROWS = 100
MOST_RANDOM_ROWS = 3000  # that the rival may add to draw level

SCALE_LABELS = 1000
POOLS = (100, 20_000, 100_000)  # the first fills the cache with all that the others share


def write_with_flips(every: list[sets.Row], seed: int, path: Path) -> set[str]:
    """Write some of the rows, and give the texts whose labels were changed."""
    rng = random.Random(seed)
    labels = sorted({label for _, label in every})
    rows = rng.sample(every, ROWS)

    flipped = set()
    for place in rng.sample(range(ROWS), FLIPS):
        text, label = rows[place]
        rows[place] = text, rng.choice([other for other in labels if other != label])
        flipped.add(text)
    sets.write_csv(path, rows)
    return flipped


def suspects(options: argparse.Namespace, folder: Path) -> None:
    for seed in options.seeds:
        source = folder / f"flipped-{options.set}-{seed}.csv"
        flipped = write_with_flips(getattr(sets, options.set)(), seed, source)
        # The suspects depend on the base model alone, so the version need not be tuned.
        finetide("run", source, "--effort=quick", f"--model={catalog.E5.name}")

        output = folder / f"review-{seed}.xlsx"
        review = finetide("review", source.stem, "--output", output, f"--rows={SUSPECTS}")
        hits = sum(row["text"] in flipped for row in review["suspects"])
        print(f"seed {seed}: {hits} of {SUSPECTS}", flush=True)
        if importlib.util.find_spec("cleanlab"):
            show_cleanlab(source, flipped)


def show_cleanlab(source: Path, flipped: set[str]) -> None:
    """It ranks the same scores that `review` ranked."""
    from cleanlab.filter import find_label_issues

    context = Context()
    config = load_config(source, {"name": source.stem, "model.checkpoint": catalog.E5.name})
    dataset = validate(context, download(context, config.data), config)
    truth = dataset.truth(*SPLITS)
    scores = left_out_scores(context, config, dataset).scores
    texts = pa.concat_tables(map(dataset.table, SPLITS))["sentence1"].to_pylist()

    for way in ("self_confidence", "normalized_margin"):
        ranked = find_label_issues(truth, scores, return_indices_ranked_by=way, n_jobs=1)
        hits = sum(texts[row] in flipped for row in ranked[:SUSPECTS])
        print(f"  cleanlab by {way}: {hits}", flush=True)


def trained_after_rounds(pool: pools.EncodedSet, order: np.ndarray) -> np.ndarray:
    """The rows to train on, once each round's chosen rows are labelled."""
    trained = order[:FIRST_TRAINED]
    held_out = order[FIRST_TRAINED : FIRST_TRAINED + FIRST_HELD_OUT]
    everything = np.arange(len(order))
    for _ in range(ROUNDS):
        fitted = pool.fit(trained)
        features = np.hstack(fitted.regression.kernel.features(pool.examples, everything))
        scored = ScoredRows(pool.table(everything), pool.scores(fitted, everything), features)
        known = Reference.of(pool.spec, scored.take(trained), scored.take(held_out))

        labelled = np.concatenate([trained, held_out])
        offered = np.setdiff1d(order, labelled)
        picks = choose_next(scored.take(offered), known, pool.table(labelled), ROUND_ROWS)
        picked = offered[[pick.index for pick in picks]]
        is_random = np.array([pick.reason == AT_RANDOM for pick in picks])
        trained = np.concatenate([trained, picked[~is_random]])
        held_out = np.concatenate([held_out, picked[is_random]])
    return trained


def choosing(options: argparse.Namespace, folder: Path) -> None:
    train = sets.banking77("train")
    pool = pools.encoded(train + sets.banking77("test"))
    test_rows = np.arange(len(train), len(pool.texts))
    spent = ROUNDS * ROUND_ROWS

    def accuracy(trained: np.ndarray) -> float:
        answers = pool.scores(pool.fit(trained), test_rows).argmax(1)
        return 100 * np.mean(answers == pool.truth[test_rows])

    def at_random(order: np.ndarray, count: int) -> float:
        """The rival trains on every row that it adds, and holds none of them out."""
        added = order[FIRST_TRAINED + FIRST_HELD_OUT :][:count]
        return accuracy(np.concatenate([order[:FIRST_TRAINED], added]))

    for seed in options.seeds:
        order = np.random.default_rng(seed).permutation(len(train))
        chosen = accuracy(trained_after_rounds(pool, order))
        counts = range(spent, MOST_RANDOM_ROWS + 1, ROUND_ROWS)
        enough = (count for count in counts if at_random(order, count) >= chosen)
        needed = next(enough, f"more than {MOST_RANDOM_ROWS}")
        print(
            f"seed {seed}: {chosen:.1f} against {at_random(order, spent):.1f} at random, "
            f"which takes {needed} new labels to get there, not {spent}",
            flush=True,
        )


def spliced(first: list[str], second: list[str]) -> str:
    """A new text, from the first half of one's words and the second half of another's."""
    return " ".join(first[: len(first) // 2 + 1] + second[len(second) // 2 :])


def scale(options: argparse.Namespace, folder: Path) -> None:
    rng = random.Random(0)
    rows = sets.banking77("train")
    source = sets.write_csv(folder / "scale.csv", rng.sample(rows, SCALE_LABELS))
    finetide("run", source, "--effort=quick", f"--model={catalog.MINILM.name}")

    words = [text.split() for text, _ in rows]
    for count in POOLS:
        texts = [[spliced(rng.choice(words), rng.choice(words))] for _ in range(count)]
        pool = sets.write_csv(folder / f"{count}.csv", texts, ("text",))
        output = folder / f"review-{count}.xlsx"
        review = timed_command("review", "scale", "--unlabelled", pool, "--output", output)
        print(f"{count:,} rows: {review.seconds:.0f} s, peak {review.peak_mb:,} MB", flush=True)


def main() -> None:
    parts = {"suspects": suspects, "choosing": choosing, "scale": scale}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument(
        "--set", choices=["banking77", "sentiments"], default="banking77", help="for `suspects`"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workspace", help="keeps the vectors for another time")
    options = parser.parse_args()
    with workspace(options.workspace) as scratch:
        parts[options.part](options, scratch)


if __name__ == "__main__":
    main()
