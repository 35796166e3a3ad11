"""What pretraining on Banking77's training text does to accuracy with 10 labels a class."""

import csv
import os
import random
import sys
import tempfile
from itertools import groupby
from pathlib import Path

from harness import MODELS

SEEDS = 3


def write_few(source: Path, folder: Path, seed: int) -> None:
    """Ten training rows a class, and two more for validation, which picks nothing here."""
    with source.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    random.Random(seed).shuffle(rows)
    rows.sort(key=lambda row: row[1])
    classes = [list(group) for _, group in groupby(rows, lambda row: row[1])]
    for split, part in (("train", slice(10)), ("validation", slice(10, 12))):
        with (folder / f"{split}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *(row for group in classes for row in group[part])])


def compare(banking77: Path, scratch: Path) -> None:
    os.environ["FINETIDE_HOME"] = str(scratch / "home")
    from finetide.config import load_config
    from finetide.flows import pretrain_pipeline, server, train_pipeline

    with server.connected(or_temporary=True):
        result = pretrain_pipeline(
            load_config(banking77, {"name": "adapted", "model.checkpoint": MODELS["small"]})
        )
        print("held-out, before and after:", result.baseline, result.metrics, flush=True)
        (folder := scratch / "few").mkdir()
        for seed in range(SEEDS):
            write_few(banking77 / "train.csv", folder, seed)
            for name, checkpoint in (("plain", MODELS["small"]), ("pretrained", "adapted")):
                settings = {
                    "name": name,
                    "model.checkpoint": checkpoint,
                    "data.test": str(banking77 / "test.csv"),
                }
                settings |= {"train.epochs": 20, "train.seed": seed, "train.keep": "last"}
                settings |= {"train.recipe": "classic"}
                accuracy = train_pipeline(load_config(folder, settings)).metrics["test"]["accuracy"]
                print(f"seed {seed}, {name}: accuracy {accuracy:.4f}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(sys.argv[1]), Path(scratch))


if __name__ == "__main__":
    main()
