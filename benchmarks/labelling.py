"""What `review` finds in public data. Needs FINETIDE_TEST_DATA.

suspects   flipped labels among the first 100 suspects; cleanlab's too, if it is installed
folds      the same on three-class sentiment, by frozen fits and with fine-tuned folds
choosing   five rounds of chosen rows against random ones, with frozen fits as the model
scale      the time and memory of `review` by the number of unlabelled rows
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from finetide.config import load_config
from finetide.data.review_format import AT_RANDOM
from finetide.evaluation.linear import as_features, fit_linear
from finetide.evaluation.scores import scores_of
from finetide.labelling.next_rows import choose_next
from finetide.labelling.scored import Reference, ScoredRows
from finetide.labelling.steps import cross_fit, embed
from finetide.models.encoders import catalog
from finetide.registry.locate import fetch_folder, locate
from finetide.registry.versions import Registry
from finetide.spec import SPLITS, Spec
from finetide.steps.context import Context
from finetide.steps.download import download
from finetide.steps.fetch_model import fetch_model
from finetide.steps.validate import read
from harness import finetide
from sets import banking77, sentiments, write_csv

ROWS, FLIPS = 3000, 150
POOLS = (100, 20_000, 100_000)  # the first fills the cache with all that the others share


def as_table(rows: list[tuple[str, str]]) -> pa.Table:
    return pa.table({"sentence1": [text for text, _ in rows]})


def trained_on_flips(every: list[tuple[str, str]], seed: int, source: Path) -> set[str]:
    """Trains on some of the rows, and gives the texts whose labels it changed first."""
    rng, labels = random.Random(seed), sorted({label for _, label in every})
    rows, flipped = rng.sample(every, ROWS), set()
    for at in rng.sample(range(len(rows)), FLIPS):
        text, label = rows[at]
        rows[at] = text, rng.choice([other for other in labels if other != label])
        flipped.add(text)
    # The suspects depend on the base model alone, so the version need not be fine-tuned.
    finetide("run", write_csv(source, rows), "--effort=quick", f"--model={catalog.E5.checkpoint}")
    return flipped


def flips_found(source: Path, flipped: set[str], *flags: str) -> int:
    output = source.with_name("review.xlsx")
    found = finetide("review", source.stem, "--output", output, "--rows=100", *flags)
    return sum(row["text"] in flipped for row in found["suspects"])


def suspects(options: argparse.Namespace, folder: Path) -> None:
    for seed in options.seeds:
        source = folder / f"flipped-{seed}.csv"
        flipped = trained_on_flips(banking77("train"), seed, source)
        print(f"seed {seed}: {flips_found(source, flipped)} of 100")
        with suppress(ImportError):
            from cleanlab.filter import find_label_issues

            context = Context()
            config = load_config(source, {"model.checkpoint": catalog.E5.checkpoint})
            dataset = read(context, download(context, config.data), config.data)
            base = fetch_model(context, config.model)
            every = pa.concat_tables(map(dataset.table, SPLITS))
            states = embed(context, base, every, config)
            scores = cross_fit(context, base, states, dataset, "macro_f1")[0]
            for way in ("self_confidence", "normalized_margin"):
                ranked = find_label_issues(
                    every["label"].to_numpy(), scores, return_indices_ranked_by=way, n_jobs=1
                )
                texts = every["sentence1"].take(ranked[:100]).to_pylist()
                print(f"  cleanlab by {way}: {sum(text in flipped for text in texts)}", flush=True)


def folds(options: argparse.Namespace, folder: Path) -> None:
    for seed in options.seeds:
        source = folder / f"sentiments-{seed}.csv"
        flipped = trained_on_flips(sentiments(), seed, source)
        for effort in ("standard", "thorough"):
            started = time.perf_counter()
            found = flips_found(source, flipped, f"--effort={effort}")
            seconds = time.perf_counter() - started
            print(f"seed {seed}, {effort}: {found} of 100 in {seconds:.0f} s", flush=True)


def choosing(options: argparse.Namespace, folder: Path) -> None:
    from finetide.models.transformer.forward import load_transformer, pooled_states

    size, rows = len(banking77("train")), banking77("train") + banking77("test")
    base = fetch_folder(registry := Registry(), locate(registry, catalog.MINILM.checkpoint))
    encoder, table = load_transformer(base, "encoder"), as_table(rows)
    features = as_features(pooled_states(encoder, [[text for text, _ in rows]]))
    names, truth = np.unique([intent for _, intent in rows], return_inverse=True)
    spec = Spec("multiclass", ["text"], "label", names.tolist())

    def fitted(trained: np.ndarray) -> tuple[ScoredRows, float]:
        linear = fit_linear(features[trained], truth[trained], spec, 0.5, False)
        scores = scores_of(linear.logits(features), spec)
        return ScoredRows(table, scores, features), 100 * (scores.argmax(1) == truth)[size:].mean()

    for seed in options.seeds:
        order = np.random.default_rng(seed).permutation(size)
        trained, held_out = order[:240], order[240:300]
        for _ in range(5):
            scored, labelled = fitted(trained)[0], np.r_[trained, held_out]
            known = Reference.of(spec, scored.take(trained), scored.take(held_out))
            pool = np.setdiff1d(order, labelled)
            picks = choose_next(scored.take(pool), known, table.take(labelled), 100)
            trained = np.r_[trained, pool[[p.index for p in picks if p.reason != AT_RANDOM]]]
            held_out = np.r_[held_out, pool[[p.index for p in picks if p.reason == AT_RANDOM]]]
        # The rival trains on every row that it adds, and holds none of them out.
        by_chance = {
            n: fitted(np.r_[order[:240], order[300 : 300 + n]])[1] for n in range(500, 3000, 100)
        }
        ours = fitted(trained)[1]
        needed = next((n for n, theirs in by_chance.items() if theirs >= ours), None)
        print(
            f"seed {seed}: {ours:.1f} against {by_chance[500]:.1f} at random, which takes "
            f"{needed} new labels to get there, not 500",
            flush=True,
        )


def scale(options: argparse.Namespace, folder: Path) -> None:
    rng = random.Random(0)
    source = write_csv(folder / "scale.csv", rng.sample(banking77("train"), 1000))
    finetide("run", source, "--effort=quick", f"--model={catalog.MINILM.checkpoint}")
    words = [text.split() for text, _ in banking77("train")]
    for count in POOLS:
        halves = ((rng.choice(words), rng.choice(words)) for _ in range(count))
        texts = [[" ".join(a[: len(a) // 2 + 1] + b[len(b) // 2 :])] for a, b in halves]
        pool = write_csv(folder / f"{count}.csv", texts, ("text",))
        command = [sys.executable, "-m", "finetide", "review", "scale", "--unlabelled", pool]
        started = time.perf_counter()
        with subprocess.Popen(
            [*command, "--output", folder / "r.xlsx"], stdout=subprocess.DEVNULL
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        seconds = time.perf_counter() - started
        print(
            f"{count:,} rows: {seconds:.0f} s, peak {usage.ru_maxrss // 1024:,} MB",
            flush=True,
        )


def main() -> None:
    parts = {
        "suspects": suspects,
        "folds": folds,
        "choosing": choosing,
        "scale": scale,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workspace", help="keeps the trainings for another time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FINETIDE_HOME"] = options.workspace or f"{scratch}/home"
        parts[options.part](options, Path(scratch))


if __name__ == "__main__":
    main()
