"""TF-IDF over the tokens that several texts share.

A token that a text has n times weighs (1 + ln n) · idf, and each text's weights are scaled to
length 1, as in scikit-learn's `TfidfVectorizer(sublinear_tf=True)`.

A model holds these tokens, and models are given away. So it has no pairs of neighbours, which
could be chained into a row's text, and no token that only a row or two have, such as a name's.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from finetide.evaluation.scores import Array
from finetide.models.encoders.tokens import Tokens

LEAST_BLOCKS = 3  # a row's repeats, near-duplicates and group count as one
NO_BLOCK = -1  # that of a class's name or description, which is nobody's text


@dataclass(frozen=True)
class Words:
    ids: Array  # of the tokens that are kept, sorted
    idf: Array
    unknown_idf: float  # of any other token
    holders: sparse.csr_array  # [block, token]: whether the block has the token
    spare_blocks: Array  # how many of its blocks each token could lose, and still be kept

    @classmethod
    def fit(cls, tokens: Tokens, blocks: Array, block_count: int, most: int) -> Self:
        """Keep at most so many tokens. `blocks` has each text's block, or NO_BLOCK."""
        distinct = [np.unique(ids) for ids in tokens]
        owners = np.repeat(blocks, [len(ids) for ids in distinct])
        ids, columns, frequencies = np.unique(
            np.concatenate(distinct), return_inverse=True, return_counts=True
        )
        is_owned = owners != NO_BLOCK
        holders = _indicator(owners[is_owned], columns[is_owned], (block_count, len(ids)))

        spare_blocks = holders.sum(0) - LEAST_BLOCKS
        spare_blocks[columns[~is_owned]] = np.inf
        closing_token = tokens[0][-1]
        spare_blocks[ids == closing_token] = np.inf  # so that there always is a token

        shared = np.flatnonzero(spare_blocks >= 0)
        commonest = shared[np.argsort(-frequencies[shared], kind="stable")[:most]]
        kept = np.sort(commonest)
        idf = _idf(frequencies[kept], len(tokens))
        unknown_idf = float(_idf(np.zeros(()), len(tokens)))
        return cls(ids[kept], idf, unknown_idf, holders[:, kept], spare_blocks[kept])

    def transform(self, tokens: Tokens) -> sparse.csr_array:
        """Unknown tokens count in a row's length, so a new row is like one that was left out."""
        rows = np.repeat(np.arange(len(tokens)), [len(ids) for ids in tokens])
        ids = np.concatenate(tokens)
        places = np.searchsorted(self.ids, ids).clip(max=len(self.ids) - 1)
        is_known = self.ids[places] == ids

        ones = (np.ones(is_known.sum()), (rows[is_known], places[is_known]))
        words = sparse.csr_array(ones, shape=(len(tokens), len(self.ids)))  # which sums repeats
        words.data = (1 + np.log(words.data)) * self.idf[words.indices]

        unknown = np.bincount(rows[~is_known], minlength=len(tokens)) * self.unknown_idf**2
        lengths = np.sqrt(words.power(2).sum(1) + unknown)
        words.data /= np.repeat(lengths, np.diff(words.indptr))
        return words

    def transform_left_out(self, tokens: Tokens, blocks: Array, folds: Array) -> sparse.csr_array:
        """Transform, but drop the tokens that are kept only thanks to a row's own fold.

        A new text would get no help from those, so they would flatter a left-out score.
        """
        folds = np.unique(folds, return_inverse=True)[1]
        blocks_by_fold = _indicator(folds, blocks, (folds.max() + 1, self.holders.shape[0]))
        lost = blocks_by_fold @ self.holders  # [fold, token]: the holders that go with the fold
        lost.data = (lost.data > self.spare_blocks[lost.indices]).astype(float)
        lost.eliminate_zeros()
        words = self.transform(tokens)
        return words - words.multiply(lost[folds])


def _idf(frequencies: Array, texts: int) -> Array:
    """What a new text shares with one row is in two texts, as it would be between two rows."""
    return np.asarray(np.log((texts + 2) / frequencies.clip(2)) + 1)


def _indicator(rows: Array, columns: Array, shape: tuple[int, int]) -> sparse.csr_array:
    """Ones at these places, however often each is given."""
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape).sign()
