"""A classifier's or regressor's answers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from finetide.data.columns import joined
from finetide.data.dataset import Texts
from finetide.encoder.forward import BATCH_SIZE, load_encoder
from finetide.encoder.hardware import reusing_memory
from finetide.errors import UserError
from finetide.evaluation.metrics import Array, answers_of, scores_of
from finetide.registry.locate import folder_of
from finetide.spec import SPEC_FILE, Spec

CHUNK_ROWS = 2048  # sorted by length together, then given back in order
Answer = dict[str, Any]


@dataclass(frozen=True)
class Classifier:
    """Any model that scores texts, a regressor included."""

    spec: Spec
    scores: Callable[[Texts], Array]  # probabilities by label, or the values

    def predict(self, texts: Texts) -> list[Answer]:
        return list(_worded(self.checked_scores(texts), self.spec)) if texts[0] else []

    def checked_scores(self, texts: Texts) -> Array:
        """For a user's texts, which may not be of the model's kind."""
        spec = self.spec
        if spec.join and len(texts) > 1:
            texts = [list(map(joined, zip(*texts, strict=True)))]
        if spec.text and len(texts) != len(spec.text):
            wanted = "two texts" if len(spec.text) == 2 else "one text"
            raise UserError(f"The model was trained for {spec.kind}. Give {wanted} a row.")
        return self.scores(texts)


class Predictor:
    """Loads `model` (NAME, NAME@3, NAME@latest, a folder or a hub id) once, to predict with."""

    def __init__(
        self, model: str | Path, *, device: str = "auto", trust_remote_code: bool = False
    ) -> None:
        self._classifier = load_classifier(model, device, trust_remote_code)

    def predict(
        self, texts: str | Sequence[str], pairs: str | Sequence[str] | None = None
    ) -> list[Answer]:
        """One answer for each text, or for each text with its pair, as in `predict --json`."""
        given = [texts] if pairs is None else [texts, pairs]
        if any(isinstance(one, Mapping) or hasattr(one, "columns") for one in given):
            raise UserError("Give a table's column of texts, as in predict(table['text']).")
        columns = [[column] if isinstance(column, str) else list(column) for column in given]
        if len(columns[0]) != len(columns[-1]):
            raise UserError(
                f"There are {len(columns[0])} texts but {len(columns[1])} pairs. Give one for each."
            )
        if not all(isinstance(text, str) for column in columns for text in column):
            raise UserError("Every text must be a string. Replace or drop the missing values.")
        return self._classifier.predict(columns)


def load_classifier(
    model: str | Path, device: str = "auto", trust_remote_code: bool = False
) -> Classifier:
    folder = folder_of(model, trust_remote_code)
    encoder = load_encoder(folder, "classifier", device, trust_remote_code)
    is_ours = (folder / SPEC_FILE).exists()
    spec = Spec.load(folder) if is_ours else _assumed_spec(encoder.model.config)

    def scores(texts: Texts) -> Array:
        logits = []
        with reusing_memory():
            for start in range(0, len(texts[0]), CHUNK_ROWS):
                rows = encoder.rows(*(column[start : start + CHUNK_ROWS] for column in texts))
                logits.append(encoder.all_logits(rows, rows.by_length(BATCH_SIZE)))
        return scores_of(np.concatenate(logits), spec)

    return Classifier(spec, scores)


def _assumed_spec(config: Any) -> Spec:
    """What transformers' pipeline assumes of a model from elsewhere."""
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


def prediction_table(answers: list[dict[str, Any]], spec: Spec) -> pa.Table:
    """With a prefix, because the input often has a `label` or a `score` of its own."""
    types = {
        "label": pa.string(),
        "labels": pa.list_(pa.string()),
        "score": pa.float64(),
        "scores": pa.struct([(label, pa.float64()) for label in spec.labels]),
        "value": pa.float64(),
    }
    return pa.table(
        {f"predicted_{key}": pa.array([a[key] for a in answers], types[key]) for key in answers[0]}
    )
