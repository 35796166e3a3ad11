"""What pretraining on Banking77's training text does to accuracy with 10 labels a class."""

import csv
import random
import sys
from itertools import groupby
from pathlib import Path

from harness import MODELS, workspace

SEEDS = 3
EPOCHS = 20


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


def compare(banking77: Path, few: Path) -> None:
    from finetide.config import load_config
    from finetide.flows import pretrain_pipeline, train_pipeline

    pretraining = {"name": "adapted", "model.checkpoint": MODELS["small"]}
    result = pretrain_pipeline(load_config(banking77, pretraining))
    print("held-out, before and after:", result.baseline, result.metrics, flush=True)

    few.mkdir()
    for seed in range(SEEDS):
        write_few(banking77 / "train.csv", few, seed)
        for name, checkpoint in (("plain", MODELS["small"]), ("pretrained", "adapted")):
            settings = {
                "name": name,
                "model.checkpoint": checkpoint,
                "data.test": str(banking77 / "test.csv"),
                "train.recipe": "classic",
                "train.epochs": EPOCHS,
                "train.seed": seed,
                "train.keep": "last",
            }
            accuracy = train_pipeline(load_config(few, settings)).metrics["test"]["accuracy"]
            print(f"seed {seed}, {name}: accuracy {accuracy:.4f}", flush=True)


def main() -> None:
    banking77 = Path(sys.argv[1])
    with workspace() as scratch:
        from finetide.flows import server  # only now that the workspace is set

        with server.connected(or_temporary=True):
            compare(banking77, scratch / "few")


if __name__ == "__main__":
    main()
