"""A model's answers in Python."""

import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from finetide.errors import UserError
from finetide.inference.predicting import Answer, load_classifier, predict
from finetide.inference.records import collected, is_table, read_table
from finetide.inference.similar import LabelledRows
from finetide.registry.locate import locate
from finetide.registry.versions import Registry


class Predictor:
    """Loads `model` (NAME, NAME@3, NAME@latest, a folder or a hub id) once, to predict with."""

    def __init__(
        self,
        model: str | Path,
        *,
        device: str = "auto",
        trust_remote_code: bool = False,
        revision: str | None = None,
    ) -> None:
        self._registry = Registry()
        self._place = locate(self._registry, model) if isinstance(model, str) else model
        self._model = load_classifier(
            self._registry, self._place, device, trust_remote_code, revision
        )
        self._lock = threading.Lock()  # a pass reads the model's features through a shared hook

    @property
    def version(self) -> int | None:
        """The version that answers. A model from elsewhere has none."""
        return self._model.spec.version

    def predict(
        self, texts: Any, pairs: str | Sequence[str] | None = None, *, explain: bool = False
    ) -> list[Answer]:
        """One answer for each row, as in `predict --json`.

        `texts` is a text or a list of them, to which `pairs` adds the second texts. Or it is a
        table with the model's columns: a pandas or polars frame, or a list of dicts.
        """
        rows = _reusable(collected(texts))
        if not is_table(rows):
            text_columns = _text_columns(rows, pairs)
            cells = None
        elif pairs is None:
            text_columns, cells = read_table(rows, self._model.spec)
        else:
            raise UserError("A table holds both texts of a pair. Leave `pairs` out.")

        with self._lock:
            labelled = self._labelled if explain else None
            return predict(self._model, text_columns, cells, explain=explain, labelled=labelled)

    @cached_property
    def _labelled(self) -> LabelledRows | None:
        return LabelledRows.of(self._registry, self._place)


def _reusable(rows: Any) -> Any:
    """A list in place of a generator or a series, so that its first row can be looked at."""
    return rows if isinstance(rows, str) or is_table(rows) else list(rows)


def _text_columns(texts: Sequence[str], pairs: Sequence[str] | None) -> list[list[str]]:
    arguments = [texts] if pairs is None else [texts, pairs]
    columns = [_as_column(argument) for argument in arguments]
    if len(columns[0]) != len(columns[-1]):
        raise UserError(
            f"There are {len(columns[0])} texts but {len(columns[1])} pairs. Give one for each."
        )
    return columns


def _as_column(texts: Sequence[str]) -> list[str]:
    if isinstance(texts, str):
        return [texts]
    if is_table(texts):  # iterating would give the names
        raise UserError("`pairs` takes a table's column of texts, such as table['answer'].")
    column = list(texts)
    if not all(isinstance(text, str) for text in column):
        raise UserError("Every text must be a string. Replace or drop the missing values.")
    return column
