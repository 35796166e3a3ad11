"""What is kept with a version: its record, its rows as hashes, and a sample of their texts."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from finetide.data.dataset import SIDES, Dataset
from finetide.spec import SPLITS, Spec
from finetide.system.files import read_json, write_json

Metrics = dict[str, dict[str, float]]  # by split, then by name
# `use` is a split's name ("train" for all that were learned from), "unused"
# beyond data.limit, or "ancestor" for a parent's training rows.
# `id` is a hash of data.id. Releases up to 0.3.0 kept none.
SCHEMA = pa.schema(
    {"hash": pa.uint64(), "label": pa.string(), "use": pa.string(), "id": pa.uint64()}
)
SAMPLE_ROWS = 5000  # of each split


LEFT_OUT = ("left-out", "later", "folds")
METHODS = {
    "left-out": "labelled rows, each scored by a model that had seen neither it nor its like",
    "later": "of the latest labelled rows, each scored by a model that knew only earlier ones",
    "folds": "labelled rows, each scored by a training of this kind that left it out",
    "held-out": "rows that it was not trained on",
    "trained-on": "rows that it was trained on, which flatters it",
    "given": "rows, which it may or may not have been trained on",
}


@dataclass(frozen=True)
class Estimate:
    """The headline figure, with the range that holds the truth nine times in ten."""

    metric: str
    value: float
    low: float
    high: float
    rows: int
    method: str  # one of METHODS
    tfidf: float | None = None
    tfidf_rows: int | None = None  # of these rows; with many, it has scores for only some

    def in_words(self) -> str:
        name = {"macro_f1": "Macro-F1", "micro_f1": "Micro-F1", "mcc": "MCC"}.get(self.metric)
        words = (
            f"{name or self.metric.capitalize()} {self.value:.3f}, and with 90% certainty between "
            f"{self.low:.3f} and {self.high:.3f}. "
            f"That rests on {self.rows:,} {METHODS[self.method]}."
        )
        if self.method in LEFT_OUT and self.high - self.value > 1.5 * (self.value - self.low):
            words += " With so few rows a class, the figure itself errs low."
        if self.tfidf is None:
            return words
        rows = "the same rows" if self.tfidf_rows == self.rows else f"{self.tfidf_rows:,} of them"
        return f"{words} Counting words (TF-IDF) gets {self.tfidf:.3f} on {rows}."


@dataclass(frozen=True)
class ClassFigures:
    label: str
    rows: int
    precision: float | None  # these are None for a class with no rows
    recall: float | None
    f1: float | None


@dataclass(frozen=True)
class Automation:
    """How much a model can answer unchecked, if its answers are to meet a target accuracy."""

    threshold: float  # on an answer's confidence, chosen on left-out or validation rows
    coverage: float  # the share of the test rows that are answered
    accuracy: float | None  # among those
    certified: bool  # else the threshold is an estimate, or 1 where a target is set
    target: float
    rows: int  # that chose the threshold
    rows_needed: int | None  # to certify the target, if more rows could

    def in_words(self, is_applied: bool) -> str:
        target = f"{self.target * 100:g}%"
        if self.certified:
            proof = f"That such answers are {target} right is certified on {self.rows:,} other rows"
            return f"{self._on_test_rows(is_applied)} {proof}."
        if self.rows_needed and self.rows_needed < 100 * self.rows:
            remedy = f"about {self.rows_needed:,} rows to check them on"
            remedy += f", and there are {self.rows:,}"
        else:
            remedy = "a better model, or a lower target"
        lack = f"To certify that its surest answers are {target} right takes {remedy}."
        if self.threshold >= 1:
            return f"No answer is marked confident. {lack}" if is_applied else lack
        return f"{self._on_test_rows(is_applied)} {lack}"

    def _on_test_rows(self, is_applied: bool) -> str:
        if self.accuracy is None:
            return "It is sure enough of none of the test rows."
        accuracy = math.floor(self.accuracy * 1000 + 1e-6) / 10  # a miss must look like one
        verb = "marks as confident" if is_applied else "is surest of"
        words = f"It {verb} {self.coverage:.0%} of the test rows"
        words += f", and {accuracy:g}% of those are right."
        if self.accuracy < self.target:
            words += f" On these few rows, that is under {self.target * 100:g}%."
        return words


@dataclass(frozen=True)
class Trial:
    """A line in the table of candidates."""

    checkpoint: str
    recipe: str
    score: float | None  # the run's metric; None if it failed
    seconds: float  # of training
    chosen: bool
    learning_rate: float | None
    seed: int | None  # None for the average of several
    scored_on: str  # `validation`, `folds` or `left-out rows`
    error: str | None = None


@dataclass(frozen=True)
class Record:
    spec: Spec
    metric: str
    metrics: Metrics
    baseline: Metrics
    data: dict[str, Any]  # the digest, the rows by split, and the profile
    base: dict[str, Any]  # the checkpoint and revision, and a registered one's own `base`
    parents: list[str]  # of a warm retrain, the nearest first
    config: dict[str, Any]
    settings_digest: str  # of what a warm retrain must share with this version
    training: dict[str, Any]
    flow_run_id: str
    libraries: dict[str, str]
    format: int = 1
    # Versions made by earlier releases have none of these.
    yardstick: Metrics | None = None
    out_of_fold: dict[str, float] | None = None
    candidates: list[dict[str, Any]] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    automation: Automation | None = None
    unmeasured: list[str] = field(default_factory=list)  # the classes with no test row
    estimate: Estimate | None = None
    classes: list[ClassFigures] = field(default_factory=list)  # on the estimate's rows
    unmet: list[str] = field(default_factory=list)  # where evaluate.threshold's precision is missed

    @property
    def about_automation(self) -> str | None:
        is_applied = self.spec.min_confidence is not None
        if not self.automation:
            return None
        words = self.automation.in_words(is_applied)
        if self.automation.certified and not is_applied:
            setting = f"evaluate.target_accuracy={self.automation.target:g}"
            words += f" Set {setting} to have such answers marked."
        return words

    def save(self, path: Path) -> None:
        write_json(path, asdict(self) | {"spec": self.spec.as_json()})

    @classmethod
    def load(cls, path: Path) -> Self:
        values = read_json(path)
        automation = Automation(**found) if (found := values.get("automation")) else None
        estimate = Estimate(**found) if (found := values.get("estimate")) else None
        classes = [ClassFigures(**one) for one in values.get("classes", ())]
        parsed = {"automation": automation, "estimate": estimate, "classes": classes}
        return cls(**values | parsed | {"spec": Spec(**values["spec"])})


@dataclass(frozen=True)
class Changes:
    added: int
    relabelled: int
    removed: int

    @property
    def total(self) -> int:
        return self.added + self.relabelled + self.removed


def rows_of(dataset: Dataset, learned: Sequence[str] = ()) -> pa.Table:
    """With labels by name, because a class's number changes when another class is added."""
    whole, tables = replace(dataset, limit=None), []
    for split in SPLITS:
        hashes, used = whole.hashes(split), len(dataset.table(split))
        labels = [""] * len(hashes) if dataset.spec.task == "mlm" else whole.labels(split)
        names = ["\n".join(sorted(one)) if isinstance(one, list) else str(one) for one in labels]
        uses = ["train" if split in learned else split] * used + ["unused"] * (len(hashes) - used)
        ids = whole.context(split)["id"]
        tables.append(pa.table({"hash": hashes, "label": names, "use": uses, "id": ids}, SCHEMA))
    return pa.concat_tables(tables)


def sample_of(dataset: Dataset, learned: Sequence[str] = (), **more: tuple[Any, Any]) -> pa.Table:
    """Some of each split's texts and labels: those with the lowest hashes, whatever their order.

    `more` are further columns: some rows' numbers, and a vector for each. The others have null.
    """
    tables, numbers, start = [], [], 0
    for split in SPLITS:
        chosen = np.sort(dataset.hashes(split).argsort()[:SAMPLE_ROWS])
        numbers += (start + chosen).tolist()
        start += len(dataset.table(split))
        rows = dataset.table(split).take(chosen)
        rows = rows.select([name for name in (*SIDES, "label") if name in rows.column_names])
        use = "train" if split in learned else split
        tables.append(rows.append_column("use", pa.repeat(use, len(rows))))
    sample = pa.concat_tables(tables)
    for name, (known, vectors) in more.items():
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        sample = sample.append_column(name, column.take(pc.index_in(numbers, pa.array(known))))
    return sample


def matrix_in(column: pa.ChunkedArray) -> Any:
    return column.combine_chunks().flatten().to_numpy().reshape(-1, column.type.list_size)


def used_as(rows: pa.Table, *uses: str) -> pa.Table:
    return rows.filter(pc.field("use").isin(uses))


def with_ancestors(rows: pa.Table, parent: pa.Table) -> pa.Table:
    seen = used_as(parent, "train", "ancestor")
    seen = seen.filter(~pc.field("hash").isin(used_as(rows, "train")["hash"].combine_chunks()))
    uses = pa.repeat("ancestor", len(seen))
    return pa.concat_tables([rows, seen.set_column(2, "use", uses)], promote_options="default")


def labelled_hashes(rows: pa.Table) -> list[tuple[int, str]]:
    return list(zip(rows["hash"].to_pylist(), rows["label"].to_pylist(), strict=True))


def changes_between(before: pa.Table, after: pa.Table) -> Changes:
    old, new = Counter(labelled_hashes(before)), Counter(labelled_hashes(after))
    gone = Counter(text for text, _ in (old - new).elements())
    come = Counter(text for text, _ in (new - old).elements())
    relabelled = (gone & come).total()
    return Changes(come.total() - relabelled, relabelled, gone.total() - relabelled)
