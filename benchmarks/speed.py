"""How fast the default model is, beside an earlier release and its peers, all in one run.

RELEASE is a folder in which that release is installed. It needs FINETIDE_TEST_DATA and
FINETIDE_REAL_TEXT, an idle machine, and about twenty minutes for all parts.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
import timeit
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import harness
import sets
from finetide.models.encoders import catalog
from finetide.system.resources import usable_cores
from real_text import drawn

RUN_SETS = ("feedback", "sst2", "themes", "complaints", "issues")
SCORED_ROWS = 1200  # of patient feedback
FEWEST_WORDS = 20
STOCK_ROWS = 300  # the first of those
STOCK_TOKENS = 256
ENCODERS = (catalog.E5, catalog.MINILM)
ROUNDS = 5  # of a short command
NAME = "tickets"
TEXT = "The staff were lovely but I waited four hours."
BARE_SCRIPT = """
import sys, numpy, onnxruntime, tokenizers
folder, text = sys.argv[1:]
ids = numpy.array([tokenizers.Tokenizer.from_file(folder + "/tokenizer.json").encode(text).ids])
session = onnxruntime.InferenceSession(folder + "/ridge.onnx")
inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids)}
print(session.run(["logits"], inputs)[0].tolist())
"""


@dataclass
class Release:
    """A finetide with a workspace of its own."""

    name: str
    home: Path
    python_path: str | None

    def command(self, *arguments: object) -> harness.Finished:
        os.environ["FINETIDE_HOME"] = str(self.home)
        return harness.timed_command(*arguments, python_path=self.python_path)

    def train(self, source: Path, *flags: str) -> harness.Finished:
        return self.command("run", source, "--text=text", "--label=label", *flags)


def tickets() -> tuple[list[sets.Row], list[str]]:
    """Rows to learn from, and other texts to score, which are as long as a usual ticket."""
    rows = sets.shuffled(sets.feedback(), 0)
    texts = [text for text, _ in rows[:-600] if len(text.split()) >= FEWEST_WORDS]
    return rows[-600:], texts[:SCORED_ROWS]


def scoring(own: Release, old: Release, scratch: Path) -> None:
    """A rate is that of a whole file, less the time of a file with one row."""
    _, texts = tickets()
    files = [
        sets.write_csv(scratch / f"{count}.csv", [[text] for text in texts[:count]], ("text",))
        for count in (1, len(texts))
    ]
    rates = {}
    for release in (own, old):
        release.command("predict", NAME, "--input", files[0])  # warms the disk's cache
        one, whole = (release.command("predict", NAME, "--input", file) for file in files)
        rates[release.name] = (len(texts) - 1) / (whole.seconds - one.seconds)

    tokens = token_counts(texts)
    share_of_tokens = tokens[:STOCK_ROWS].sum() / tokens.sum()
    for name, seconds in harness.in_fresh_process(stock_seconds, texts[:STOCK_ROWS]).items():
        rates[name] = len(texts) * share_of_tokens / seconds

    print(f"Scoring {len(texts):,} texts of {tokens.mean():.0f} tokens on average:")
    for name, rate in rates.items():
        print(
            f"  {name}: {rate:.0f} rows a second; finetide has {rates[own.name] / rate:.2f} times"
        )

    reached = rates[own.name] * operations(tokens).mean()
    peak = harness.in_fresh_process(peak_operations)
    print(f"  {reached / 1e9:.0f} GOPS, which is {reached / peak:.0%} of the {peak / 1e9:.0f} peak")


def token_counts(texts: list[str]) -> np.ndarray:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(catalog.E5.name, catalog.E5.revision)
    counts = [len(tokenizer.encode(f"query: {text}")) for text in texts]
    return np.minimum(counts, STOCK_TOKENS)


def stock_seconds(texts: list[str]) -> dict[str, float]:
    """The same two encoders in transformers, on rows sorted by length, at the best batch size."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    texts = sorted(texts, key=len)

    @torch.inference_mode()
    def seconds(tokenizer, model, prefix: str, size: int) -> float:
        started = time.perf_counter()
        for start in range(0, len(texts), size):
            batch = [prefix + text for text in texts[start : start + size]]
            cut = {"truncation": True, "max_length": STOCK_TOKENS}
            model(**tokenizer(batch, padding=True, return_tensors="pt", **cut))
        return time.perf_counter() - started

    totals = {}
    for precision, dtype in {"bf16": torch.bfloat16, "fp32": torch.float32}.items():
        total = 0.0
        for encoder in ENCODERS:
            tokenizer = AutoTokenizer.from_pretrained(encoder.name, revision=encoder.revision)
            model = AutoModel.from_pretrained(encoder.name, revision=encoder.revision, dtype=dtype)
            prefix = "query: " if encoder == catalog.E5 else ""
            total += min(seconds(tokenizer, model, prefix, size) for size in (32, 16, 8))
        totals[f"transformers in {precision}"] = total
    return totals


def operations(tokens: np.ndarray) -> np.ndarray:
    """The multiplications and additions of both encoders, for rows of so many tokens."""
    layers = 12 + 6
    width = 384
    dense = 2 * 12 * width**2 * tokens
    attention = 2 * 2 * width * tokens**2
    return layers * (dense + attention)


def peak_operations() -> float:
    """Those in a second of the best that ONNX Runtime does: one large int8 product on all cores."""
    import onnx

    from finetide.models.sessions import session

    size = 2048
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 20]>'
        f"peak (uint8[{size}, {size}] a) => (int32[{size}, {size}] c) {{ c = MatMulInteger(a, b) }}"
    )
    weights = onnx.numpy_helper.from_array(np.ones((size, size), np.int8), "b")
    model.graph.initializer.append(weights)
    product = session(model.SerializeToString(), usable_cores())
    inputs = {"a": np.ones((size, size), np.uint8)}
    return 2 * size**3 / min(timeit.repeat(lambda: product.run(None, inputs), number=1, repeat=30))


def starting(own: Release, old: Release, _: Path) -> None:
    folder = own.command("models", "show", NAME).result["path"]
    contenders = {
        "predict": lambda: own.command("predict", NAME, TEXT),
        "predict, the release": lambda: old.command("predict", NAME, TEXT),
        "a bare script": lambda: harness.timed([sys.executable, "-c", BARE_SCRIPT, folder, TEXT]),
        "models list": lambda: own.command("models", "list"),
        "models list, the release": lambda: old.command("models", "list"),
    }
    rounds = [
        {name: contender().processor_seconds for name, contender in contenders.items()}
        for _ in range(ROUNDS)
    ]
    seconds = {name: statistics.median(one[name] for one in rounds) for name in contenders}

    print("Processor seconds of a short command:")
    for name, value in seconds.items():
        print(f"  {name}: {value:.2f}")
    print(f"  predict takes {seconds['predict'] / seconds['a bare script']:.2f} of the script's")
    share = seconds["models list"] / seconds["models list, the release"]
    print(f"  models list takes {share:.2f} of the release's")


def runs(own: Release, old: Release, scratch: Path) -> None:
    print("A default run on new rows:")
    totals = {own.name: 0.0, old.name: 0.0}
    for name in RUN_SETS:
        source = sets.write_csv(scratch / f"{name}.csv", drawn(name, 1)[0])
        flags = ["--set=data.label_separator=|"] if name == "themes" else []
        for release in (own, old):
            run = release.train(source, *flags)
            totals[release.name] += run.seconds
            print(f"  {name}, {release.name}: {run.seconds:.0f} s, {run.peak_mb:,} MB")
    print(f"  finetide takes {totals[own.name] / totals[old.name]:.2f} of the release's time")


def retraining(_: Release, old: Release, __: Path) -> None:
    run_benchmark("under_up.py", f"--release={old.python_path}", "--rounds=2")


def serving(own: Release, *_: object) -> None:
    os.environ["FINETIDE_HOME"] = str(own.home)
    run_benchmark("serving.py", NAME, "--requests=0")


def run_benchmark(file: str, *arguments: str) -> None:
    subprocess.run([sys.executable, Path(__file__).with_name(file), *arguments], check=True)


PARTS = {part.__name__: part for part in (scoring, starting, serving, retraining, runs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    if not (options.release / "finetide").is_dir():
        parser.error(f"{options.release} holds no package `finetide`.")

    sys.stdout.reconfigure(line_buffering=True)
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        own = Release("finetide", scratch / "own", None)
        old = Release("the release", scratch / "old", str(options.release.resolve()))
        source = sets.write_csv(scratch / f"{NAME}.csv", tickets()[0])
        for release in (own, old):  # which also brings the base models into each workspace
            release.train(source, "--effort=quick")
        for part in options.parts:
            PARTS[part](own, old, scratch)


if __name__ == "__main__":
    main()
