"""scikit-learn's X, as named columns of text."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from finetide.data.readers.table import without_surrogates
from finetide.errors import UserError
from finetide.inference.records import collected, is_table
from finetide.system.text import listed, quoted

TEXT = "text"  # the name of a column that has none

Column = list[str | None]


class Rows:
    """Texts in a list, an array or a series, or a table: a frame, or a list of dicts."""

    def __init__(self, X: Any) -> None:
        if isinstance(X, str | bytes):
            raise UserError("X is one text. Give a list of them, as in [text].")
        rows = collected(X)
        if not is_table(rows) and not hasattr(rows, "shape"):
            rows = list(rows)
        self.is_table = is_table(rows)
        self._cells = _columns_of(rows) if self.is_table else {_name_of(rows): _texts_of(rows)}
        self.names = list(self._cells)

    def __len__(self) -> int:
        return max(map(len, self._cells.values()), default=0)

    def column(self, name: str) -> Column:
        """Its cells as text."""
        return [as_text(cell) for cell in self.cells(name)]

    def cells(self, name: str) -> list[Any]:
        """A column in its own types, in which 1.234 cannot be taken for 1234."""
        if name not in self._cells:
            if not self.is_table:
                raise UserError(f"X is texts alone. Give a frame that has {quoted(name)}.")
            raise UserError(
                f"X has no column {quoted(name)}. It has {listed(map(quoted, self.names), 20)}."
            )
        return list(self._cells[name])


def as_text(cell: Any) -> str | None:
    """None for each way to write a missing value. 3.0 is 3, as one gap makes floats of all."""
    if pd.isna(cell) is True:
        return None
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return without_surrogates(str(cell))


def _columns_of(table: Any) -> dict[str, Any]:
    if isinstance(table, list):
        table = pd.DataFrame(table, dtype=object)

    names = list(table if isinstance(table, Mapping) else table.columns)
    columns = {str(name): table[name] for name in names}
    if len(columns) < len(names):
        raise UserError("Two columns of X have the same name. Rename or drop one.")
    return columns


def _name_of(texts: Any) -> str:
    """A series keeps its name, so that a model finds the same column in a whole frame."""
    name = getattr(texts, "name", None)
    return name if isinstance(name, str) and name else TEXT


def _texts_of(rows: Any) -> Any:
    texts = np.asarray(rows, dtype=object)
    if texts.ndim == 2 and texts.shape[1] == 1:
        texts = texts[:, 0]
    if texts.ndim != 1 or not all(isinstance(text, str) or pd.isna(text) is True for text in texts):
        raise UserError(
            "X must be the texts themselves, with no vectorizer before this step. For pairs or "
            "for columns beside the text, give a frame, and name them as `text` and `columns`."
        )
    return texts
