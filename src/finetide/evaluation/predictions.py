"""Predictions: a model's scores for labelled rows that it had not seen, however it got them.

A row is unseen only if its block is too. A block is the rows that would give one another's labels
away: a text's repeats, its near-duplicates, and its group.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from finetide.data.dataset import Dataset, Texts
from finetide.evaluation.likeness import near_duplicates
from finetide.evaluation.scores import Array
from finetide.spec import SPLITS

PREDICTIONS_FILE = "predictions.npz"
# A form that this many texts have is no accident of the sample: new texts will have it too.
COMMON_SHARE = 0.05
COMMON_ROWS = 20
ENOUGH_ROWS = 10  # to measure anything by


@dataclass(frozen=True)
class Predictions:
    rows: Array  # their numbers among the train, validation and test rows, in that order
    scores: Array
    features: Array | None = None
    distances: Array | None = None  # from the training rows
    measures: Array | None = None  # whether each row may measure the model. By default all may
    method: str = "held-out"  # one of the record's METHODS

    def on(self, places: Array) -> Self:
        by_row = {name: values[places] for name, values in self._by_row().items()}
        return replace(self, **by_row)  # type: ignore[arg-type]

    def among(self, rows: Array) -> Self:
        return self.on(np.isin(self.rows, rows))

    def honest(self) -> Self:
        """Those that may measure the model."""
        return self if self.measures is None else self.on(self.measures)

    def with_rows(self, rows: Array, scores: Array) -> "Predictions":
        """Just the scores, with these in place of any that it has for the same rows."""
        own = self.on(~np.isin(self.rows, rows))
        all_rows = np.concatenate([own.rows, rows])
        return Predictions(all_rows, np.concatenate([own.scores, scores]), method=self.method)

    def save(self, folder: Path) -> None:
        arrays = self._by_row() | {"method": np.array(self.method)}
        np.savez(folder / PREDICTIONS_FILE, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / PREDICTIONS_FILE) as file:
            return cls(**{**file, "method": str(file["method"])})

    def _by_row(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


def numbers_of(dataset: Dataset, *splits: str) -> Array:
    """The numbers that these splits' rows have among all rows."""
    names = np.repeat(SPLITS, [len(dataset.table(split)) for split in SPLITS])
    return np.flatnonzero(np.isin(names, splits))


def blocks_of(texts: Texts, hashes: Array, groups: pa.ChunkedArray) -> Array:
    """A number for each row, which the rows of a block share. A row's group may be null."""
    rows = np.arange(len(hashes))
    near = near_duplicates(texts)
    forms = _components(near, len(rows))
    sizes = np.bincount(forms)[forms[near[0]]]
    is_rare_form = sizes <= max(len(rows) * COMMON_SHARE, COMMON_ROWS)

    grouped = rows[groups.is_valid().to_numpy()]
    links = [
        near[:, is_rare_form],
        _links_to_first(rows, hashes),
        _links_to_first(grouped, groups.drop_null().to_numpy()),
    ]
    return _components(np.concatenate(links, axis=1), len(rows))


def _links_to_first(rows: Array, keys: Array) -> Array:
    """Each row beside the first row that has its key, as [2, rows]."""
    _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    return np.stack([rows, rows[firsts][kinds]])


def _components(links: Array, rows: int) -> Array:
    from scipy.sparse.csgraph import connected_components

    graph = sparse.coo_array((np.ones(links.shape[1]), tuple(links)), shape=(rows, rows))
    return np.asarray(connected_components(graph, directed=False)[1])


def measuring(
    predictions: Predictions, dataset: Dataset, blocks: Array, learned: Sequence[str]
) -> Predictions:
    """The rows that tell how a model does on new texts, as far as enough of those are left.

    These do not: a text's copies; test rows that share a block with a row of the `learned` splits;
    rows that a model picked, which are harder than the traffic; and rows that took its suggestion.
    """
    context = dataset.context(*SPLITS)
    is_steered = context["picked"].to_numpy() | context["followed"].to_numpy()
    learned_rows = numbers_of(dataset, *learned)
    is_hinted = np.isin(blocks, blocks[learned_rows])
    is_hinted[learned_rows] = False

    for is_unfit in (is_steered, is_hinted):
        is_fit = ~is_unfit[predictions.rows]
        if is_fit.sum() >= ENOUGH_ROWS:
            predictions = predictions.on(is_fit)

    has_groups = context["group"].null_count < len(context)  # whose rows all count
    return first_of_each(predictions, dataset.hashes(*SPLITS) if has_groups else blocks)


def first_of_each(predictions: Predictions, kinds: Array) -> Predictions:
    """One row of each kind. `kinds` has a number for every row of the data set."""
    firsts = np.unique(kinds[predictions.rows], return_index=True)[1]
    return predictions.on(np.sort(firsts))
