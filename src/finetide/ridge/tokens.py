"""A text as token ids, and those as TF-IDF over single tokens and pairs of neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy import sparse
from tokenizers import Tokenizer

from finetide.encoder.loading import load_tokenizer
from finetide.encoder.sessions import TOKENIZER_FILE
from finetide.evaluation.scores import Array

Tokens = Sequence[Array]
MAX_TOKENS = 100_000  # of one text, which is some 150 pages
PAIR = 2**24  # above any id, so that one number holds two of them


def whole_text_tokenizer(checkpoint: Path) -> Tokenizer:
    if (checkpoint / TOKENIZER_FILE).exists():
        tokenizer = Tokenizer.from_file(str(checkpoint / TOKENIZER_FILE))
    else:
        tokenizer = load_tokenizer(checkpoint).backend_tokenizer
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    return tokenizer


def cut(ids: Array, length: int) -> Array:
    """As a tokenizer cuts: the closing token stays."""
    return ids if len(ids) <= length else np.append(ids[: length - 1], ids[-1])


@dataclass(frozen=True)
class Words:
    grams: Array  # sorted, so the single tokens come first
    idf: Array
    unknown_idf: float

    @classmethod
    def fit(cls, tokens: Tokens, most: int | None = None) -> Self:
        found = np.concatenate([np.unique(_grams_in(ids)) for ids in tokens])
        grams, rows = np.unique(found, return_counts=True)
        kept = np.sort(np.argsort(-rows, kind="stable")[:most])
        # What a new text shares with one row is in two texts, as it would be between two rows.
        idf = np.log((len(tokens) + 2) / np.append(rows[kept], 2).clip(2)) + 1
        return cls(grams[kept], idf[:-1], float(idf[-1]))

    def of(self, tokens: Tokens) -> sparse.csr_array:
        """Unknown n-grams count in a row's length, so a new row is like one that was left out."""
        columns, values = [], []
        for ids in tokens:
            grams, counts = np.unique(_grams_in(ids), return_counts=True)
            places = np.searchsorted(self.grams, grams).clip(max=len(self.grams) - 1)
            is_known = self.grams[places] == grams
            weights = (1 + np.log(counts)) * self.idf[places] * is_known
            length = np.sqrt(weights @ weights + counts[~is_known].sum() * self.unknown_idf**2)
            columns.append(places[is_known])
            values.append(weights[is_known] / length)
        starts = np.cumsum([0, *map(len, columns)])
        parts = np.concatenate(values), np.concatenate(columns), starts
        return sparse.csr_array(parts, shape=(len(tokens), len(self.grams)))


def _grams_in(ids: Array) -> Array:
    ids = ids.astype(np.int64)
    return np.concatenate([ids, (ids[:-1] + 1) * PAIR + ids[1:]])
