"""How much a model answers at a target accuracy, and what it makes of off-topic text.

Needs FINETIDE_TEST_DATA.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from harness import finetide, workspace
from sets import clinc150, public_data, write_csv

TARGETS = {"banking77": 0.95, "clinc150": 0.98}


def source_of(name: str, folder: Path) -> Path:
    if name == "banking77":
        return public_data() / name
    for key, split in (("train", "train"), ("val", "validation"), ("test", "test")):
        write_csv(folder / name / f"{split}.csv", clinc150(key))
    return folder / name


def measure(name: str, recipe: str, scratch: Path) -> None:
    from finetide.inference import Predictor

    target = f"--set=evaluate.target_accuracy={TARGETS[name]}"
    result = finetide("run", source_of(name, scratch), target, f"--set=train.recipe={recipe}")
    print(name, json.dumps(result["automation"]), json.dumps(result["metrics"]["test"]))

    texts = [text for text, _ in clinc150("oos_test")]
    answers = Predictor(f"{name}@{result['model']['version']}").predict(texts)
    confident = np.mean([answer["confident"] for answer in answers])
    by_score = np.mean([answer["score"] > result["automation"]["threshold"] for answer in answers])
    print(
        f"  out of scope: {confident:.1%} confident, and {by_score:.1%} by the score alone",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--recipe", default="adaptive", help="by default it fine-tunes")
    parser.add_argument("--workspace", help="keeps the trainings for another time")
    options = parser.parse_args()
    with workspace(options.workspace) as scratch:
        for name in options.sets or TARGETS:
            measure(name, options.recipe, scratch)


if __name__ == "__main__":
    main()
