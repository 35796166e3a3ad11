"""Five folds of cross_val_score against one fit, each from an empty cache of vectors.

Needs FINETIDE_TEST_DATA. The base models are fetched and converted before the clock starts.
"""

import argparse
import random
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from sklearn.model_selection import cross_val_score

from finetide import TextClassifier
from harness import workspace
from sets import Row, banking77, sentiments

FOLDS = 5
INTENTS = 10
WARM_UP_ROWS = 40


def some_intents() -> list[Row]:
    rows = banking77()
    intents = sorted({label for _, label in rows})[:INTENTS]
    return [(text, label) for text, label in rows if label in intents]


SETS = {"banking77": some_intents, "goemotions": sentiments}


def cold(home: Path, work: Callable[[], object]) -> tuple[float, float]:
    """The seconds on the clock and of the processor."""
    shutil.rmtree(home / "store/vectors")
    started = time.perf_counter()
    processor_started = time.process_time()
    work()
    return time.perf_counter() - started, time.process_time() - processor_started


def compare(name: str, options: argparse.Namespace, home: Path) -> None:
    texts, labels = zip(*random.Random(0).sample(SETS[name](), options.rows), strict=True)
    classifier = TextClassifier(effort=options.effort, model=options.model)
    classifier.fit(texts[:WARM_UP_ROWS], labels[:WARM_UP_ROWS]).predict(texts[:WARM_UP_ROWS])
    scores = []

    def fit() -> None:
        classifier.fit(texts, labels)

    def folds() -> None:
        settings = {"cv": FOLDS, "scoring": "f1_macro", "error_score": "raise"}
        scores.extend(cross_val_score(classifier, texts, labels, **settings))

    rounds = [(cold(home, fit), cold(home, folds)) for _ in range(options.rounds)]
    print(f"{name}, {options.rows} rows, median of {options.rounds} rounds")
    for place, clock in enumerate(("clock", "processor")):
        one = statistics.median(times[place] for times, _ in rounds)
        five = statistics.median(times[place] for _, times in rounds)
        print(f"  {clock}: one fit {one:.1f} s, five folds {five:.1f} s, {five / one:.2f} times")
    estimate = classifier.estimate_
    print(
        f"  macro-F1: folds {statistics.mean(scores):.3f}, "
        f"headline {estimate.value:.3f} ({estimate.low:.3f} to {estimate.high:.3f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--model")
    options = parser.parse_args()
    with workspace() as scratch:
        for name in options.sets:
            compare(name, options, scratch / "home")


if __name__ == "__main__":
    main()
