"""From a CSV of pairs to selected rows: finetide's four steps against `load_dataset` and `map`.

The pairs are MRPC's sentences, recombined and tagged. The clock starts after the imports.
"""

import argparse
import csv
import random
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import MODELS, compare, race, workspace
from sets import mrpc_pairs

MAX_LENGTH = 128


def write_pairs(path: Path, rows: int) -> None:
    rng = random.Random(0)
    sentences = [text for *texts, _ in mrpc_pairs() for text in texts]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["sentence1", "sentence2", "label"])
        for number in range(rows):
            tag = rng.randrange(10**6, 10**7)  # not the row's number, which grows with the file
            writer.writerow([*(f"{text} {tag}" for text in rng.sample(sentences, 2)), number % 2])


def run_finetide(path: Path, kept_home: str | None = None) -> float:
    import datasets  # noqa: F401

    from finetide.config import load_config
    from finetide.models.planning import make_plans
    from finetide.models.transformer.loading import load_tokenizer
    from finetide.spec import Spec
    from finetide.steps.context import Context
    from finetide.steps.download import download
    from finetide.steps.fetch_model import fetch_model
    from finetide.steps.select import select
    from finetide.steps.tokenize import tokenize
    from finetide.steps.validate import read

    with workspace(kept_home):
        context = Context()
        settings = {"model.checkpoint": MODELS["small"], "tokenize.max_length": MAX_LENGTH}
        config = load_config(path, settings)
        spec = Spec("binary", ["sentence1", "sentence2"], "label", ["0", "1"])
        [plan] = make_plans(config, spec, lambda: True, partial(fetch_model, context)).plans
        load_tokenizer(context.store.folder(plan.base))

        started = time.perf_counter()
        dataset = read(context, download(context, config.data), config.data)
        select(context, tokenize(context, dataset, plan), dataset, blocks=None)
        return time.perf_counter() - started


def run_datasets(path: Path) -> float:
    from datasets import load_dataset
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODELS["small"])

    def encode(rows):
        return tokenizer(
            rows["sentence1"], rows["sentence2"], truncation=True, max_length=MAX_LENGTH
        )

    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        load_dataset("csv", data_files=str(path), cache_dir=cache).map(encode, batched=True)
        return time.perf_counter() - started


def appending(rows: int) -> None:
    """How much the store grows when 1% more rows are appended."""
    from finetide.store.pruning import outputs
    from finetide.store.store import Store

    sizes = []
    with workspace() as scratch:
        path = scratch / "pairs.csv"
        for count in (rows, rows + rows // 100):
            write_pairs(path, count)
            run_finetide(path, str(scratch / "home"))
            stored = [output for output in outputs(Store()) if output.step != "base"]
            sizes.append(sum(output.bytes for output in stored) / 2**20)
    before, after = sizes
    print(f"{rows:,} pairs take {before:.1f} MB, and 1% more add {after - before:.1f} MB")


def racing(sizes: list[int]) -> None:
    seconds = []
    for rows in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "pairs.csv")
            write_pairs(path, rows)
            print(f"{rows:,} pairs, {path.stat().st_size / 2**20:,.0f} MB")
            contenders = {
                "finetide": partial(run_finetide, path),
                "datasets": partial(run_datasets, path),
            }
            results = race(contenders, rounds=1)
        compare(results, rows)
        seconds.append(results["finetide"].seconds)
    print(f"finetide's time grew {seconds[-1] / seconds[0]:.1f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--append", action="store_true", help="measure the store's growth instead")
    options = parser.parse_args()
    if options.append:
        appending(options.rows[0])
    else:
        racing(options.rows)


if __name__ == "__main__":
    main()
