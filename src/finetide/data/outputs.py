"""Writing results beside the input's own columns, a chunk at a time."""

import csv
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from finetide.data.sources.finding import local_files
from finetide.display.text import inert
from finetide.errors import UserError, if_a_write_fails
from finetide.system.files import plain, replacing

FORMATS = (".csv", ".xlsx", ".jsonl", ".parquet")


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


def write(table: pa.Table, results: Iterable[pa.Table], path: Path) -> None:
    """The file appears only when it is whole, so a failure loses no earlier one."""
    from finetide.data.sheets import write_workbook

    writers = {".csv": _write_csv, ".jsonl": _write_jsonl, ".parquet": _write_parquet}
    writers[".xlsx"] = write_workbook
    outcome = f"{path} is as it was." if path.exists() else f"{path} was not written."
    with if_a_write_fails(lambda: outcome), replacing(path) as draft:
        writers[path.suffix.lower()](_side_by_side(table, results), draft)


def _side_by_side(table: pa.Table, results: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The results as further columns, numbered where the input has the name already."""
    for result in results:
        chunk, table = table[: len(result)], table[len(result) :]
        for name, column in zip(result.column_names, result.columns, strict=True):
            names = (name if n == 1 else f"{name}_{n}" for n in itertools.count(1))
            chunk = chunk.append_column(
                next(n for n in names if n not in chunk.column_names), column
            )
        yield chunk


def _write_csv(chunks: Iterable[pa.Table], path: Path) -> None:
    # Without the byte-order mark, Excel would garble everything but ASCII.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        for number, chunk in enumerate(chunks):
            flat = chunk.flatten()
            if number == 0:
                writer.writerow(map(inert, flat.column_names))
            columns = [map(_cell, column.to_pylist()) for column in flat.columns]
            writer.writerows(zip(*columns, strict=True))


def _cell(value: Any) -> str:
    if isinstance(value, list | dict):
        return _json(value)
    return "" if value is None else inert(str(value))


def _write_jsonl(chunks: Iterable[pa.Table], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for chunk in chunks:
            file.writelines(_json(row) + "\n" for row in chunk.to_pylist())


def _json(value: Any) -> str:
    return json.dumps(plain(value), ensure_ascii=False, default=str)


def _write_parquet(chunks: Iterable[pa.Table], path: Path) -> None:
    chunks = iter(chunks)
    first = next(chunks)
    with pq.ParquetWriter(path, first.schema) as writer:
        for chunk in itertools.chain([first], chunks):
            writer.write_table(chunk)
