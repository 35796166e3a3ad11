"""The fold steps: training rows that leave one fold out, and a model's scores for that fold.

Every row belongs to a fold, test rows too, but those are never trained on.
"""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from finetide.candidate import Fitted
from finetide.data.dataset import Dataset, texts_of
from finetide.spec import SPLITS, Spec
from finetide.store.arrow import read_table, write_table
from finetide.store.store import Ref, Step, Store

FOLDS = 3
SCORES_FILE = "scores.npy"
_WATCHED_ROWS = 16  # training wants validation rows, though here they choose nothing


def folds_of(dataset: Dataset, splits: tuple[str, ...] = SPLITS) -> NDArray[np.int64]:
    """By the hash, so that equal texts share a fold; its last two digits chose the split."""
    return (dataset.hashes(*splits) // 100 % FOLDS).astype(np.int64)


def fold(store: Store, selected: Ref, dataset: Dataset, number: int) -> Step:
    def build(folder: Path) -> None:
        source, splits = store.folder(selected), ("train", "validation")
        rows = pa.concat_tables(read_table(source / split) for split in splits)
        is_left_out = folds_of(dataset, splits) == number
        parts = rows.filter(~is_left_out), rows.filter(is_left_out)[:_WATCHED_ROWS]
        for split, part in zip(splits, parts, strict=True):
            (folder / split).mkdir()
            write_table(part.combine_chunks(), folder / split / "data.arrow")
        shutil.copytree(source / "tokenizer", folder / "tokenizer")

    inputs = {"rows": selected.digest("train", "validation", "tokenizer", "rows")}
    return Step("fold", 1, build, inputs, {"number": number, "of": FOLDS})


def score_fold(
    store: Store, fitted: Fitted, dataset: Dataset, number: int
) -> tuple[NDArray[Any], bool]:
    def build(folder: Path) -> None:
        from finetide.inference.classifier import load_classifier

        rows = pa.concat_tables(map(dataset.table, SPLITS)).filter(folds_of(dataset) == number)
        classifier = load_classifier(fitted.folder, fitted.scoring_device, fitted.trust_remote_code)
        np.save(folder / SCORES_FILE, classifier.scores(texts_of(rows)))

    inputs = {"model": fitted.trained.digest("model"), "rows": dataset.digest()}
    settings = {"number": number, "of": FOLDS, "limit": dataset.limit}
    ref, cached = store.run(Step("score-fold", 1, build, inputs, settings))
    return np.load(store.folder(ref) / SCORES_FILE), cached


def figures(scores: NDArray[Any], dataset: Dataset, spec: Spec) -> dict[str, float]:
    """The metrics over all rows, from their out-of-fold scores."""
    from finetide.evaluation.metrics import all_metrics, answers_of

    return all_metrics(dataset.truth(*SPLITS), scores, answers_of(scores, spec), spec)
