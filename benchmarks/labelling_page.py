"""How fast the labelling page is, and how many labels it saves. Both go through its own routes."""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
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
from finetide.labelling.page import learning
from finetide.labelling.page.app import create_app
from finetide.labelling.page.learner import ActiveLearner
from finetide.labelling.page.pipeline_run import PipelineRun
from finetide.labelling.page.pool import Pool
from finetide.labelling.page.project import open_project
from finetide.labelling.page.session import Session
from finetide.steps.context import Context
from finetide.system import secret
from finetide.system.processes import running

SETS = ("banking77", "clinc150", "feedback", "sst2")
POOL, TEST, RIVAL, REFIT_EVERY = 2000, 750, 600, 10
LARGE_POOL, LABELS, ANSWERS = 50_000, 1000, 100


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
    config, context = load_config(source), Context()
    options = {
        "answers": source.with_suffix(".jsonl"),
        "classes": dict.fromkeys(sorted(classes), ""),
    }
    project = open_project(context, config, None, {"model.checkpoint": model}, **options)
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


def labels_needed(name: str, folder: Path) -> float:
    rows = sets.shuffled(getattr(sets, name)(), 0)[: TEST + POOL]
    truth, test, pool = dict(rows), rows[:TEST], rows[TEST:]
    goal = statistics.mean(tfidf(sets.shuffled(pool, n)[:RIVAL], test) for n in range(3))
    source = sets.write_csv(folder / f"{name}.csv", [row[:1] for row in pool], ("text",))
    learner = learner_for(source, set(truth.values()))
    project = learner.session.project
    client = client_of(learner)
    held_out = Pool(Context(), project.config.model, {ordered_hash(r[:1]): r[:1] for r in test})
    if not held_out.is_read.all():
        held_out.read(range(len(test)))
    scores = []
    for count in range(0, RIVAL + 1, REFIT_EVERY):
        while learner.read_some() or learner.learn():
            pass
        scores.append(score(learner, held_out, truth))
        if len(scores) > 1 and min(scores[-2:]) >= goal:  # once might be luck
            needed = count - REFIT_EVERY
            break
        for _ in range(REFIT_EVERY):
            row = client.post("next", json={"tab": "one"}).json()["row"]
            answer = {"id": row["id"], "labels": [truth[row["texts"][0]]], "reason": row["reason"]}
            client.post("answers", json={"answers": [answer]}).raise_for_status()
    else:
        needed = float("inf")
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
    return sum(sum(one.cpu_times()[:2]) for one in family)


def speed(options: argparse.Namespace, folder: Path) -> None:
    """A real server, which is still reading its pool and refits after each answer."""
    rows = sets.shuffled(sets.banking77(), 0)
    truth = {
        f"{text} #{n}": label for n in range(LARGE_POOL) for text, label in [rows[n % len(rows)]]
    }
    source = sets.write_csv(folder / "large.csv", [[text] for text in truth], ("text",))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "finetide", "label", str(source), f"--port={port}", "--json"]
    command += [
        f"--answers={source.with_suffix('.jsonl')}",
        f"--set=model.checkpoint={options.model}",
    ]
    command += [f"--class={name}" for name in sorted(set(truth.values()))]
    time.sleep(2)  # a file that has just been written is waited for
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}/api/", timeout=120, trust_env=False)
    client.headers.update(with_secret())

    def next_row() -> dict | None:
        return client.post("next", json={"tab": "one"}).json()["row"]

    def give(rows: list[dict]) -> None:
        answers = [
            {"id": row["id"], "labels": [truth[row["texts"][0]]], "reason": row["reason"] or ""}
            for row in rows
        ]
        client.post("answers", json={"answers": answers}).raise_for_status()

    started = time.perf_counter()
    with running(command, stdout=subprocess.PIPE) as child:
        json.loads(b"".join(iter(child.process.stdout.readline, b"}\n")) + b"}")
        while not (row := next_row()):
            time.sleep(0.1)
        first, used = time.perf_counter() - started, processor_seconds(child.process.pid)
        print(f"first row of {len(truth):,}: {first:.1f} s, and {used:.1f} s of processor time")
        found = client.post("search", json={"count": LABELS}).json()["rows"]
        give([one for one in found if one["id"] != row["id"]][: LABELS - ANSWERS])
        while client.get("state").json()["read"] < min(2 * LABELS + 1000, len(truth)):
            time.sleep(1)
        waits = []
        for _ in range(ANSWERS):
            started = time.perf_counter()
            give([row])
            row = next_row()
            waits.append(1000 * (time.perf_counter() - started))
            time.sleep(0.1)
        median, most = np.percentile(waits, [50, 95])
        print(f"from an answer to the next row: {median:.0f} ms in the median,", end=" ")
        print(f"{most:.0f} for 95%, and {max(waits):.0f} at most", flush=True)

    learner, times = learner_for(source, set(truth.values()), options.model), []
    learner.read_some()
    for _ in range(4):
        started = time.perf_counter(), time.process_time()
        with threadpool_limits(1):  # as in the page's second process
            found = learning.refit(training_set := learner.training_set())
        times.append((time.perf_counter() - started[0], time.process_time() - started[1]))
    learner.session.refit, learner.has_fitted = found, True
    client, started = client_of(learner), time.process_time()
    for _ in range(20):
        give([next_row()])
    each = 1000 * (time.process_time() - started) / 20
    print(f"an answer and the next row: {each:.0f} ms of processor time")
    wall, used = np.median(times[1:], 0)
    print(
        f"a refit with {len(training_set.labelled)} labels and {len(training_set.unlabelled)} rows "
        f"to choose from: {wall:.1f} s, and {used:.1f} s of processor time"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "worth"])
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--model", default="auto", help="for `speed`")
    parser.add_argument("--workspace", help="keeps the vectors for the next time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FINETIDE_HOME"] = options.workspace or f"{folder}/home"
        {"speed": speed, "worth": worth}[options.part](options, Path(folder))


if __name__ == "__main__":
    main()
