"""Rows in one Arrow table: their texts, the columns beside those, and a machine's answers."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from finetide.data.beside import Cells, Columns, column_values
from finetide.data.dataset import BESIDE, SIDES, Dataset, texts_of
from finetide.data.readers.table import BATCH_ROWS
from finetide.spec import SPLITS, Spec

MACHINE = "machine"  # the name of the class that a machine gave, or null

RowCells = dict[str, str]  # one row's columns beside the text, by name. A missing value is ""


def with_cells(rows: pa.Table, cells: Cells) -> pa.Table:
    for name, column in cells.items():
        rows = rows.append_column(BESIDE + name, pa.array(map(as_text, column), pa.string()))
    return rows


def as_text(cell: Any) -> str:
    is_missing = cell is None or cell != cell  # NaN
    return "" if is_missing else str(cell).strip()


def column_names(rows: pa.Table) -> list[str]:
    """The user's names for the columns beside the text."""
    return [name.removeprefix(BESIDE) for name in rows.column_names if name.startswith(BESIDE)]


def cells_of(rows: pa.Table, names: Iterable[str]) -> dict[str, list[str]]:
    """These columns' cells. Those of a column that the table lacks are all missing."""
    cells = {name: [""] * len(rows) for name in names}
    for name in cells.keys() & column_names(rows):
        cells[name] = rows[BESIDE + name].fill_null("").to_pylist()
    return cells


def cells_by_row(rows: pa.Table, names: Iterable[str]) -> list[RowCells]:
    cells = cells_of(rows, names)
    return [{name: column[row] for name, column in cells.items()} for row in range(len(rows))]


def columns_of(rows: pa.Table, spec: Spec) -> Columns | None:
    """What a model with this spec reads beside the texts."""
    return column_values(cells_of(rows, spec.columns or ()), spec)


def row_keys(rows: pa.Table, names: Sequence[str]) -> NDArray[np.uint64]:
    """Each row's `input_hash`, by its texts and these columns."""
    from finetide.data.hashes import input_hash  # which loads polars

    keys: list[int] = []
    for start in range(0, len(rows), BATCH_ROWS):
        batch = rows[start : start + BATCH_ROWS]
        texts = zip(*texts_of(batch), strict=True)
        keys += map(input_hash, texts, map(dict.values, cells_by_row(batch, names)))
    return np.array(keys, np.uint64)


def with_machine_answers(rows: pa.Table, answers: Sequence[str | None]) -> pa.Table:
    if MACHINE in rows.column_names:
        rows = rows.drop_columns(MACHINE)
    return rows.append_column(MACHINE, pa.array(answers, pa.string()))


def machine_answers(rows: pa.Table) -> list[str | None]:
    return rows[MACHINE].to_pylist() if MACHINE in rows.column_names else [None] * len(rows)


def dataset_rows(dataset: Dataset) -> pa.Table:
    """The rows of all splits, without their labels."""
    texts = pa.concat_tables(map(dataset.table, SPLITS))
    rows = with_cells(model_input(texts), dataset.cells(*SPLITS))
    return with_machine_answers(rows, dataset.machine_labels(*SPLITS))


def model_input(rows: pa.Table) -> pa.Table:
    """Only the texts and the columns beside them."""
    return rows.select([n for n in rows.column_names if n in SIDES or n.startswith(BESIDE)])


def stacked(tables: Iterable[pa.Table]) -> pa.Table:
    """One table of several, which need not all have the same columns."""
    return pa.concat_tables(tables, promote_options="permissive")
