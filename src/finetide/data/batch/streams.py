"""A source's rows a piece at a time, for a model that is to answer every one of them."""

import logging
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.batch import inputs, pieces
from finetide.data.batch.inputs import Input
from finetide.data.batch.pieces import Irregular
from finetide.data.batch.text_columns import TextRequest
from finetide.data.beside import Cells, column_values
from finetide.data.loading.other_tables import is_left_out
from finetide.data.readers.database import read_chunks
from finetide.data.readers.table import Table
from finetide.data.sources import finding
from finetide.data.sources.listing import File, require_no_unread_data, without_ignored
from finetide.data.sources.queries import CHUNK_ROWS, Selection, selection_of
from finetide.errors import UserError
from finetide.spec import Spec
from finetide.system.text import printable

T = TypeVar("T")
WHOLE_BYTES = 2 * pieces.PIECE_BYTES  # a source up to this size is one piece

log = logging.getLogger(__name__)


def with_pieces(
    source: str,
    data: DataConfig,
    spec: Spec | None,
    count: int | None,
    use: Callable[[Iterable[Input]], T],
) -> T:
    """What `use` makes of a source's pieces, of which there is at least one.

    If a file turns out to be irregular, `use` is called again, with the whole source as one piece.
    """
    request = TextRequest(data, spec, count, every_row=True)
    try:
        selection = selection_of(source, data)
        if selection:
            return use(_database_pieces(selection, request))
        files = _files(source, data)
        if sum(map(pieces.likely_bytes, files)) > WHOLE_BYTES:
            return use(_file_pieces(source, files, request))
    except Irregular as reason:
        log.info("The input is read whole, which takes more memory: %s.", printable(str(reason)))
    return use([inputs.read_input(source, data, spec, count, every_row=True)])


def _database_pieces(selection: Selection, request: TextRequest) -> Iterator[Input]:
    """The first rows decide which columns are read."""
    tables: Any = read_chunks(selection, request.data.id, CHUNK_ROWS)
    with closing(tables):  # SQLite keeps its writers waiting until then
        table = next(tables)
        read = inputs.with_texts if len(table.lines) else inputs.without_rows
        first = read([table], request)
        yield first

        names = list(filter(None, first.chosen.names))
        setting = "join" if first.chosen.are_joined else "text"
        request = replace(request, data=request.data.model_copy(update={setting: names}))
        read_as_text = [name for name in names if name not in request.data.column_map.values()]
        for table in tables:
            yield inputs.with_texts([_with_columns(table, read_as_text)], request)


def _with_columns(table: Table, names: list[str]) -> Table:
    """A field of a JSON column may be in none of these rows."""
    cells = table.cells
    for name in names:
        if not columns.find(table, name):
            cells = cells.append_column(name, pa.nulls(len(cells), pa.string()))
    return replace(table, cells=cells)


def _files(source: str, data: DataConfig) -> list[File]:
    listing = without_ignored(finding.list_at_rest(source), data.ignore)
    require_no_unread_data(listing, data.ignore or ())
    return listing.files


def _file_pieces(source: str, files: list[File], request: TextRequest) -> Iterator[Input]:
    for file in files:
        if file.format not in pieces.FORMATS:
            raise Irregular(f"{file.name} is not CSV, JSON Lines or Parquet")

    first: Input | None = None
    for table in _tables(source, files, request):
        try:
            piece = inputs.with_texts([table], request)
        except UserError as error:
            if len(files) == 1 and first is None:
                raise UserError(printable(str(error))) from None
            raise Irregular(f"{table.name} is not like the rest") from error

        first = piece if first is None else first
        if piece.chosen != first.chosen:
            raise Irregular(f"{table.name} is not like the rest")
        for warning in table.warnings:
            log.warning("%s", printable(f"{table.name}: {warning}"))
        yield piece

    if first is None:
        raise Irregular("it has no rows")


def _tables(source: str, files: list[File], request: TextRequest) -> Iterator[Table]:
    with tempfile.TemporaryDirectory() as scratch:
        for file in files:
            path = inputs.local_path(source, file, Path(scratch))
            settings = inputs.reader_settings(file, request)
            for table in pieces.read_in_pieces(path, file, settings, Path(scratch)):
                has_rows = len(table.lines) or table.malformed
                if has_rows and not is_left_out(table, request.data):
                    yield table
            finding.check_unchanged(file)


def require_readable(cells: Cells, spec: Spec, place: Callable[[int], str]) -> None:
    """Refuse a cell beside the text that the model cannot read, and name its row by `place`."""
    try:
        column_values(cells, spec)
    except UserError:
        for row, values in enumerate(zip(*cells.values(), strict=True)):
            try:
                column_values(
                    {name: [cell] for name, cell in zip(cells, values, strict=True)}, spec
                )
            except UserError as error:
                raise UserError(f"{place(row)}: {error}") from None
        raise


class Spool:
    """Pieces that can be gone through more than once, though their source is read only once.

    All but the first lie in a file that has no name, and so goes with the process.
    """

    def __init__(self, source: Iterable[Input]) -> None:
        others = iter(source)
        self.first = next(others)
        self.rows = len(self.first)
        self._file: IO[bytes] | None = None
        self._starts: list[int] = []
        for piece in others:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._starts.append(self._file.tell())
            pickle.dump(_self_contained(piece), self._file)
            self.rows += len(piece)

    def __iter__(self) -> Iterator[Input]:
        yield self.first
        for start in self._starts:
            assert self._file
            self._file.seek(start)
            yield pickle.load(self._file)


def _self_contained(piece: Input) -> Input:
    """A table's records are a function of its reader's, which cannot be written to a file."""
    tables = []
    for table in piece.tables:
        records = partial(iter, list(table.records())) if table.records else None
        tables.append(replace(table, records=records))
    renamed = [replace(table, records=None) for table in piece.renamed]
    return replace(piece, tables=tables, renamed=renamed)
