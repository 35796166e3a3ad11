"""Answers in a folder, as Parquet files that each appear, or change, whole."""

import os
import re
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from finetide.data.batch.answer_rows import (
    MODEL,
    VERSION,
    Answered,
    IdKind,
    Layout,
    Row,
    id_key,
    not_its_own,
    typed_id,
)
from finetide.errors import UserError
from finetide.system.files import replacing

_OWN_FILE = re.compile(r"answers-\d{8}T\d{6}-[0-9a-f]{8}\.parquet")
_REMEDY = "give as --output a new or empty folder"


class AnswerFolder:
    def __init__(self, folder: Path, layout: Layout) -> None:
        self.name = str(folder)
        self._folder = folder
        self._layout = layout
        self._id_kind: IdKind | None = None

    def answered(self) -> Iterator[Answered]:
        layout = self._layout
        for path in self._files():
            table = _read(path)
            layout.require_own_columns(table.column_names, str(path), _REMEDY)
            for model in table[MODEL].unique().to_pylist():
                layout.require_own_model(model, self.name, _REMEDY)

            ids = table[layout.id_column]
            self._id_kind = "integer" if pa.types.is_integer(ids.type) else "text"
            needed = {layout.id_column, VERSION, layout.answer_column} & set(table.column_names)
            for row in table.select(list(needed)).to_pylist():
                is_null = row.get(layout.answer_column) is None
                yield Answered(id_key(row[layout.id_column]), row[VERSION], path.name, is_null)

    def prepare(self, id_kind: IdKind) -> None:
        self._id_kind = self._id_kind or id_kind
        self._folder.mkdir(parents=True, exist_ok=True)
        for draft in self._folder.glob(".????????.answers-*.parquet"):  # of a killed run
            draft.unlink()

    def write(self, rows: list[Row], places: list[str]) -> None:
        by_place = defaultdict(list)
        for row, place in zip(rows, places, strict=True):
            by_place[place].append(row)

        # New rows go last: if this fails and is tried again, they are not there yet.
        new_rows = by_place.pop("", None)
        for name, changed in by_place.items():
            self._change(self._folder / name, self._table(changed))
        if new_rows:
            now = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
            path = self._folder / f"answers-{now}-{uuid.uuid4().hex[:8]}.parquet"
            _write(self._table(new_rows), path)

    def _files(self) -> list[Path]:
        if not self._folder.exists():
            return []
        if not self._folder.is_dir():
            raise not_its_own(self.name, _REMEDY)
        paths = sorted(path for path in self._folder.iterdir() if not path.name.startswith("."))
        own = [path for path in paths if _OWN_FILE.fullmatch(path.name)]
        if paths and not own:
            raise not_its_own(self.name, _REMEDY)
        return own

    def _table(self, rows: list[Row]) -> pa.Table:
        id_column = self._layout.id_column
        ids = [row[id_column] for row in rows]
        if self._id_kind == "integer":
            ids = [typed_id(key, "integer", self.name) for key in ids]
        table = pa.Table.from_pylist(rows, pa.schema(self._layout.types))
        return table.add_column(0, id_column, pa.array(ids))

    def _change(self, path: Path, changed: pa.Table) -> None:
        """An answer is replaced in its own file, so that no id ever has two."""
        id_column = self._layout.id_column
        before = _read(path)
        is_changed = pc.is_in(before[id_column], changed[id_column].combine_chunks())
        kept = before.filter(pc.invert(is_changed))
        _write(pa.concat_tables([changed, kept], promote_options="default"), path)


def _read(path: Path) -> pa.Table:
    try:
        with pq.ParquetFile(path) as file:
            return file.read()
    except pa.ArrowInvalid as error:
        raise UserError(f"{path} is damaged. Delete it, and its rows are scored again.") from error


def _write(table: pa.Table, path: Path) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        pq.write_table(table, file)
        file.flush()
        os.fsync(file.fileno())
