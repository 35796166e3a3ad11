"""Columns that are about a row: its split, who answered, and whether that was accepted."""

import re

import polars as pl

from finetide.config.data import AUTO, DataConfig
from finetide.data import columns
from finetide.data.column_guesses import NO
from finetide.data.readers import names
from finetide.data.readers.names import name_key
from finetide.data.readers.table import Table
from finetide.errors import UserError
from finetide.system.text import counted, quoted, set_flag

REJECTED = "the work was rejected"
_REFUSED = {"rejected", "reject", "declined", "returned", "expired", "timedout", "skipped"}
_PASSED = {"approved", "accepted", "submitted", "completed", "pending", "awaitingreview", ""}
_STATUS_NAME = re.compile("status|state|verdict|review|^(is)?(tainted|rejected)$|^reject$")


def splits(table: Table, others: list[str], data: DataConfig) -> pl.Series | None:
    """Each row's split, if a column gives it. `others` are the columns beside text and label."""
    name = _split_column(table, others, data)
    if name is None:
        return None

    cells = columns.series(table, name)
    split_by_cell = {cell: names.split_word(cell) for cell in cells.drop_nulls().unique()}
    unknown = [cell for cell, split in split_by_cell.items() if cell.strip() and not split]
    is_overruled = data.split == AUTO and (data.group or data.time)
    if unknown and not is_overruled:
        rows = cells.is_in(unknown).arg_true()
        raise UserError(
            f"{table.place(table.lines[rows[0]].as_py())}: {quoted(name)} holds "
            f"{quoted(cells[rows[0]])}, not train, validation or test. The column may be:\n"
            f"  the splits, once you have mended {counted(len(rows), 'such cell')}\n"
            "  about something else, with --set data.split=null"
        )
    return cells.replace_strict(split_by_cell, default=None, return_dtype=pl.String)


def _split_column(table: Table, others: list[str], data: DataConfig) -> str | None:
    if not data.split:
        return None
    if data.split != AUTO:
        return columns.require(table, data.split, "data.split")
    named_first = sorted(others, key=lambda name: names.leaf(name) not in names.SPLITS)
    return next((name for name in named_first if _holds_splits(table, name)), None)


def _holds_splits(table: Table, name: str) -> bool:
    """Whether a column gives the splits. The vaguer its name, the more of its cells must fit."""
    is_named = names.leaf(name) in names.SPLITS
    first_cells = table.columns[name].drop_null()[:100]
    if not is_named and not any(map(_is_split_word, first_cells.to_pylist())):
        return False

    cells = columns.series(table, name).drop_nulls().str.strip_chars()
    counts = dict(cells.filter(cells != "").value_counts(name=f"{name} count").iter_rows())
    splits_named = {names.split_word(cell) for cell in counts} - {None}
    fitting = sum(count for cell, count in counts.items() if names.split_word(cell))
    share = fitting / max(1, sum(counts.values()))

    if names.leaf(name) == "split":
        return bool(splits_named) or 2 <= len(counts) <= 3  # such as tr and te
    if is_named:
        return share >= 0.5
    return "train" in splits_named and len(splits_named) > 1 and share >= 0.9


def _is_split_word(cell: object) -> bool:
    return isinstance(cell, str) and len(cell) < 30 and names.split_word(cell) is not None


def annotator(table: Table, others: list[str], data: DataConfig) -> str | None:
    if data.annotator:
        return columns.find(table, data.annotator)
    return table.annotator or next(filter(names.is_annotator, others), None)


def is_rejected(table: Table, others: list[str], data: DataConfig) -> pl.Series:
    """Whether each row's annotation was rejected.

    Not every status tells that, since a ticket's or a loan's own may say "rejected" too.
    """
    rejected = pl.repeat(False, table.cells.num_rows, eager=True)
    for name in others:
        key = name_key(name)
        if not _STATUS_NAME.search(key):
            continue

        cells = columns.series(table, name).fill_null("").str.to_lowercase()
        says_no = cells.str.strip_chars().is_in(NO)
        cells = cells.str.replace_all(r"[\s_-]", "")
        refused = cells.is_in(_REFUSED)
        if re.search("tainted|reject", key):  # a mark, or the reason
            rejected |= ~(says_no | cells.is_in(NO))
        elif re.search("assignment|annotation", key):
            rejected |= refused
        elif refused.any() and set(cells) <= _REFUSED | _PASSED:
            if not re.search("review|verdict|label|work|task|submission", key):
                raise _whose_status(table, name, data.column_map)
            rejected |= refused
    return rejected


def _whose_status(table: Table, name: str, column_map: dict[str, str]) -> UserError:
    def renaming(new_name: str) -> str:
        # A column is renamed only once, so an entry that gave it its name has to change too.
        entries = {old: new_name if new == name else new for old, new in column_map.items()}
        return set_flag("data.column_map", entries | {name: new_name})

    return UserError(
        f"In {table.name}, {quoted(name)} says that something was rejected. That may be:\n"
        f"  the annotator's work, which is set aside with {renaming('work status')}\n"
        f"  what the text is about, with {renaming('outcome')}"
    )
