"""Joins the tables that have the same columns into one frame of rows."""

from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from finetide.config.data import AUTO, DataConfig
from finetide.data import columns
from finetide.data.columns import Columns
from finetide.data.hashes import with_hashes
from finetide.data.loading import label_columns
from finetide.data.loading.loaded import Loaded
from finetide.data.loading.other_tables import FEW_ROWS, own_name, require_unrelated
from finetide.data.loading.reference import (
    Reference,
    choose_reference,
    declared_classes,
    label_form,
    require_one_label_column,
)
from finetide.data.loading.stored_files import answers_among_data, read_tables
from finetide.data.loading.table_rows import require_role_columns, rows_of
from finetide.data.readers.table import Table
from finetide.data.review_format import is_from_page
from finetide.data.summary import ignored_line
from finetide.errors import UserError
from finetide.spec import SPLITS
from finetide.system.text import counted, listed, quoted

WARNINGS_KEPT = 10


@dataclass
class _Notes:
    """What is said about the tables while they are joined."""

    reading: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def use(self, table: Table, *, with_split: bool) -> None:
        size = counted(len(table.cells) + len(table.malformed), "row")
        role = f" for {table.split}" if with_split else ""
        self.reading.append(f"{table.name}: {size}{role}; {', '.join(table.how)}")
        self.warnings += [f"{table.name}: {warning}" for warning in table.warnings]

    def ignore(self, table: Table, reason: str) -> None:
        line = ignored_line(table.name, reason)
        self.reading.append(line)
        self.ignored.append(line)

    def shorten_warnings(self) -> None:
        more = len(self.warnings) - WARNINGS_KEPT
        if more > 0:
            self.warnings[WARNINGS_KEPT:] = [
                f"There are {more:,} more warnings about single files."
            ]


def load_rows(
    files: list[Path], data: DataConfig, *, labelled: bool, asks_llm: bool = False
) -> Loaded:
    """Read stored files, whose names are NUMBER-SPLIT.FORMAT."""
    tables, passed_over = read_tables(files, data, labelled=labelled)
    data = label_columns.with_columns_found(tables, data)
    has_machine = asks_llm or bool(data.machine_label)
    reference = choose_reference(tables, data, labelled=labelled, has_machine=has_machine)
    chosen = reference.columns
    form = label_form(reference.table, chosen, data)

    notes = _Notes()
    used = _tables_in_use(tables, reference, data, notes, asks_llm=asks_llm)
    notes.reading += passed_over
    notes.ignored += passed_over
    notes.shorten_warnings()

    rows = _joined([rows_of(table, chosen, form, data) for table in used], has_machine=has_machine)
    first_split = min((str(table.split) for table in used), key=SPLITS.index)
    if first_split != "train":
        rows = rows.with_columns(pl.col("split").replace(first_split, "train"))
        if len(tables) > 1:
            warning = f"No file is named train, so the {first_split} rows are trained on."
            notes.warnings.append(warning)
    rows = _with_own_splits(rows, data, notes)

    require_one_label_column(reference.table, chosen, data)
    declared = [] if data.levels else declared_classes(reference.table, chosen, form)
    return Loaded(rows, used, chosen, declared, notes.reading, notes.ignored, notes.warnings)


def _tables_in_use(
    tables: list[Table], reference: Reference, data: DataConfig, notes: _Notes, *, asks_llm: bool
) -> list[Table]:
    """Those that are like the reference. The notes get a line for every table."""
    chosen = reference.columns
    has_splits = len({table.split for table in tables}) > 1
    used = []
    ignored = []
    for table in tables:
        needed = _needed_columns(table, chosen, data, asks_llm=asks_llm)
        if needed != chosen:
            label_columns.require_no_renamed_label(table, reference.table, chosen, data)
        reason = _reason_to_ignore(table, tables, reference.table, needed, data)
        if reason:
            ignored.append(table)
            notes.ignore(table, reason)
            if table.cells.num_rows and _has_texts(table, reference.table, chosen):
                warning = f"{table.name} has texts but no labels, so it is not learned from."
                notes.warnings.append(warning)
        else:
            require_role_columns(table, data)
            notes.warnings += _about_absent_columns(table, data)
            table.require_one_reading()
            used.append(table)
            notes.use(table, with_split=has_splits)
    _require_mostly_used(used, ignored)
    return used


def _joined(frames: list[pl.DataFrame], *, has_machine: bool) -> pl.DataFrame:
    numbered = [frame.with_columns(table=pl.lit(index)) for index, frame in enumerate(frames)]
    rows = with_hashes(pl.concat(numbered, how="diagonal").with_row_index("row"))
    rows = rows.with_columns(idx=pl.coalesce("idx", pl.col("row").cast(pl.Int32)))
    if not has_machine:
        return rows
    absent = [name for name in ("cell", "answer") if name not in rows]
    return rows.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)


def _with_own_splits(rows: pl.DataFrame, data: DataConfig, notes: _Notes) -> pl.DataFrame:
    """Move the rows to the splits that a column gives them."""
    if "own_split" not in rows:
        return rows
    moved = rows.with_columns(split=pl.coalesce("own_split", "split"))
    if moved["split"].equals(rows["split"]):
        return rows

    if data.split == AUTO and (data.group or data.time):
        rival = "data.group" if data.group else "data.time"
        warning = f"A column gives splits, but {rival} decides. To use it, set data.split."
        notes.warnings.append(warning)
        return rows
    if "train" in moved["split"]:
        first_read = next(line for line in notes.reading if line not in notes.ignored)
        notes.reading[notes.reading.index(first_read)] += ", splits from a column"
        return moved
    if moved["split"].n_unique() > 1:
        raise UserError(
            "The column of splits leaves no row for training. Add some, or split the rows afresh "
            "with --set data.split=null."
        )
    return rows  # all are alike, as in a test file that is given on its own


def _require_mostly_used(used: list[Table], ignored: list[Table]) -> None:
    """Stop where a list of classes or of authors could pass for the data that it lies beside."""
    rows = sum(table.cells.num_rows for table in used)
    others = sum(table.cells.num_rows for table in ignored)
    if rows < FEW_ROWS and others > 9 * rows:
        largest = max(ignored, key=lambda table: table.cells.num_rows)
        raise UserError(
            f"Nearly all rows would be ignored: {listed(table.name for table in used)} has "
            f"{rows:,} with a text and a label, and the {others:,} of "
            f"{listed(table.name for table in ignored)} do not have the same columns. Give the "
            f"one file to read, or --text and --label.\n{largest.name}. {columns.overview(largest)}"
        )


def _needed_columns(table: Table, chosen: Columns, data: DataConfig, *, asks_llm: bool) -> Columns:
    """What a table must have to be used. A machine's answers do in place of labels."""
    has_answers = data.machine_label and columns.find(table, data.machine_label)
    has_labels = any(columns.find(table, name) for name in chosen.label)
    if has_labels or not (asks_llm or has_answers):
        return chosen
    return Columns(chosen.text, [])


def _about_absent_columns(table: Table, data: DataConfig) -> list[str]:
    absent = [name for name in data.columns or () if not columns.find(table, name)]
    if not absent or not table.cells.num_rows:
        return []
    if table.split != "train":  # its figures would be those of another model
        columns.require(table, absent[0], "--column", by_number=False)
    return [
        f"{table.name} has no column {listed(map(quoted, absent))}, so its rows have no value "
        "there. If it has another name, set data.column_map."
    ]


def _reason_to_ignore(
    table: Table, tables: list[Table], reference: Table, chosen: Columns, data: DataConfig
) -> str | None:
    """Why a table is no part of the data, if it is not. Stops if it may be, under other names."""
    mismatch = _mismatch(table, reference, chosen)
    if not mismatch:
        return None
    if chosen.label and is_from_page(table) and table.cells.num_rows:
        raise answers_among_data(table)
    require_unrelated(table, own_name(table, tables), reference, chosen, mismatch, data)

    is_unlabelled_split = table.split != "train" and _has_texts(table, reference, chosen)
    return None if is_unlabelled_split else mismatch


def _mismatch(table: Table, reference: Table, chosen: Columns) -> str | None:
    """Why a table is not one of the same columns, if it is not."""
    if not table.cells.num_columns:
        # A file of which no line could be parsed is a broken export, not a file about other things.
        return None if table.malformed else table.advice or "it is empty"
    if table.is_plain_text != reference.is_plain_text:
        return "it is not a table" if table.is_plain_text else "it is not plain text"
    if not reference.has_header and len(table.columns) != len(reference.columns):
        return f"it has {counted(len(table.columns), 'column')}, not {len(reference.columns)}"
    missing = [name for name in chosen.text + chosen.label if not columns.find(table, name)]
    if missing:
        return f"it has no column {listed(map(quoted, missing))}"
    return None


def _has_texts(table: Table, reference: Table, chosen: Columns) -> bool:
    return not _mismatch(table, reference, Columns(chosen.text, []))
