"""Every benchmark starts, on toy models and generated files in the sets' formats.

One that measures quality must get a figure that fits the toy data, whose classes a few words tell
apart. One that measures time must give its contenders the same work. One that times a server
is stopped as it starts that, whose command line must be valid.
"""

import asyncio
import importlib.util
import json
import re
import shutil
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import Mock

import pytest
import typer

from finetide.cli.app import app
from finetide.config import Config
from finetide.flows import pipeline, server
from finetide.inference import Predictor
from finetide.models.encoders import catalog
from finetide.steps.context import Context
from finetide.store.pruning import outputs
from finetide.store.store import Store
from support.toys import TOPICS, messages, write_csv
from support.trainings import as_sentence_encoder

pytestmark = pytest.mark.slow
FOLDER = Path(__file__).parents[1] / "benchmarks"


@dataclass(frozen=True)
class Figure:
    """A number that a benchmark prints, where `pattern` has NUMBER, and the range it must be in."""

    pattern: str
    low: float
    high: float
    constants: dict = field(default_factory=dict)  # that make the benchmark small


FIGURES = {
    "abstaining clinc150 --recipe=ridge": Figure(
        '"coverage": NUMBER, "accuracy": 1.0, "certified": true, "target": 0.98', 0.7, 1
    ),
    "answers banking77 --seeds=1": Figure(
        "falls by NUMBER without the top three", 0.2, 1, {"LABELS": 100}
    ),
    "blimp blimp.jsonl": Figure("within_word=True: NUMBER", 1, 1, {"MODEL": "./base"}),
    "drift sentiments --draws=1": Figure(
        "a ridge, 150 earlier texts: 0 false alarms and NUMBER found",
        1,
        1,
        {"RECENT": 100, "EARLIER": [150], "NEW_SHARE": 0.7},
    ),
    "estimates sentiments --draws=1": Figure(
        "all, plain: off by NUMBER points", 0, 10, {"FEWEST": 60, "MOST": 80}
    ),
    "estimator --sets=goemotions --rows=60 --rounds=1": Figure("macro-F1: folds NUMBER", 0.6, 1),
    "gate sentiments --draws=1": Figure(
        "auto: .* promoted NUMBER% of good, 0.0% of damaged", 50, 100, {"SIZES": [30, 40, 50]}
    ),
    # By chance, one or two of the ten flipped rows would be among the suspects.
    "labelling suspects --seeds=0": Figure(
        "seed 0: NUMBER of 15", 7, 10, {"ROWS": 100, "FLIPS": 10, "SUSPECTS": 15}
    ),
    "labelling choosing --seeds=0": Figure(
        "seed 0: NUMBER against",
        85,
        100,
        {"FIRST_TRAINED": 30, "FIRST_HELD_OUT": 20, "ROUNDS": 2, "ROUND_ROWS": 20},
    ),
    "labelling_page worth --sets=banking77": Figure(
        "labels give NUMBER", 70, 100, {"POOL": 60, "TEST": 30, "RIVAL": 40}
    ),
    "quality banking77 --ways=quick": Figure("finetide accuracy: NUMBER", 90, 100),
    "real_text clinc150 --draws=1 --efforts=quick": Figure(
        r"quick, mean: \[ *NUMBER", 70, 100, {"SIZES": {"clinc150": (30, 50)}}
    ),
    "shared_words sentiments --draws=1": Figure("60 rows: NUMBER", 85, 100, {"SIZES": [60]}),
    "takeover media-bias --people=60 --draws=1": Figure("draw 0: .* model NUMBER%", 85, 100),
    "whole_rows claims --draws=1 --rows=80": Figure("columns: macro-F1 NUMBER", 80, 100),
    "whole_rows questions --draws=1 --rows=80": Figure("levels: .* top level NUMBER", 80, 100),
    "warm few.csv --model=small": Figure("after, warm: accuracy NUMBER", 0.7, 1),
}
# How many steps the optimizers take in all.
STEPS = {
    "training ./base --batches=2 --rounds=1": 3 * 2,  # contenders times batches
    "training ./base --batches=2 --rounds=1 --objective=mlm": 2 * 2,
    "shared_cores ./base --rounds=1": 2 * 2 * 2,  # alone and not, in two ways, twice
}
# The command that starts the server which each times, and its constants.
PROCESSES = {
    "labelling_page speed --model=./base": ("label", {"LARGE_POOL": 200}),
    "scoring --rows=5 --ways=csv": ("predict", {"LABELS": 60}),
    "serving toy": ("serve", {}),
}


def write_sets(folder):
    rows = messages(1000, list(TOPICS))
    write_csv(folder / "banking77/train.csv", rows[:200])
    write_csv(folder / "banking77/test.csv", messages(60, list(TOPICS), seed=1))
    write_csv(folder / "few.csv", rows[:100])

    judged = [(text, int(topic == "spam"), int(topic == "spam")) for text, topic in rows[:250]]
    path = folder / "llm-annotations-annomatic/benchmark/zero-shot/all_runs_with_errors.csv"
    write_csv(path, judged, ["text", "label", "gpt_4_label"])

    clinc = {
        "train": messages(750),
        "val": messages(50, seed=1),
        "test": messages(50, seed=2),
        "oos_test": messages(80, ["news"]),
    }
    emotions = {"ham": 0, "spam": 2, "news": 27}
    # Each further token lowers a score, so even an untrained model prefers the shorter sentence.
    blimp = {"sentence_good": "ba", "sentence_bad": "ba be bi bo bu"}
    files = {
        "clinc150/data_full.json": [json.dumps(clinc)],
        "goemotions/dev.tsv": [f"{text}\t{emotions[topic]}\tid" for text, topic in rows],
        "msr_paraphrase_train.txt": [
            f"{number % 2}\t\t\t{rows[number][0]}\t{rows[number + 1][0]}" for number in range(900)
        ],
        "blimp.jsonl": [json.dumps(blimp)],
        "liar_dataset/train.tsv": [
            f"1\t{topic}\t{text}\t\tsomeone\t\t\tnone" for text, topic in rows
        ],
        "TREC-HindiData/train_5500.label": [
            f"{'WANTED' if topic != 'spam' else 'UNWANTED'}:{topic} {text}" for text, topic in rows
        ],
    }
    for name, lines in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("\n".join(lines))


def without_prefect(config):
    return pipeline.run(Context(flow_run_id=uuid.uuid4().hex), config)


def pretrain_without_prefect(config):
    pretrain = {"source": config.data.source, "train": {"epochs": 1}}
    return without_prefect(Config(name=config.name, model=config.model, pretrain=pretrain))


@pytest.fixture
def load(cli, registry, toy, tmp_path, monkeypatch, capsys):
    """Imports the benchmark of a command line, and sets its arguments and constants.

    Its contenders and commands share this process, so that torch is imported once.
    """
    data = tmp_path / "data"
    write_sets(data)
    base = str(shutil.copytree(toy, data / "base"))
    monkeypatch.chdir(data)
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setenv("FINETIDE_TEST_DATA", str(data))
    monkeypatch.setenv("FINETIDE_REAL_TEXT", str(data))
    monkeypatch.setenv("FINETIDE_MRPC_MIRROR", str(data))
    second = str(as_sentence_encoder(toy, data / "second"))
    for name, folder in {"E5": base, "MINILM": second, "MULTILINGUAL": base}.items():
        monkeypatch.setattr(catalog, name, catalog.Checkpoint(folder, None))
    monkeypatch.setattr(pipeline, "train_pipeline", without_prefect)
    monkeypatch.setattr(pipeline, "pretrain_pipeline", pretrain_without_prefect)

    def timed_command(*arguments, python_path=None):
        printed = capsys.readouterr().out  # which `cli` would discard
        status, output, notices = cli(*arguments, "--json")
        print(printed, end="")
        assert status == 0, notices
        return harness.Finished(json.loads(output), seconds=0, processor_seconds=0, peak_mb=0)

    harness = importlib.import_module("harness")
    monkeypatch.setitem(harness.MODELS, "small", base)
    monkeypatch.setattr(harness, "timed_command", timed_command)
    monkeypatch.setattr(harness, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor())
    # So its workspace is the test's own, which has a registry already. Creating one is slow.
    monkeypatch.setattr(harness, "TemporaryDirectory", lambda: nullcontext(tmp_path))

    def load(command, **constants):
        arguments = command.split()
        monkeypatch.setattr(sys, "argv", arguments)
        name = arguments[0]
        spec = importlib.util.spec_from_file_location(f"benchmark_{name}", FOLDER / f"{name}.py")
        benchmark = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, spec.name, benchmark)
        spec.loader.exec_module(benchmark)
        for constant, value in constants.items():
            monkeypatch.setattr(benchmark, constant, value)
        return benchmark

    return load


def parsed_command(arguments):
    """The name of the command. It raises for an unknown flag, or a missing or stray argument."""
    words = [str(argument) for argument in arguments]
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    command.make_context(command.name, words)
    return command.name


@pytest.mark.parametrize("command", FIGURES)
def test_its_figure_fits_the_toy_data(command, load, capsys):
    figure = FIGURES[command]
    load(command, **figure.constants).main()

    output = capsys.readouterr().out
    match = re.search(figure.pattern.replace("NUMBER", r"(-?\d+\.?\d*)"), output)
    assert match, output
    assert figure.low <= float(match[1]) <= figure.high, output


def test_few_labels_pretrains_to_a_lower_loss_and_then_trains_both(load, monkeypatch, capsys):
    monkeypatch.setattr(server, "connected", lambda **_: nullcontext())
    load("few_labels banking77", SEEDS=1, EPOCHS=1).main()

    output = capsys.readouterr().out
    before, after = map(float, re.findall(r"'loss': ([\d.]+)", output))
    assert after < before
    assert re.findall(r"seed 0, (\w+): accuracy", output) == ["plain", "pretrained"]


@pytest.mark.parametrize("command", STEPS)
def test_every_contender_takes_its_steps(command, load):
    from torch.optim.optimizer import register_optimizer_step_post_hook

    constants = {"LOOK_SECONDS": 0} if command.startswith("shared_cores") else {}
    steps = []
    with register_optimizer_step_post_hook(lambda optimizer, *_: steps.append(optimizer)):
        load(command, **constants).main()
    assert len(steps) == STEPS[command]


class Started(Exception):
    """Raised instead of starting finetide, with the arguments that it would have got."""


@pytest.mark.parametrize("command", PROCESSES)
def test_the_process_that_it_times_gets_a_valid_command(command, load, monkeypatch):
    expected, constants = PROCESSES[command]
    benchmark = load(command, **constants)
    start_process = subprocess.Popen.__init__

    def unless_finetide(process, arguments, *others, **options):
        if isinstance(arguments, list) and "finetide" in arguments:
            raise Started(*arguments[arguments.index("finetide") + 1 :])
        start_process(process, arguments, *others, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", unless_finetide)
    with pytest.raises(Started) as started:
        if command.startswith("serving"):
            asyncio.run(benchmark.main())
        else:
            benchmark.main()
    assert parsed_command(started.value.args) == expected


def test_scale_reviews_each_pool_by_a_valid_command(load):
    commands = []

    def noting(*arguments):
        commands.append(parsed_command(arguments))
        return Mock(seconds=0, peak_mb=0)

    small = {"SCALE_LABELS": 50, "POOLS": [10, 20]}
    load("labelling scale", finetide=noting, timed_command=noting, **small).main()
    assert commands == ["run", "review", "review"]


@pytest.mark.parametrize("flag", ["", "--append"])
def test_data_steps_runs_all_four_steps(flag, load):
    load(f"data_steps --rows=200 {flag}").main()
    steps = {output.step for output in outputs(Store())}
    assert steps >= {"download", "validate", "tokenize", "select"}


def test_prediction_gives_every_contender_the_same_rows(load, run, monkeypatch):
    benchmark = load("prediction toy", ROWS=8)
    run("few.csv")
    finetide = benchmark.finetide
    predict = Predictor.predict
    answered = []

    def without_converting(*arguments):
        """A conversion takes long, and has tests of its own. Its flags must still be valid."""
        parsed_command(arguments)
        return finetide(*(word for word in arguments if word not in ("--format=onnx", "--int8")))

    def counting(predictor, texts):
        answered.append(len(predict(predictor, texts)))

    monkeypatch.setattr(benchmark, "finetide", without_converting)
    monkeypatch.setattr(Predictor, "predict", counting)
    benchmark.main()
    assert answered == [8] * 6  # three forms of the model, in two rounds


def test_none_is_left_out():
    programs = {path.stem for path in FOLDER.glob("*.py") if "__main__" in path.read_text()}
    tested = {command.split()[0] for command in [*FIGURES, *STEPS, *PROCESSES]}
    tested |= {"data_steps", "few_labels", "prediction"}
    # These wait for minutes at any size, and need an earlier release. `test_up` takes their path.
    assert programs - {"speed", "under_up"} == tested
