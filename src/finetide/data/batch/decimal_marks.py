"""Numbers in new rows, whose table may have another decimal mark than the training data had."""

from decimal import Decimal

import pyarrow as pa

from finetide.data import columns
from finetide.data.batch.input_cells import unformatted
from finetide.data.decimals import proven_marks, with_two_readings
from finetide.data.readers.table import Numeral, Table

_OTHER_MARK = str.maketrans(".,", ",.")


def with_decimal_mark(
    cells: pa.ChunkedArray, mark: str, table: Table, name: str
) -> pa.ChunkedArray:
    """A table's column, in which cells such as 1,234 are rewritten if it has the other mark.

    A model that learned from a German CSV file would else take a workbook's 1.234 for 1234.
    """
    distinct = set(cells.unique().to_pylist())
    doubtful = set(with_two_readings(distinct))
    if not doubtful:
        return cells

    own_marks = proven_marks(distinct - doubtful)
    if not own_marks and _holds_fractions(table, name):
        own_marks = {"."}
    if not own_marks or mark in own_marks:
        return cells

    swapped = {cell: cell.translate(_OTHER_MARK) for cell in doubtful}
    return pa.chunked_array([[swapped.get(cell, cell) for cell in cells.to_pylist()]], pa.string())


def _holds_fractions(table: Table, wanted: str) -> bool:
    """Whether the source has the cells as numbers, and not as text."""
    name = columns.require(table, wanted, "--column")
    kind = table.columns[name].type
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return True
    if not table.records:
        return False
    values = (unformatted(record.get(name)) for record in table.records())
    return any(isinstance(value, float | Decimal | Numeral) for value in values)
