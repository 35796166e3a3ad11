"""Columns that are about a row: its split, who answered, whether that was accepted, and its id."""

import re

import polars as pl
import pyarrow as pa

from finetide.config.data import AUTO, DataConfig
from finetide.data import columns
from finetide.data.readers import names
from finetide.data.readers.names import name_key
from finetide.data.readers.table import Table
from finetide.display.text import listed, quoted
from finetide.errors import UserError

REJECTED = "the work was rejected"
_REFUSED = {"rejected", "reject", "declined", "returned", "expired", "timedout", "skipped"}
_PASSED = {"approved", "accepted", "submitted", "completed", "pending", "awaitingreview", ""}


def splits(table: Table, others: list[str], data: DataConfig) -> pl.Series | None:
    """Each row's split, null where the cell is blank. `others` are neither text nor label."""
    if data.split != AUTO:
        others = [columns.require(table, data.split, "data.split")] if data.split else []
    for name in sorted(others, key=lambda name: names.leaf(name) not in names.SPLITS):
        is_named = data.split != AUTO or names.leaf(name) in names.SPLITS
        if not is_named and not _holds_splits(table.columns[name]):
            continue
        cells = columns.series(table, name)
        meant = {cell: names.split_word(cell) for cell in cells.drop_nulls().unique()}
        unknown = sorted(quoted(cell) for cell in meant if cell.strip() and not meant[cell])
        problem = f"{quoted(name)} holds {listed(unknown)}, not train, validation or test"
        if unknown and data.split != AUTO:
            raise UserError(f"{table.name}: {problem}. Mend that, or set data.split=null.")
        if not unknown:
            return cells.replace_strict(meant, default=None, return_dtype=pl.String)
        if names.leaf(name) == "split":
            table.warnings.append(f"The column {problem}, so it is not used.")
    return None


def _holds_splits(column: pa.ChunkedArray) -> bool:
    first = next(filter(None, column[:100].to_pylist()), "")
    if not isinstance(first, str) or not names.split_word(first):
        return False
    return names.are_splits(map(str, column.unique().drop_null().to_pylist()))


def annotator(table: Table, others: list[str], data: DataConfig) -> str | None:
    if data.annotator:
        return columns.find(table, data.annotator)
    return table.annotator or next(filter(names.is_annotator, others), None)


def is_rejected(table: Table, others: list[str]) -> pl.Series:
    """Not by any status, as a ticket's own may say "rejected" too."""
    found = pl.repeat(False, table.cells.num_rows, eager=True)
    for name in others:
        key = name_key(name)
        if re.search("status|state|verdict|review|^(is)?(tainted|rejected)$|^reject$", key):
            cells = columns.series(table, name).fill_null("").str.to_lowercase()
            cells = cells.str.replace_all(r"[\s_-]", "")
            if re.search("tainted|reject", key):  # a mark, or the reason
                found |= ~cells.is_in(columns.NO)
            elif (
                re.search("assignment|annotation|verdict", key) or set(cells) <= _REFUSED | _PASSED
            ):
                found |= cells.is_in(_REFUSED)
    return found


def shared_ids(
    table: Table, others: list[str], texts: pl.Series, data: DataConfig
) -> pl.Series | None:
    """A column of ids that come again, and always with the same text."""
    for name in [data.id] if data.id else filter(names.is_id, others):
        ids = columns.series(table, name).replace("", None)
        pairs = pl.DataFrame({"id": ids, "text": texts}).drop_nulls("id")
        if len(pairs) > (count := pairs["id"].n_unique()) and pairs.n_unique() == count:
            return ids
    return None
