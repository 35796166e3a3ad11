"""Parquet and Arrow files."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from finetide.data.readers.table import BATCH_ROWS, GROWTH_IS_FREE_TO, Table, check_unpacked_size
from finetide.errors import UserError


def read_columnar(name: str, content: bytes) -> Table:
    buffer, kind = pa.BufferReader(content), "Parquet" if content.startswith(b"PAR1") else "Arrow"
    try:
        if kind == "Parquet":
            file = pq.ParquetFile(buffer)
            _measure(name, len(content), file, buffer)
            schema, batches = file.schema_arrow, file.iter_batches(BATCH_ROWS)
        elif content.startswith(b"ARROW1"):
            file = pa.ipc.open_file(buffer)
            schema, batches = file.schema, map(file.get_batch, range(file.num_record_batches))
        else:
            batches = pa.ipc.open_stream(buffer)
            schema = batches.schema
        cells = pa.Table.from_batches(_within_limit(name, len(content), batches), schema)
        cells.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"{name} is cut off, damaged, or neither Parquet nor Arrow ({error}). Export it again."
        ) from error
    lines = pa.array(range(1, cells.num_rows + 1), pa.int32())
    return Table(name, cells, lines, "row", class_names=_class_names(cells.schema), how=[kind])


def _measure(name: str, packed: int, file: Any, buffer: Any) -> None:
    """A file's own sizes count a repeated value once, so read it with the repeats left as codes."""
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    least = sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks)
    check_unpacked_size(name, packed, least)
    # This encoding has no codes, and its repeats are found by reading few rows at a time.
    deltas = [chunk for chunk in chunks if "DELTA_BYTE_ARRAY" in chunk.encodings]
    largest = max((chunk.total_uncompressed_size for chunk in deltas), default=1)
    coded = {chunk.path_in_schema for chunk in chunks} - {chunk.path_in_schema for chunk in deltas}
    rows = min(max(GROWTH_IS_FREE_TO // largest, 1), BATCH_ROWS)
    batches = pq.ParquetFile(buffer, read_dictionary=coded).iter_batches(rows)
    for _ in _within_limit(name, packed, batches):
        pass


def _within_limit(name: str, packed: int, batches: Iterable[Any]) -> Iterator[Any]:
    size = 0
    for batch in batches:
        batch.validate(full=True)
        size += sum(map(_spelled_out, batch.columns))
        check_unpacked_size(name, packed, size)
        yield batch


def _spelled_out(values: Any) -> int:
    """The bytes that an array takes once its codes are replaced by their texts."""
    if isinstance(values, pa.DictionaryArray):
        words = values.dictionary
        if isinstance(words, pa.StringArray | pa.LargeStringArray | pa.BinaryArray):
            return int(pc.sum(pc.binary_length(words).take(values.indices)).as_py() or 0)
    elif isinstance(values, pa.StructArray):
        return sum(map(_spelled_out, values.flatten()))
    elif isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return _spelled_out(values.values)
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
