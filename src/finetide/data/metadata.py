"""Columns that are about a row: its split, who answered, whether that was accepted, and its id."""

import re

import polars as pl

from finetide.config.data import AUTO, DataConfig
from finetide.data import columns
from finetide.data.readers import names
from finetide.data.readers.names import name_key
from finetide.data.readers.table import Table
from finetide.errors import UserError
from finetide.system.text import counted, quoted, set_flag

REJECTED = "the work was rejected"
_REFUSED = {"rejected", "reject", "declined", "returned", "expired", "timedout", "skipped"}
_PASSED = {"approved", "accepted", "submitted", "completed", "pending", "awaitingreview", ""}


def splits(table: Table, others: list[str], data: DataConfig) -> pl.Series | None:
    """Each row's split, null where the cell is blank. `others` are neither text nor label."""
    if data.split != AUTO:
        others = [columns.require(table, data.split, "data.split")] if data.split else []
    for name in sorted(others, key=lambda name: names.leaf(name) not in names.SPLITS):
        if data.split == AUTO and not _is_for_splits(table, name):
            continue
        cells = columns.series(table, name)
        meant = {cell: names.split_word(cell) for cell in cells.drop_nulls().unique()}
        unknown = [cell for cell in meant if cell.strip() and not meant[cell]]
        is_overruled = data.split == AUTO and (data.group or data.time)
        if unknown and not is_overruled:
            rows = cells.is_in(unknown).arg_true()
            raise UserError(
                f"{table.place(table.lines[rows[0]].as_py())}: {quoted(name)} holds "
                f"{quoted(cells[rows[0]])}, not train, validation or test. The column may be:\n"
                f"  the splits, once you have mended {counted(len(rows), 'such cell')}\n"
                "  about something else, with --set data.split=null"
            )
        return cells.replace_strict(meant, default=None, return_dtype=pl.String)
    return None


def _is_for_splits(table: Table, name: str) -> bool:
    """The less its name says so, the more its cells have to."""
    column = table.columns[name]
    is_named = names.leaf(name) in names.SPLITS
    if not is_named and not any(map(_is_split_word, column.drop_null()[:100].to_pylist())):
        return False
    cells = columns.series(table, name).drop_nulls().str.strip_chars()
    counts = dict(cells.filter(cells != "").value_counts(name=f"{name} count").iter_rows())
    found = {names.split_word(cell) for cell in counts} - {None}
    fitting = sum(count for cell, count in counts.items() if names.split_word(cell))
    share = fitting / max(1, sum(counts.values()))
    if names.leaf(name) == "split":
        return bool(found) or 2 <= len(counts) <= 3  # such as tr and te
    if is_named:
        return share >= 0.5
    return "train" in found and len(found) > 1 and share >= 0.9


def _is_split_word(cell: object) -> bool:
    return isinstance(cell, str) and len(cell) < 30 and names.split_word(cell) is not None


def annotator(table: Table, others: list[str], data: DataConfig) -> str | None:
    if data.annotator:
        return columns.find(table, data.annotator)
    return table.annotator or next(filter(names.is_annotator, others), None)


def is_rejected(table: Table, others: list[str]) -> pl.Series:
    """Not by any status, as a ticket's or a loan's own may say "rejected" too."""
    found = pl.repeat(False, table.cells.num_rows, eager=True)
    for name in others:
        key = name_key(name)
        if not re.search("status|state|verdict|review|^(is)?(tainted|rejected)$|^reject$", key):
            continue
        cells = columns.series(table, name).fill_null("").str.to_lowercase()
        cells = cells.str.replace_all(r"[\s_-]", "")
        refused = cells.is_in(_REFUSED)
        if re.search("tainted|reject", key):  # a mark, or the reason
            found |= ~cells.is_in(columns.NO)
        elif re.search("assignment|annotation", key):
            found |= refused
        elif refused.any() and set(cells) <= _REFUSED | _PASSED:
            if not re.search("review|verdict|label|work|task|submission", key):
                raise _whose_status(table, name)
            found |= refused
    return found


def _whose_status(table: Table, name: str) -> UserError:
    def renaming(new: str) -> str:
        return set_flag("data.column_map", {name: new})

    return UserError(
        f"In {table.name}, {quoted(name)} says that something was rejected. That may be:\n"
        f"  the annotator's work, which is set aside with {renaming('work status')}\n"
        f"  what the text is about, with {renaming('outcome')}"
    )
