"""A frame as a source: it is saved in the workspace, and from then on read like any file."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from finetide.config import Config
from finetide.config.loading import changed
from finetide.data.sources import finding
from finetide.errors import UserError
from finetide.system import workspace
from finetide.system.files import replacing


def frame_folder(name: str) -> Path:
    """It holds the name's latest frame, for commands that read a version's data again."""
    return workspace.home() / "frames" / name


@contextmanager
def frame_as_source(frame: Any, config: Config) -> Iterator[Config]:
    """The complete config, with the frame's file as its source."""
    if not config.name:
        raise UserError("A frame gives the model no name. Set one, as in Config(name='tickets').")
    file = frame_folder(config.name) / "frame.parquet"
    config = changed(config, {"data.source": str(file), "data.query": None, "data.table": None})
    table = _as_arrow(frame)

    with workspace.lock(f"frame/{config.name}"):  # or one run could read another's frame
        with replacing(file) as draft:
            pq.write_table(table, draft)
            # It is whole, so there is no need to wait until it has come to rest.
            rested = time.time() - finding.REST_SECONDS
            os.utime(draft, (rested, rested))
        yield config


def _as_arrow(frame: Any) -> pa.Table:
    import pandas as pd
    import polars as pl

    if isinstance(frame, pa.Table):
        return frame
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect().to_arrow()
    if not isinstance(frame, pd.DataFrame):
        raise UserError(
            f"`frame` must be a pandas or polars DataFrame, not {type(frame).__name__}. "
            "A file goes into the config, as data.source."
        )

    # An index with a name, such as an id, is a column too.
    levels = [name for name in frame.index.names if name and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    names = list(map(str, frame.columns))
    if len(set(names)) < len(names):
        raise UserError("Two columns of the frame have the same name. Rename or drop one.")
    return pa.table([_pandas_column(cells) for _, cells in frame.items()], names)


def _pandas_column(cells: Any) -> pa.Array:
    """A column of mixed types, such as 7 beside 'other', becomes text as it would in a CSV."""
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(cells.map(str, na_action="ignore"), pa.string(), from_pandas=True)
