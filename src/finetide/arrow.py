"""Reading the Arrow files that steps hand to one another."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from finetide.spec import Spec


def read_table(path: Path) -> pa.Table:
    """A stream file, or a folder of them, memory-mapped."""
    files = sorted(path.glob("*.arrow")) if path.is_dir() else [path]
    return pa.concat_tables(pa.ipc.open_stream(pa.memory_map(str(f))).read_all() for f in files)


def write_table(table: pa.Table, path: Path) -> None:
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table)


def texts_of(rows: pa.Table) -> list[list[str]]:
    """The one or two text columns of validated rows."""
    names = [name for name in ("sentence1", "sentence2") if name in rows.column_names]
    return [rows[name].to_pylist() for name in names]


def truth_of(labels: pa.ChunkedArray, spec: Spec) -> NDArray[Any]:
    """Validated labels as class numbers, values, or for multi-label a row of 0 and 1 each."""
    if spec.task != "multilabel":
        return np.asarray(labels)
    lists = labels.combine_chunks()
    truth = np.zeros((len(lists), len(spec.labels)), dtype=np.float32)
    truth[pc.list_parent_indices(lists).to_numpy(), lists.flatten().to_numpy()] = 1
    return truth
