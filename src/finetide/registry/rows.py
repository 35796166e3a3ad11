"""The rows that are kept with a version: all as hashes, and a sample with their texts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from finetide.data.dataset import SIDES, Dataset
from finetide.spec import SPLITS

# `use` is a split's name ("train" for all that were learned from), "unused"
# beyond data.limit, or "ancestor" for a parent's training rows.
# `id` is a hash of data.id. Releases up to 0.3.0 kept none.
SCHEMA = pa.schema(
    {"hash": pa.uint64(), "label": pa.string(), "use": pa.string(), "id": pa.uint64()}
)
SAMPLE_ROWS = 5000  # of each split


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
