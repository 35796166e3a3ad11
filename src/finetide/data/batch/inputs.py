"""Reads texts to predict, score or embed, for which no label is needed."""

import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.batch.decimal_marks import with_decimal_mark
from finetide.data.batch.input_cells import InputCells
from finetide.data.batch.text_columns import TextColumns, TextRequest, choose_text_columns
from finetide.data.beside import Cells
from finetide.data.loading.other_tables import (
    FEW_ROWS,
    is_left_out,
    own_name,
    rename_columns,
    require_unrelated,
)
from finetide.data.readers import database
from finetide.data.readers.formats import read_file
from finetide.data.readers.table import Table
from finetide.data.sources import finding
from finetide.data.sources.listing import File, require_no_unread_data, without_ignored
from finetide.data.sources.queries import selection_of
from finetide.data.sources.transfer import fetch_url, is_remote, is_web
from finetide.data.texts import TEXT_FIELDS, joined
from finetide.data.texts import is_empty as is_empty
from finetide.errors import UserError
from finetide.spec import Spec
from finetide.system.text import counted, listed, printable, quoted, set_flag

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Input:
    """The texts for a model, with the tables that they came from."""

    tables: list[Table]
    chosen: TextColumns
    parts: list[pa.ChunkedArray]  # one for each chosen column; an empty text is ""
    renamed: list[Table] = field(default_factory=list)  # the tables, after `data.column_map`

    @classmethod
    def from_texts(cls, texts: list[list[str]]) -> "Input":
        """The input for one column of texts, or for the two of pairs."""
        cells = pa.table(dict(zip(TEXT_FIELDS, texts, strict=False)))
        tables = InputCells.from_arrow(cells).tables
        return cls(tables, TextColumns(cells.column_names), cells.columns)

    def __len__(self) -> int:
        return len(self.parts[0])

    @cached_property
    def texts(self) -> list[pa.ChunkedArray]:
        """One column of texts, or the two of pairs."""
        if not self.chosen.are_joined:
            return self.parts
        return [pa.chunked_array([map(joined, as_rows(self.parts))], pa.string())]

    @cached_property
    def table(self) -> pa.Table:
        """All columns of all files, under the names by which `--text` and `--by` know them."""
        return InputCells([replace(table, records=None) for table in self.tables]).arrow()

    def beside(self, spec: Spec | None) -> pa.Table:
        """The model's columns beside the text, as text. A blank cell is null."""
        if not spec or not spec.columns:
            return pa.table({})
        names = list(spec.columns)
        tables = [table for table in self.renamed or self.tables if len(table.lines)]
        for table in tables:
            _require_model_columns(table, names)
        return pa.table({name: _blank_as_null(_cells(tables, name, spec)) for name in names})


def cells_between(beside: pa.Table, start: int, stop: int) -> Cells:
    """Some rows of `Input.beside`, as a model takes them."""
    return dict(beside[start:stop].to_pydict())


def _require_model_columns(table: Table, names: list[str]) -> None:
    missing = [name for name in names if not _has_column(table, name)]
    if missing:
        raise UserError(
            f"{table.name} has no column {listed(map(quoted, missing))}, which the model reads "
            f"beside the text.\n{columns.overview(table)}\nAdd it, with blank cells where the "
            f"value is unknown, or rename one: {set_flag('data.column_map', {'COL': missing[0]})}"
        )


def _has_column(table: Table, name: str) -> bool:
    """Some rows of a database may have a JSON column, and in none of them the field."""
    if columns.find(table, name):
        return True
    column = name.partition(".")[0]
    is_json = any(other.partition(".")[0] == column for other in table.columns)
    return table.unit == database.UNIT and is_json


def _cells(tables: list[Table], name: str, spec: Spec) -> pa.ChunkedArray:
    """One of the model's columns. Numbers get the decimal mark that it reads them with."""
    if (spec.columns or {})[name] == "category":
        return _column(tables, name)
    mark = "," if name in (spec.decimal_commas or ()) else "."
    chunks = []
    for table in tables:
        chunks += with_decimal_mark(_column([table], name), mark, table, name).chunks
    return pa.chunked_array(chunks, pa.string())


def _blank_as_null(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.equal(cells, ""), None, cells)


def as_rows(arrays: list[pa.ChunkedArray]) -> Iterator[tuple[str, ...]]:
    return zip(*(array.to_pylist() for array in arrays), strict=True)


def read_input(
    path: str, data: DataConfig, spec: Spec | None, count: int | None, *, every_row: bool = False
) -> Input:
    """Read a source's texts. `spec` names the model's columns, and `count` is how many it reads.

    `every_row` is for rows that are each to get an answer: none is passed over, and no other
    column is taken for the model's. Without it, a source is read as it would be for training.
    """
    request = TextRequest(data, spec, count, every_row)
    try:
        tables = _read_source(path, request)
        with_rows = [table for table in tables if len(table.lines) or table.malformed]
        if not with_rows:
            return without_rows(tables, request)
        rows = with_texts(with_rows, request)
    except UserError as error:
        raise UserError(printable(str(error))) from None

    for table in rows.tables:
        for warning in table.warnings:
            log.warning("%s", printable(f"{table.name}: {warning}"))
    return rows


def with_texts(tables: list[Table], request: TextRequest) -> Input:
    """The input of some tables that have rows."""
    if not any(table.columns for table in tables):
        _require_well_formed(tables)

    renamed = _renamed(tables, request.data)
    reference, chosen = choose_text_columns(renamed, request)

    is_kept = [_belongs(table, renamed, reference, chosen, request.data) for table in renamed]
    tables = list(compress(tables, is_kept))
    renamed = list(compress(renamed, is_kept))
    _require_well_formed(tables)
    for table in tables:
        table.require_one_reading()
    return Input(tables, chosen, _parts(renamed, chosen), renamed)


def _renamed(tables: list[Table], data: DataConfig) -> list[Table]:
    """Columns are found under `data.column_map`'s names, while an output keeps their own."""
    renamed = [replace(table) for table in tables]
    for table in renamed:
        rename_columns(table, data.column_map)
    return renamed


def _parts(tables: list[Table], chosen: TextColumns) -> list[pa.ChunkedArray]:
    return [_column(tables, name) for name in chosen.names]


def _read_source(source: str, request: TextRequest) -> list[Table]:
    data = request.data
    selection = selection_of(source, data)
    if selection:
        return [database.read_database(selection, data.id)]

    listing = without_ignored(finding.list_at_rest(source), data.ignore)
    require_no_unread_data(listing, data.ignore or ())

    tables = []
    with tempfile.TemporaryDirectory() as scratch:
        for file in listing.files:
            path = local_path(source, file, Path(scratch))
            settings = reader_settings(file, request)
            try:
                tables += read_file(path, file.name, settings, every_row=request.every_row)
            except PermissionError as error:
                raise UserError(f"{path} cannot be read. Check its permissions.") from error
            finding.check_unchanged(file)
    return [table for table in tables if not is_left_out(table, data)]


def reader_settings(file: File, request: TextRequest) -> DataConfig:
    """The model's own columns show where the header is, but are no sign that a .txt is a table."""
    data = request.data
    if file.format == "txt":
        return data
    model_columns = [name for name in request.model_columns if not name.isdecimal()]
    return data.model_copy(update={"text": data.text or data.join or model_columns or None})


def local_path(source: str, file: File, scratch: Path) -> Path:
    """Where a file's bytes lie, once a remote one is fetched."""
    if not is_remote(source):
        return Path(file.location)
    path = scratch / "copy"
    if is_web(source):
        fetch_url(source, path)
    else:
        finding.fetch(file, path)
    return path


def without_rows(tables: list[Table], request: TextRequest) -> Input:
    """The input of some tables that have no rows."""
    with_columns = [table for table in tables if table.columns]
    if request.spec and request.spec.text and with_columns:
        choose_text_columns(with_columns, request)  # it refuses the wrong columns, rows or none
    is_from_database = any(table.unit == database.UNIT for table in tables)
    if not request.every_row and not is_from_database:  # a query may find nothing for a day
        names = listed(table.name for table in tables)
        raise UserError(f"{names} holds no rows. Give a file with texts in it.")

    nothing = pa.chunked_array([], pa.string())
    return Input(tables, TextColumns([]), [nothing] * (request.count or 1))


def _belongs(
    table: Table, tables: list[Table], reference: Table, chosen: TextColumns, data: DataConfig
) -> bool:
    """Whether a table is read. One that lacks the columns, but may hold more texts, is an error."""
    if not table.columns and table.malformed:
        return True  # a broken file is reported as that

    names = list(filter(None, chosen.names))
    missing = [name for name in names if not columns.find(table, name)]
    if missing:
        mismatch = f"it has no column {listed(map(quoted, missing))}"
    elif table.is_plain_text != reference.is_plain_text:
        mismatch = "it is not a table" if table.is_plain_text else "it is not plain text"
    else:
        return True

    if not _is_a_sheet_of_notes(table, reference):
        wanted = columns.Columns(names, [])
        require_unrelated(table, own_name(table, tables), reference, wanted, mismatch, data)
    log.warning("%s", printable(f"{table.name} is ignored: {mismatch}."))
    return False


def _is_a_sheet_of_notes(table: Table, reference: Table) -> bool:
    """Whether it is a few lines in one column, in the workbook of a table that has several."""
    is_small = len(table.columns) == 1 < len(reference.columns) and len(table.lines) < FEW_ROWS
    return is_small and table.file == reference.file and table.unit == "row"


def _column(tables: list[Table], name: str | None) -> pa.ChunkedArray:
    chunks = []
    for table in tables:
        if name is None or (table.unit == database.UNIT and not columns.find(table, name)):
            chunks.append(pa.nulls(len(table.lines), pa.string()))
        else:
            chunks += columns.as_text(table, columns.require(table, name, "--text")).chunks
    return pa.chunked_array(chunks, pa.string()).fill_null("")


def _require_well_formed(tables: list[Table]) -> None:
    faults = []
    for table in tables:
        for line, reason, content in table.malformed:
            faults.append(f"{table.place(line)}: {reason}: {quoted(content)}")
    if not faults:
        return

    remedy = "Mend them."
    if not any(table.records for table in tables if table.malformed):
        remedy += " A text that holds the separator or a line break must be in quotes."
    heading = f"Found {counted(len(faults), 'malformed row')}:"
    raise UserError("\n  ".join([heading, *faults[:20]]) + f"\n{remedy}")
