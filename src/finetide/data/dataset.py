"""Validated rows, as every later step reads them."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from finetide.data.beside import Cells, Columns, column_values
from finetide.data.summary import Agreement, Labellers, Summary, ignored_line
from finetide.data.texts import TEXT_FIELDS
from finetide.data.texts import RowTexts as RowTexts
from finetide.data.texts import Texts as Texts
from finetide.spec import SPEC_FILE, SPLITS, Spec
from finetide.store.arrow import read_table
from finetide.store.store import Ref
from finetide.system import workspace
from finetide.system.files import digest_of_json, read_json, replacing
from finetide.system.text import inert

SUMMARY_FILE = "summary.json"
SET_ASIDE_FILE = "set-aside.csv"
REVIEWED_FILE = "reviewed.json"  # only with corrections
UNLABELLED_FILE = "unlabelled.arrow"
CORRECTIONS = "corrections"  # in a stored file's name, where others have their split
NOT_YET_LABELLED = "has no label yet"
NO_ANSWER = -1  # in place of a class's number
# Before the name of a column beside the text, in a table of other things too. Versions store it.
BESIDE = "column: "
SIDES = ("sentence1", "sentence2")


@dataclass(frozen=True)
class Dataset:
    """The validate step's output in the store: an Arrow table for each split."""

    ref: Ref
    folder: Path
    spec: Spec
    # The store calls files NUMBER-SPLIT.FORMAT, so that renaming one reruns nothing.
    file_names: dict[str, str] = field(default_factory=dict)  # the user's, by the store's
    ignored: dict[str, str] = field(default_factory=dict)  # the reason, by the user's name
    limit: int | None = None  # on the training rows

    def table(self, split: str, subfolder: str = "") -> pa.Table:
        """A split's texts and labels, or from a subfolder their origins or their context."""
        rows = read_table(self.folder / subfolder / f"{split}.arrow")
        return rows[: self.limit] if split == "train" else rows

    def texts(self, split: str) -> Texts:
        return texts_of(self.table(split))

    def texts_at(self, rows: NDArray[Any]) -> Texts:
        """The texts of rows that are numbered through train, validation and test."""
        return texts_of(pa.concat_tables(map(self.table, SPLITS)).take(rows))

    def truth(self, *splits: str) -> NDArray[Any]:
        return np.concatenate([truth_of(self.table(split)["label"], self.spec) for split in splits])

    def hashes(self, *splits: str) -> NDArray[np.uint64]:
        origins = [self.table(split, subfolder="rows") for split in splits]
        return np.concatenate([np.asarray(table["hash"]) for table in origins])

    def context(self, *splits: str) -> pa.Table:
        """What an honest measure has to know of each row. No digest covers it.

        `id` and `group` are hashes, and `moment` a number from data.time; each may be null.
        `picked`: a model chose the row for labelling. `followed`: its label became a model's.
        `machine`: the class that a machine gave, or null. `by_machine`: no person gave a label.
        `refused`: the machine's answer names no class.
        """
        return pa.concat_tables(self.table(split, subfolder="context") for split in splits)

    def machine_answers(self, *splits: str) -> NDArray[np.int64]:
        """The number of the class that a machine gave each row, or NO_ANSWER."""
        return np.asarray(self.context(*splits)["machine"].fill_null(NO_ANSWER))

    def machine_labels(self, *splits: str) -> list[str | None]:
        """The same by the classes' names."""
        numbers = self.machine_answers(*splits).tolist()
        return [None if number == NO_ANSWER else self.spec.labels[number] for number in numbers]

    def by_machine(self, *splits: str) -> NDArray[np.bool_]:
        """Whether each row's label is only a machine's."""
        return np.asarray(self.context(*splits)["by_machine"])

    def cells(self, *splits: str) -> Cells:
        """The columns beside the text, as the source had them."""
        if not self.spec.columns:
            return {}
        tables = (self.table(split, subfolder="columns") for split in splits)
        return dict(pa.concat_tables(tables).to_pydict())

    def columns(self, *splits: str) -> Columns | None:
        return column_values(self.cells(*splits), self.spec)

    def unlabelled(self) -> tuple[Texts, Cells]:
        """The rows that were set aside because they have no label yet."""
        rows = read_table(self.folder / UNLABELLED_FILE)
        cells = {name: rows[BESIDE + name].to_pylist() for name in self.spec.columns or ()}
        return texts_of(rows), cells

    def origins(self, split: str) -> list[tuple[str, int]]:
        """Each row's file and line."""
        rows = self.table(split, subfolder="rows").to_pylist()
        stored_files = {row["file"] for row in rows}
        names = {file: with_file_names(file, self.file_names) for file in stored_files}
        return [(names[row["file"]], row["line"]) for row in rows]

    def labels(self, split: str) -> list[Any]:
        """The labels as the user knows them: a class's name, a list of names, or a value."""
        names = self.spec.labels
        labels = self.table(split)["label"].to_pylist()
        if self.spec.task == "multilabel":
            return [[names[index] for index in label] for label in labels]
        return [names[label] if names else label for label in labels]

    def records(self) -> Iterator[dict[str, Any]]:
        """The rows in use, as `finetide validate --output` writes them."""
        has_machine = any(self.machine_labels(*SPLITS))
        for split in SPLITS:
            cells = self.cells(split)
            notes = self._about_the_machine(split) if has_machine else {}
            rows = zip(*self.texts(split), self.labels(split), strict=True)
            for row, (*texts, label) in enumerate(rows):
                named_texts = dict(zip(TEXT_FIELDS, texts, strict=False))
                record = {"split": split, **named_texts, "label": as_written(label)}
                record |= {name: column[row] for name, column in notes.items()}
                if cells:
                    record["columns"] = {name: column[row] for name, column in cells.items()}
                yield record

    def _about_the_machine(self, split: str) -> dict[str, list[Any]]:
        return {
            "machine_label": self.machine_labels(split),
            "by_machine": self.by_machine(split).tolist(),
        }

    def reviewed(self) -> NDArray[np.uint64]:
        """The `hash` and the `input_hash` of each row that a person has answered in a review."""
        return np.array(self._review().get("hashes", []), np.uint64)

    def flattery(self) -> str | None:
        """A warning, if held-out labels were corrected to what a model suggested."""
        warning = self._review().get("flattery")
        return with_file_names(warning, self.file_names) if warning else None

    def _review(self) -> dict[str, Any]:
        path = self.folder / REVIEWED_FILE
        return dict(read_json(path)) if path.exists() else {}

    def absent_classes(self, split: str) -> list[str]:
        if not self.spec.labels:
            return []
        present = set(self._class_indexes(self.table(split)).tolist())
        return [name for index, name in enumerate(self.spec.labels) if index not in present]

    def _class_indexes(self, rows: pa.Table) -> NDArray[Any]:
        """Every label of every row, in one flat array."""
        labels = rows["label"]
        return np.asarray(labels if self.spec.is_single_label else pc.list_flatten(labels))

    @property
    def held_out(self) -> str:
        """The split that judges a model: validation stands in when test has no labelled rows."""
        return "test" if len(self.table("test")) else "validation"

    def digest(self, *more: str) -> str:
        return self.ref.digest(SPEC_FILE, *(f"{split}.arrow" for split in SPLITS), *more)

    def profile(self) -> dict[str, Any]:
        """The shape of the training rows, kept so that a later report can show how it moved."""
        rows = read_table(self.folder / "train.arrow")
        sides = [side for side in SIDES if side in rows.column_names]
        lengths = sum(pc.utf8_length(rows[side]).to_numpy() for side in sides)

        profile = {"label_shares": {}, "characters": _percentiles(lengths), "values": {}}
        classes = self.spec.labels
        if classes:
            shares = np.bincount(self._class_indexes(rows), minlength=len(classes)) / len(rows)
            profile["label_shares"] = dict(zip(classes, shares.tolist(), strict=True))
        elif self.spec.task == "regression":
            profile["values"] = _percentiles(rows["label"].to_numpy())
        return profile

    def summary(self) -> Summary:
        """The stored summary, with the user's names for the files."""
        fields = read_json(self.folder / SUMMARY_FILE)
        agreement = fields.pop("agreement", None)
        labellers = fields.pop("labellers", None)
        stored = Summary(
            **fields,
            agreement=agreement and Agreement(**agreement),
            labellers=labellers and Labellers(**labellers),
        )

        not_downloaded = [ignored_line(name, reason) for name, reason in self.ignored.items()]
        return replace(
            stored,
            warnings=self._named(stored.warnings),
            reading=self._named(stored.reading) + not_downloaded,
            ignored=self._named(stored.ignored) + not_downloaded,
            set_aside_file=str(self._set_aside_copy()) if stored.set_aside else None,
        )

    def _named(self, messages: list[str]) -> list[str]:
        return [with_file_names(message, self.file_names) for message in messages]

    def _set_aside_copy(self) -> Path:
        """A copy for the user to open, since the store's own knows no file names."""
        digest = digest_of_json([self.ref.files[SET_ASIDE_FILE], self.file_names])
        path = workspace.home() / "set-aside" / f"{digest[:12]}.csv"
        if not path.exists():
            csv.field_size_limit(2**31 - 1)
            with (
                (self.folder / SET_ASIDE_FILE).open(encoding="utf-8", newline="") as stored,
                replacing(path) as draft,
                draft.open("w", encoding="utf-8-sig", newline="") as copy,  # the mark is for Excel
            ):
                csv.writer(copy).writerows(
                    [inert(with_file_names(file, self.file_names)), *rest]
                    for file, *rest in csv.reader(stored)
                )
        return path


def with_file_names(message: str, file_names: dict[str, str]) -> str:
    """A message with the user's names for files in place of the store's."""
    stored_name = re.compile(r"\d{6}-[a-z]+\.[a-z]+")
    return stored_name.sub(lambda match: file_names.get(match[0], match[0]), message)


def as_written(label: Any) -> Any:
    """A value as the file had it, not as float32 holds it."""
    return float(f"{label:.7g}") if isinstance(label, float) else label


def texts_of(rows: pa.Table) -> Texts:
    return [rows[side].to_pylist() for side in SIDES if side in rows.column_names]


def truth_of(labels: pa.ChunkedArray, spec: Spec) -> NDArray[Any]:
    """Class numbers, values, or for multi-label a row of 0 and 1 each."""
    if spec.task != "multilabel":
        return np.asarray(labels)
    lists = labels.combine_chunks()
    truth = np.zeros((len(lists), len(spec.labels)), dtype=np.float32)
    truth[pc.list_parent_indices(lists).to_numpy(), lists.flatten().to_numpy()] = 1
    return truth


def _percentiles(values: Any) -> dict[str, float]:
    return {str(level): float(np.percentile(values, level)) for level in (10, 50, 90, 99)}
