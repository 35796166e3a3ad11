"""With 5% new rows: a warm retrain against a full fine-tuning, through the real flow.

Time is the processor time of the training steps, so that other load does not distort the ratio.
"""

import argparse
import json
import random
import time
from pathlib import Path
from unittest.mock import patch

from harness import MODELS, workspace

NEW_SHARE = 0.05


def write_splits(source: str, folder: Path) -> None:
    """before/ and after/ differ only in a random 5% of the training rows."""
    from finetide.cli.app import app

    app(["validate", source, "--output", str(folder / "rows.jsonl")], standalone_mode=False)
    lines = (folder / "rows.jsonl").read_text().splitlines()
    for split in ("train", "validation", "test"):
        rows = [row for row in map(json.loads, lines) if row.pop("split") == split]
        count = round(len(rows) * NEW_SHARE / (1 + NEW_SHARE)) if split == "train" else 0
        new = set(random.Random(0).sample(range(len(rows)), count))
        for name, left_out in (("before", new), ("after", set())):
            (folder / name).mkdir(exist_ok=True)
            kept = [json.dumps(row) for n, row in enumerate(rows) if n not in left_out]
            (folder / name / f"{split}.jsonl").write_text("\n".join(kept))


def run(folder: Path, name: str, model: str, mode: str) -> float:
    from finetide.config import load_config
    from finetide.flows import train_pipeline
    from finetide.models.finetuning.learner import Learner

    seconds = 0.0
    step = Learner.step

    def timed(*arguments):
        nonlocal seconds
        started = time.process_time()
        loss = step(*arguments)
        seconds += time.process_time() - started
        return loss

    settings = {"name": name, "model.checkpoint": model, "retrain.mode": mode}
    settings["train.recipe"] = "adaptive"  # for single texts, a full run would else be a blend
    with patch.object(Learner, "step", timed):
        result = train_pipeline(load_config(folder, settings))
    accuracy = result.metrics["test"]["accuracy"]
    print(f"{name}, {folder.name}, {mode}: accuracy {accuracy:.4f}, {seconds:.0f} s", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="mrpc, or a folder such as Banking77's")
    parser.add_argument("--model", choices=MODELS)
    options = parser.parse_args()
    model = MODELS.get(options.model, "auto")
    with workspace() as folder:
        write_splits(options.source, folder)
        run(folder / "before", "kept", model, "full")
        warm = run(folder / "after", "kept", model, "warm")
        full = run(folder / "after", "fresh", model, "full")
    print(f"warm takes {warm / full:.2f} of a full retrain's time")


if __name__ == "__main__":
    main()
