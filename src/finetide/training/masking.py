"""Masking tokens: at random for pretraining, and at chosen places for scoring."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from finetide.training.batches import Batch
from finetide.training.job import Masking

NO_TARGET = -100


@dataclass(frozen=True)
class Masker:
    rules: Masking
    weights: NDArray[np.float64]  # by token id; 0 for the special tokens
    ordinary_ids: NDArray[np.int64]
    mask_id: int

    @classmethod
    def of(cls, tokenizer: Any, counts: NDArray[np.int64] | None, rules: Masking) -> "Masker":
        counts = np.ones(len(tokenizer), dtype=np.int64) if counts is None else counts
        weights = np.maximum(counts, 1) ** -float(rules.smoothing)
        added = tokenizer.added_tokens_decoder
        weights[[*tokenizer.all_special_ids, *(id for id in added if added[id].special)]] = 0
        return cls(rules, weights, np.flatnonzero(weights), tokenizer.mask_token_id)

    def __call__(self, ids: Tensor, lengths: Tensor, rng: np.random.Generator) -> Batch:
        """Inputs and targets for right-padded sequences, which are left as they are."""
        real = torch.arange(ids.shape[1]) < lengths[:, None]
        original = ids.numpy().ravel()
        candidates = np.flatnonzero(real.numpy().ravel() & (self.weights[original] > 0))
        # As a fraction, because 0.07 * 100 is a little over 7 in floating point.
        count = math.ceil(Fraction(str(self.rules.proportion)) * int(real.sum()))
        # The first to finish in a race at these rates are a weighted draw without replacement.
        times = rng.exponential(size=len(candidates)) / self.weights[original[candidates]]
        drawn = candidates[np.argsort(times)[:count]]

        inputs, targets = original.copy(), np.full_like(original, NO_TARGET)
        targets[drawn] = original[drawn]
        fates = rng.random(len(drawn))
        inputs[drawn[fates < self.rules.mask_share]] = self.mask_id
        swapped = drawn[fates >= 1 - self.rules.random_share]
        inputs[swapped] = rng.choice(self.ordinary_ids, len(swapped))
        return {
            "input_ids": torch.from_numpy(inputs).view(ids.shape),
            "attention_mask": real.long(),
            "labels": torch.from_numpy(targets).view(ids.shape),
        }


def mask_at_indexes(
    ids: Tensor | Sequence[int],
    eligible: Tensor | Sequence[bool],
    indexes: Tensor | Sequence[int],
    mask_id: int,
) -> Tensor:
    """A copy of `ids` with `mask_id` at `indexes`, which count only the eligible tokens, from 0.

    In a batch, the count runs on from row to row.
    """
    masked = torch.as_tensor(ids).clone(memory_format=torch.contiguous_format)
    allowed = torch.as_tensor(eligible, dtype=torch.bool, device=masked.device)
    if allowed.shape != masked.shape:
        raise ValueError(
            f"eligible has shape {list(allowed.shape)}, but ids have shape {list(masked.shape)}"
        )
    places = allowed.flatten().nonzero()[:, 0]
    chosen = torch.as_tensor(indexes, dtype=torch.long, device=masked.device)
    if ((chosen < 0) | (chosen >= len(places))).any():
        raise IndexError(f"{chosen.tolist()} is not within the {len(places)} eligible tokens")
    masked.view(-1)[places[chosen]] = mask_id
    return masked
