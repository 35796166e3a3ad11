"""What a few hundred labels of real text give, beside a balanced SVM and SetFit.

Each draw trains on one sample of a set, and is scored on other rows that no contender has seen.
Needs FINETIDE_TEST_DATA and FINETIDE_REAL_TEXT, and for --setfit `pip install setfit`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import accuracy_score, f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

import harness
import sets

SETFIT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# The rows to train on, and how many to score on.
SIZES = {
    "feedback": (600, 800),
    "sst2": (400, 600),
    "clinc150": (5, 1200),
    "themes": (600, 800),
    "complaints": (400, 400),
    "issues": (400, 400),
    "news": (300, 400),
    "banking77-10": (10, 3080),
    "banking77-5": (5, 3080),
}


def drawn(name: str, draw: int) -> tuple[list[sets.Row], list[sets.Row]]:
    size, unseen = SIZES[name]
    if name.startswith("banking77"):  # the published draw, and the whole test file
        return sets.banking77_few(size), sets.banking77("test")
    rows = sets.shuffled(getattr(sets, name)(), 0)
    if name == "clinc150":
        return sets.few_of_each(sets.shuffled(rows[unseen:], draw), size), rows[:unseen]
    return sets.shuffled(rows[unseen : unseen + 3 * size], draw)[:size], rows[:unseen]


def figures(name: str, unseen: list[sets.Row], answers: list) -> dict[str, float]:
    truth = [label for _, label in unseen]
    if name != "themes":
        macro = f1_score(truth, answers, average="macro", labels=sorted(set(truth)))
        return {"macro-F1": macro, "accuracy": accuracy_score(truth, answers)}
    marks = MultiLabelBinarizer().fit_transform([*(one.split("|") for one in truth), *answers])
    true, said = np.split(marks, 2)
    macro = f1_score(true, said, average="macro", labels=np.flatnonzero(true.any(0)))
    return {"macro-F1": macro, "micro-F1": f1_score(true, said, average="micro")}


def svm(name: str, train: list[sets.Row], texts: list[str]) -> list:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    known, labels = zip(*train, strict=True)
    vectors, model = make_union(words, letters), LinearSVC(class_weight="balanced")
    if name != "themes":
        return list(make_pipeline(vectors, model).fit(known, labels).predict(texts))
    marks = (binarizer := MultiLabelBinarizer()).fit_transform(one.split("|") for one in labels)
    pipeline = make_pipeline(vectors, OneVsRestClassifier(model)).fit(known, marks)
    return binarizer.inverse_transform(pipeline.predict(texts))


def setfit(steps: int, name: str, train: list[sets.Row], texts: list[str]) -> list:
    """On the faster of finetide's two encoders. Left to itself, it would take hours of steps."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    known, labels = map(list, zip(*train, strict=True))
    model = SetFitModel.from_pretrained(SETFIT_MODEL, head_params={"class_weight": "balanced"})
    with tempfile.TemporaryDirectory() as scratch:
        how = TrainingArguments(
            scratch,
            num_iterations=20,
            max_steps=steps,
            save_strategy="no",
            report_to="none",
            show_progress_bar=False,
        )
        Trainer(model, how, Dataset.from_dict({"text": known, "label": labels})).train()
    return list(model.predict(texts))


def apart(peer: Callable[..., list], *given: object) -> tuple[list, str]:
    """A peer's answers from a fresh process, and what that cost."""
    started = time.time()
    answers, peak = harness.in_fresh_process(_with_peak, peer, *given)
    return answers, f"{time.time() - started:.0f} s, {peak:,.0f} MB"


def _with_peak(peer: Callable[..., list], *given: object) -> tuple[list, float]:
    return peer(*given), harness.peak_megabytes()


def command(python_path: str | None, *arguments: object) -> tuple[object, str]:
    """A whole process's JSON, and what it cost."""
    line = [sys.executable, "-m", "finetide", *map(str, arguments), "--json"]
    env, started = os.environ | ({"PYTHONPATH": python_path} if python_path else {}), time.time()
    with subprocess.Popen(line, env=env, stdout=subprocess.PIPE) as process:
        output, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
    seconds = f"{time.time() - started:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} processor s"
    return json.loads(output), f"{seconds}, {usage.ru_maxrss // 1024:,} MB"


def finetide(source: Path, effort: str, texts: list[str], options: argparse.Namespace, known: dict):
    """Its answers, and a note."""
    settings = {"name": f"{source.parent.name}-{effort}", "effort": effort, "data.text": "text"}
    settings |= {
        "data.label": "label",
        **({"data.label_separator": "|"} if "themes" in str(source) else {}),
    }
    settings |= (
        {"model.checkpoint": options.model, "train.recipe": "blend"} if options.model else {}
    )
    if options.whole or options.release:
        flags = (f"--set={key}={value}" for key, value in settings.items())
        result, training = command(options.release, "run", source, *flags)
        path = sets.write_csv(source.parent.parent / "unseen.csv", [[t] for t in texts], ("text",))
        answers, predicting = command(
            options.release, "predict", result["model"]["path"], "--input", path
        )
        return answers, f"run {training}; predict {predicting}"

    from finetide.config import load_config
    from finetide.flows.pipeline import run
    from finetide.inference import Predictor
    from finetide.steps.context import Context

    result = run(context := Context(), load_config(source, settings))
    digest = context.registry.get(f"{result.model.name}@{result.model.version}").digest
    if digest not in known:  # where nothing is tuned, both efforts give one model
        known[digest] = Predictor(result.model.path).predict(texts)
    [chosen], said = [one for one in result.candidates if one.chosen], result.estimate
    return known[
        digest
    ], f"{chosen.recipe}; it said {said.value:.3f} ({said.low:.3f} to {said.high:.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"of {', '.join(SIZES)}; by default all")
    parser.add_argument("--draws", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--efforts", nargs="+", default=["quick", "standard"])
    parser.add_argument("--whole", action="store_true", help="as commands, with time and memory")
    parser.add_argument("--release", help="a folder in which another release is installed")
    parser.add_argument("--model", help="another encoder than the default")
    parser.add_argument("--workspace", help="keeps the vectors for another time")
    parser.add_argument("--setfit", type=int, metavar="STEPS", help="for sets of one class a row")
    options, found, known = parser.parse_args(), {}, {}
    peers = {"SVM": svm} | ({"SetFit": partial(setfit, options.setfit)} if options.setfit else {})
    with tempfile.TemporaryDirectory() as scratch:
        for draw in options.draws:
            for name in options.sets or SIZES:
                if name.startswith("banking77") and draw != options.draws[0]:
                    continue
                train, unseen = drawn(name, draw)
                source = sets.write_csv(Path(scratch, f"{name}-{draw}", "labelled.csv"), train)
                texts = [text for text, _ in unseen]
                for way in (*peers, *options.efforts):
                    is_timed = options.whole or options.release  # so nothing may be cached
                    home = f"{scratch}/{name}{draw}{way}" if is_timed else options.workspace
                    os.environ["FINETIDE_HOME"] = home or f"{scratch}/home"
                    if way in peers and is_timed:
                        answers, note = apart(peers[way], name, train, texts)
                    elif way in peers:
                        answers, note = peers[way](name, train, texts), ""
                    else:
                        rows, note = finetide(source, way, texts, options, known)
                        answers = [row.get("labels", row.get("label")) for row in rows]
                    values = figures(name, unseen, answers)
                    found.setdefault((name, way), []).append(list(values.values()))
                    shown = ", ".join(f"{key} {100 * value:.1f}" for key, value in values.items())
                    print(f"{name}, draw {draw}, {way}: {shown}. {note}", flush=True)
    for (name, way), values in found.items():
        print(f"{name}, {way}, mean: {(100 * np.mean(values, 0)).round(1)}")


if __name__ == "__main__":
    main()
