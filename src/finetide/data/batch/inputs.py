"""Reads texts to predict, score or embed, for which no label is needed."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.batch.passed import Passed
from finetide.data.batch.text_columns import TextColumns, choose_text_columns
from finetide.data.other_tables import (
    FEW_ROWS,
    is_left_out,
    own_name,
    rename_columns,
    require_other_things,
)
from finetide.data.readers.formats import read_file
from finetide.data.readers.table import Table
from finetide.data.sources import finding
from finetide.data.sources.listing import require_no_unread_data, without_ignored
from finetide.data.sources.transfer import fetch_url, is_remote, is_web
from finetide.errors import UserError
from finetide.spec import Spec
from finetide.system.text import counted, listed, printable, quoted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Input:
    tables: list[Table]
    chosen: TextColumns
    parts: list[pa.ChunkedArray]  # one for each chosen column; an empty text is ""

    @classmethod
    def of_texts(cls, given: list[list[str]]) -> "Input":
        cells = pa.table(dict(zip(("text", "text_pair"), given, strict=False)))
        return cls(Passed.of(cells).tables, TextColumns(cells.column_names), cells.columns)

    def __len__(self) -> int:
        return len(self.parts[0])

    @cached_property
    def texts(self) -> list[pa.ChunkedArray]:
        """One, or the two of a pair."""
        if not self.chosen.are_joined:
            return self.parts
        rows = zip(*(part.to_pylist() for part in self.parts), strict=True)
        return [pa.chunked_array([map(columns.joined, rows)], pa.string())]

    @cached_property
    def table(self) -> pa.Table:
        """All columns of all files."""
        cells = [table.cells for table in self.tables]
        try:
            return pa.concat_tables(cells, promote_options="permissive") if cells else pa.table({})
        except pa.ArrowException as error:
            raise UserError(
                f"{listed(table.name for table in self.tables)} differ in a column's type "
                f"({error}). Give them one at a time."
            ) from error


def is_empty(row: Sequence[str]) -> bool:
    return not all(text.strip() for text in row)


def read_input(
    path: str, data: DataConfig, spec: Spec | None, count: int | None, every_row: bool = False
) -> Input:
    """`spec` names the model's own columns, and `count` is how many texts it reads.

    `every_row` is for rows that are each to get an answer: none is passed over, and no other
    column is taken for the model's. Without it, a source is read as it would be for training.
    """
    try:
        tables = _read_source(path, data, spec, every_row)
        with_rows = [table for table in tables if len(table.lines) or table.malformed]
        if not with_rows:
            if spec and spec.text and (headed := [table for table in tables if table.columns]):
                choose_text_columns(headed, data, spec, count, strict=every_row)  # it may refuse
            return _without_rows(tables, count, every_row)
        found = _with_texts(with_rows, data, spec, count, every_row)
    except UserError as error:
        raise UserError(printable(str(error))) from None
    for table in found.tables:
        for warning in table.warnings:
            log.warning("%s", printable(f"{table.name}: {warning}"))
    return found


def _with_texts(
    tables: list[Table], data: DataConfig, spec: Spec | None, count: int | None, strict: bool
) -> Input:
    if not any(table.columns for table in tables):
        _require_well_formed(tables)
    # The texts are found under `data.column_map`'s names, and the cells keep their own.
    renamed = [replace(table) for table in tables]
    for table in renamed:
        rename_columns(table, data.column_map)
    reference, chosen = choose_text_columns(renamed, data, spec, count, strict=strict)
    belong = [_belongs(table, renamed, reference, chosen, data) for table in renamed]
    tables, renamed = list(compress(tables, belong)), list(compress(renamed, belong))
    _require_well_formed(tables)
    for table in tables:
        table.require_one_reading()
    return Input(tables, chosen, [_column(renamed, name) for name in chosen.names])


def _read_source(source: str, data: DataConfig, spec: Spec | None, every_row: bool) -> list[Table]:
    # The model's own columns show where the header is, but are no sign that a .txt is a table.
    own = [name for name in (spec.join or spec.text if spec else ()) if not name.isdecimal()]
    for_tables = data.model_copy(update={"text": data.text or data.join or own or None})
    tables = []
    listing = without_ignored(finding.list_at_rest(source), data.ignore)
    require_no_unread_data(listing, data.ignore or ())
    with tempfile.TemporaryDirectory() as scratch:
        for file in listing.files:
            path = Path(scratch, "copy") if is_remote(source) else Path(file.location)
            if is_web(source):
                fetch_url(source, path)
            elif is_remote(source):
                finding.fetch(file, path)
            settings = data if file.format == "txt" else for_tables
            try:
                tables += read_file(path, file.name, settings, every_row=every_row)
            except PermissionError as error:
                raise UserError(f"{path} cannot be read. Check its permissions.") from error
            finding.check_unchanged(file)
    return [table for table in tables if not is_left_out(table, data)]


def _without_rows(tables: list[Table], count: int | None, every_row: bool) -> Input:
    if not every_row:
        names = listed(table.name for table in tables)
        raise UserError(f"{names} holds no rows. Give a file with texts in it.")
    nothing = pa.chunked_array([], pa.string())
    return Input(tables, TextColumns([]), [nothing] * (count or 1))


def _belongs(
    table: Table, tables: list[Table], reference: Table, chosen: TextColumns, data: DataConfig
) -> bool:
    """A table that lacks the columns is left out only if it cannot hold more of the texts."""
    lacking = [name for name in chosen.names if name and not columns.find(table, name)]
    if not table.columns and table.malformed:
        return True  # a broken file is reported as that
    if not lacking and table.is_plain_text == reference.is_plain_text:
        return True
    mismatch = f"it has no column {listed(map(quoted, lacking))}"
    if not lacking:
        mismatch = "it is not a table" if table.is_plain_text else "it is not plain text"
    wanted = columns.Columns(list(filter(None, chosen.names)), [])
    if not _is_a_sheet_of_notes(table, reference):
        require_other_things(table, own_name(table, tables), reference, wanted, mismatch, data)
    log.warning("%s", printable(f"{table.name} is ignored: {mismatch}."))
    return False


def _is_a_sheet_of_notes(table: Table, reference: Table) -> bool:
    """A few lines in one column, in the workbook of a table that has several."""
    is_slight = len(table.columns) == 1 < len(reference.columns) and len(table.lines) < FEW_ROWS
    return is_slight and table.file == reference.file and table.unit == "row"


def _column(tables: list[Table], name: str | None) -> pa.ChunkedArray:
    chunks = []
    for table in tables:
        if name is None:
            chunks.append(pa.nulls(len(table.lines), pa.string()))
        else:
            chunks += columns.as_text(table, columns.require(table, name, "--text")).chunks
    return pa.chunked_array(chunks, pa.string()).fill_null("")


def _require_well_formed(tables: list[Table]) -> None:
    faults = [
        f"{table.place(line)}: {reason}: {quoted(content)}"
        for table in tables
        for line, reason, content in table.malformed
    ]
    if faults:
        remedy = "Mend them."
        if not any(table.records for table in tables if table.malformed):
            remedy += " A text that holds the separator or a line break must be in quotes."
        raise UserError(
            "\n  ".join([f"Found {counted(len(faults), 'malformed row')}:", *faults[:20]])
            + f"\n{remedy}"
        )
