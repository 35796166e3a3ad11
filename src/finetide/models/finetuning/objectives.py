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
    """A batch's loss is the mean over its targets, which are its rows or its masked tokens."""

    def prepare(self, batch: Batch, rng: np.random.Generator) -> Batch:
        """The batch as it is learned from, with its `labels`."""

    def count_targets(self, batch: Batch) -> int:
        """How many targets a prepared batch has."""

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The loss of each target."""

    def summed_loss(self, transformer: Transformer, batch: Batch) -> Tensor:
        """The sum of a prepared batch's losses. Unlike a mean, it adds up over micro-batches."""

    def score(
        self, transformer: Transformer, rows: Rows, hardware: Hardware, batch_size: int
    ) -> float:
        """How well the model does on held-out rows; higher is better. All processes take part."""

    # The last two serve a step of fixed shapes.

    def packed_targets(self, labels: Array, is_real: Array) -> tuple[Array, Array]:
        """Which of these rows' packed tokens are learned from, and the label of each."""

    def room_for_targets(self, rows: int, tokens: int, most: int) -> int:
        """A size that holds the `most` targets that a micro-batch has, and that seldom changes."""


@dataclass(frozen=True)
class Supervised:
    """Classification and regression. Each row is a target, read at its first token."""

    task: str
    metric: Metric
    # Regression is learned in standard units, so that prices train as well as ratings do.
    mean: float = 0.0
    spread: float = 1.0  # the standard deviation
    class_weights: Tensor | None = None  # on the device; for multi-label, of the positive rows

    @property
    def is_standardized(self) -> bool:
        """Whether the model's outputs are in other units than the labels."""
        return self.mean != 0 or self.spread != 1

    @staticmethod  # a loader process that is spawned gets it pickled, which `metric` cannot be
    def prepare(batch: Batch, rng: np.random.Generator) -> Batch:
        return batch

    def count_targets(self, batch: Batch) -> int:
        return len(batch["labels"])

    def losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Each row's loss, for its logits z, its label y and the class weights w:

            one class   -w[y] log softmax(z)[y]
            several     the mean over labels of -w y log sigmoid(z) - (1 - y) log sigmoid(-z)
            a value     (z - (y - mean) / spread) ** 2

        Unweighted, these are the losses of transformers' own sequence classifiers.
        """
        if self.task == "regression":
            predicted = logits[:, 0]
            standardized = (labels - self.mean) / self.spread
            return mse_loss(predicted, standardized, reduction="none")
        if self.task == "multilabel":
            by_label = binary_cross_entropy_with_logits(
                logits, labels, reduction="none", pos_weight=self.class_weights
            )
            return by_label.mean(1)
        return cross_entropy(logits, labels, self.class_weights, reduction="none")

    def summed_loss(self, transformer: Transformer, batch: Batch) -> Tensor:
        logits = transformer.logits(batch)
        labels = send(batch["labels"], logits.device)
        return self.losses(logits, labels).sum()

    def score(
        self, transformer: Transformer, rows: Rows, hardware: Hardware, batch_size: int
    ) -> float:
        # Each process has zeros for the others' rows, so the total has every row's logits.
        own_logits = transformer.all_logits(rows, rows.by_length(batch_size, hardware.share))
        logits = hardware.total(own_logits).cpu().numpy()
        return self.metric(logits * self.spread + self.mean, rows.labels())

    def packed_targets(self, labels: Array, is_real: Array) -> tuple[Array, Array]:
        lengths = is_real.sum(1)
        first_tokens = lengths.cumsum() - lengths
        return first_tokens, labels

    def room_for_targets(self, rows: int, tokens: int, most: int) -> int:
        return rows
