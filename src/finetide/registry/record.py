"""What is kept with a version: its record, and the rows that it was made from, as hashes."""

from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from finetide.data.dataset import Dataset
from finetide.files import read_json, write_json
from finetide.spec import SPLITS, Spec

Metrics = dict[str, dict[str, float]]  # by split, then by name
# `use` is a split's name, "unused" beyond data.limit, or "ancestor" for a parent's training rows.
SCHEMA = pa.schema({"hash": pa.uint64(), "label": pa.string(), "use": pa.string()})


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

    def save(self, path: Path) -> None:
        write_json(path, asdict(self) | {"spec": self.spec.as_json()})

    @classmethod
    def load(cls, path: Path) -> Self:
        values = read_json(path)
        return cls(**values | {"spec": Spec(**values["spec"])})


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
