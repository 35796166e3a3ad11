"""Makes the workspace that later releases are held to: `python make_workspace.py NAME.tar.xz`.

Run it once for each release, and never replace an archive that has been released.
test_formats.py takes every such archive beside it.
The model is a toy, and the rows are generated.
"""

import itertools
import json
import os
import random
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.released import request_for
from support.toys import TOPICS, messages, save_toy, sentence, write_csv

TOY = """\
data: {source: rows.csv, positive_label: spam, corrections: mended.csv}
train: {learning_rate: 1e-2, device: cpu, epochs: 10}
evaluate: {threshold: 0.4, target_accuracy: 0.9}
gate: {on_inconclusive: promote}
retrain: {mode: warm}
retention: {versions: 5}
serve: {log: requests}
monitor:
"""
WHOLE_ROWS = """\
data: {source: whole.csv, text: text, columns: [amount, desk], levels: [topic, kind]}
effort: quick
evaluate: {target_accuracy: 0.9}
"""
CONFIGS = {
    "toy": TOY,
    "quick": "data: {source: tags.csv, label_separator: '|'}\neffort: quick\n",
    "pairs": "data: {source: pairs.csv, text: [a, b], task: regression}\n",
    "thorough": "data: {source: rows.csv}\neffort: thorough\ntrain: {epochs: 2}\n",
    "pretrained": "data: {source: rows.csv}\npretrain: {train: {epochs: 1}}\ntrain: {epochs: 1}\n",
    "blend": "data: {source: rows.csv}\ntrain: {recipe: blend}\nevaluate: {target_accuracy: 0.9}\n",
    "page": "data: {source: answers.jsonl, classes: {spam: cash offer}}\neffort: quick\n",
    "whole": WHOLE_ROWS,
    "machine": "data: {source: machine.csv, machine_label: llm}\neffort: quick\n",
}
IN_INT8 = ("quick", "blend")  # as the default encoders are


def write_whole_rows(path, rng):
    """The text tells the topic. The amount tells the kind of spam, and the desk that of ham."""
    rows = []
    for text, topic in messages(300):
        amount = rng.randint(1, 1000)
        desk = rng.choice(["web", "phone"])
        size = "large" if amount > 500 else "small"
        rows.append((text, amount, desk, topic, size if topic == "spam" else f"by {desk}"))
    write_csv(path, rows, ("text", "amount", "desk", "topic", "kind"))


def write_machine_labels(path):
    """A machine has answered all rows and is wrong on some. People have labelled half."""
    rows = [
        (text, label if number < 150 else "", "ham" if number % 10 == 0 else label)
        for number, (text, label) in enumerate(messages(300))
    ]
    write_csv(path, rows, ("text", "label", "llm"))


def make(folder):
    os.chdir(folder)  # MLflow records the working folder
    os.environ["FINETIDE_HOME"] = str(folder / "home")
    from finetide.config import load_config
    from finetide.flows import server, train_pipeline
    from finetide.inference import Predictor
    from support.page import Page
    from support.trainings import always_blending

    save_toy(folder / "base", hidden_size=16)
    rng = random.Random(0)
    tags = [rng.sample(list(TOPICS), rng.randint(1, 2)) for _ in range(200)]
    write_csv(folder / "tags.csv", [(sentence(rng, *one), "|".join(one)) for one in tags])
    pairs = [(sentence(rng, one[0]), sentence(rng, one[-1]), len(one) / 4) for one in tags]
    write_csv(folder / "pairs.csv", pairs, ("a", "b", "label"))
    write_csv(folder / "mended.csv", messages(5, seed=2))
    write_whole_rows(folder / "whole.csv", rng)
    write_machine_labels(folder / "machine.csv")
    for name, config in CONFIGS.items():
        head = f"name: {name}\nmodel: {{checkpoint: ./base}}\n"
        (folder / f"{name}.yaml").write_text(head + config)
    write_csv(folder / "rows.csv", messages(300))
    train_pipeline(load_config(folder / "toy.yaml"))
    write_csv(folder / "rows.csv", messages(300) + messages(20, seed=1))
    texts = write_csv(folder / "texts.csv", [row[:1] for row in messages(80)], ["text"])
    page = Page(texts, folder / "base", answers=folder / "answers.jsonl")
    page.give(messages(80)[:20], insist=True)
    page.give(messages(80)[20:], "model is undecided", insist=True)
    with pytest.MonkeyPatch.context() as patch, server.connected(or_temporary=True):
        always_blending(patch, steps=4)
        for name in CONFIGS:
            in_int8 = (str(folder / "base"),) if name in IN_INT8 else ()
            patch.setattr("finetide.models.encoders.catalog.GOOD_IN_INT8", in_int8)
            train_pipeline(load_config(folder / f"{name}.yaml"))
    exported = []
    for name, form in itertools.product(("toy", "blend", "whole"), ("transformers", "onnx")):
        exported.append(f"./{name}-{form}")
        command = ["-m", "finetide", "models", "export", name, exported[-1], "--format", form]
        subprocess.run([sys.executable, *command], check=True)
    models = ["toy@1", *(f"{name}@latest" for name in CONFIGS)]
    answers = {
        model: Predictor(model).predict(*request_for(model).values())
        for model in (*models, *exported)
    }
    (folder / "answers.json").write_text(json.dumps(answers))


def pack(folder, path):
    home = folder / "home"
    stored = {home / name for name in ("mlflow.db", "models", "store")}
    beside = set(folder.iterdir()) - {home}
    with tarfile.open(path, "x:xz") as archive:
        for kept in sorted(stored | beside):
            archive.add(kept, kept.relative_to(folder))


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    if target.exists():
        sys.exit(f"{target} exists. Remove it first, if it has not been released.")
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch))
        pack(Path(scratch), target)
