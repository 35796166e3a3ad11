"""What is kept with a version: its record, its rows as hashes, and a sample of their texts."""

import math
from collections import Counter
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
# `use` is a split's name, "unused" beyond data.limit, or "ancestor" for a parent's training rows.
SCHEMA = pa.schema({"hash": pa.uint64(), "label": pa.string(), "use": pa.string()})
SAMPLE_ROWS = 5000  # of each split


@dataclass(frozen=True)
class Automation:
    """How much a model can answer unchecked, if its answers are to meet a target accuracy."""

    threshold: float  # on an answer's confidence, chosen on the validation rows
    coverage: float  # the share of the test rows that are answered
    accuracy: float | None  # among those
    certified: bool  # else the threshold is a plain estimate
    target: float
    rows: int  # of validation
    rows_needed: int | None  # to certify the target, if more rows could

    def in_words(self, is_applied: bool) -> str:
        target = f"{self.target * 100:g}%"
        if self.threshold >= 1:
            return f"Even its surest answers are not {target} right, so all rows go to a person."
        result = "It answers none of the test rows, so all go to a person."
        if self.accuracy is not None:
            accuracy = math.floor(self.accuracy * 1000 + 1e-6) / 10  # a miss must look like one
            result = f"Answers {self.coverage:.0%} of rows at {accuracy:g}% accuracy"
            result += "; the rest go to a person." if self.coverage < 1 else "."
            if self.accuracy < self.target:
                result += f" On these test rows, that misses the target of {target}."
        if self.certified:
            proof = f"A target of {target} is certified on {self.rows:,} validation rows."
        elif self.rows_needed:
            proof = (
                f"The threshold is only an estimate: certifying a target of {target} takes about "
                f"{self.rows_needed:,} validation rows, and there are {self.rows:,}."
            )
        else:
            proof = f"The threshold is only an estimate: certifying {target} takes a better model."
        how = f" Set evaluate.target_accuracy={self.target:g} to have such answers marked."
        return f"{result} {proof}{'' if is_applied else how}"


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
    scored_on: str  # `validation` or `folds`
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

    @property
    def about_automation(self) -> str | None:
        is_applied = self.spec.min_confidence is not None
        return self.automation.in_words(is_applied) if self.automation else None

    def save(self, path: Path) -> None:
        write_json(path, asdict(self) | {"spec": self.spec.as_json()})

    @classmethod
    def load(cls, path: Path) -> Self:
        values = read_json(path)
        automation = Automation(**found) if (found := values.get("automation")) else None
        return cls(**values | {"spec": Spec(**values["spec"]), "automation": automation})


@dataclass(frozen=True)
class Changes:
    added: int
    relabelled: int
    removed: int

    @property
    def total(self) -> int:
        return self.added + self.relabelled + self.removed


def rows_of(dataset: Dataset) -> pa.Table:
    """With labels by name, because a class's number changes when another class is added."""
    whole, tables = replace(dataset, limit=None), []
    for split in SPLITS:
        hashes, used = whole.hashes(split), len(dataset.table(split))
        labels = [""] * len(hashes) if dataset.spec.task == "mlm" else whole.labels(split)
        names = ["\n".join(sorted(one)) if isinstance(one, list) else str(one) for one in labels]
        uses = [split] * used + ["unused"] * (len(hashes) - used)
        tables.append(pa.table({"hash": hashes, "label": names, "use": uses}, SCHEMA))
    return pa.concat_tables(tables)


def sample_of(dataset: Dataset) -> pa.Table:
    """Some of each split's texts and labels: those with the lowest hashes, whatever their order."""
    tables = []
    for split in SPLITS:
        rows = dataset.table(split).take(np.sort(dataset.hashes(split).argsort()[:SAMPLE_ROWS]))
        rows = rows.select([name for name in (*SIDES, "label") if name in rows.column_names])
        tables.append(rows.append_column("use", pa.repeat(split, len(rows))))
    return pa.concat_tables(tables)


def used_as(rows: pa.Table, *uses: str) -> pa.Table:
    return rows.filter(pc.field("use").isin(uses))


def with_ancestors(rows: pa.Table, parent: pa.Table) -> pa.Table:
    seen = used_as(parent, "train", "ancestor")
    seen = seen.filter(~pc.field("hash").isin(used_as(rows, "train")["hash"].combine_chunks()))
    uses = pa.repeat("ancestor", len(seen))
    return pa.concat_tables([rows, seen.set_column(2, "use", uses)])


def labelled_hashes(rows: pa.Table) -> list[tuple[int, str]]:
    return list(zip(rows["hash"].to_pylist(), rows["label"].to_pylist(), strict=True))


def changes_between(before: pa.Table, after: pa.Table) -> Changes:
    old, new = Counter(labelled_hashes(before)), Counter(labelled_hashes(after))
    gone = Counter(text for text, _ in (old - new).elements())
    come = Counter(text for text, _ in (new - old).elements())
    relabelled = (gone & come).total()
    return Changes(come.total() - relabelled, relabelled, gone.total() - relabelled)
