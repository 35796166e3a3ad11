"""The columns beside the text, from a user's cells to the numbers that a model reads."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetide.spec import Spec

Cells = Mapping[str, Sequence[Any]]  # by the column's name: text, numbers or None
# [rows, spec.columns]: a number, or a category's code. NaN is a missing value.
Columns = NDArray[np.float64]


def column_values(cells: Cells, spec: Spec) -> Columns | None:
    """The same in training and in answering. None for a model that has no columns."""
    if not spec.columns:
        return None
    readers = {"number": _number, "category": _code}
    by_column = [list(map(readers[kind], cells[name])) for name, kind in spec.columns.items()]
    return np.array(by_column, np.float64).T


def _number(cell: Any) -> float:
    return math.nan if _is_missing(cell) else float(cell)


def _code(cell: Any) -> float:
    """A checksum, so that a model holds no list of senders or customers."""
    return math.nan if _is_missing(cell) else zlib.crc32(str(cell).strip().encode())


def _is_missing(cell: Any) -> bool:
    return cell is None or cell != cell or not str(cell).strip()
