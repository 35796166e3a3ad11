"""The steps of a review and of a look at the traffic, once the texts have been through a model."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from finetide.candidate import Base
from finetide.data.dataset import Dataset
from finetide.evaluation.metrics import Array
from finetide.labelling import suspects
from finetide.labelling.drift import Drift, drift
from finetide.labelling.learning_curve import LearningCurve, learning_curve
from finetide.labelling.next_rows import Pick, choose_next
from finetide.labelling.outlook import Known, Scored
from finetide.linear.fitting import as_features
from finetide.registry.versions import Version
from finetide.spec import SPLITS
from finetide.steps.score import digest_of_texts
from finetide.store.store import Step, Store
from finetide.system.files import write_json

SCORES_FILE, RESULT_FILE = "scores.npy", "result.json"


def cross_fit(
    store: Store, base: Base, states: Array, dataset: Dataset, metric: str
) -> tuple[tuple[Array, LearningCurve], bool]:
    """Every row's out-of-fold scores, from frozen fits on the states that `base` gave."""

    def build(folder: Path) -> None:
        truth, hashes = dataset.truth(*SPLITS), dataset.hashes(*SPLITS)
        given = as_features(states), truth, suspects.folds_by_hash(hashes), dataset.spec
        c = suspects.penalty_for(*given)
        np.save(folder / SCORES_FILE, scores := suspects.out_of_fold(*given, c))
        write_json(folder / RESULT_FILE, asdict(learning_curve(*given, c, metric, scores)))

    inputs = {"base": base.digest(), "rows": dataset.digest()}
    settings = {"limit": dataset.limit, "metric": metric, "positive": dataset.spec.positive_index}
    ref, cached = store.run(Step("cross-fit", 1, build, inputs, settings))
    curve = LearningCurve(**store.read_json(ref, RESULT_FILE))
    return (np.load(store.folder(ref) / SCORES_FILE), curve), cached


def choose_rows(
    store: Store, version: Version, pool: Scored, known: Known, labelled: pa.Table, count: int
) -> tuple[list[Pick], bool]:
    def build(folder: Path) -> None:
        write_json(folder / RESULT_FILE, [*map(asdict, choose_next(pool, known, labelled, count))])

    inputs = _inputs(version, pool, known, labelled)
    ref, cached = store.run(Step("choose-rows", 1, build, inputs, {"count": count}))
    return [Pick(**pick) for pick in store.read_json(ref, RESULT_FILE)], cached


def compare(
    store: Store, version: Version, recent: Scored, known: Known, own: pa.Table, rows: int
) -> tuple[Drift, bool]:
    def build(folder: Path) -> None:
        write_json(folder / RESULT_FILE, asdict(drift(recent, known, own, rows)))

    inputs = _inputs(version, recent, known, own)
    ref, cached = store.run(Step("compare", 2, build, inputs, {"rows": rows}))
    return TypeAdapter(Drift).validate_python(store.read_json(ref, RESULT_FILE)), cached


def _inputs(version: Version, scored: Scored, known: Known, own: pa.Table) -> dict[str, str]:
    tables = {"texts": scored.rows, "held_out": known.held_out.rows, "own": own}
    digests = {name: digest_of_texts(rows) for name, rows in tables.items()}
    return digests | {"model": version.digest}
