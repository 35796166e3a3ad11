"""Parquet and Arrow files."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from finetide.data.readers.table import Table, check_unpacked_size
from finetide.errors import UserError


def read_columnar(name: str, content: bytes) -> Table:
    buffer, kind = pa.BufferReader(content), "Parquet" if content.startswith(b"PAR1") else "Arrow"
    try:
        if kind == "Parquet":
            file = pq.ParquetFile(buffer)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_unpacked_size(name, len(content), sum(group.total_byte_size for group in groups))
            cells = file.read()
        else:
            is_file = content.startswith(b"ARROW1")
            cells = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(buffer).read_all()
        cells.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"{name} is cut off, damaged, or neither Parquet nor Arrow ({error}). Export it again."
        ) from error
    lines = pa.array(range(1, cells.num_rows + 1), pa.int32())
    return Table(name, cells, lines, "row", class_names=_class_names(cells.schema), how=[kind])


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
