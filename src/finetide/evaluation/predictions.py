"""Left-out scores: labelled rows, each scored by a model that saw neither it nor its block.

A block is the rows that would give one another's labels away: a text's repeats, its
near-duplicates, and its group.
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

LEFT_OUT_FILE = "left-out.npz"
COMMON_SHARE, COMMON_ROWS = 0.05, 20
ENOUGH_ROWS = 10


@dataclass(frozen=True)
class Predictions:
    rows: Array  # their numbers among the train, validation and test rows, in that order
    scores: Array

    def on(self, wanted: Array) -> Self:
        return replace(self, rows=self.rows[wanted], scores=self.scores[wanted])

    def among(self, rows: Array) -> Self:
        return self.on(np.isin(self.rows, rows))

    def with_rows(self, rows: Array, scores: Array) -> Self:
        """With these later ones too, unless it has them."""
        own = self.on(~np.isin(self.rows, rows))
        return replace(
            self, rows=np.r_[own.rows, rows], scores=np.concatenate([own.scores, scores])
        )

    def save(self, folder: Path) -> None:
        np.savez(folder / LEFT_OUT_FILE, rows=self.rows, scores=self.scores)

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / LEFT_OUT_FILE) as arrays:
            return cls(**arrays)


def numbers_of(dataset: Dataset, *splits: str) -> Array:
    names = np.repeat(SPLITS, [len(dataset.table(split)) for split in SPLITS])
    return np.flatnonzero(np.isin(names, splits))


def blocks_of(texts: Texts, hashes: Array, groups: pa.ChunkedArray) -> Array:
    """A number for each row, which the rows of a block share. A row's group may be null."""
    rows, near = np.arange(len(hashes)), near_duplicates(texts)
    # A form that this many texts have is no accident of the sample: new texts will have it too.
    alike = _components(near, len(rows))
    links = [
        near[:, np.bincount(alike)[alike[near[0]]] <= max(len(rows) * COMMON_SHARE, COMMON_ROWS)]
    ]
    grouped = rows[groups.is_valid().to_numpy()], groups.drop_null().to_numpy()
    for members, keys in ((rows, hashes), grouped):
        _, first, kinds = np.unique(keys, return_index=True, return_inverse=True)
        links.append(np.stack([members, members[first][kinds]]))
    return _components(np.concatenate(links, axis=1), len(rows))


def _components(pairs: Array, rows: int) -> Array:
    from scipy.sparse.csgraph import connected_components

    graph = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(rows, rows))
    return np.asarray(connected_components(graph, directed=False)[1])


def measuring(
    table: Predictions, dataset: Dataset, blocks: Array, learned: Sequence[str]
) -> Predictions:
    """The rows that tell how a model does on new texts, as far as enough of those are left.

    Not a text's copies; not test rows that share a block with one of the `learned` splits; not the
    rows that a model picked, which are harder than the traffic; nor those
    that took a model's suggestion.
    """
    context = dataset.context(*SPLITS)
    is_steered = context["picked"].to_numpy() | context["followed"].to_numpy()
    is_hinted = np.isin(blocks, blocks[known := numbers_of(dataset, *learned)])
    is_hinted[known] = False
    for is_unfit in (is_steered, is_hinted):
        if (~is_unfit[table.rows]).sum() >= ENOUGH_ROWS:
            table = table.on(~is_unfit[table.rows])
    has_groups = context["group"].null_count < len(context)  # whose rows all count
    kinds = dataset.hashes(*SPLITS) if has_groups else blocks
    firsts = np.unique(kinds[table.rows], return_index=True)[1]
    return table.on(np.sort(firsts))
