import gc
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from finetide import TextClassifier, UserError
from support.toys import TOPICS, messages, sentence

CLEAR = ["lunch family garden", "cash prize winner", "vote storm league"]  # ham, spam and news


@pytest.fixture
def quick(toy):
    return lambda **parameters: TextClassifier(effort="quick", model=str(toy), **parameters)


def texts_and_topics(count):
    return map(list, zip(*messages(count, tuple(TOPICS)), strict=True))


def test_folds_read_each_text_once_and_leave_nothing_but_vectors(
    quick, texts_read, home, tmp_path, monkeypatch
):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    texts, topics = texts_and_topics(60)
    pipeline = make_pipeline(FunctionTransformer(lambda table: table[["body"]]), quick())
    table = pd.DataFrame({"id": range(60), "body": texts}, index=range(500, 560))

    scores = cross_val_score(pipeline, table, pd.Series(topics), cv=3, error_score="raise")
    assert scores.min() > 0.8
    readings = Counter(tuple(ids) for ids in texts_read)
    assert len(readings) >= 60 and set(readings.values()) == {1}

    gc.collect()
    assert not list(scratch.glob("finetide-*"))
    assert {step.name for step in (home / "store").iterdir()} == {"base", "vectors"}


@pytest.mark.parametrize("classes", [[10, -1, 2], [3.0, 1.0, 2.0], ["n/a", "log-in, out", "login"]])
def test_classes_keep_their_type_and_order(quick, classes):
    texts, topics = texts_and_topics(40)
    y = np.array([classes[list(TOPICS).index(topic)] for topic in topics])
    classifier = quick().fit(texts, y)

    assert classifier.classes_.tolist() == sorted(classes) and classifier.classes_.dtype == y.dtype
    answers = classifier.predict(np.array(CLEAR))
    assert answers.tolist() == classes and answers.dtype == y.dtype
    probabilities = classifier.predict_proba(pl.Series(CLEAR))
    assert classifier.classes_[probabilities.argmax(1)].tolist() == classes
    assert probabilities.sum(1) == pytest.approx(1)
    assert classifier.predict_proba([]).shape == (0, 3)


def test_a_model_of_a_series_finds_its_column_in_the_frame(quick):
    texts, topics = texts_and_topics(40)
    classifier = quick().fit(pd.Series(texts, name="title"), topics)

    table = pd.DataFrame({"text": CLEAR[::-1], "title": CLEAR})
    assert classifier.predict(table).tolist() == list(TOPICS)
    assert classifier.predict(pd.Series(CLEAR, name="other")).tolist() == list(TOPICS)


def test_every_row_teaches_and_measures(quick, monkeypatch):
    from finetide.models.ridge import kernel

    taught = []
    fit = kernel.fit
    monkeypatch.setattr(kernel, "fit", lambda rows: taught.append(len(rows.blocks)) or fit(rows))
    rng = random.Random(0)
    distinct = [(sentence(rng, topic), topic == "spam") for topic in ["ham", "spam"] * 20]
    texts, y = zip(*distinct, *distinct[:15], strict=True)

    classifier = quick().fit(texts, y)
    assert taught == [55] and classifier.predict(CLEAR[:2]).tolist() == [False, True]
    estimate = classifier.estimate_
    assert estimate.rows == 40 and estimate.low < estimate.value <= estimate.high

    quick().fit(texts[:4], y[:4])
    assert taught == [55, 4]
    assert quick().fit(texts[:6] * 5, y[:6] * 5).predict(texts[:2]).tolist() == [False, True]


def test_columns_paths_and_a_machines_labels_together(quick):
    rng = random.Random(0)
    rows = []
    for number in range(160):
        topic = rng.choice(["ham", "spam"])
        channel = rng.choice(["mail", "phone"])
        path = f"{topic} > by {channel}"
        row = {"body": sentence(rng, topic), "channel": channel, "llm": path, "id": number}
        rows.append(row | {"path": path if number < 80 else None})
    table = pl.DataFrame(rows)
    classifier = quick(text="body", columns=["channel"], machine_label="llm")
    classifier.fit(table.drop("path"), table["path"])

    new = pd.DataFrame({"channel": ["phone", "mail", None], "body": [*CLEAR[:2], CLEAR[0]]})
    answers = classifier.predict(new).tolist()
    assert answers[:2] == ["ham > by phone", "spam > by mail"] and answers[2].startswith("ham")
    assert classifier.estimate_.rows <= 80
    with pytest.raises(UserError, match="texts alone"):
        classifier.predict(CLEAR)

    machine_alone = clone(classifier).fit(table)
    assert machine_alone.classes_.tolist() == classifier.classes_.tolist()
    assert machine_alone.estimate_.is_agreement and not classifier.estimate_.is_agreement


def test_a_matrix_gives_several_labels_a_row(quick):
    rng = random.Random(0)
    chosen = [rng.sample(list(TOPICS), rng.randint(0, 2)) for _ in range(90)]
    y = pd.DataFrame([{name: name in row for name in [*TOPICS, "never"]} for row in chosen])
    classifier = quick().fit([sentence(rng, *row) for row in chosen], y)
    assert classifier.predict([sentence(rng, "ham", "news")]).tolist() == [[1, 0, 1, 0]]


@pytest.mark.parametrize(
    ("parameters", "X", "y", "message"),
    [
        ({}, np.ones((2, 3)), [0, 1], "no vectorizer"),
        ({}, pd.DataFrame({"a": ["x"], "b": ["y"]}), [0], "Say which is the text"),
        ({"text": "c"}, pd.DataFrame({"a": ["x"]}), [0], "no column 'c'"),
        ({}, CLEAR, [0, 1], "3 rows, and y has 2"),
        ({}, CLEAR, [0.5, 1.5, 2], "classes of one type"),
        ({}, CLEAR, ["a", 1, 2], "classes of one type"),
        ({}, CLEAR, [["a"], ["a", "b"], []], "MultiLabelBinarizer"),
        ({}, CLEAR, ["a", np.nan, "b"], "missing in 1 row"),
        ({}, [*CLEAR, None], [0, 1, 0, 1], "X.*row 4.*empty(.|\n)*the setting data.max_bad_rows"),
        ({}, [*CLEAR, "ba"], ["Ham", "spam", "ham", "spam"], "'Ham' and 'ham' differ only"),
        ({"settings": {"gate.margin": 0}}, CLEAR, [0, 1, 0], "cannot obey the setting"),
        ({"settings": {"train.epochs": 2}}, CLEAR, [0, 1, 0], "cannot obey train.epochs"),
    ],
)
def test_bad_input_is_refused_with_its_remedy(quick, parameters, X, y, message):
    classifier = quick(**parameters)
    with pytest.raises(UserError, match=message):
        classifier.fit(X, y)
    with pytest.raises(NotFittedError):
        classifier.predict(CLEAR)


@pytest.mark.slow
def test_a_search_tries_every_trainer(toy):
    texts, topics = texts_and_topics(90)
    tuning = {"train.recipe": "adaptive", "train.learning_rate": 5e-3, "train.epochs": 12}
    grid = {"settings": [{"train.recipe": "ridge"}, {"train.recipe": "blend"}, tuning]}
    folds = [(np.arange(70), np.arange(70, 90))]
    search = GridSearchCV(TextClassifier(model=str(toy)), grid, cv=folds, error_score="raise")
    assert search.fit(texts, topics).cv_results_["mean_test_score"].min() > 0.7
    assert search.predict(CLEAR).tolist() == list(TOPICS)


LOAD_AND_FIT = """
import sys, joblib, numpy, pathlib, os
classifier, texts, topics, expected = joblib.load(sys.argv[1])
assert numpy.allclose(classifier.predict_proba(texts), expected, atol=1e-4)
assert not pathlib.Path(os.environ["FINETIDE_HOME"]).exists()
classifier.fit([*texts, "ba be"], [*topics, "rare"])
assert classifier.warnings_ and not {"prefect", "mlflow", "torch"} & set(sys.modules)
"""


@pytest.mark.slow
def test_a_dump_needs_no_workspace_and_a_fit_is_silent(quick, tmp_path):
    texts, topics = texts_and_topics(40)
    classifier = quick().fit(texts, topics)
    joblib.dump((classifier, texts, topics, classifier.predict_proba(texts)), tmp_path / "dump")
    del classifier
    gc.collect()

    # As in a terminal, where a run would draw its bars.
    elsewhere = {"FINETIDE_HOME": str(tmp_path / "elsewhere"), "TTY_INTERACTIVE": "1"}
    command = [sys.executable, "-c", LOAD_AND_FIT, tmp_path / "dump"]
    ended = subprocess.run(command, env=os.environ | elsewhere, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "", "")


def test_numbered_columns_and_half_an_emoji(quick):
    texts, topics = texts_and_topics(40)
    rows = [(number, f"{text} \ud83d") for number, text in enumerate(texts)]
    table = pd.DataFrame(rows, dtype=object)
    assert quick(text=1).fit(table, topics).score(table, topics) > 0.8
