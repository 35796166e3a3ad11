"""Texts that have no label: from a source, a server's log, or the data's own blank rows."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from finetide.config.data import DataConfig
from finetide.data import request_log
from finetide.data.dataset import NOT_YET_LABELLED, SET_ASIDE_FILE, SIDES, Dataset, texts_of
from finetide.data.inputs import read_input
from finetide.data.readers.table import BATCH_ROWS
from finetide.display.text import as_typed, shorten
from finetide.spec import Spec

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
    if request_log.is_log(folder := Path(source).expanduser()):
        return _table(request_log.read_texts(folder), spec)
    texts = read_input(source, data, spec, len(spec.text) or None).texts
    return pa.table(dict(zip(SIDES, texts, strict=False)))


@dataclass(frozen=True)
class Source:
    """The distinct texts that are not blank, by their `ordered_hash`, and the other columns."""

    texts: dict[int, tuple[str, ...]]
    cells: pa.Table
    places: dict[int, int]  # among the cells

    @classmethod
    def read(cls, source: str, data: DataConfig, spec: Spec | None) -> "Source":
        from finetide.data.splits import ordered_hash

        if request_log.is_log(folder := Path(source).expanduser()):  # it has a model's answers
            rows, cells = list(map(tuple, request_log.read_texts(folder))), pa.table({})
        else:
            found = read_input(source, data, spec, (len(spec.text) or None) if spec else None)
            rows, cells = list(zip(*(t.to_pylist() for t in found.texts), strict=True)), found.table
        places: dict[int, int] = {}
        for at, texts in enumerate(rows):
            if all(text.strip() for text in texts):
                places.setdefault(ordered_hash(texts), at)
        return cls({key: rows[at] for key, at in places.items()}, cells, places)

    def context(self, key: int, label: str | None) -> dict[str, str]:
        """A row's cells that are neither its texts nor its label."""
        [row] = (key in self.places and self.cells.slice(self.places[key], 1).to_pylist()) or [{}]
        hidden = {*(label or "").casefold().split(","), "label", "labels"}
        cells = {name: str(cell) for name, cell in row.items() if cell not in (None, "")}
        shown = [
            (name, shorten(cell, CONTEXT_CHARACTERS))
            for name, cell in cells.items()
            if name.casefold() not in hidden
            and not any(f"\n{cell}\n" in f"\n{text}\n" for text in self.texts[key])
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
