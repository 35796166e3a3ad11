"""The rows that are kept with a version: all as hashes, and a sample with their texts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from finetide.data.batch.row_tables import with_cells
from finetide.data.dataset import SIDES, Dataset
from finetide.evaluation.predictions import Predictions
from finetide.evaluation.scores import Array
from finetide.spec import SPLITS

SCHEMA = pa.schema(
    {
        "hash": pa.uint64(),
        # By name, as a class's number changes when another is added. Several take a line each.
        "label": pa.string(),
        # A split's name ("train" for all that were learned from), "unused" beyond data.limit, or
        # "ancestor" for a parent's training rows.
        "use": pa.string(),
        "id": pa.uint64(),  # a hash of data.id
    }
)
BY_MACHINE = "by_machine"  # one more column, if some rows have only a machine's label
LEFT_OUT = "left_out_scores"  # and one with some of those rows' scores, each from a fit without it
SAMPLE_ROWS = 5000  # of each split


@dataclass(frozen=True)
class RowChanges:
    """How many rows differ between two tables of them."""

    added: int
    relabelled: int
    removed: int

    @property
    def total(self) -> int:
        return self.added + self.relabelled + self.removed


def rows_of(dataset: Dataset, learned: Sequence[str] = ()) -> pa.Table:
    """All rows in the form of SCHEMA, for a model that learned from these splits."""
    whole = replace(dataset, limit=None)
    tables = []
    for split in SPLITS:
        hashes = whole.hashes(split)
        if dataset.spec.task == "mlm":
            labels = [""] * len(hashes)
        else:
            labels = [_as_cell(label) for label in whole.labels(split)]

        used = len(dataset.table(split))
        uses = [_use(split, learned)] * used + ["unused"] * (len(hashes) - used)
        ids = whole.context(split)["id"]
        tables.append(pa.table({"hash": hashes, "label": labels, "use": uses, "id": ids}, SCHEMA))
    return _with_machine_marks(pa.concat_tables(tables), whole.by_machine(*SPLITS))


def sample_of(
    dataset: Dataset, learned: Sequence[str] = (), **vector_columns: tuple[Any, Any]
) -> pa.Table:
    """Some of each split's rows: people's first, and of those the ones with the lowest hashes.

    Each of `vector_columns` is some rows' numbers and a vector for each. Other rows get null.
    """
    tables = []
    numbers = []  # among the train, validation and test rows
    start = 0
    for split in SPLITS:
        table = dataset.table(split)
        order = np.lexsort([dataset.hashes(split), dataset.by_machine(split)])
        chosen = np.sort(order[:SAMPLE_ROWS])
        columns = [name for name in (*SIDES, "label") if name in table.column_names]
        rows = with_cells(table.select(columns), dataset.cells(split)).take(chosen)
        tables.append(rows.append_column("use", pa.repeat(_use(split, learned), len(rows))))
        numbers += (start + chosen).tolist()
        start += len(table)

    sample = _with_machine_marks(pa.concat_tables(tables), dataset.by_machine(*SPLITS)[numbers])
    for name, (vector_rows, vectors) in vector_columns.items():
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        places = pc.index_in(numbers, pa.array(vector_rows))
        sample = sample.append_column(name, column.take(places))
    return sample


def as_matrix(column: pa.ChunkedArray) -> Array:
    """A sample's column of vectors as [rows, values]."""
    values = column.combine_chunks().flatten().to_numpy()
    return np.asarray(values.reshape(-1, column.type.list_size))


def used_as(rows: pa.Table, *uses: str) -> pa.Table:
    return rows.filter(pc.field("use").isin(uses))


def are_by_machine(rows: pa.Table) -> Array:
    """Whether each row's label is only a machine's."""
    if BY_MACHINE not in rows.column_names:
        return np.zeros(len(rows), bool)
    return np.asarray(rows[BY_MACHINE].fill_null(False), bool)


def with_left_out_scores(rows: pa.Table, predictions: Predictions) -> pa.Table:
    """Keep the scores of the rows that a machine's label taught, as people may yet label them."""
    used = np.flatnonzero(pc.not_equal(rows["use"], "unused"))  # the predictions number only those
    places = used[predictions.rows]
    is_taught = are_by_machine(rows) & np.asarray(pc.equal(rows["use"], "train"))
    is_kept = is_taught[places]
    if not is_kept.any():
        return rows

    scores = pa.array(list(predictions.scores[is_kept]), pa.list_(pa.float32()))
    by_row = pc.index_in(np.arange(len(rows)), pa.array(places[is_kept]))
    return rows.append_column(LEFT_OUT, scores.take(by_row))


def left_out_scores(rows: pa.Table) -> dict[int, list[float]]:
    """Those scores by hash. A text that has several rows has no one score."""
    if LEFT_OUT not in rows.column_names:
        return {}
    counts = Counter(rows["hash"].to_pylist())
    scored = used_as(rows, "train").filter(pc.field(LEFT_OUT).is_valid())
    pairs = zip(scored["hash"].to_pylist(), scored[LEFT_OUT].to_pylist(), strict=True)
    return {key: scores for key, scores in pairs if counts[key] == 1}


def with_ancestors(rows: pa.Table, parent: pa.Table) -> pa.Table:
    """A version's rows, and those that only the model that it started from has learned from."""
    own = used_as(rows, "train")["hash"].combine_chunks()
    inherited = used_as(parent, "train", "ancestor").filter(~pc.field("hash").isin(own))
    uses = pa.repeat("ancestor", len(inherited))
    inherited = inherited.set_column(SCHEMA.get_field_index("use"), "use", uses)
    return pa.concat_tables([rows, inherited], promote_options="default")


def labelled_hashes(rows: pa.Table) -> list[tuple[int, str]]:
    return list(zip(rows["hash"].to_pylist(), rows["label"].to_pylist(), strict=True))


def changes_between(before: pa.Table, after: pa.Table) -> RowChanges:
    """Count the differences. A text that went and came with another label is relabelled.

    So is one whose machine's label a person has confirmed, as it can now measure.
    """
    old = Counter(zip(labelled_hashes(before), are_by_machine(before).tolist(), strict=True))
    new = Counter(zip(labelled_hashes(after), are_by_machine(after).tolist(), strict=True))
    went = Counter(text for (text, _), _ in (old - new).elements())
    came = Counter(text for (text, _), _ in (new - old).elements())
    relabelled = (went & came).total()
    return RowChanges(came.total() - relabelled, relabelled, went.total() - relabelled)


def _with_machine_marks(rows: pa.Table, by_machine: Array) -> pa.Table:
    return rows.append_column(BY_MACHINE, pa.array(by_machine)) if by_machine.any() else rows


def _use(split: str, learned: Sequence[str]) -> str:
    return "train" if split in learned else split


def _as_cell(label: object) -> str:
    return "\n".join(sorted(label)) if isinstance(label, list) else str(label)
