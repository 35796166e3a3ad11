"""How true `count` and `predict --explain` are for a model from 600 labels, and what they cost.

Needs FINETIDE_TEST_DATA and FINETIDE_REAL_TEXT.
"""

import argparse
import os
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import harness
import sets
from finetide.config import load_config
from finetide.flows import pipeline
from finetide.inference import Predictor
from finetide.models.model import WORD
from finetide.steps.context import Context

LABELS, EXPLAINED, GROUPS = 600, 150, 3


def themes(seed: int) -> tuple[list, list]:
    """The labelled rows, and the others with their group."""
    rows = sets.shuffled(sets.themes_by_trust(), seed)
    return [row[:2] for row in rows[:LABELS]], [row[:3] for row in rows[LABELS:]]


def banking77(seed: int) -> tuple[list, list]:
    """Each intent's test rows are dealt out to the groups in shares of its own."""
    rng, rows = np.random.default_rng(seed), sets.shuffled(sets.banking77("test"), seed)
    shares = {label: rng.dirichlet(np.ones(GROUPS)) for label in sorted({row[1] for row in rows})}
    dealt = [(text, label, str(rng.choice(GROUPS, p=shares[label]))) for text, label in rows]
    return sets.shuffled(sets.banking77(), seed)[:LABELS], dealt


def ungrouped(rows: Callable[[], list], seed: int) -> tuple[list, list]:
    drawn = sets.shuffled(rows(), seed)
    return drawn[:LABELS], drawn[LABELS:]


def counts(model: str, rows: list, folder: Path) -> None:
    path = sets.write_csv(folder / "new.csv", [(t, g) for t, _, g in rows], ("text", "group"))
    found = harness.finetide("count", model, "--input", path, "--by=group")
    true = Counter((group, one) for _, labels, group in rows for one in labels.split("|"))
    countable = [cell for cell in found["counts"] if cell["label"] not in found["uncountable"]]
    for title, cells in (("all cells", found["counts"]), ("countable cells", countable)):
        truth = np.array([true[cell["group"]["group"], cell["label"]] for cell in cells])
        plain, ours, low, high = (
            np.array([cell[key] for cell in cells])
            for key in ("predicted", "estimate", "low", "high")
        )
        before, after = (np.abs(said - truth).mean() for said in (plain, ours))
        print(
            f"  {len(cells)} {title}: {np.mean((low <= truth) & (truth <= high)):.0%} in range, "
            f"which is {np.mean(high - low):.1f} wide; mean error {after:.2f}, "
            f"against {before:.2f} plain, so {1 - after / max(before, 1e-9):.0%} less"
        )


def explanations(model: str, rows: list, seed: int) -> None:
    """The deleted words are really deleted, and the whole model scores what is left."""
    texts = [row[0] for row in rows if len(set(WORD.findall(row[0].lower()))) > 3][:EXPLAINED]
    predictor, rng, seconds = Predictor(model), random.Random(seed), []
    predictor.predict(texts[:2], explain=True)
    for explain in (False, True):
        started = time.process_time()
        answers = predictor.predict(texts, explain=explain)
        seconds.append(time.process_time() - started)

    def score(answer: dict, given: dict) -> float:
        likeliest = max(given["scores"], key=given["scores"].get)
        return np.mean([answer["scores"][name] for name in given.get("labels") or [likeliest]])

    def without(text: str, words: list[str]) -> str:
        return WORD.sub(lambda found: "" if found[0].lower() in words else found[0], text)

    def fall(deleted: list[list[str]]) -> float:
        after = predictor.predict(list(map(without, texts, deleted)))
        return np.mean([score(a, a) - score(b, a) for a, b in zip(answers, after, strict=True)])

    top = fall([[word["text"].lower() for word in one["words"][:3]] for one in answers])
    chance = fall([rng.sample(sorted(set(WORD.findall(text.lower()))), 3) for text in texts])
    print(
        f"  {len(texts)} texts: a score of {np.mean([score(a, a) for a in answers]):.3f} falls by "
        f"{top:.3f} without the top three words and by "
        f"{chance:.3f} without three at random, {top / chance:.1f} times as much; "
        f"explaining takes {seconds[1] / seconds[0]:.1f} times as long as predicting"
    )


def main() -> None:
    known = {"themes": themes, "banking77": banking77}
    known |= {rows.__name__: partial(ungrouped, rows) for rows in (sets.feedback, sets.sst2)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"of {', '.join(known)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[2])
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--workspace", help="by default a temporary one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FINETIDE_HOME"] = options.workspace or f"{scratch}/home"
        for seed in options.seeds:
            for name in options.sets or known:
                (labelled, rows), model = known[name](seed), f"{name}-{seed}"
                source = sets.write_csv(Path(scratch, f"{model}.csv"), labelled)
                config = load_config(str(source), {"name": model, "effort": options.effort})
                pipeline.run(Context(flow_run_id=model), config)
                print(f"{name}, seed {seed}")
                explanations(f"{model}@latest", rows, seed)
                if len(rows[0]) == 3:
                    counts(f"{model}@latest", rows, Path(scratch))


if __name__ == "__main__":
    main()
