"""Splits of rows as Arrow files, in the layout that `datasets.load_from_disk` opens.

The library's own writer would load torch, and make all shards anew for one more row.
"""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from finetide.store import shards
from finetide.store.arrow import write_table
from finetide.system.files import write_json


def write_split(pieces: Iterable[pa.Table], folder: Path, as_torch: bool = False) -> None:
    """The same rows give the same bytes, so that later steps stay cached."""
    folder.mkdir()
    files = []
    for number, piece in enumerate(pieces):
        name = shards.name_of(number, ".arrow")
        # A slice would be written with some of its neighbours' bytes.
        write_table(piece.take(np.arange(len(piece))).combine_chunks(), folder / name)
        files.append({"filename": name})

    state: dict[str, object] = {
        "_data_files": files,
        "_fingerprint": folder.name,
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": "torch" if as_torch else None,
        "_output_all_columns": False,
        "_split": None,
    }
    write_json(folder / "state.json", state)
    write_json(folder / "dataset_info.json", {})


def write_index(splits: Iterable[str], folder: Path) -> None:
    write_json(folder / "dataset_dict.json", {"splits": list(splits)})


def with_class_names(rows: pa.Table, column: str, names: list[str]) -> pa.Table:
    features = {column: {"names": names, "_type": "ClassLabel"}}
    return rows.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
