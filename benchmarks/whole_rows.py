"""What columns, levels and windows over long texts are worth, beside an SVM and HiClass.

Each draw trains on 600 rows of a set, and is scored on others that no contender has seen.
Needs FINETIDE_REAL_TEXT.
"""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path
from random import Random
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer
from sklearn.svm import LinearSVC

import harness
import sets
import table_sets
from finetide.models.encoders.tokens import Windows
from finetide.spec import PATH_SEPARATOR
from table_sets import Table

WITH_COLUMNS = ("purchases", "pets", "claims")
WITH_LEVELS = ("questions", "injuries", "hazards")
WITH_LONG_TEXTS = ("abstracts", "complaints")
UNSEEN_ROWS = {"hazards": 500}  # it is small. The others have 800
POOL_ROWS = 1400  # that the draws are from
FLAT_SEPARATOR = " - "

Rows = list[dict[str, str]]


def drawn(name: str, table: Table, draw: int, size: int) -> tuple[Rows, Rows]:
    unseen = UNSEEN_ROWS.get(name, 800)
    return Random(draw).sample(table.rows[unseen : unseen + POOL_ROWS], size), table.rows[:unseen]


def write(path: Path, rows: Rows) -> Path:
    return sets.write_csv(path, [list(row.values()) for row in rows], tuple(rows[0]))


def flattened(rows: Rows) -> Rows:
    return [row | {"label": row["label"].replace(PATH_SEPARATOR, FLAT_SEPARATOR)} for row in rows]


def settings_for(path: Path, columns: list[str], effort: str) -> dict:
    settings = {"name": path.stem, "effort": effort, "data.text": "text", "data.label": "label"}
    return settings | ({"data.columns": columns} if columns else {})


def finetide(source: Path, settings: dict, unseen: Rows) -> list[str]:
    from finetide.config import load_config
    from finetide.data.beside import column_values
    from finetide.flows.pipeline import run
    from finetide.inference.predicting import model_input
    from finetide.models.model import load
    from finetide.steps.context import Context

    context = Context()
    model = load(Path(run(context, load_config(source, settings)).model.path))
    cells = pd.DataFrame(unseen).to_dict("list")
    texts = model_input([cells["text"]], model.spec)
    scores = model.outputs_with(context.store, texts, column_values(cells, model.spec)).scores
    labels = [model.spec.labels[number] for number in scores.argmax(1)]
    return [label.replace(FLAT_SEPARATOR, PATH_SEPARATOR) for label in labels]


def from_the_start(source: Path, settings: dict, unseen: Rows) -> list[str]:
    """With one window. A ridge ignores its seed, which only keeps the two models apart."""
    with patch.object(Windows, "over_whole_text", partial(Windows, count=1)):
        return finetide(source, settings | {"train.seed": 1}, unseen)


def words_and_letters():
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return make_union(words, letters)


def svm(table: Table, train: Rows, unseen: Rows) -> list[str]:
    """Balanced and linear, on words, letters, one-hot categories and the numbers' ranks."""

    def frame(rows: Rows) -> pd.DataFrame:
        cells = pd.DataFrame(rows)
        return cells.assign(**{name: pd.to_numeric(cells[name]) for name in table.numbers})

    ranks = make_pipeline(SimpleImputer(strategy="median"), QuantileTransformer(n_quantiles=50))
    features = make_column_transformer(
        (words_and_letters(), "text"),
        (OneHotEncoder(handle_unknown="ignore"), list(table.categories)),
        (ranks, list(table.numbers)),
    )
    model = make_pipeline(features, LinearSVC(class_weight="balanced"))
    return list(model.fit(frame(train), [row["label"] for row in train]).predict(frame(unseen)))


def hiclass(train: Rows, unseen: Rows) -> list[str]:
    """A classifier for each parent, on the SVM's words and letters."""
    from hiclass import LocalClassifierPerParentNode

    features = words_and_letters().fit([row["text"] for row in train])
    local = LogisticRegression(C=30, class_weight="balanced", max_iter=1000)
    paths = np.array([row["label"].split(PATH_SEPARATOR) for row in train])
    model = LocalClassifierPerParentNode(local_classifier=local)
    model.fit(features.transform([row["text"] for row in train]), paths)
    answers = model.predict(features.transform([row["text"] for row in unseen]))
    return [PATH_SEPARATOR.join(path) for path in answers]


def figures(name: str, unseen: Rows, answers: list[str]) -> dict[str, float]:
    truth = [row["label"] for row in unseen]
    found = {
        "macro-F1": f1_score(truth, answers, average="macro", labels=sorted(set(truth))),
        "accuracy": accuracy_score(truth, answers),
    }
    if name in WITH_LEVELS:
        tops = [[label.split(PATH_SEPARATOR)[0] for label in side] for side in (truth, answers)]
        found["top level"] = accuracy_score(*tops)
    return found


def ways_of(name: str, table: Table, train: Rows) -> dict[str, tuple[Rows, list[str]]]:
    """The rows and the columns of a run without the feature, and of one with it."""
    if name in WITH_LEVELS:
        return {"flat": (flattened(train), []), "levels": (train, [])}
    if name in WITH_LONG_TEXTS:
        return {"start": (train, []), "windows": (train, [])}
    return {"text": (train, []), "columns": (train, table.columns)}


def measure(name: str, options: argparse.Namespace, scratch: Path) -> None:
    table = getattr(table_sets, name)()
    by_way = defaultdict(list)
    for draw in range(options.draws):
        train, unseen = drawn(name, table, draw, options.rows)
        unseen = unseen[: options.unseen]
        answers = {}
        for way, (rows, columns) in ways_of(name, table, train).items():
            source = write(scratch / f"{name}-{draw}-{way}.csv", rows)
            contender = from_the_start if way == "start" else finetide
            answers[way] = contender(source, settings_for(source, columns, options.effort), unseen)
        if name in WITH_LEVELS:
            answers["HiClass"] = hiclass(train, unseen)
        else:
            answers["SVM"] = svm(table, train, unseen)
        for way, said in answers.items():
            by_way[way].append(figures(name, unseen, said))

    for way, draws in by_way.items():
        percent = 100 * pd.DataFrame(draws)
        means = ", ".join(f"{figure} {value:.1f}" for figure, value in percent.mean().items())
        each = " ".join(f"{value:.1f}" for value in percent["macro-F1"])
        print(f"{name}, {way}: {means}; macro-F1 by draw {each}", flush=True)


def time_whole_runs(name: str, options: argparse.Namespace, scratch: Path) -> None:
    table = getattr(table_sets, name)()
    train, _ = drawn(name, table, 0, options.rows)
    seconds = {}
    for way, (rows, columns) in ways_of(name, table, train).items():
        source = write(scratch / f"{name}-{way}.csv", rows)
        settings = settings_for(source, columns, options.effort)
        flags = [f"--set={key}={value}" for key, value in settings.items()]
        with harness.workspace():  # so that nothing is cached
            seconds[way] = harness.timed_command("run", source, *flags).seconds
    plain, richer = seconds
    ratio = seconds[richer] / seconds[plain]
    print(f"{name}: {plain} {seconds[plain]:.1f} s, {richer} {ratio:.2f} times that", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=[*WITH_COLUMNS, *WITH_LEVELS, *WITH_LONG_TEXTS])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--rows", type=int, default=600)
    parser.add_argument("--unseen", type=int, help="score on only so many rows")
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--time", action="store_true", help="time whole commands instead")
    parser.add_argument("--workspace", help="keeps the vectors for another time")
    options = parser.parse_args()
    with harness.workspace(options.workspace) as scratch:
        for name in options.sets:
            (time_whole_runs if options.time else measure)(name, options, scratch)


if __name__ == "__main__":
    main()
