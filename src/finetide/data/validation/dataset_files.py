"""Writes validated rows as the files that a `Dataset` reads."""

import csv
from pathlib import Path

import polars as pl
import pyarrow as pa

from finetide.data.dataset import BESIDE, NOT_YET_LABELLED, SET_ASIDE_FILE, UNLABELLED_FILE
from finetide.data.frames import IN_USE, beside_columns, text_columns
from finetide.data.hashes import group_hashes, id_hashes
from finetide.data.loading.loaded import Loaded
from finetide.data.readers.table import BATCH_ROWS
from finetide.data.validation.machine_labels import NO_CLASS
from finetide.spec import SPLITS, Spec
from finetide.store import shards
from finetide.system.text import inert

_ORIGIN = pa.schema({"hash": pa.uint64(), "file": pa.string(), "line": pa.int32()})
_CONTEXT = pa.schema(
    {
        "id": pa.uint64(),
        "group": pa.uint64(),
        "moment": pa.float64(),
        "picked": pa.bool_(),
        "followed": pa.bool_(),
        "machine": pa.int64(),
        "by_machine": pa.bool_(),
        "refused": pa.bool_(),
    }
)


def write_rows(loaded: Loaded, spec: Spec, folder: Path) -> None:
    _write_splits(loaded, spec, folder)
    _write_unlabelled(loaded, folder / UNLABELLED_FILE)
    _write_set_aside(loaded, folder / SET_ASIDE_FILE)


def _write_splits(loaded: Loaded, spec: Spec, folder: Path) -> None:
    """Write each split's texts and labels, and apart from them its origins and its context."""
    rows = _with_origins(_with_context(loaded.in_use), loaded)

    fields = dict.fromkeys(text_columns(rows), pa.string())
    if spec.task != "mlm":
        label_types = {"regression": pa.float32(), "multilabel": pa.list_(pa.int32())}
        fields["label"] = label_types.get(spec.task, pa.int64())
    fields["idx"] = pa.int32()

    schemas = {folder: pa.schema(fields), folder / "rows": _ORIGIN, folder / "context": _CONTEXT}
    for split in SPLITS:
        part = rows.filter(split=split)
        for place, schema in schemas.items():
            place.mkdir(exist_ok=True)
            _write_arrow(part, schema, place / f"{split}.arrow")
        if spec.columns:
            (folder / "columns").mkdir(exist_ok=True)
            cells = pl.DataFrame({name: part[BESIDE + name] for name in spec.columns})
            _write_arrow(cells, _strings(cells.columns), folder / "columns" / f"{split}.arrow")


def _write_unlabelled(loaded: Loaded, path: Path) -> None:
    rows = loaded.rows.filter(pl.col("reason").is_in([NOT_YET_LABELLED, NO_CLASS]))
    names = [*text_columns(rows), *beside_columns(rows)]
    _write_arrow(rows.select(pl.col(names).fill_null("")), _strings(names), path)


def _strings(names: list[str]) -> pa.Schema:
    return pa.schema(dict.fromkeys(names, pa.string()))


def _with_context(rows: pl.DataFrame) -> pl.DataFrame:
    absent = {name: pl.lit(None) for name in _CONTEXT.names if name not in rows.columns}
    hashed = {"id": id_hashes(rows), "group": group_hashes(rows)}
    rows = rows.with_columns(**absent | hashed)
    marks = pl.col("picked", "followed", "by_machine", "refused")
    return rows.with_columns(marks.cast(pl.Boolean).fill_null(False))


def _with_origins(rows: pl.DataFrame, loaded: Loaded) -> pl.DataFrame:
    files = pl.Series([table.file for table in loaded.tables])
    rows = rows.with_columns(file=files.gather(rows["table"]))
    if "own_file" not in rows.columns:
        return rows
    line = pl.when(pl.col("own_file").is_null()).then("line").otherwise(1)
    return rows.with_columns(file=pl.coalesce("own_file", "file"), line=line)


def _write_arrow(rows: pl.DataFrame, schema: pa.Schema, path: Path) -> None:
    for file, span in shards.laid_out(path, len(rows), shards.ROWS):
        with pa.ipc.new_stream(str(file), schema) as writer:
            for batch in rows[span.start : span.stop, schema.names].iter_slices(BATCH_ROWS):
                # Concatenating copies each column afresh, so no trace of its past is in the bytes.
                table = batch.to_arrow().cast(schema)
                columns = [pa.concat_arrays(column.chunks) for column in table.columns]
                writer.write_batch(pa.record_batch(columns, schema=schema))


def _write_set_aside(loaded: Loaded, path: Path) -> None:
    columns = text_columns(loaded.rows)
    titles = list(loaded.text_names)
    if loaded.columns.label:
        columns.append("cell")
        titles.append(loaded.label_name)
    if "answer" in loaded.rows:
        columns.append("answer")
        titles.append("the machine's answer")
    rows = loaded.rows.filter(~IN_USE).select("table", "line", "reason", *columns)

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "line", "reason", *map(inert, titles)])
        for table_index, line, reason, *cells in rows.iter_rows():
            table = loaded.tables[table_index]
            place = (table.place(line), 1) if table.row_files else (table.name, line)
            writer.writerow([*place, reason, *(inert(cell or "") for cell in cells)])
