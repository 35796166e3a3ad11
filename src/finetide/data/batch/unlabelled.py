"""Texts that have no label: from a source, a server's log, or the data's own blank rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.batch import answer_rows, request_log
from finetide.data.batch.inputs import Input, as_rows, read_input
from finetide.data.batch.row_tables import (
    RowCells,
    as_text,
    row_keys,
    stacked,
    with_cells,
    with_machine_answers,
)
from finetide.data.beside import Cells
from finetide.data.dataset import SIDES, Dataset, texts_of
from finetide.data.labels.matching import ClassMatcher
from finetide.data.markup import visible_text
from finetide.data.readers.names import name_key
from finetide.data.readers.table import BATCH_ROWS
from finetide.data.texts import is_empty, joined
from finetide.spec import Spec
from finetide.system.text import shorten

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


def from_source(
    source: str, data: DataConfig, spec: Spec, own: DataConfig | None = None
) -> pa.Table:
    """A source's texts and the model's columns, read as its training rows were.

    With `own`, the settings of the name's data, a machine's answers are read too.
    """
    path = Path(source).expanduser()
    if request_log.is_log(path):
        logged, cells = request_log.read_rows(path, spec.columns or ())
        return _table(list(map(_visible, logged)) if spec.visible_text else logged, cells, spec)

    rows = read_input(source, data, spec, len(spec.text) or None)
    if spec.visible_text:
        parts = [pa.chunked_array([_visible(part.to_pylist())], pa.string()) for part in rows.parts]
        rows = replace(rows, parts=parts)
    texts = pa.table(dict(zip(SIDES, rows.texts, strict=False)))
    table = with_cells(texts, rows.beside(spec).to_pydict())
    if own and own.machine_label:
        written = _cells(rows, own.machine_label)
        return with_machine_answers(table, as_classes(written, spec.labels, own))
    return table


def as_classes(
    answers: Sequence[str | None], classes: list[str], data: DataConfig
) -> list[str | None]:
    """The class that each of a machine's answers names, if it is plain."""
    matcher = ClassMatcher(classes, data.label_map)
    meanings = {answer: matcher(answer) for answer in set(answers)}
    return [meanings[answer] for answer in answers]


def _cells(rows: Input, name: str, required_by: str | None = None) -> list[str]:
    """A column's cells. They are blank in a file that lacks it, unless a setting requires it."""
    cells: list[str] = []
    for table in rows.renamed:
        if required_by:
            columns.require(table, name, required_by)
        found = columns.find(table, name)
        column = columns.as_text(table, found).to_pylist() if found else [None] * len(table.lines)
        cells += map(as_text, column)
    return cells


def _visible(texts: Iterable[str]) -> list[str]:
    return list(map(visible_text, texts))


@dataclass(frozen=True)
class UnlabelledSource:
    """The distinct rows whose texts are not blank, by their `input_hash`, and all their cells."""

    texts: dict[int, tuple[str, ...]]  # as the source has them
    columns: dict[int, RowCells]  # that a model reads beside them
    cells: pa.Table
    places: dict[int, int]  # among the cells; also by the key of an HTML row's visible text
    machine_cells: dict[int, str] = field(default_factory=dict)
    not_context: set[str] = field(default_factory=set)  # columns, by their `name_key`

    @classmethod
    def read(
        cls, source: str, data: DataConfig, spec: Spec | None, own: DataConfig | None = None
    ) -> "UnlabelledSource":
        """`data` says how to read the source, and `own` which columns the name's rows have."""
        from finetide.data.hashes import input_hash

        own = own or data
        names = column_names_of(own, spec)
        path = Path(source).expanduser()
        if request_log.is_log(path):
            return cls._from_log(path, names)

        count = len(spec.text) if spec and spec.text else None
        rows = read_input(source, data, spec, count)
        by_name = {name: _cells(rows, name, required_by="data.columns") for name in names}
        machine = _cells(rows, own.machine_label) if own.machine_label else None

        hidden = _not_context([*filter(None, rows.chosen.names), *names], own, spec)
        found = cls({}, {}, rows.table, {}, {}, hidden)
        for place, written in enumerate(as_rows(rows.parts)):
            visible = tuple(_visible(written))
            if rows.chosen.are_joined:
                written = (joined(written),)
                visible = (joined(visible),)
            if is_empty(visible):
                continue

            cells = {name: column[place] for name, column in by_name.items()}
            key = input_hash(written, cells.values())
            found.texts.setdefault(key, written)
            found.places.setdefault(key, place)
            if cells:
                found.columns.setdefault(key, cells)
            if machine and machine[place]:
                found.machine_cells.setdefault(key, machine[place])
            if visible != written:
                found.places.setdefault(input_hash(visible, cells.values()), place)
        return found

    @classmethod
    def _from_log(cls, path: Path, names: list[str]) -> "UnlabelledSource":
        """A log's other cells are a model's answers, and are not shown."""
        from finetide.data.hashes import input_hash

        found = cls({}, {}, cells=pa.table({}), places={})
        logged, by_name = request_log.read_rows(path, names)
        for number, texts in enumerate(logged):
            if not is_empty(_visible(texts)):
                cells = {name: column[number] for name, column in by_name.items()}
                key = input_hash(texts, cells.values())
                found.texts[key] = tuple(texts)
                found.columns[key] = cells
        return found

    def context(self, key: int) -> dict[str, str]:
        """A row's cells that no model reads, and that would not prompt a person's answer."""
        if key not in self.places:
            return {}
        [row] = self.cells.slice(self.places[key], 1).to_pylist()

        shown: dict[str, str] = {}
        for name, cell in row.items():
            if cell in (None, "") or name_key(name) in self.not_context:
                continue
            if name.startswith(answer_rows.PREFIX):
                continue
            # A mail's subject, for one, is a line of its text already.
            is_in_text = any(f"\n{cell}\n" in f"\n{text}\n" for text in self.texts.get(key, ()))
            if not is_in_text and len(shown) < CONTEXT_COLUMNS:
                shown[name] = shorten(str(cell), CONTEXT_CHARACTERS)
        return shown


def column_names_of(data: DataConfig, spec: Spec | None) -> list[str]:
    """The columns beside the text, spelled as the spec has them if it does."""
    spelled = {name_key(name): name for name in (spec and spec.columns) or ()}
    return [spelled.get(name_key(name), name) for name in data.columns or ()]


def _not_context(read: list[str], own: DataConfig, spec: Spec | None) -> set[str]:
    """The columns that a model reads, and those with a person's or a machine's answer."""
    labels = [own.label, spec.label if spec else None, "label,labels"]
    answers = [name for label in labels if label for name in label.split(",")]
    answers += own.levels or ()
    if own.machine_label:
        answers.append(own.machine_label)
    return set(map(name_key, read + answers))


def from_dataset(dataset: Dataset) -> pa.Table:
    """The rows that `data.unlabelled: skip` passed over."""
    texts, cells = dataset.unlabelled()
    return _table([list(row) for row in zip(*texts, strict=True)], cells, dataset.spec)


def are_reviewed(rows: pa.Table, dataset: Dataset) -> NDArray[np.bool_]:
    """Whether a person has answered each row in a review."""
    return np.isin(row_keys(rows, list(dataset.spec.columns or ())), dataset.reviewed())


def _table(rows: list[list[str]], cells: Cells, spec: Spec) -> pa.Table:
    """The rows that have as many texts as the model reads."""
    sides = SIDES[: len(spec.text) or 1]
    arrays = {}
    for index, side in enumerate(sides):
        texts = [row[index] if index < len(row) else None for row in rows]
        arrays[side] = pa.array(texts, pa.string())
    return with_cells(pa.table(arrays), cells).drop_null()


def distinct(tables: list[pa.Table]) -> Unlabelled:
    """Each text once, with the columns of its first row."""
    from finetide.data.hashes import hash_row

    rows = stacked(tables)
    first_places: dict[int, int] = {}  # by hash
    for start in range(0, len(rows), BATCH_ROWS):
        batch = zip(*texts_of(rows[start : start + BATCH_ROWS]), strict=True)
        for place, texts in enumerate(batch, start):
            if not is_empty(texts):
                first_places.setdefault(hash_row(texts), place)

    kept = rows.take(pa.array(first_places.values(), pa.int64()))
    return Unlabelled(kept, np.fromiter(first_places, np.uint64), len(rows))
