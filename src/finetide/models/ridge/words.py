"""TF-IDF over the tokens that several texts share.

A model holds these tokens, and models are given away. So it has no pairs of neighbours, which
could be chained into a row's text, and no token that only a row or two have, such as a name's.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from finetide.evaluation.scores import Array
from finetide.models.ridge.tokens import Tokens

LEAST_BLOCKS = 3  # a row's repeats, near-duplicates and group count as one
NO_BLOCK = -1  # that of a class's name or description, which is nobody's text


@dataclass(frozen=True)
class Words:
    ids: Array  # sorted
    idf: Array
    unknown_idf: float
    holders: sparse.csr_array  # [block, token]: whether the block has it
    spare: Array  # how many of its blocks each token could lose, and still be kept

    @classmethod
    def fit(cls, tokens: Tokens, blocks: Array, block_count: int, most: int) -> Self:
        """`blocks` has a number below `block_count` for each text, or NO_BLOCK."""
        distinct = [np.unique(ids) for ids in tokens]
        owners = np.repeat(blocks, [len(ids) for ids in distinct])
        ids, columns, rows = np.unique(
            np.concatenate(distinct), return_inverse=True, return_counts=True
        )
        is_owned = owners != NO_BLOCK
        holders = _marks(owners[is_owned], columns[is_owned], (block_count, len(ids)))
        spare = holders.sum(0) - LEAST_BLOCKS
        spare[columns[~is_owned]] = np.inf
        spare[ids == tokens[0][-1]] = np.inf  # the closing token, so that there always is one

        shared = np.flatnonzero(spare >= 0)
        kept = np.sort(shared[np.argsort(-rows[shared], kind="stable")[:most]])
        # What a new text shares with one row is in two texts, as it would be between two rows.
        idf = np.log((len(tokens) + 2) / np.append(rows[kept], 2).clip(2)) + 1
        return cls(ids[kept], idf[:-1], float(idf[-1]), holders[:, kept], spare[kept])

    def of(self, tokens: Tokens) -> sparse.csr_array:
        """Unknown tokens count in a row's length, so a new row is like one that was left out."""
        columns, values = [], []
        for row in tokens:
            ids, counts = np.unique(row, return_counts=True)
            places = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
            is_known = self.ids[places] == ids
            weights = (1 + np.log(counts)) * self.idf[places] * is_known
            length = np.sqrt(weights @ weights + counts[~is_known].sum() * self.unknown_idf**2)
            columns.append(places[is_known])
            values.append(weights[is_known] / length)
        starts = np.cumsum([0, *map(len, columns)])
        parts = np.concatenate(values), np.concatenate(columns), starts
        return sparse.csr_array(parts, shape=(len(tokens), len(self.ids)))

    def of_left_out(self, tokens: Tokens, blocks: Array, folds: Array) -> sparse.csr_array:
        """Without the tokens that are kept only thanks to the blocks in a row's own fold.

        A new text would get no help from those, so they would flatter a left-out score.
        """
        folds = np.unique(folds, return_inverse=True)[1]
        lost = _marks(folds, blocks, (folds.max() + 1, self.holders.shape[0])) @ self.holders
        lost.data = (lost.data > self.spare[lost.indices]).astype(float)
        lost.eliminate_zeros()
        words = self.of(tokens)
        return words - words.multiply(lost[folds])


def _marks(rows: Array, columns: Array, shape: tuple[int, int]) -> sparse.csr_array:
    """Ones at these places, however often each is given."""
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape).sign()
