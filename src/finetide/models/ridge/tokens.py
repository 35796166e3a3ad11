"""A text as token ids."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from finetide.evaluation.scores import Array
from finetide.models.sessions import TOKENIZER_FILE
from finetide.models.transformer.loading import load_tokenizer

Tokens = Sequence[Array]
MAX_TOKENS = 100_000  # of one text, which is some 150 pages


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
