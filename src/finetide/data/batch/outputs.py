"""Writing results beside the input's own columns, a chunk at a time."""

import csv
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from finetide.data.batch.cells_in_pieces import CellsInPieces
from finetide.data.batch.input_cells import InputCells, grid_row, keys_in_schema, to_json, to_text
from finetide.data.readers.table import RawRow, without_surrogates
from finetide.data.sources.finding import local_files
from finetide.errors import UserError, if_a_write_fails
from finetide.system.files import replacing
from finetide.system.text import inert

FORMATS = (".csv", ".xlsx", ".jsonl", ".parquet")
Chunks = Iterable[pa.Table]


def check_output(path: Path, formats: tuple[str, ...] = FORMATS) -> None:
    if path.suffix.lower() not in formats or path.is_dir():
        # Only its last part is shown, as it may be a database's URL with a password.
        shown = path.name or path
        raise UserError(
            f"{shown} cannot be written. Give a file that ends in {' or '.join(formats)}."
        )


def check_apart(path: Path, sources: Iterable[str]) -> None:
    """Refuse to overwrite any file at the sources, even one that is passed over as input."""
    for source in sources:
        if path.exists() and any(map(path.samefile, local_files(source))):
            raise UserError(
                f"--output {path} would overwrite the input, or a file among it. "
                "Give a file that lies elsewhere."
            )


def write(inputs: CellsInPieces | InputCells | pa.Table, results: Chunks, path: Path) -> None:
    """Write each input row with its result. The file appears only when it is whole.

    The first of `results` gives their columns. If it has no rows, and the rest are computed
    lazily, then whatever cannot be written is refused before that work. No chunk of results may
    reach from one piece of the input into the next.
    """
    if isinstance(inputs, pa.Table):
        inputs = InputCells.from_arrow(inputs)
    input_cells = inputs if isinstance(inputs, CellsInPieces) else CellsInPieces.of(inputs)
    chunks = iter(results)
    first = next(chunks)
    names = _names_beside(input_cells, first.schema)
    renamed = (chunk.rename_columns(names) for chunk in itertools.chain([first], chunks))
    schema = first.rename_columns(names).schema

    writer = _WRITERS[path.suffix.lower()]
    outcome = f"{path} is as it was." if path.exists() else f"{path} was not written."
    with if_a_write_fails(lambda: outcome), replacing(path) as draft:
        writer(input_cells, schema, renamed, draft)


def _names_beside(input_cells: CellsInPieces, results: pa.Schema) -> list[str]:
    """The results' names, numbered where the input has one already, as an earlier output does."""
    taken = {keys[0].partition(".")[0] for keys in input_cells.columns}
    names = []
    for name in results.names:
        candidate = name
        number = 1
        while candidate in taken:
            number += 1
            candidate = f"{name}_{number}"
        names.append(candidate)
    return names


def _titles(input_cells: CellsInPieces, schema: pa.Schema) -> list[str]:
    input_titles = map(without_surrogates, input_cells.columns.values())
    result_titles = map(".".join, keys_in_schema(schema))
    return [*input_titles, *result_titles]


def _result_rows(schema: pa.Schema, chunks: Chunks) -> Iterator[list[Any]]:
    columns = list(keys_in_schema(schema))
    return (grid_row(result, columns) for result in _result_records(chunks))


def _result_records(chunks: Chunks) -> Iterator[RawRow]:
    for chunk in chunks:
        yield from chunk.to_pylist()


def _write_csv(input_cells: CellsInPieces, schema: pa.Schema, chunks: Chunks, path: Path) -> None:
    # Without the byte-order mark, Excel would garble everything but ASCII.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(inert, _titles(input_cells, schema)))
        for cells, result in zip(input_cells.rows(), _result_rows(schema, chunks), strict=True):
            writer.writerow(inert(to_text(cell)) for cell in cells + result)


def _write_xlsx(input_cells: CellsInPieces, schema: pa.Schema, chunks: Chunks, path: Path) -> None:
    from finetide.data.batch import sheets

    whole = input_cells.whole()  # a sheet has few rows
    titles = _titles(CellsInPieces.of(whole), schema)
    sheets.check_width(len(titles))
    input_rows = sheets.checked_rows(whole)
    pairs = zip(input_rows, _result_rows(schema, chunks), strict=True)
    rows = (cells + list(map(sheets.readable, result)) for cells, result in pairs)
    sheets.write_workbook(titles, rows, path)


def _write_jsonl(input_cells: CellsInPieces, _: pa.Schema, chunks: Chunks, path: Path) -> None:
    # Half an emoji goes out as the escape that it came as.
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for cells, result in zip(input_cells.records(), _result_records(chunks), strict=True):
            file.write(to_json(cells | result) + "\n")


def _write_parquet(
    input_cells: CellsInPieces, schema: pa.Schema, chunks: Chunks, path: Path
) -> None:
    input_schema, pieces = input_cells.arrow()
    both = pa.schema([*input_schema, *schema], input_schema.metadata)
    rest = input_schema.empty_table()  # of the piece at hand
    with pq.ParquetWriter(path, both) as writer:
        for chunk in filter(len, chunks):
            if not len(rest) and input_schema.names:
                rest = next(pieces)
            beside = rest[: len(chunk)]
            writer.write_table(pa.Table.from_arrays(beside.columns + chunk.columns, schema=both))
            rest = rest[len(chunk) :]


_WRITERS = {
    ".csv": _write_csv,
    ".xlsx": _write_xlsx,
    ".jsonl": _write_jsonl,
    ".parquet": _write_parquet,
}
