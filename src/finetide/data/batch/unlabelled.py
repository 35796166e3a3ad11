"""Texts that have no label: from a source, a server's log, or the data's own blank rows."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from finetide.config.data import DataConfig
from finetide.data.batch import request_log
from finetide.data.batch.inputs import as_rows, is_empty, read_input
from finetide.data.columns import joined
from finetide.data.dataset import NOT_YET_LABELLED, SET_ASIDE_FILE, SIDES, Dataset, texts_of
from finetide.data.markup import visible_text
from finetide.data.readers.names import name_key
from finetide.data.readers.table import BATCH_ROWS
from finetide.spec import Spec
from finetide.system.text import as_typed, shorten

CONTEXT_COLUMNS = 12  # the most that the page shows beside a text
CONTEXT_CHARACTERS = 500


@dataclass(frozen=True)
class Unlabelled:
    """The distinct texts that are not blank."""

    rows: pa.Table  # in the order in which they came
    hashes: NDArray[np.uint64]
    read: int  # how many rows there were

    def some(self, most: int) -> pa.Table:
        """A sample of the rows, chosen by their hashes so that it is the same each time."""
        return self.rows.take(np.sort(self.hashes.argsort()[:most]))


def from_source(source: str, data: DataConfig, spec: Spec) -> pa.Table:
    """A source's texts, read as the model's training rows were."""
    path = Path(source).expanduser()
    if request_log.is_log(path):
        logged = request_log.read_texts(path)
        return _table(list(map(_visible, logged)) if spec.visible_text else logged, spec)

    rows = read_input(source, data, spec, len(spec.text) or None)
    if spec.visible_text:
        parts = [pa.chunked_array([_visible(part.to_pylist())], pa.string()) for part in rows.parts]
        rows = replace(rows, parts=parts)
    return pa.table(dict(zip(SIDES, rows.texts, strict=False)))


def _visible(texts: Iterable[str]) -> list[str]:
    return list(map(visible_text, texts))


@dataclass(frozen=True)
class UnlabelledSource:
    """The distinct texts that are not blank, by their `ordered_hash`, and the other columns."""

    texts: dict[int, tuple[str, ...]]  # as the source has them
    cells: pa.Table
    places: dict[int, int]  # among the cells; also by the hash of an HTML row's visible text
    text_columns: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, source: str, data: DataConfig, spec: Spec | None) -> "UnlabelledSource":
        from finetide.data.hashes import ordered_hash

        path = Path(source).expanduser()
        if request_log.is_log(path):  # its other cells are a model's answers, and are not shown
            logged = map(tuple, request_log.read_texts(path))
            by_key = {ordered_hash(row): row for row in logged if not is_empty(_visible(row))}
            return cls(by_key, cells=pa.table({}), places={})

        count = len(spec.text) if spec and spec.text else None
        rows = read_input(source, data, spec, count)
        texts: dict[int, tuple[str, ...]] = {}
        places: dict[int, int] = {}
        for place, written in enumerate(as_rows(rows.parts)):
            visible = tuple(_visible(written))
            if rows.chosen.are_joined:
                written = (joined(written),)
                visible = (joined(visible),)
            if is_empty(visible):
                continue

            key = ordered_hash(written)
            texts.setdefault(key, written)
            places.setdefault(key, place)
            if visible != written:
                places.setdefault(ordered_hash(visible), place)
        return cls(texts, rows.table, places, list(filter(None, rows.chosen.names)))

    def context(self, key: int, label: str | None) -> dict[str, str]:
        """A row's cells that are neither its texts nor its label."""
        if key not in self.places:
            return {}
        [row] = self.cells.slice(self.places[key], 1).to_pylist()
        label_columns = [*(label or "").split(","), "label", "labels"]
        hidden = set(map(name_key, label_columns + self.text_columns))

        shown: dict[str, str] = {}
        for name, cell in row.items():
            if cell in (None, "") or name_key(name) in hidden:
                continue
            # A mail's subject, for one, is a line of its text already.
            is_in_text = any(f"\n{cell}\n" in f"\n{text}\n" for text in self.texts.get(key, ()))
            if not is_in_text and len(shown) < CONTEXT_COLUMNS:
                shown[name] = shorten(str(cell), CONTEXT_CHARACTERS)
        return shown


def from_dataset(dataset: Dataset) -> pa.Table:
    """The texts that `data.unlabelled: skip` passed over."""
    csv.field_size_limit(2**31 - 1)
    with (dataset.folder / SET_ASIDE_FILE).open(encoding="utf-8", newline="") as file:
        rows = [cells for _, _, reason, *cells in csv.reader(file) if reason == NOT_YET_LABELLED]
    return _table([list(map(as_typed, row)) for row in rows], dataset.spec)


def _table(rows: list[list[str]], spec: Spec) -> pa.Table:
    """The rows that have as many texts as the model reads."""
    sides = SIDES[: len(spec.text) or 1]
    rows = [row for row in rows if len(row) >= len(sides)]
    arrays = {}
    for index, side in enumerate(sides):
        arrays[side] = pa.array([row[index] for row in rows], pa.string())
    return pa.table(arrays)


def distinct(tables: list[pa.Table]) -> Unlabelled:
    from finetide.data.hashes import hash_row

    rows = pa.concat_tables(tables)
    first_places: dict[int, int] = {}  # by hash
    for start in range(0, len(rows), BATCH_ROWS):
        batch = zip(*texts_of(rows[start : start + BATCH_ROWS]), strict=True)
        for place, texts in enumerate(batch, start):
            if not is_empty(texts):
                first_places.setdefault(hash_row(texts), place)

    kept = rows.take(pa.array(first_places.values(), pa.int64()))
    return Unlabelled(kept, np.fromiter(first_places, np.uint64), len(rows))
