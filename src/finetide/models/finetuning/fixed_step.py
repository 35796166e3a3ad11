"""A training step whose shapes are fixed: ordinary code, which a CUDA graph can record."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from finetide.models.finetuning.learner import MAX_GRADIENT_NORM, Learner
from finetide.models.transformer import fixed, packed
from finetide.models.transformer.rows import Batch

Attention = Callable[[Tensor, int, int, int], fixed.Attend]


class Shape(NamedTuple):
    """Of each of a step's micro-batches."""

    tokens: int
    width: int  # no row is longer
    picks: int  # the tokens whose outputs are learned from


@dataclass(frozen=True)
class Inputs:
    """Each has a line for every micro-batch."""

    shape: Shape
    indexes: Tensor  # ids, types and positions by token, then the picks, then the rows' bounds
    labels: Tensor  # by pick
    weights: Tensor  # of each pick in the batch's mean loss; 0 for those that only fill up

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.indexes, self.labels, self.weights


class FixedStep:
    def __init__(self, learner: Learner, batch_size: int, attention: Attention) -> None:
        self.learner, self.attention = learner, attention
        self.parts = math.ceil(batch_size / learner.micro_batch_size)
        self.rows = math.ceil(batch_size / self.parts)
        groups, device = learner.optimizer.param_groups, learner.hardware.device
        self._factors = torch.tensor([group["factor"] for group in groups], device=device)
        self._rates = torch.zeros_like(self._factors)

    def pack(self, batch: Batch) -> Inputs:
        """On the host."""
        objective, real = self.learner.objective, batch["attention_mask"].numpy().astype(bool)
        by_token = packed.token_inputs(self.learner.model.base_model.embeddings, batch).numpy()
        lengths, labels = real.sum(1), batch["labels"].numpy()
        # Dealt by length, so that the micro-batches come out about equally large.
        dealt = [np.argsort(-lengths, kind="stable")[at :: self.parts] for at in range(self.parts)]
        tokens = fixed.filled_size(max(int(lengths[rows].sum()) for rows in dealt))
        narrowest = fixed.GRAIN if self.attention is fixed.flash_attention else 32
        width = max(2 ** math.ceil(math.log2(lengths.max())), narrowest)
        picked, answers = zip(*(objective.targets(labels[r], real[r]) for r in dealt), strict=True)
        count = objective.room_for_targets(self.rows, tokens, max(map(len, picked)))
        lines, weights = [], np.zeros((self.parts, count), np.float32)
        padded = np.zeros((self.parts, count, *answers[0].shape[1:]), labels.dtype)
        for at, (rows, picks) in enumerate(zip(dealt, picked, strict=True)):
            laid_out, all_picks = np.zeros((3, tokens), np.int32), np.zeros(count, np.int32)
            laid_out[:, : lengths[rows].sum()] = by_token[:, rows][:, real[rows]]
            all_picks[: len(picks)], padded[at, : len(picks)] = picks, answers[at]
            weights[at, : len(picks)] = 1 / max(sum(map(len, picked)), 1)
            bounds = fixed.bounds_of(lengths[rows], self.rows, tokens, width)
            lines.append(np.concatenate([laid_out.ravel(), all_picks, bounds], dtype=np.int32))
        tensors = map(torch.from_numpy, (np.stack(lines), padded, weights))
        return Inputs(Shape(tokens, width, count), *tensors)

    def backward(self, inputs: Inputs) -> Tensor:
        """Compute the gradient of the batch's mean loss, and return that loss."""
        learner, (tokens, width, count), losses = self.learner, inputs.shape, []
        learner.optimizer.zero_grad()
        for line, labels, weights in zip(*inputs.tensors, strict=True):
            by_token, picks, bounds = line.tensor_split([3 * tokens, 3 * tokens + count])
            attend = self.attention(bounds, self.rows, tokens, width)
            with learner.hardware.autocast(cached=False):  # a cast must be redone on each replay
                states = fixed.encode(learner.model.base_model, by_token.view(3, -1), picks, attend)
                by_pick = learner.objective.losses(learner.encoder.head(states), labels)
            learner.scaler.scale(loss := (by_pick * weights).sum()).backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def __call__(self, inputs: Inputs) -> Tensor:
        """Learn from a batch, at the rate that was set last."""
        loss, learner = self.backward(inputs), self.learner
        if learner.scaler.is_enabled():
            learner.update()
            return loss
        gradients = [weights.grad for weights in learner.parameters if weights.grad is not None]
        excess = (torch.nn.utils.get_total_norm(gradients) / MAX_GRADIENT_NORM).clamp(min=1.0)
        # Fused AdamW divides the gradients by this as it reads them: clipping without another pass.
        vars(learner.optimizer).update(grad_scale=excess, found_inf=None)
        try:
            learner.optimizer.step()
        finally:
            del vars(learner.optimizer)["grad_scale"], vars(learner.optimizer)["found_inf"]
        return loss

    def set_rate(self, rate: float) -> None:
        """In a tensor, as a graph would keep the number that it was recorded with."""
        torch.mul(self._factors, rate, out=self._rates)

    def take_over_optimizer(self) -> None:
        optimizer = self.learner.optimizer
        self.learner.scaler.scale(self._rates)  # it makes its own tensors on first use
        for group, rate in zip(optimizer.param_groups, self._rates, strict=True):
            group.update(lr=rate, capturable=rate.is_cuda)
        for weights in self.learner.parameters:  # made now, or a graph would replay their making
            if not optimizer.state[weights]:
                optimizer.state[weights] = {
                    "step": torch.zeros((), device=weights.device),
                    "exp_avg": torch.zeros_like(weights),
                    "exp_avg_sq": torch.zeros_like(weights),
                }

    def give_back_optimizer(self) -> None:
        learner, state = self.learner, self.learner.scaler.state_dict()
        if state:  # a scaler that was stopped in mid-step would refuse the next one
            learner.scaler = torch.amp.GradScaler(learner.hardware.device.type)
            learner.scaler.load_state_dict(state)
        for group in learner.optimizer.param_groups:
            group.update(lr=0.0, capturable=False)
