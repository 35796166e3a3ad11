"""The columns beside the text, from a user's cells to the numbers that a model reads."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetide.data.cell_values import code_of, number_in
from finetide.errors import UserError
from finetide.spec import Spec
from finetide.system.text import quoted

Cells = Mapping[str, Sequence[Any]]  # by the column's name: text, numbers or None
# [rows, spec.columns]: a number, or a category's code. NaN is a missing value.
Columns = NDArray[np.float64]


def column_values(cells: Cells, spec: Spec) -> Columns | None:
    """The same in training and in answering. None for a model that has no columns."""
    if not spec.columns:
        return None
    by_column = []
    for name, kind in spec.columns.items():
        if name not in cells:
            raise UserError(
                f"The model also reads the column {quoted(name)}. Give it, blank where the value "
                "is not known."
            )
        if kind == "number":
            decimal_mark = "," if name in (spec.decimal_commas or ()) else "."
            by_column.append([_required_number(cell, name, decimal_mark) for cell in cells[name]])
        else:
            by_column.append([_code(cell, name) for cell in cells[name]])
    return np.array(by_column, np.float64).T


def _required_number(cell: Any, column: str, decimal_mark: str) -> float:
    number = number_in(cell, decimal_mark)
    if number is None:
        raise UserError(
            f"The column {quoted(column)} holds {quoted(cell)}, which is not a number. Give a "
            "number, or leave it blank."
        )
    return number


def _code(cell: Any, column: str) -> float:
    if isinstance(cell, list | dict):
        raise UserError(f"The column {quoted(column)} holds {quoted(cell)}. Give one value.")
    return code_of(cell)
