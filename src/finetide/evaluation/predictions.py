"""Predictions: a model's scores for labelled rows that it had not seen, however it got them.

A row is unseen only if its block is too. A block is the rows that would give one another's labels
away: a text's repeats, its near-duplicates, and its group.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from finetide.data.beside import Columns
from finetide.data.dataset import Dataset
from finetide.data.texts import Texts
from finetide.evaluation.likeness import near_duplicates
from finetide.evaluation.scores import Array
from finetide.spec import SPLITS

PREDICTIONS_FILE = "predictions.npz"
# So many near-duplicates of one another share a template that new texts will have too. They are
# therefore not made one block.
COMMON_SHARE = 0.05
COMMON_ROWS = 20
ENOUGH_ROWS = 10  # to measure anything by


@dataclass(frozen=True)
class Predictions:
    """Some rows' scores, and whatever else is known of each."""

    rows: Array  # their numbers among the train, validation and test rows, in that order
    scores: Array
    features: Array | None = None
    distances: Array | None = None  # from the training rows
    measures: Array | None = None  # whether each row may measure the model. By default all may
    method: str = "held-out"  # one of the record's METHODS

    def on(self, places: Array) -> Self:
        """Those at these indexes, or under this mask, of its own arrays."""
        by_row = {name: values[places] for name, values in self._by_row().items()}
        return replace(self, **by_row)  # type: ignore[arg-type]

    def among(self, rows: Array) -> Self:
        """Those whose row numbers are among these."""
        return self.on(np.isin(self.rows, rows))

    def honest(self) -> Self:
        """Those that may measure the model."""
        return self if self.measures is None else self.on(self.measures)

    def with_rows(
        self, rows: Array, scores: Array, distances: Array | None = None
    ) -> "Predictions":
        """These added, in place of any for the same rows. The features are not kept."""
        own = self.on(~np.isin(self.rows, rows))
        if distances is not None:
            assert own.distances is not None
            distances = np.concatenate([own.distances, distances])
        return Predictions(
            np.concatenate([own.rows, rows]),
            np.concatenate([own.scores, scores]),
            distances=distances,
            method=self.method,
        )

    def save(self, folder: Path) -> None:
        arrays: dict[str, Any] = self._by_row() | {"method": np.array(self.method)}
        np.savez(folder / PREDICTIONS_FILE, **arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / PREDICTIONS_FILE) as file:
            return cls(**{**file, "method": str(file["method"])})

    def _by_row(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


def row_numbers_of(dataset: Dataset, *splits: str) -> Array:
    """The numbers that these splits' rows have among all rows."""
    names = np.repeat(SPLITS, [len(dataset.table(split)) for split in SPLITS])
    return np.flatnonzero(np.isin(names, splits))


def blocks_of(texts: Texts, hashes: Array, groups: pa.ChunkedArray) -> Array:
    """A number for each row, which the rows of a block share. A row's group may be null."""
    rows = np.arange(len(hashes))
    near = near_duplicates(texts)
    clusters = _components(near, len(rows))
    cluster_size_by_link = np.bincount(clusters)[clusters[near[0]]]
    is_in_small_cluster = cluster_size_by_link <= max(len(rows) * COMMON_SHARE, COMMON_ROWS)

    grouped = rows[groups.is_valid().to_numpy()]
    links = [
        near[:, is_in_small_cluster],
        _links_to_first(rows, hashes),
        _links_to_first(grouped, groups.drop_null().to_numpy()),
    ]
    return _components(np.concatenate(links, axis=1), len(rows))


def _links_to_first(rows: Array, keys: Array) -> Array:
    """Each row beside the first row that has its key, as [2, rows]."""
    _, firsts, key_numbers = np.unique(keys, return_index=True, return_inverse=True)
    return np.stack([rows, rows[firsts][key_numbers]])


def _components(links: Array, rows: int) -> Array:
    """A number for each row, which all rows that are linked to one another share."""
    from scipy.sparse.csgraph import connected_components

    graph = sparse.coo_array((np.ones(links.shape[1]), tuple(links)), shape=(rows, rows))
    return np.asarray(connected_components(graph, directed=False)[1])


def measures_agreement(dataset: Dataset) -> bool:
    """Whether a machine's labels judge the model, for want of people's."""
    return bool(dataset.by_machine("validation", "test").any())


def may_measure(dataset: Dataset) -> Array:
    """A mask of the rows whose labels are taken for the truth: people's, if there are any."""
    return np.asarray(dataset.by_machine(*SPLITS) == measures_agreement(dataset))


def are_steered(dataset: Dataset) -> Array:
    """A mask of the rows that a model picked, or that took its suggestion."""
    context = dataset.context(*SPLITS)
    return np.asarray(context["picked"].to_numpy() | context["followed"].to_numpy())


def rivals_training_rows(dataset: Dataset) -> Array:
    """The rows that TF-IDF and the trivial answer learn from: people's, unless they are too few."""
    rows = row_numbers_of(dataset, "train")
    trusted = rows[may_measure(dataset)[rows]]
    return trusted if len(trusted) >= ENOUGH_ROWS else rows


def representative_predictions(
    predictions: Predictions, dataset: Dataset, blocks: Array, learned: Sequence[str]
) -> Predictions:
    """The predictions that tell how a model does on new texts.

    They are among the rows that `may_measure`. Two more kinds of row are dropped, each unless fewer
    than ENOUGH_ROWS would remain. One is the rows that a model steered. The other is held-out rows
    that share a block with a row of the `learned` splits. Of the rest, each block counts once.
    """
    predictions = predictions.on(may_measure(dataset)[predictions.rows])

    learned_rows = row_numbers_of(dataset, *learned)
    is_leaked = np.isin(blocks, blocks[learned_rows])
    is_leaked[learned_rows] = False

    for is_dropped in (are_steered(dataset), is_leaked):
        is_kept = ~is_dropped[predictions.rows]
        if is_kept.sum() >= ENOUGH_ROWS:
            predictions = predictions.on(is_kept)
    return distinct_predictions(predictions, dataset, blocks)


def distinct_predictions(predictions: Predictions, dataset: Dataset, blocks: Array) -> Predictions:
    """One of each block's rows, or one for each set of columns that they have."""
    # A group is one block, but its rows are different texts. So only exact repeats go there.
    groups = dataset.context(*SPLITS)["group"]
    keys = dataset.hashes(*SPLITS) if groups.null_count < len(groups) else blocks
    return first_per_key(predictions, with_columns(keys, dataset.columns(*SPLITS)))


def with_columns(keys: Array, columns: Columns | None) -> Array:
    """Keys that also tell apart the rows whose columns differ."""
    if columns is None:
        return keys
    # Numbered first, because a hash does not fit a float, and NaN equals nothing.
    numbered = [np.unique(values, return_inverse=True)[1] for values in (keys, *columns.T)]
    return np.unique(np.column_stack(numbered), axis=0, return_inverse=True)[1].ravel()


def first_per_key(predictions: Predictions, keys: Array) -> Predictions:
    """The first prediction for each key. `keys` has one for every row of the data set."""
    _, firsts = np.unique(keys[predictions.rows], return_index=True)
    return predictions.on(np.sort(firsts))
