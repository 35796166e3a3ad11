"""What a model learns: each objective gives a batch's loss and a score on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss

from finetide.training.batches import Batch, Rows, send, split
from finetide.training.forward import Forward
from finetide.training.hardware import Hardware
from finetide.training.masking import NO_TARGET, Masker

Metric = Callable[[NDArray[Any], NDArray[Any]], float]  # of logits and labels; higher is better


@dataclass(frozen=True)
class Supervised:
    """Classification and regression."""

    task: str
    metric: Metric
    # Regression is learned in standard units, so that prices train as well as ratings do.
    mean: float = 0.0
    spread: float = 1.0

    def prepare(self, batch: Batch, rng: np.random.Generator) -> Batch:
        return batch

    def targets_in(self, batch: Batch) -> int:
        return len(batch["labels"])

    def summed_loss(self, forward: Forward, batch: Batch) -> Tensor:
        logits = forward.logits(batch)
        labels = send(batch["labels"], logits.device)
        if self.task == "regression":
            return mse_loss(logits[:, 0], (labels - self.mean) / self.spread, reduction="sum")
        if self.task == "multilabel":
            return binary_cross_entropy_with_logits(logits, labels, reduction="none").mean(1).sum()
        return cross_entropy(logits, labels, reduction="sum")

    def score(self, forward: Forward, rows: Rows, hardware: Hardware, batch_size: int) -> float:
        mine = rows.by_length(batch_size, hardware.share)
        logits = hardware.total(forward.all_logits(rows, mine)).cpu().numpy()
        return self.metric(logits * self.spread + self.mean, rows.labels())


@dataclass(frozen=True)
class MaskedLanguage:
    masker: Masker

    def prepare(self, batch: Batch, rng: np.random.Generator) -> Batch:
        return self.masker(batch["input_ids"], batch["attention_mask"].sum(1), rng)

    def targets_in(self, batch: Batch) -> int:
        return int((batch["labels"] != NO_TARGET).sum())

    def summed_loss(self, forward: Forward, batch: Batch) -> Tensor:
        wanted = batch["labels"] != NO_TARGET
        logits = forward.token_logits(batch, wanted)
        targets = send(batch["labels"][wanted], logits.device)
        return cross_entropy(logits, targets, reduction="sum")

    @torch.no_grad()
    def score(self, forward: Forward, rows: Rows, hardware: Hardware, batch_size: int) -> float:
        """Minus the loss, under masks that are the same for every model, seed and batch size."""
        sums = torch.zeros(2)
        for number, indexes in list(enumerate(rows.by_length(32)))[hardware.share]:
            batch = self.prepare(rows.batch(indexes), np.random.default_rng(number))
            sums[0] += sum(
                float(self.summed_loss(forward, part)) for part in split(batch, batch_size)
            )
            sums[1] += self.targets_in(batch)
        loss, targets = hardware.total(sums).tolist()
        return float(-loss / max(targets, 1))


Objective = Supervised | MaskedLanguage
