"""Parquet and Arrow files."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from finetide.data.readers.table import (
    ALWAYS_ALLOWED_BYTES,
    BATCH_ROWS,
    Table,
    check_unpacked_size,
    row_numbers,
)
from finetide.errors import UserError


def read_columnar(name: str, content: bytes) -> Table:
    kind = "Parquet" if content.startswith(b"PAR1") else "Arrow"
    try:
        schema, batches = _open(name, content)
        cells = pa.Table.from_batches(_within_limit(name, len(content), batches), schema)
        cells.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"{name} is cut off, damaged, or neither Parquet nor Arrow ({error}). Export it again."
        ) from error

    lines = row_numbers(cells.num_rows)
    return Table(name, cells, lines, "row", class_names=_class_names(cells.schema), how=[kind])


def _open(name: str, content: bytes) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
    buffer = pa.BufferReader(content)
    if content.startswith(b"PAR1"):
        parquet = pq.ParquetFile(buffer)
        _check_parquet_size(name, content, parquet.metadata)
        return parquet.schema_arrow, parquet.iter_batches(BATCH_ROWS)
    if content.startswith(b"ARROW1"):
        file = pa.ipc.open_file(buffer)
        return file.schema, map(file.get_batch, range(file.num_record_batches))
    stream = pa.ipc.open_stream(buffer)
    return stream.schema, stream


def _check_parquet_size(name: str, content: bytes, metadata: pq.FileMetaData) -> None:
    """Refuse a file that unpacks to too much, without unpacking it.

    Its own sizes count a repeated value once, so it is also read with the repeats left as codes.
    """
    chunks: list[pq.ColumnChunkMetaData] = []
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        chunks += map(group.column, range(group.num_columns))
    least_size = sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks)
    check_unpacked_size(name, len(content), least_size)

    # This encoding has no codes, and its repeats are found by reading few rows at a time.
    deltas = [chunk for chunk in chunks if "DELTA_BYTE_ARRAY" in chunk.encodings]
    largest = max((chunk.total_uncompressed_size for chunk in deltas), default=1)
    batch_rows = min(max(ALWAYS_ALLOWED_BYTES // largest, 1), BATCH_ROWS)

    coded = {chunk.path_in_schema for chunk in chunks} - {chunk.path_in_schema for chunk in deltas}
    file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=coded)
    for _ in _within_limit(name, len(content), file.iter_batches(batch_rows)):
        pass


def _within_limit(name: str, packed: int, batches: Iterable[Any]) -> Iterator[Any]:
    size = 0
    for batch in batches:
        batch.validate(full=True)
        size += sum(map(_decoded_size, batch.columns))
        check_unpacked_size(name, packed, size)
        yield batch


def _decoded_size(values: Any) -> int:
    """The bytes that an array takes once its codes are replaced by their texts."""
    if isinstance(values, pa.DictionaryArray):
        words = values.dictionary
        if isinstance(words, pa.StringArray | pa.LargeStringArray | pa.BinaryArray):
            return int(pc.sum(pc.binary_length(words).take(values.indices)).as_py() or 0)
    elif isinstance(values, pa.StructArray):
        return sum(map(_decoded_size, values.flatten()))
    elif isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return _decoded_size(values.values)
    return max(int(values.nbytes), len(values))


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The names that the datasets library stores for a ClassLabel, or for a list of them."""
    try:
        features: dict[str, Any] = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        classes = {}
        for column, feature in features.items():
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(item, dict) and item.get("_type") == "ClassLabel":
                classes[column] = [str(name) for name in item["names"]]
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}
    return classes
