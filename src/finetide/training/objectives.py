"""What a model learns: each objective gives a batch's loss and a score on held-out rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss

from finetide.encoder.forward import Encoder
from finetide.encoder.hardware import Hardware
from finetide.encoder.rows import Batch, Rows, send, split
from finetide.training.job import Masking

NO_TARGET = -100
Metric = Callable[[NDArray[Any], NDArray[Any]], float]  # of logits and labels; higher is better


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


@dataclass(frozen=True)
class Supervised:
    """Classification and regression."""

    task: str
    metric: Metric
    # Regression is learned in standard units, so that prices train as well as ratings do.
    mean: float = 0.0
    spread: float = 1.0
    class_weights: Tensor | None = None  # on the device; for multi-label, of the positive rows

    @staticmethod  # a loader process that is spawned gets it pickled, which `metric` cannot be
    def prepare(batch: Batch, rng: np.random.Generator) -> Batch:
        return batch

    def targets_in(self, batch: Batch) -> int:
        return len(batch["labels"])

    def summed_loss(self, encoder: Encoder, batch: Batch) -> Tensor:
        logits = encoder.logits(batch)
        return self.losses(logits, send(batch["labels"], logits.device)).sum()

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """By row."""
        if self.task == "regression":
            return mse_loss(logits[:, 0], (labels - self.mean) / self.spread, reduction="none")
        if self.task == "multilabel":
            return binary_cross_entropy_with_logits(
                logits, labels, reduction="none", pos_weight=self.class_weights
            ).mean(1)
        return cross_entropy(logits, labels, self.class_weights, reduction="none")

    def score(self, encoder: Encoder, rows: Rows, hardware: Hardware, batch_size: int) -> float:
        mine = rows.by_length(batch_size, hardware.share)
        logits = hardware.total(encoder.all_logits(rows, mine)).cpu().numpy()
        return self.metric(logits * self.spread + self.mean, rows.labels())


@dataclass(frozen=True)
class MaskedLanguage:
    masker: Masker

    def prepare(self, batch: Batch, rng: np.random.Generator) -> Batch:
        return self.masker(batch["input_ids"], batch["attention_mask"].sum(1), rng)

    def targets_in(self, batch: Batch) -> int:
        return int((batch["labels"] != NO_TARGET).sum())

    def summed_loss(self, encoder: Encoder, batch: Batch) -> Tensor:
        wanted = batch["labels"] != NO_TARGET
        logits = encoder.token_logits(batch, wanted)
        targets = send(batch["labels"][wanted], logits.device)
        return self.losses(logits, targets).sum()

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """By masked token."""
        return cross_entropy(logits, targets, reduction="none")

    @torch.no_grad()
    def score(self, encoder: Encoder, rows: Rows, hardware: Hardware, batch_size: int) -> float:
        """Minus the loss, under masks that are the same for every model, seed and batch size."""
        sums = torch.zeros(2)
        for number, indexes in list(enumerate(rows.by_length(32)))[hardware.share]:
            batch = self.prepare(rows.batch(indexes), np.random.default_rng(number))
            sums[0] += sum(
                float(self.summed_loss(encoder, part)) for part in split(batch, batch_size)
            )
            sums[1] += self.targets_in(batch)
        loss, targets = hardware.total(sums).tolist()
        return float(-loss / max(targets, 1))


Objective = Supervised | MaskedLanguage
