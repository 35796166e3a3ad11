"""How much the default model answers at a target accuracy, and what it makes of off-topic text.

Needs FINETIDE_TEST_DATA.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import numpy as np

from harness import finetide
from sets import clinc150, public_data, write_csv

TARGETS = {"banking77": 0.95, "clinc150": 0.98}


def source_of(name: str, folder: Path) -> Path:
    if name == "banking77":
        return public_data() / name
    for key, split in (("train", "train"), ("val", "validation"), ("test", "test")):
        write_csv(folder / name / f"{split}.csv", clinc150(key))
    return folder / name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--workspace", help="keeps the trainings for another time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FINETIDE_HOME"] = options.workspace or f"{scratch}/home"
        from finetide.inference import Predictor

        for name in options.sets or TARGETS:
            target = f"--set=evaluate.target_accuracy={TARGETS[name]}"
            result = finetide("run", source_of(name, Path(scratch)), target)
            print(name, json.dumps(result["automation"]), json.dumps(result["metrics"]["test"]))
            texts = [text for text, _ in clinc150("oos_test")]
            answers = Predictor(f"{name}@{result['model']['version']}").predict(texts)
            sure = [answer["score"] > result["automation"]["threshold"] for answer in answers]
            print(
                f"  out of scope: {np.mean([answer['confident'] for answer in answers]):.1%} "
                f"confident, and {np.mean(sure):.1%} by the score alone",
                flush=True,
            )


if __name__ == "__main__":
    main()
