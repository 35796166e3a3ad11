"""How fast the labelling page is, and how many labels it saves. Both go through its own routes."""

import argparse
import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path

import httpx
import numpy as np
import psutil
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from starlette.testclient import TestClient
from threadpoolctl import threadpool_limits

import sets
from finetide.config import load_config
from finetide.data.hashes import ordered_hash
from finetide.data.sources import finding
from finetide.labelling.page import learning
from finetide.labelling.page.app import create_app
from finetide.labelling.page.learner import CANDIDATES, ActiveLearner
from finetide.labelling.page.pipeline_run import PipelineRun
from finetide.labelling.page.pool import Pool
from finetide.labelling.page.project import open_project
from finetide.labelling.page.session import Session
from finetide.steps.context import Context
from finetide.system import secret
from finetide.system.processes import running
from harness import workspace

SETS = ("banking77", "clinc150", "feedback", "sst2")
POOL = 2000
TEST = 750
RIVAL = 600  # random labels, from which TF-IDF sets the goal
REFIT_EVERY = 10

LARGE_POOL = 50_000
LABELS = 1000
ANSWERS = 100  # the last of those labels, which are timed


def tfidf(train: list, test: list) -> float:
    """The features and the SVM of a run's own yardstick."""
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )
    model = make_pipeline(features, LinearSVC(class_weight="balanced", tol=0.01, random_state=0))
    texts, labels = zip(*test, strict=True)
    return f1_score(labels, model.fit(*zip(*train, strict=True)).predict(texts), average="macro")


def learner_for(source: Path, classes: set[str], model: str = "auto") -> ActiveLearner:
    context = Context()
    project = open_project(
        context,
        load_config(source),
        None,
        {"model.checkpoint": model},
        answers=source.with_suffix(".jsonl"),
        classes=dict.fromkeys(sorted(classes), ""),
    )
    return ActiveLearner(Session(context, project), ThreadPoolExecutor)


def with_secret() -> dict[str, str]:
    return {"Authorization": f"Bearer {secret.of_workspace()}"}


def client_of(learner: ActiveLearner) -> TestClient:
    app = create_app(
        learner, PipelineRun(learner.session.project.config_file), secret.of_workspace()
    )
    return TestClient(app, base_url="http://127.0.0.1/api/", headers=with_secret())


def score(learner: ActiveLearner, test: Pool, truth: dict) -> float:
    """Of the page's own model, with the test rows in the place of those to choose from."""
    training_set = learner.training_set()
    known = len(training_set.truth)
    training_set = replace(
        training_set,
        places=np.arange(known + len(test.rows)),
        tokens=training_set.tokens[:known] + test.encoder.tokens(test.rows),
        vectors=np.concatenate([training_set.vectors[:known], test.vectors]),
    )
    best = learning.fit(training_set).logits.argmax(1)
    answers = [training_set.spec.labels[label] for label in best]
    return f1_score([truth[text] for (text,) in test.rows], answers, average="macro")


@dataclass(frozen=True)
class Labeller:
    """Answers over the page's routes, with the set's own labels."""

    client: httpx.Client
    truth: dict[str, str]

    def next_row(self) -> dict | None:
        return self.client.post("next", json={"tab": "one"}).json()["row"]

    def answer(self, *rows: dict) -> None:
        answers = []
        for row in rows:
            label = self.truth[row["texts"][0]]
            answers.append({"id": row["id"], "labels": [label], "reason": row["reason"] or ""})
        self.client.post("answers", json={"answers": answers}).raise_for_status()


def labels_needed(name: str, folder: Path) -> float:
    rows = sets.shuffled(getattr(sets, name)(), 0)[: TEST + POOL]
    truth = dict(rows)
    test = rows[:TEST]
    pool = rows[TEST:]
    goal = statistics.mean(tfidf(sets.shuffled(pool, draw)[:RIVAL], test) for draw in range(3))

    source = sets.write_csv(folder / f"{name}.csv", [[text] for text, _ in pool], ("text",))
    learner = learner_for(source, set(truth.values()))
    labeller = Labeller(client_of(learner), truth)
    test_texts = {ordered_hash([text]): (text,) for text, _ in test}
    held_out = Pool(Context(), learner.session.project.config.model, test_texts)
    held_out.read(range(len(test_texts)))

    scores = []
    needed = float("inf")
    for count in range(0, RIVAL + 1, REFIT_EVERY):
        while learner.read_some() or learner.learn():
            pass
        scores.append(score(learner, held_out, truth))
        if len(scores) > 1 and min(scores[-2:]) >= goal:  # once might be luck
            needed = count - REFIT_EVERY
            break
        for _ in range(REFIT_EVERY):
            labeller.answer(labeller.next_row())

    print(
        f"{name}: TF-IDF {100 * goal:.1f}, the names alone {100 * scores[0]:.1f}; "
        f"{needed} labels give {100 * scores[-2]:.1f}",
        flush=True,
    )
    return needed


def worth(options: argparse.Namespace, folder: Path) -> None:
    needed = statistics.median(labels_needed(name, folder) for name in options.sets)
    print(f"median: {needed:.0f} labels, {needed / RIVAL:.2f} of {RIVAL}")


def processor_seconds(pid: int) -> float:
    family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return sum(sum(process.cpu_times()[:2]) for process in family)


def speed(options: argparse.Namespace, folder: Path) -> None:
    rows = cycle(sets.shuffled(sets.banking77(), 0))
    copies = enumerate(islice(rows, LARGE_POOL))
    truth = {f"{text} #{number}": label for number, (text, label) in copies}
    source = sets.write_csv(folder / "large.csv", [[text] for text in truth], ("text",))
    time.sleep(finding.REST_SECONDS)  # a file that has just been written is waited for

    time_server(source, truth, options.model)
    time_refit(source, truth, options.model)


def time_server(source: Path, truth: dict[str, str], model: str) -> None:
    """A real server, which is still reading its pool and refits after each answer."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "finetide", "label", str(source), f"--port={port}", "--json"]
    command += [f"--answers={source.with_suffix('.jsonl')}", f"--set=model.checkpoint={model}"]
    command += [f"--class={name}" for name in sorted(set(truth.values()))]
    address = f"http://127.0.0.1:{port}/api/"
    client = httpx.Client(base_url=address, headers=with_secret(), timeout=120, trust_env=False)
    labeller = Labeller(client, truth)

    started = time.perf_counter()
    with running(command, stdout=subprocess.PIPE) as child:
        is_listening = any(line == b"}\n" for line in child.process.stdout)  # its JSON's end
        if not is_listening:
            sys.exit("The page did not start.")
        while not (row := labeller.next_row()):
            time.sleep(0.1)
        seconds = time.perf_counter() - started
        used = processor_seconds(child.process.pid)
        print(f"first row of {len(truth):,}: {seconds:.1f} s, and {used:.1f} s of processor time")

        others = client.post("search", json={"count": LABELS}).json()["rows"]
        others = [other for other in others if other["id"] != row["id"]]
        labeller.answer(*others[: LABELS - ANSWERS])
        while client.get("state").json()["read"] < min(LABELS + CANDIDATES, len(truth)):
            time.sleep(1)

        waits = []
        for _ in range(ANSWERS):
            started = time.perf_counter()
            labeller.answer(row)
            row = labeller.next_row()
            waits.append(1000 * (time.perf_counter() - started))
            time.sleep(0.1)

    median, most = np.percentile(waits, [50, 95])
    print(
        f"from an answer to the next row: {median:.0f} ms in the median, "
        f"{most:.0f} for 95%, and {max(waits):.0f} at most",
        flush=True,
    )


def time_refit(source: Path, truth: dict[str, str], model: str) -> None:
    """In this process, on the answers and vectors that the server has left."""
    learner = learner_for(source, set(truth.values()), model)
    learner.read_some()

    times = []
    for _ in range(4):
        started = np.array([time.perf_counter(), time.process_time()])
        with threadpool_limits(1):  # as in the page's second process
            training_set = learner.training_set()
            learner.session.refit = learning.refit(training_set)
        times.append([time.perf_counter(), time.process_time()] - started)
    seconds, used = np.median(times[1:], axis=0)  # the first one warms up
    print(
        f"a refit with {len(training_set.labelled)} labels and {len(training_set.unlabelled)} rows "
        f"to choose from: {seconds:.1f} s, and {used:.1f} s of processor time"
    )

    learner.has_fitted = True
    labeller = Labeller(client_of(learner), truth)
    started = time.process_time()
    for _ in range(learning.PICKS):
        labeller.answer(labeller.next_row())
    milliseconds = 1000 * (time.process_time() - started) / learning.PICKS
    print(f"an answer and the next row: {milliseconds:.0f} ms of processor time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "worth"])
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--model", default="auto", help="for `speed`")
    parser.add_argument("--workspace", help="keeps the vectors for the next time")
    options = parser.parse_args()
    part = speed if options.part == "speed" else worth
    with workspace(options.workspace) as scratch:
        part(options, scratch)


if __name__ == "__main__":
    main()
