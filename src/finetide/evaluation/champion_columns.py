"""Today's columns for a model that may have been trained with others, as a champion may."""

from dataclasses import replace

from finetide.data.beside import Cells, Columns, column_values
from finetide.data.cell_values import number_in
from finetide.data.dataset import Dataset
from finetide.data.readers.names import name_key
from finetide.evaluation.record import Record
from finetide.evaluation.scores import Array
from finetide.spec import SPLITS, Spec


def as_in(dataset: Dataset, model: Spec) -> Spec:
    """A model's spec, with its columns' names and numbers written as this data set writes them."""
    kinds = {_todays_name(name, dataset.spec): kind for name, kind in (model.columns or {}).items()}
    return replace(model, columns=kinds, decimal_commas=dataset.spec.decimal_commas)


def champion_columns(champion: Spec, dataset: Dataset, rows: Array) -> Columns | None:
    """What the champion reads beside these rows' texts. A column that they lack is missing."""
    if not champion.columns:
        return None

    spec = as_in(dataset, champion)
    today = _readable_cells(spec, dataset)
    blank = [None] * len(dataset.hashes(*SPLITS))
    values = column_values({name: today.get(name, blank) for name in spec.columns or ()}, spec)
    return None if values is None else values[rows]


def lacking_columns(champion: Record, dataset: Dataset) -> list[str]:
    """The columns that the champion uses, and cannot be given."""
    today = _readable_cells(as_in(dataset, champion.spec), dataset)
    used = [column.name for column in champion.columns if column.used]
    return [name for name in used if _todays_name(name, dataset.spec) not in today]


def new_columns(challenger: Spec, champion: Spec) -> list[str]:
    return [name for name in challenger.columns or () if name not in (champion.columns or ())]


def _todays_name(name: str, today: Spec) -> str:
    names = list(today.columns or ())
    if name in names:
        return name
    return next((other for other in names if name_key(other) == name_key(name)), name)


def _readable_cells(champion: Spec, dataset: Dataset) -> Cells:
    """Today's cells, but for a column that has words where the champion knows numbers."""
    kinds = champion.columns or {}
    return {
        name: cells
        for name, cells in dataset.cells(*SPLITS).items()
        if kinds.get(name) == "category" or None not in map(number_in, set(cells))
    }
