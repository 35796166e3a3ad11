"""Reading the Arrow files that steps hand to one another."""

from pathlib import Path

import pyarrow as pa


def read_table(path: Path) -> pa.Table:
    """A stream file, or a folder of them, memory-mapped."""
    files = sorted(path.glob("*.arrow")) if path.is_dir() else [path]
    streams = [pa.ipc.open_stream(pa.memory_map(str(file))) for file in files]
    return pa.concat_tables(stream.read_all() for stream in streams)


def write_table(table: pa.Table, path: Path) -> None:
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table)
