"""A classifier's or regressor's answers."""

from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from finetide.errors import UserError
from finetide.evaluation.metrics import Array, answers_of, scores_of
from finetide.inference.loading import BATCH_SIZE, CHUNK_ROWS, Loaded, load
from finetide.spec import Spec
from finetide.training.allocator import reusing_memory

Answer = dict[str, Any]


class Predictor:
    """Loads `model` (NAME, NAME@3, NAME@latest, a folder or a hub id) once, to predict with."""

    def __init__(
        self, model: str | Path, *, device: str = "auto", trust_remote_code: bool = False
    ) -> None:
        self._loaded = load(model, "classifier", device, trust_remote_code)

    def predict(
        self, texts: str | Sequence[str], pairs: str | Sequence[str] | None = None
    ) -> list[Answer]:
        """One answer for each text, or for each text with its pair, as in `predict --json`."""
        given = [texts] if pairs is None else [texts, pairs]
        columns = [[column] if isinstance(column, str) else list(column) for column in given]
        if len(columns[0]) != len(columns[-1]):
            raise UserError(
                f"There are {len(columns[0])} texts but {len(columns[1])} pairs. Give one for each."
            )
        if not all(isinstance(text, str) for column in columns for text in column):
            raise UserError("Every text must be a string. Replace or drop the missing values.")
        return answers(self._loaded, columns)


def answers(loaded: Loaded, columns: list[list[str]]) -> list[Answer]:
    spec = spec_of(loaded)
    if spec.text and len(columns) != len(spec.text):
        wanted = "two texts" if len(spec.text) == 2 else "one text"
        raise UserError(f"The model was trained for {spec.kind}. Give {wanted} a row.")
    return list(_worded(scores(loaded, columns), spec)) if columns[0] else []


def scores(loaded: Loaded, columns: list[list[str]]) -> Array:
    logits = []
    with reusing_memory():
        for start in range(0, len(columns[0]), CHUNK_ROWS):
            rows = loaded.rows(*(column[start : start + CHUNK_ROWS] for column in columns))
            logits.append(loaded.forward.all_logits(rows, rows.by_length(BATCH_SIZE)))
    return scores_of(np.concatenate(logits), spec_of(loaded))


def spec_of(loaded: Loaded) -> Spec:
    """The model's own spec or, for a model from elsewhere, what transformers' pipeline assumes."""
    if loaded.spec:
        return loaded.spec
    config = loaded.forward.model.config
    labels = [config.id2label[index] for index in range(config.num_labels)]
    if config.problem_type == "regression":
        return Spec("regression", [], None, [])
    is_multilabel = config.problem_type == "multi_label_classification" or len(labels) == 1
    return Spec("multilabel" if is_multilabel else "multiclass", [], None, labels)


def _worded(scores: Array, spec: Spec) -> Iterator[Answer]:
    for row, answer in zip(scores.tolist(), answers_of(scores, spec).tolist(), strict=True):
        if spec.task == "regression":
            yield {"value": answer}
            continue
        by_label = dict(zip(spec.labels, row, strict=True))
        if spec.is_single_label:
            yield {"label": spec.labels[answer], "score": row[answer], "scores": by_label}
        else:
            yield {"labels": list(compress(spec.labels, answer)), "scores": by_label}
