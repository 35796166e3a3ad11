"""Today's columns for a champion that may have been trained with others."""

from dataclasses import replace

from finetide.data.beside import Cells, Columns, column_values
from finetide.data.dataset import Dataset
from finetide.evaluation.record import Record
from finetide.evaluation.scores import Array
from finetide.spec import SPLITS, Spec


def champion_columns(champion: Spec, dataset: Dataset, rows: Array) -> Columns | None:
    """What the champion reads beside these rows' texts. A column that they lack is missing."""
    if not champion.columns:
        return None

    today = _readable_cells(champion, dataset)
    # Numbers are read as today's source writes them.
    as_today = replace(champion, decimal_commas=dataset.spec.decimal_commas)
    blank = [None] * len(dataset.hashes(*SPLITS))
    values = column_values({name: today.get(name, blank) for name in champion.columns}, as_today)
    return None if values is None else values[rows]


def lacking_columns(champion: Record, dataset: Dataset) -> list[str]:
    """The columns that the champion uses, and cannot be given."""
    today = _readable_cells(champion.spec, dataset)
    return [column.name for column in champion.columns if column.used and column.name not in today]


def new_columns(challenger: Spec, champion: Spec) -> list[str]:
    return [name for name in challenger.columns or () if name not in (champion.columns or ())]


def _readable_cells(champion: Spec, dataset: Dataset) -> Cells:
    """Today's cells, but for a category that the champion knows as a number."""
    kinds = dataset.spec.columns or {}
    return {
        name: cells
        for name, cells in dataset.cells(*SPLITS).items()
        if kinds[name] == "number" or (champion.columns or {}).get(name) == "category"
    }
