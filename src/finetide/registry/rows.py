"""The rows that a version was made from, as hashes: what it has seen, and what changed since."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from finetide.arrow import read_table
from finetide.spec import SPLITS, Spec

# `use` is a split's name, "unused" beyond data.limit, or "ancestor" for a parent's training rows.
SCHEMA = pa.schema({"hash": pa.uint64(), "label": pa.string(), "use": pa.string()})


@dataclass(frozen=True)
class Changes:
    added: int
    relabelled: int
    removed: int

    @property
    def total(self) -> int:
        return self.added + self.relabelled + self.removed


def rows_of(validated: Path, limit: int | None) -> pa.Table:
    spec, tables = Spec.load(validated), []
    for split in SPLITS:
        hashes = read_table(validated / "rows" / f"{split}.arrow")["hash"]
        labels = _label_names(read_table(validated / f"{split}.arrow"), spec)
        used = min(limit or len(hashes), len(hashes)) if split == "train" else len(hashes)
        uses = [split] * used + ["unused"] * (len(hashes) - used)
        tables.append(pa.table({"hash": hashes, "label": labels, "use": uses}, SCHEMA))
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


def changes(before: pa.Table, after: pa.Table) -> Changes:
    old, new = Counter(labelled_hashes(before)), Counter(labelled_hashes(after))
    gone = Counter(text for text, _ in (old - new).elements())
    come = Counter(text for text, _ in (new - old).elements())
    relabelled = (gone & come).total()
    return Changes(come.total() - relabelled, relabelled, gone.total() - relabelled)


def _label_names(rows: pa.Table, spec: Spec) -> list[str]:
    """By name, because a class's number changes when another class is added."""
    if spec.task == "mlm":
        return [""] * len(rows)
    labels = rows["label"].to_pylist()
    if spec.task == "multilabel":
        return ["\n".join(sorted(spec.labels[index] for index in label)) for label in labels]
    return [spec.labels[label] if spec.labels else repr(label) for label in labels]
