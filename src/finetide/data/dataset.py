"""Validated rows, as every later step reads them, and what validation found."""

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

from finetide.errors import UserError
from finetide.spec import SPEC_FILE, SPLITS, Spec, Task
from finetide.store.arrow import read_table
from finetide.store.store import Ref
from finetide.system import workspace
from finetide.system.files import digest_of_json, read_json, replacing
from finetide.system.text import counted, inert

SUMMARY_FILE = "summary.json"
SET_ASIDE_FILE = "set-aside.csv"
REVIEWED_FILE = "reviewed.json"  # only with corrections
CORRECTIONS = "corrections"  # in a stored file's name, where others have their split
NOT_YET_LABELLED = "has no label yet"
SPLIT_COLUMN = ", splits from a column"  # ends the first line of `reading`
FILES_SHOWN = 8
SIDES = ("sentence1", "sentence2")
Texts = list[list[str]]  # one column, or the two of a pair


@dataclass(frozen=True)
class Agreement:
    """How often two people gave a text the same answer, with the 90% range."""

    value: float
    low: float
    high: float
    texts: int  # that several people answered

    @classmethod
    def of(cls, shares: list[float]) -> "Agreement":
        from scipy.stats import binomtest

        value, texts = sum(shares) / len(shares), len(shares)
        low, high = binomtest(round(value * texts), texts).proportion_ci(0.9, "wilson")
        return cls(value, float(low), float(high), texts)

    def __str__(self) -> str:
        return (
            f"Two people agree {self.value:.0%} of the time ({self.low:.0%} to {self.high:.0%}), "
            f"on {counted(self.texts, 'text')}. Expect no more of a model against one person."
        )


@dataclass(frozen=True)
class Summary:
    rows_read: int  # always the sum of `rows` and `set_aside`
    rows: dict[str, int]  # by split
    set_aside: int
    task: Task
    text: list[str]
    label: str | None
    labels: dict[str, int]  # rows in use, by class
    train_labels: dict[str, int]  # the same, in the training split
    warnings: list[str]
    reading: list[str]  # one line a file: how it was read, or why it was not
    set_aside_file: str | None = None
    agreement: Agreement | None = None

    def brief_reading(self) -> list[str]:
        """The first few files that were read, the first few that were not, and the agreement."""
        lines = []
        for is_ignored, what in ((False, "read"), (True, "ignored")):
            group = [line for line in self.reading if (": ignored, " in line) == is_ignored]
            lines += group[:FILES_SHOWN]
            if (more := len(group) - FILES_SHOWN) > 0:
                lines.append(f"and {more:,} more {what}, which `finetide validate --json` lists")
        return lines + ([str(self.agreement)] if self.agreement else [])


@dataclass(frozen=True)
class Dataset:
    ref: Ref
    folder: Path
    spec: Spec
    # The store calls files NUMBER-SPLIT.FORMAT, so that renaming one reruns nothing.
    file_names: dict[str, str] = field(default_factory=dict)  # the user's, by the store's
    ignored: dict[str, str] = field(default_factory=dict)  # the reason, by the user's name
    limit: int | None = None  # on the training rows

    def table(self, split: str, below: str = "") -> pa.Table:
        rows = read_table(self.folder / below / f"{split}.arrow")
        return rows[: self.limit] if split == "train" else rows

    def texts(self, split: str) -> Texts:
        return texts_of(self.table(split))

    def texts_at(self, rows: NDArray[Any]) -> Texts:
        """By their numbers among the train, validation and test rows."""
        return texts_of(pa.concat_tables(map(self.table, SPLITS)).take(rows))

    def truth(self, *splits: str) -> NDArray[Any]:
        return np.concatenate([truth_of(self.table(one)["label"], self.spec) for one in splits])

    def hashes(self, *splits: str) -> NDArray[np.uint64]:
        return np.concatenate([np.asarray(self.table(one, "rows")["hash"]) for one in splits])

    def context(self, *splits: str) -> pa.Table:
        """What an honest measure has to know of each row. No digest covers it.

        `id` and `group` are hashes, and `moment` a number from data.time; each may be null.
        `picked`: a model chose the row for labelling. `followed`: its label became a model's.
        """
        return pa.concat_tables(self.table(one, "context") for one in splits)

    def origins(self, split: str) -> list[tuple[str, int]]:
        """Each row's file and line."""
        rows = self.table(split, "rows").to_pylist()
        names = {file: with_names(file, self.file_names) for file in {row["file"] for row in rows}}
        return [(names[row["file"]], row["line"]) for row in rows]

    def labels(self, split: str) -> list[Any]:
        """As the user knows them: a class's name, a list of names, or a value."""
        names, labels = self.spec.labels, self.table(split)["label"].to_pylist()
        if self.spec.task == "multilabel":
            return [[names[index] for index in label] for label in labels]
        return [names[label] if names else label for label in labels]

    def records(self) -> Iterator[dict[str, Any]]:
        for split in SPLITS:
            for *texts, label in zip(*self.texts(split), self.labels(split), strict=True):
                label = as_written(label)
                named = dict(zip(("text", "text_pair"), texts, strict=False))
                yield {"split": split, **named, "label": label}

    def reviewed(self) -> NDArray[np.uint64]:
        """The `hash` and the `ordered_hash` of each row that a person has answered in a review."""
        return np.array(self._review().get("hashes", []), np.uint64)

    def flattery(self) -> str | None:
        """A warning, if held-out labels were corrected to what a model suggested."""
        warning = self._review().get("flattery")
        return with_names(warning, self.file_names) if warning else None

    def _review(self) -> dict[str, Any]:
        path = self.folder / REVIEWED_FILE
        return dict(read_json(path)) if path.exists() else {}

    def has_split_column(self) -> bool:
        return bool(read_json(self.folder / SUMMARY_FILE)["reading"][0].endswith(SPLIT_COLUMN))

    def absent_classes(self, split: str) -> list[str]:
        if not self.spec.labels:
            return []
        labels = self.table(split)["label"]
        present = set(
            (labels if self.spec.is_single_label else pc.list_flatten(labels)).to_pylist()
        )
        return [name for index, name in enumerate(self.spec.labels) if index not in present]

    @property
    def held_out(self) -> str:
        """The split that judges a model: validation stands in when test has no labelled rows."""
        return "test" if len(self.table("test")) else "validation"

    def digest(self, *more: str) -> str:
        return self.ref.digest(SPEC_FILE, *(f"{split}.arrow" for split in SPLITS), *more)

    def profile(self) -> dict[str, Any]:
        """The shape of the training rows, kept so that a later report can show how it moved."""
        spec, rows = self.spec, read_table(self.folder / "train.arrow")
        lengths = sum(pc.utf8_length(rows[s]).to_numpy() for s in SIDES if s in rows.column_names)
        profile = {"label_shares": {}, "characters": _percentiles(lengths), "values": {}}
        if spec.labels:
            labels = rows["label"] if spec.is_single_label else pc.list_flatten(rows["label"])
            shares = np.bincount(labels.to_numpy(), minlength=len(spec.labels)) / len(rows)
            profile["label_shares"] = dict(zip(spec.labels, shares.tolist(), strict=True))
        elif spec.task == "regression":
            profile["values"] = _percentiles(rows["label"].to_numpy())
        return profile

    def summary(self) -> Summary:
        fields = read_json(self.folder / SUMMARY_FILE)
        agreement = fields.pop("agreement", None)
        stored = Summary(**fields, agreement=agreement and Agreement(**agreement))
        ignored = [f"{name}: ignored, {reason}" for name, reason in self.ignored.items()]
        return replace(
            stored,
            warnings=[with_names(warning, self.file_names) for warning in stored.warnings],
            reading=[with_names(line, self.file_names) for line in stored.reading] + ignored,
            set_aside_file=str(self._set_aside_copy()) if stored.set_aside else None,
        )

    def _set_aside_copy(self) -> Path:
        """For the user to open, since the store's own knows no file names."""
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
                    [inert(with_names(file, self.file_names)), *rest]
                    for file, *rest in csv.reader(stored)
                )
        return path


def with_names(message: str, file_names: dict[str, str]) -> str:
    """Stored messages name files as the store does."""
    return re.sub(
        r"\d{6}-[a-z]+\.[a-z]+", lambda found: file_names.get(found[0], found[0]), message
    )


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


def require_trainable(summary: Summary) -> None:
    """Stop if the data is sound but too little to train on."""
    if empty := [split for split in ("train", "validation") if not summary.rows[split]]:
        counts = ", ".join(f"{count:,} {split}" for split, count in summary.rows.items())
        raise UserError(
            f"There are too few rows to train on: the {empty[0]} split is empty ({counts}). Add "
            "rows (a few hundred is a good start), or give held-out rows as data.validation."
        )
    present = [name for name, count in summary.train_labels.items() if count]
    if summary.task not in ("regression", "mlm") and len(present) < 2:
        found = f"only the class '{present[0]}'" if present else "no class"
        raise UserError(
            f"The training rows have {found}, and a classifier needs two. Add rows of another "
            f"class, or give --label if '{summary.label}' is not the label column."
        )
