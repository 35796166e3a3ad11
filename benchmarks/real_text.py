"""What a few hundred labels of real text give, beside a balanced SVM and SetFit.

Each draw trains on one sample of a set, and is scored on other rows that no contender has seen.
Needs FINETIDE_TEST_DATA and FINETIDE_REAL_TEXT, and for --setfit `pip install setfit`.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import product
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

    true_labels = [labels.split("|") for labels in truth]
    true, said = np.split(MultiLabelBinarizer().fit_transform([*true_labels, *answers]), 2)
    macro = f1_score(true, said, average="macro", labels=np.flatnonzero(true.any(0)))
    return {"macro-F1": macro, "micro-F1": f1_score(true, said, average="micro")}


def svm(name: str, train: list[sets.Row], texts: list[str]) -> list:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    vectors = make_union(words, letters)
    model = LinearSVC(class_weight="balanced")
    known, labels = zip(*train, strict=True)
    if name != "themes":
        return list(make_pipeline(vectors, model).fit(known, labels).predict(texts))

    binarizer = MultiLabelBinarizer()
    marks = binarizer.fit_transform(row_labels.split("|") for row_labels in labels)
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


def _with_peak(peer: Callable[..., list], *arguments: object) -> tuple[list, float]:
    return peer(*arguments), harness.peak_megabytes()


def _cost(command: harness.Finished) -> str:
    seconds = f"{command.seconds:.0f} s, {command.processor_seconds:.0f} processor s"
    return f"{seconds}, {command.peak_mb:,} MB"


def _labels(answers: list[dict]) -> list:
    return [answer.get("labels", answer.get("label")) for answer in answers]


class Contenders:
    """Each gives its answers for the texts, and a note."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.is_timed = bool(options.whole or options.release)
        self.peers = {"SVM": svm}
        if options.setfit:
            self.peers["SetFit"] = partial(setfit, options.setfit)
        self._answers_by_model = {}  # where nothing is tuned, both efforts give one model

    @property
    def ways(self) -> list[str]:
        return [*self.peers, *self.options.efforts]

    def answer(
        self, way: str, name: str, draw: int, train: list[sets.Row], texts: list[str]
    ) -> tuple[list, str]:
        if way in self.peers:
            return self._peer(self.peers[way], name, train, texts)

        source = self.scratch / f"{name}-{draw}/labelled.csv"
        if not source.exists():
            sets.write_csv(source, train)
        settings = {
            "name": f"{name}-{draw}-{way}",
            "effort": way,
            "data.text": "text",
            "data.label": "label",
        }
        if name == "themes":
            settings["data.label_separator"] = "|"
        if self.options.model:
            settings |= {"model.checkpoint": self.options.model, "train.recipe": "blend"}

        if self.is_timed:
            with harness.workspace():  # so that nothing is cached
                return self._as_commands(source, settings, texts)
        return self._in_this_process(source, settings, texts)

    def _peer(self, peer: Callable[..., list], *arguments: object) -> tuple[list, str]:
        if not self.is_timed:
            return peer(*arguments), ""
        started = time.time()
        answers, peak = harness.in_fresh_process(_with_peak, peer, *arguments)
        return answers, f"{time.time() - started:.0f} s, {peak:,.0f} MB"

    def _as_commands(self, source: Path, settings: dict, texts: list[str]) -> tuple[list, str]:
        command = partial(harness.timed_command, python_path=self.options.release)
        run = command("run", source, *(f"--set={key}={value}" for key, value in settings.items()))
        unseen = sets.write_csv(self.scratch / "unseen.csv", [[text] for text in texts], ("text",))
        predict = command("predict", run.result["model"]["path"], "--input", unseen)
        return _labels(predict.result), f"run {_cost(run)}; predict {_cost(predict)}"

    def _in_this_process(self, source: Path, settings: dict, texts: list[str]) -> tuple[list, str]:
        from finetide.config import load_config
        from finetide.flows.pipeline import run
        from finetide.inference import Predictor
        from finetide.steps.context import Context

        context = Context()
        result = run(context, load_config(source, settings))
        digest = context.registry.get(f"{result.model.name}@{result.model.version}").digest
        if digest not in self._answers_by_model:
            self._answers_by_model[digest] = _labels(Predictor(result.model.path).predict(texts))

        [chosen] = [trial for trial in result.candidates if trial.chosen]
        said = result.estimate
        note = f"{chosen.recipe}; it said {said.value:.3f} ({said.low:.3f} to {said.high:.3f})"
        return self._answers_by_model[digest], note


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"of {', '.join(SIZES)}; by default all")
    parser.add_argument("--draws", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--efforts", nargs="+", default=["quick", "standard"])
    parser.add_argument("--whole", action="store_true", help="as commands, with time and memory")
    parser.add_argument("--release", help="a folder in which another release is installed")
    parser.add_argument("--model", help="another encoder than the default")
    parser.add_argument("--workspace", help="keeps the vectors for another time")
    parser.add_argument("--setfit", type=int, metavar="STEPS", help="for sets of one class a row")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    all_figures = defaultdict(list)
    with harness.workspace(options.workspace) as scratch:
        contenders = Contenders(options, scratch)
        for draw, name in product(options.draws, options.sets or SIZES):
            if name.startswith("banking77") and draw != options.draws[0]:
                continue
            train, unseen = drawn(name, draw)
            texts = [text for text, _ in unseen]
            for way in contenders.ways:
                answers, note = contenders.answer(way, name, draw, train, texts)
                values = figures(name, unseen, answers)
                all_figures[name, way].append(list(values.values()))
                shown = ", ".join(f"{key} {100 * value:.1f}" for key, value in values.items())
                print(f"{name}, draw {draw}, {way}: {shown}. {note}", flush=True)

    for (name, way), values in all_figures.items():
        print(f"{name}, {way}, mean: {(100 * np.mean(values, 0)).round(1)}")


if __name__ == "__main__":
    main()
