"""Every benchmark runs to its last line, on toy models and generated files in the sets' formats."""

import asyncio
import importlib.util
import json
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from finetide.models import catalog
from support.servers import free_port
from support.toys import TOPICS, messages, write_csv

pytestmark = pytest.mark.slow
FOLDER = Path(__file__).parents[1] / "benchmarks"
ONE_EPOCH = "--set=train.epochs=1"
# Each command, the constants that make it small, and what it ends by printing.
CASES = {
    "abstaining clinc150": ({}, r"out of scope: [\d.]+% confident"),
    "answers banking77 --seeds 1": ({"LABELS": 100}, r"countable cells: .* mean error [\d.]+"),
    "blimp blimp.jsonl": ({"MODEL": "./base"}, r"within_word=True: [\d.]+"),
    "data_steps --rows 200": ({}, r"time grew 1\.0 times"),
    "data_steps --rows 200 --append": ({}, r"200 pairs take 0 MB"),
    "few_labels banking77": ({"SEEDS": 1}, r"pretrained: accuracy [\d.]+"),
    "drift intents --draws 1": ({"RECENT": 60, "EARLIER": (80,)}, r"fine-tuned model, 80 earlier"),
    "estimates sentiments --draws 1": ({"FEWEST": 60, "MOST": 80}, r"all, picked: off by"),
    "gate sentiments --draws 1": ({"SIZES": [30, 40, 50]}, r"keep: lag"),
    "real_text clinc150 --draws 1 --efforts quick": (
        {"SIZES": {"clinc150": (30, 50)}},
        r"quick, mean",
    ),
    "labelling suspects --seeds 0": ({"ROWS": 200, "FLIPS": 10}, r"seed 0: \d+ of 100"),
    "labelling folds --seeds 0": ({"ROWS": 60, "FLIPS": 3}, r"thorough: \d of 100"),
    "labelling choosing --seeds 0": ({}, r"at random, which takes"),
    "labelling scale": ({"POOLS": [100]}, r"100 rows: \d+ s, peak"),
    "labelling_page worth --sets banking77": ({"POOL": 60, "TEST": 30, "RIVAL": 40}, r"median: "),
    "labelling_page speed --model ./base": (
        {"LARGE_POOL": 200, "LABELS": 50, "ANSWERS": 5},
        r"a refit with \d+ labels",
    ),
    "prediction toy": ({"ROWS": 16}, r"sorted by length: [\d,.]+ rows/s"),
    "quality banking77 --ways default": (
        {"WAYS": {"default": ["--model=./base", ONE_EPOCH]}},
        r"TF-IDF accuracy: [\d.]+",
    ),
    "serving toy --requests 20": ({"SECONDS": 0.1, "ROUNDS": 1, "SWAPS": 1}, r"requests, 0 failed"),
    "shared_cores ./base --rounds 1": (
        {"LOOK_SECONDS": 0},
        r"busy process, training, finetide: [\d.]+ s",
    ),
    "shared_words sentiments --draws 1": ({"SIZES": [60]}, r"60 rows: [\d.]+, and [\d.]+ with"),
    "training ./base --batches 2 --rounds 1": ({}, r"grouped by length: [\d,.]+ rows/s"),
    "training ./base --batches 2 --rounds 1 --objective mlm": ({}, r"padding: [\d,.]+ rows/s"),
    "warm few.csv --model small": ({}, r"warm takes [\d.]+ of"),
}


def write_sets(folder):
    rows = messages(1000, list(TOPICS))
    for split, part in (("train", rows), ("test", messages(60, list(TOPICS), seed=1))):
        write_csv(folder / f"banking77/{split}.csv", part)
    write_csv(folder / "few.csv", rows[:100])
    parts = {"train": messages(750), "val": messages(50, seed=1), "test": messages(50, seed=2)}
    pairs = (f"{n % 2}\t\t\t{rows[n][0]}\t{rows[n + 1][0]}" for n in range(900))
    emotions = {"ham": 0, "spam": 2, "news": 27}
    feelings = (f"{text}\t{emotions[topic]}\tid" for text, topic in rows)
    for name, lines in {
        "clinc150/data_full.json": [json.dumps(parts | {"oos_test": messages(80, ["news"])})],
        "goemotions/dev.tsv": feelings,
        "msr_paraphrase_train.txt": pairs,
        "blimp.jsonl": [json.dumps({"sentence_good": "ba be", "sentence_bad": "be ba"})],
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("\n".join(lines))


@pytest.fixture
def load(cli, prefect, toy, tmp_path, monkeypatch):
    """Loads a benchmark. Its contenders and commands share this process, to import torch once."""
    write_sets(tmp_path)
    base = str(shutil.copytree(toy, tmp_path / "base"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(FOLDER)
    for variable in ("FINETIDE_TEST_DATA", "FINETIDE_MRPC_MIRROR"):
        monkeypatch.setenv(variable, str(tmp_path))
    for name in ("E5", "MINILM", "MULTILINGUAL"):
        monkeypatch.setattr(catalog, name, catalog.Entry(base, None))

    def finetide(*arguments):
        status, output, notices = cli(*arguments, *[ONE_EPOCH] * (arguments[0] == "run"), "--json")
        assert status == 0, notices
        return json.loads(output)

    harness = importlib.import_module("harness")
    monkeypatch.setitem(harness.MODELS, "small", base)
    monkeypatch.setattr(harness, "finetide", finetide)
    monkeypatch.setattr(harness, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor())

    def load(name):
        spec = importlib.util.spec_from_file_location(f"benchmark_{name}", FOLDER / f"{name}.py")
        monkeypatch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module

    return load


@pytest.mark.parametrize("command", CASES)
def test_it_runs_at_a_toy_size(command, load, run, home, monkeypatch, capsys):
    (name, *arguments), (constants, last_words) = command.split(), CASES[command]
    benchmark = load(name)
    for constant, value in constants.items():
        monkeypatch.setattr(benchmark, constant, value)
    for seed in range({"prediction": 1, "serving": 2}.get(name, 0)):
        run("few.csv", train__seed=seed, train__epochs=10)
    if name in ("abstaining", "answers", "labelling", "labelling_page"):
        arguments.append(f"--workspace={home}")
    if name == "serving":
        monkeypatch.setattr(benchmark, "PORT", free_port((0, 1, 2)))
        monkeypatch.setattr(os, "cpu_count", lambda: 1)
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    if asyncio.iscoroutine(started := benchmark.main()):
        asyncio.run(started)
    assert re.search(last_words, capsys.readouterr().out)


def test_none_is_left_out():
    programs = {path.stem for path in FOLDER.glob("*.py") if "__main__" in path.read_text()}
    # That one waits for minutes at any size, and `test_up` takes the same path.
    assert programs - {"under_up"} == {command.split()[0] for command in CASES}
