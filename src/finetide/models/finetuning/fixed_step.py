"""A training step whose shapes are fixed: ordinary code, which a CUDA graph can record."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from finetide.models.finetuning.learner import MAX_GRADIENT_NORM, Learner
from finetide.models.finetuning.objectives import Array
from finetide.models.transformer import fixed, packed
from finetide.models.transformer.rows import Batch

# `fixed.flash_attention` or `fixed.padded_attention`
Attention = Callable[[Tensor, int, int, int], fixed.Attend]
NARROWEST_PADDED = 32  # tokens; each narrower width would need graphs of its own


class Shape(NamedTuple):
    """The sizes of each of a step's micro-batches. Steps of one shape can share a graph."""

    tokens: int
    width: int  # no row is longer
    targets: int  # the tokens whose outputs are learned from


@dataclass(frozen=True)
class Inputs:
    """All that a step reads of its batch. Each tensor has a line for every micro-batch."""

    shape: Shape
    # The tokens' ids, types and positions, then which tokens are targets, then the rows' bounds.
    # They share a tensor so that one copy takes them to the GPU.
    indexes: Tensor
    labels: Tensor  # by target
    weights: Tensor  # of each target in the batch's mean loss; 0 for those that only fill up

    @property
    def tensors(self) -> list[Tensor]:
        return [self.indexes, self.labels, self.weights]


@dataclass(frozen=True)
class _MicroBatch:
    """Some of a batch's rows, packed but not yet filled up."""

    token_inputs: Array  # [3, tokens]: ids, types and positions
    lengths: Array  # by row
    targets: Array  # indexes of tokens
    labels: Array  # by target


class FixedStep:
    """What `Learner.step` does, in calls that depend on nothing but the inputs' shape."""

    def __init__(self, learner: Learner, batch_size: int, attention: Attention) -> None:
        self.learner = learner
        self.attention = attention
        self.micro_batches = math.ceil(batch_size / learner.micro_batch_size)
        self.rows = math.ceil(batch_size / self.micro_batches)  # in each, at most

        # The learning rate of each of the optimizer's groups, and its share of the training's.
        factors = [group["factor"] for group in learner.optimizer.param_groups]
        self._factors = torch.tensor(factors, device=learner.hardware.device)
        self._rates = torch.zeros_like(self._factors)

    def pack(self, batch: Batch) -> Inputs:
        """Lay a batch out in the smallest shape that holds it. This runs on the host."""
        parts = self._deal(batch)
        shape = self._smallest_shape(parts)
        indexes = np.stack([self._indexes(part, shape) for part in parts])

        labels = np.stack([_filled(part.labels, shape.targets) for part in parts])
        real_targets = sum(len(part.targets) for part in parts)
        weights = np.zeros((len(parts), shape.targets), np.float32)
        for line, part in zip(weights, parts, strict=True):
            line[: len(part.targets)] = 1 / max(real_targets, 1)

        return Inputs(shape, *map(torch.from_numpy, (indexes, labels, weights)))

    def _deal(self, batch: Batch) -> list[_MicroBatch]:
        """Deal the rows out like cards, by length, so that the parts are about equally large."""
        is_real = batch["attention_mask"].numpy().astype(bool)
        token_inputs = packed.token_inputs(self.learner.model.base_model.embeddings, batch).numpy()
        all_labels = batch["labels"].numpy()
        lengths = is_real.sum(1)
        longest_first = np.argsort(-lengths, kind="stable")

        parts = []
        for first in range(self.micro_batches):
            rows = longest_first[first :: self.micro_batches]
            real_inputs = token_inputs[:, rows][:, is_real[rows]]
            targets, labels = self.learner.objective.packed_targets(all_labels[rows], is_real[rows])
            parts.append(_MicroBatch(real_inputs, lengths[rows], targets, labels))
        return parts

    def _smallest_shape(self, parts: list[_MicroBatch]) -> Shape:
        tokens = fixed.filled_size(max(int(part.lengths.sum()) for part in parts))

        longest_row = parts[0].lengths[0]  # it was dealt first
        narrowest = fixed.GRAIN if self.attention is fixed.flash_attention else NARROWEST_PADDED
        width = max(2 ** math.ceil(math.log2(longest_row)), narrowest)

        most_targets = max(len(part.targets) for part in parts)
        targets = self.learner.objective.room_for_targets(self.rows, tokens, most_targets)
        return Shape(tokens, width, targets)

    def _indexes(self, part: _MicroBatch, shape: Shape) -> Array:
        """A micro-batch's line of `Inputs.indexes`."""
        by_token = [_filled(values, shape.tokens) for values in part.token_inputs]
        targets = _filled(part.targets, shape.targets)
        bounds = fixed.row_bounds(part.lengths, self.rows, shape.tokens, shape.width)
        return np.concatenate([*by_token, targets, bounds], dtype=np.int32)

    def backward(self, inputs: Inputs) -> Tensor:
        """Compute the gradient of the batch's mean loss, and return that loss."""
        learner = self.learner
        shape = inputs.shape
        targets_start = 3 * shape.tokens
        bounds_start = targets_start + shape.targets

        learner.optimizer.zero_grad()
        losses = []
        for indexes, labels, weights in zip(*inputs.tensors, strict=True):
            by_token, targets, bounds = indexes.tensor_split([targets_start, bounds_start])
            attend = self.attention(bounds, self.rows, shape.tokens, shape.width)
            with learner.hardware.autocast(cached=False):  # a cast must be redone on each replay
                encoder = learner.model.base_model
                states = fixed.encode(encoder, by_token.view(3, -1), targets, attend)
                by_target = learner.objective.losses(learner.transformer.head(states), labels)
            loss = (by_target * weights).sum()
            learner.scaler.scale(loss).backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def __call__(self, inputs: Inputs) -> Tensor:
        """Learn from a batch, at the rate that was set last, and return its loss."""
        loss = self.backward(inputs)
        if self.learner.scaler.is_enabled():
            self.learner.update()
        else:
            self._clip_and_update()
        return loss

    def _clip_and_update(self) -> None:
        """Fused AdamW divides the gradients by `grad_scale` as it reads them.

        That is meant for a loss scaler, and here it clips them without another pass over memory.
        """
        parameters = self.learner.parameters
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        excess = (torch.nn.utils.get_total_norm(gradients) / MAX_GRADIENT_NORM).clamp(min=1.0)

        optimizer: Any = self.learner.optimizer
        optimizer.grad_scale = excess
        optimizer.found_inf = None
        try:
            optimizer.step()
        finally:
            del optimizer.grad_scale
            del optimizer.found_inf

    def set_rate(self, rate: float) -> None:
        """Put the learning rate in a tensor: a graph would keep the number it was recorded with."""
        torch.mul(self._factors, rate, out=self._rates)

    def take_over_optimizer(self) -> None:
        """Make the optimizer recordable.

        Whatever it or the scaler would create on first use is created now, or a graph would
        create it anew at each replay.
        """
        optimizer = self.learner.optimizer
        self.learner.scaler.scale(self._rates)
        for group, rate in zip(optimizer.param_groups, self._rates, strict=True):
            group.update(lr=rate, capturable=rate.is_cuda)
        for parameter in self.learner.parameters:
            if not optimizer.state[parameter]:  # a resumed training has its state already
                optimizer.state[parameter] = {
                    "step": torch.zeros((), device=parameter.device),
                    "exp_avg": torch.zeros_like(parameter),
                    "exp_avg_sq": torch.zeros_like(parameter),
                }

    def give_back_optimizer(self) -> None:
        """Leave the optimizer and the scaler fit for eager steps."""
        learner = self.learner
        scaler_state = learner.scaler.state_dict()
        if scaler_state:  # a scaler that was stopped in mid-step would refuse the next one
            learner.scaler = torch.amp.GradScaler(learner.hardware.device.type)
            learner.scaler.load_state_dict(scaler_state)
        for group in learner.optimizer.param_groups:
            group.update(lr=0.0, capturable=False)


def _filled(values: Array, size: int) -> Array:
    """The values, followed by zeros up to `size` along the first axis."""
    filled = np.zeros((size, *values.shape[1:]), values.dtype)
    filled[: len(values)] = values
    return filled
