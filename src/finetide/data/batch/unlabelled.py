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
from finetide.data.batch.inputs import is_empty, read_input
from finetide.data.columns import joined
from finetide.data.dataset import NOT_YET_LABELLED, SET_ASIDE_FILE, SIDES, Dataset, texts_of
from finetide.data.markup import visible_text
from finetide.data.readers.names import name_key
from finetide.data.readers.table import BATCH_ROWS
from finetide.spec import Spec
from finetide.system.text import as_typed, shorten

CONTEXT_COLUMNS, CONTEXT_CHARACTERS = 12, 500


@dataclass(frozen=True)
class Unlabelled:
    rows: pa.Table  # the distinct texts that are not blank, in the order in which they came
    hashes: NDArray[np.uint64]
    read: int  # how many rows there were

    def some(self, most: int) -> pa.Table:
        """By their hashes, so that the same texts are taken each time."""
        return self.rows.take(np.sort(self.hashes.argsort()[:most]))


def from_source(source: str, data: DataConfig, spec: Spec) -> pa.Table:
    """As the model's training rows were read."""
    if request_log.is_log(folder := Path(source).expanduser()):
        rows = request_log.read_texts(folder)
        return _table([_visible(row) for row in rows] if spec.visible_text else rows, spec)
    found = read_input(source, data, spec, len(spec.text) or None)
    if not spec.visible_text:
        return pa.table(dict(zip(SIDES, found.texts, strict=False)))
    visible = [pa.chunked_array([_visible(part.to_pylist())], pa.string()) for part in found.parts]
    return pa.table(dict(zip(SIDES, replace(found, parts=visible).texts, strict=False)))


def _visible(texts: Iterable[str]) -> list[str]:
    return list(map(visible_text, texts))


@dataclass(frozen=True)
class Source:
    """The distinct texts that are not blank, by their `ordered_hash`, and the other columns."""

    texts: dict[int, tuple[str, ...]]  # as the source has them
    cells: pa.Table
    places: dict[int, int]  # among the cells; also by the hash of an HTML row's visible text
    text_columns: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, source: str, data: DataConfig, spec: Spec | None) -> "Source":
        from finetide.data.splits import ordered_hash

        if request_log.is_log(folder := Path(source).expanduser()):  # it has a model's answers
            rows = list(map(tuple, request_log.read_texts(folder)))
            return cls(
                {ordered_hash(row): row for row in rows if not is_empty(_visible(row))},
                pa.table({}),
                {},
            )
        found = read_input(source, data, spec, (len(spec.text) or None) if spec else None)
        texts: dict[int, tuple[str, ...]] = {}
        places: dict[int, int] = {}
        for at, parts in enumerate(zip(*(part.to_pylist() for part in found.parts), strict=True)):
            written, visible = parts, tuple(_visible(parts))
            if found.chosen.are_joined:
                written, visible = (joined(written),), (joined(visible),)
            if is_empty(visible):
                continue
            texts.setdefault(key := ordered_hash(written), written)
            places.setdefault(key, at)
            if visible != written:
                places.setdefault(ordered_hash(visible), at)
        return cls(texts, found.table, places, list(filter(None, found.chosen.names)))

    def context(self, key: int, label: str | None) -> dict[str, str]:
        """A row's cells that are neither its texts nor its label."""
        if key not in self.places:
            return {}
        [row] = self.cells.slice(self.places[key], 1).to_pylist()
        hidden = {*(label or "").split(","), "label", "labels", *self.text_columns}
        hidden = set(map(name_key, hidden))
        cells = {name: str(cell) for name, cell in row.items() if cell not in (None, "")}
        shown = [
            (name, shorten(cell, CONTEXT_CHARACTERS))
            for name, cell in cells.items()
            if name_key(name) not in hidden
            and not any(f"\n{cell}\n" in f"\n{text}\n" for text in self.texts.get(key, ()))
        ]
        return dict(shown[:CONTEXT_COLUMNS])


def from_dataset(dataset: Dataset) -> pa.Table:
    """Those that `data.unlabelled: skip` passed over."""
    csv.field_size_limit(2**31 - 1)
    with (dataset.folder / SET_ASIDE_FILE).open(encoding="utf-8", newline="") as file:
        rows = [cells for _, _, reason, *cells in csv.reader(file) if reason == NOT_YET_LABELLED]
    return _table([list(map(as_typed, row)) for row in rows], dataset.spec)


def _table(rows: list[list[str]], spec: Spec) -> pa.Table:
    sides = SIDES[: len(spec.text) or 1]
    rows = [row for row in rows if len(row) >= len(sides)]
    return pa.table({n: pa.array([r[at] for r in rows], pa.string()) for at, n in enumerate(sides)})


def distinct(tables: list[pa.Table]) -> Unlabelled:
    from finetide.data.splits import hash_row

    rows, firsts = pa.concat_tables(tables), dict[int, int]()
    for start in range(0, len(rows), BATCH_ROWS):
        part = zip(*texts_of(rows[start : start + BATCH_ROWS]), strict=True)
        for at, texts in enumerate(part, start):
            if all(text.strip() for text in texts):
                firsts.setdefault(hash_row(texts), at)
    kept = pa.array(firsts.values(), pa.int64())
    return Unlabelled(rows.take(kept), np.fromiter(firsts, np.uint64), len(rows))
