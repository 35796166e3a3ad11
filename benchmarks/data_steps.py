"""From a CSV of pairs to selected rows: finetide's four steps against `load_dataset` and `map`.

The pairs are MRPC's sentences, recombined and tagged. The clock starts after the imports.
"""

import argparse
import csv
import os
import random
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import MODELS, compare, race
from sets import mrpc_pairs


def write_pairs(path: Path, rows: int) -> None:
    rng, sentences = random.Random(0), [text for *texts, _ in mrpc_pairs() for text in texts]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["sentence1", "sentence2", "label"])
        for number in range(rows):
            tag = rng.randrange(10**6, 10**7)  # not the row's number, which grows with the file
            writer.writerow([*(f"{text} {tag}" for text in rng.sample(sentences, 2)), number % 2])


def run_finetide(path: Path, kept_home: str | None = None) -> float:
    with tempfile.TemporaryDirectory() as home:
        os.environ["FINETIDE_HOME"] = kept_home or home
        import datasets  # noqa: F401

        from finetide.config import load_config
        from finetide.models.transformer.loading import load_tokenizer
        from finetide.steps import download, fetch_model, select, tokenize, validate
        from finetide.steps.context import Context

        settings = {"model.checkpoint": MODELS["small"], "tokenize.max_length": 128}
        context, config = Context(), load_config(path, settings)
        base = fetch_model.fetch_model(context, config.model)
        load_tokenizer(context.store.folder(base))
        started = time.perf_counter()
        dataset = validate.read(context, download.download(context, config.data), config.data)
        select.select(context, tokenize.tokenize(context, dataset, base, config), None)
        return time.perf_counter() - started


def run_datasets(path: Path) -> float:
    from datasets import load_dataset
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODELS["small"])

    def encode(rows):
        return tokenizer(rows["sentence1"], rows["sentence2"], truncation=True, max_length=128)

    with tempfile.TemporaryDirectory() as cache:
        started = time.perf_counter()
        load_dataset("csv", data_files=str(path), cache_dir=cache).map(encode, batched=True)
        return time.perf_counter() - started


def appending(rows: int) -> None:
    """How much the store grows when 1% more rows are appended."""
    from finetide.store.pruning import outputs
    from finetide.store.store import Store

    with tempfile.TemporaryDirectory() as scratch:
        sizes = []
        for count in (rows, rows + rows // 100):
            write_pairs(path := Path(scratch, "pairs.csv"), count)
            run_finetide(path, f"{scratch}/home")
            stored = [output for output in outputs(Store()) if output.step != "base"]
            sizes.append(sum(output.bytes for output in stored) / 2**20)
    print(f"{rows:,} pairs take {sizes[0]:.0f} MB, and 1% more add {sizes[1] - sizes[0]:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--append", action="store_true", help="measure the store's growth instead")
    options, seconds = parser.parse_args(), []
    if options.append:
        return appending(options.rows[0])
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as scratch:
            write_pairs(path := Path(scratch, "pairs.csv"), rows)
            print(f"{rows:,} pairs, {path.stat().st_size / 2**20:,.0f} MB")
            contenders = {
                "finetide": partial(run_finetide, path),
                "datasets": partial(run_datasets, path),
            }
            compare(results := race(contenders, rounds=1), rows)
            seconds.append(results["finetide"].seconds)
    print(f"finetide's time grew {seconds[-1] / seconds[0]:.1f} times")
    return None


if __name__ == "__main__":
    main()
