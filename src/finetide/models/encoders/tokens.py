"""Texts as token ids, without torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from tokenizers import Tokenizer

from finetide.evaluation.scores import Array
from finetide.models.sessions import TOKENIZER_FILE
from finetide.models.transformer.loading import load_tokenizer
from finetide.system.files import read_json

Tokens = Sequence[Array]  # the ids of each row
TOKENIZER_SETTINGS = "tokenizer_config.json"
MAX_TOKENS = 100_000  # of one text, which is some 150 pages
LONG_TEXT_TOKENS = 192  # what an encoder reads of each text, where texts are long
WINDOW_TOKENS = 64  # about two sentences


def plain_tokenizer(checkpoint: Path, limit: int = MAX_TOKENS) -> Tokenizer:
    """A checkpoint's tokenizer, which cuts at the limit and does not pad."""
    if (checkpoint / TOKENIZER_FILE).exists():
        tokenizer = Tokenizer.from_file(str(checkpoint / TOKENIZER_FILE))
    else:
        tokenizer = load_tokenizer(checkpoint).backend_tokenizer
    tokenizer.no_padding()
    tokenizer.enable_truncation(limit)
    return tokenizer


def tokenizer_settings(folder: Path) -> dict[str, Any]:
    file = folder / TOKENIZER_SETTINGS
    return dict(read_json(file)) if file.exists() else {}


def prefix_length(tokenizer: Tokenizer) -> int:
    """How many tokens of a declared prefix come before a text's own."""
    return len(tokenizer.encode("a", add_special_tokens=False)) - 1


def cut(ids: Array, length: int) -> Array:
    """Cut as a tokenizer does: the closing token stays."""
    if len(ids) <= length:
        return ids
    return np.append(ids[: length - 1], ids[-1])


@dataclass(frozen=True)
class Windows:
    """What an encoder reads of a text that is too long for it: evenly spaced runs of tokens.

    The first opens the text and the last closes it. They are read as one row, so the encoder's
    mean is over all of them. One window alone is the text's start, which stock tools read.
    """

    length: int  # of all together
    count: int

    @classmethod
    def over_whole_text(cls, length: int) -> Self:
        return cls(length, max(length // WINDOW_TOKENS, 2))

    @property
    def gaps(self) -> int:
        """Between the windows. The tokens that are left out are shared evenly among them."""
        return max(self.count - 1, 1)

    @cached_property
    def gaps_before(self) -> Array:
        """For each place in the row that is read. The closing token always stays."""
        gaps = np.arange(self.length) * self.count // self.length
        gaps[-1] = self.gaps
        return gaps

    def places(self, tokens: int) -> Array:
        """Which of a text's tokens are read."""
        left_out = max(tokens - self.length, 0)
        places = np.arange(self.length) + self.gaps_before * left_out // self.gaps
        return np.asarray(places[:tokens])


def padded(rows: Tokens) -> Array:
    batch = np.zeros((len(rows), max(map(len, rows))), np.int64)
    for line, row in zip(batch, rows, strict=True):
        line[: len(row)] = row
    return batch


@dataclass(frozen=True)
class Translation:
    """From one encoder's token ids to those of another that splits words in the same way.

    A model with two encoders so needs only one tokenizer.
    """

    table: Array  # the other's id for each of the first one's
    skipped: int  # the first one's prefix, which follows the opening token

    @classmethod
    def between(cls, first: Tokenizer, other: Tokenizer) -> Self:
        known = other.get_vocab()
        unknown = known[other.model.unk_token]
        table = np.full(first.get_vocab_size(), unknown, np.int32)
        for token, number in first.get_vocab().items():
            table[number] = known.get(token, unknown)
        table[first.encode("").ids] = other.encode("").ids  # the opening and the closing token
        return cls(table, prefix_length(first))

    def __call__(self, ids: Array) -> Array:
        without_prefix = np.concatenate([ids[:1], ids[1 + self.skipped :]])
        return np.asarray(self.table[without_prefix])
