"""Writing results beside the input's own columns, a chunk at a time."""

import csv
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from finetide.data.batch.passed import Passed, json_of, keys_in_schema, leaves, text_of, whole
from finetide.data.readers.table import Record
from finetide.data.sources.finding import local_files
from finetide.errors import UserError, if_a_write_fails
from finetide.system.files import replacing
from finetide.system.text import inert

FORMATS = (".csv", ".xlsx", ".jsonl", ".parquet")
Chunks = Iterable[pa.Table]


def check_output(path: Path, formats: tuple[str, ...] = FORMATS) -> None:
    if path.suffix.lower() not in formats or path.is_dir():
        raise UserError(
            f"{path} cannot be written. Give a file that ends in {' or '.join(formats)}."
        )


def check_apart(path: Path, sources: Iterable[str]) -> None:
    """A file that is passed over as input is still the user's."""
    for source in sources:
        if path.exists() and any(map(path.samefile, local_files(source))):
            raise UserError(
                f"--output {path} would overwrite the input, or a file among it. "
                "Give a file that lies elsewhere."
            )


def write(own: Passed | pa.Table, results: Iterable[pa.Table], path: Path) -> None:
    """The file appears only when it is whole, so a failure loses no earlier one.

    The first of `results` gives their columns. If it has no rows, and the rest are computed
    lazily, then whatever cannot be written is refused before that work.
    """
    passed = own if isinstance(own, Passed) else Passed.of(own)
    chunks = iter(results)
    first = next(chunks)
    names = _names_beside(passed, first.schema)
    renamed = (chunk.rename_columns(names) for chunk in itertools.chain([first], chunks))
    schema = first.rename_columns(names).schema
    writer = _WRITERS[path.suffix.lower()]
    outcome = f"{path} is as it was." if path.exists() else f"{path} was not written."
    with if_a_write_fails(lambda: outcome), replacing(path) as draft:
        writer(passed, schema, renamed, draft)


def _names_beside(passed: Passed, results: pa.Schema) -> list[str]:
    """Numbered where the input has the name already, as an earlier output does."""
    taken = {keys[0].partition(".")[0] for keys in passed.columns}
    names = []
    for name in results.names:
        numbered = (name if number == 1 else f"{name}_{number}" for number in itertools.count(1))
        names.append(next(one for one in numbered if one not in taken))
    return names


def _titles(passed: Passed, schema: pa.Schema) -> list[str]:
    return [*map(whole, passed.columns.values()), *map(".".join, keys_in_schema(schema))]


def _result_rows(schema: pa.Schema, chunks: Chunks) -> Iterator[list[Any]]:
    columns = list(keys_in_schema(schema))
    for result in _result_records(chunks):
        cells = dict(leaves(result))
        yield [cells.get(keys) for keys in columns]


def _result_records(chunks: Chunks) -> Iterator[Record]:
    for chunk in chunks:
        yield from chunk.to_pylist()


def _write_csv(passed: Passed, schema: pa.Schema, chunks: Chunks, path: Path) -> None:
    # Without the byte-order mark, Excel would garble everything but ASCII.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(inert, _titles(passed, schema)))
        for own, result in zip(passed.rows(), _result_rows(schema, chunks), strict=True):
            writer.writerow(inert(text_of(cell)) for cell in own + result)


def _write_xlsx(passed: Passed, schema: pa.Schema, chunks: Chunks, path: Path) -> None:
    from finetide.data.batch import sheets

    sheets.require_room(passed, len(list(keys_in_schema(schema))))
    pairs = zip(passed.rows(), _result_rows(schema, chunks), strict=True)
    rows = (own + list(map(sheets.readable, result)) for own, result in pairs)
    sheets.write_workbook(_titles(passed, schema), rows, path)


def _write_jsonl(passed: Passed, _: pa.Schema, chunks: Chunks, path: Path) -> None:
    # Half an emoji goes out as the escape that it came as.
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for own, result in zip(passed.records(), _result_records(chunks), strict=True):
            file.write(json_of(own | result) + "\n")


def _write_parquet(passed: Passed, schema: pa.Schema, chunks: Chunks, path: Path) -> None:
    own = passed.arrow()
    both = pa.schema([*own.schema, *schema], own.schema.metadata)
    start = 0
    with pq.ParquetWriter(path, both) as writer:
        for chunk in filter(len, chunks):
            beside = own[start : start + len(chunk)]
            writer.write_table(pa.Table.from_arrays(beside.columns + chunk.columns, schema=both))
            start += len(chunk)


_WRITERS = {
    ".csv": _write_csv,
    ".xlsx": _write_xlsx,
    ".jsonl": _write_jsonl,
    ".parquet": _write_parquet,
}
