"""What a model learns: each objective gives a batch's loss and a score on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss

from finetide.models.transformer.forward import Transformer
from finetide.models.transformer.hardware import Hardware
from finetide.models.transformer.rows import Batch, Rows, send

Array = NDArray[Any]
Metric = Callable[[Array, Array], float]  # of logits and labels; higher is better


class Objective(Protocol):
    def prepare(self, batch: Batch, rng: np.random.Generator) -> Batch: ...

    def targets_in(self, batch: Batch) -> int: ...

    def targets(self, labels: Array, real: Array) -> tuple[Array, Array]:
        """Which of these rows' packed tokens are learned from, and the label of each."""

    def room_for_targets(self, rows: int, tokens: int, most: int) -> int:
        """A size that holds the `most` that a micro-batch has, and that is seldom another."""

    def summed_loss(self, encoder: Transformer, batch: Batch) -> Tensor: ...

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor: ...

    def score(
        self, encoder: Transformer, rows: Rows, hardware: Hardware, batch_size: int
    ) -> float: ...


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

    def targets(self, labels: Array, real: Array) -> tuple[Array, Array]:
        return real.sum(1).cumsum() - real.sum(1), labels

    def room_for_targets(self, rows: int, tokens: int, most: int) -> int:
        return rows

    def summed_loss(self, encoder: Transformer, batch: Batch) -> Tensor:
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

    def score(self, encoder: Transformer, rows: Rows, hardware: Hardware, batch_size: int) -> float:
        mine = rows.by_length(batch_size, hardware.share)
        logits = hardware.total(encoder.all_logits(rows, mine)).cpu().numpy()
        return self.metric(logits * self.spread + self.mean, rows.labels())
