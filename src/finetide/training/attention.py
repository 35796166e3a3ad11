"""Self-attention over packed tokens: the rows of a batch end to end, with no padding."""

from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from finetide.training.batches import send
from finetide.training.dropout import Dropout


class GroupedAttention:
    """For the CPU: neighbouring rows of one length attend together, so nothing is padded."""

    def __init__(self, mask: Tensor, dropout: Dropout) -> None:
        runs = [(len(list(run)), length) for length, run in groupby(mask.sum(1).tolist())]
        self.rows = [rows for rows, _ in runs]
        self.tokens = [rows * length for rows, length in runs]
        self.dropout = dropout

    def __call__(self, stock: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """There is a query for every token, or else one for every row."""
        # Heads are set apart before the split, so that joining the groups is the only copy.
        sizes = (self.tokens if len(query) == len(key) else self.rows, self.tokens, self.tokens)
        parts = (query * stock.scaling, key, value)
        groups = [_heads(part, stock).split(size) for part, size in zip(parts, sizes, strict=True)]
        contexts = [self._attend(stock, *group) for group in zip(self.rows, *groups, strict=True)]
        return torch.cat(contexts).flatten(1)

    def _attend(self, stock: Any, rows: int, *tokens: Tensor) -> Tensor:
        query, key, value = (_by_row(part, rows) for part in tokens)
        if stock.training:  # the CPU's fused kernel has no dropout
            context = self.dropout((query @ key.mT).softmax(-1), stock.dropout) @ value
        else:
            context = scaled_dot_product_attention(query, key, value, scale=1.0)
        return _by_token(context)


class FusedAttention:
    """For a GPU, where one padded call of the fused kernel beats many small calls."""

    def __init__(self, mask: Tensor, device: torch.device) -> None:
        self.rows, self.slots = len(mask), mask.numel()
        self.places = send(mask.flatten().nonzero()[:, 0], device)
        self.mask = send(mask[:, None, None, :], device)

    def __call__(self, stock: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        every_token = len(query) == len(key)
        parts = (self._pad(query) if every_token else query, self._pad(key), self._pad(value))
        query, key, value = (_by_row(_heads(part, stock), self.rows) for part in parts)
        rate = stock.dropout.p if stock.training else 0.0
        context = _by_token(
            scaled_dot_product_attention(query, key, value, self.mask, rate, scale=stock.scaling)
        ).flatten(1)
        return context.index_select(0, self.places) if every_token else context

    def _pad(self, tokens: Tensor) -> Tensor:
        return tokens.new_zeros(self.slots, tokens.shape[1]).index_copy(0, self.places, tokens)


def _heads(tokens: Tensor, stock: Any) -> Tensor:
    return torch.unflatten(tokens, 1, (stock.num_attention_heads, -1))


def _by_row(tokens: Tensor, rows: int) -> Tensor:
    """[tokens, heads, head size] as [rows, heads, length, head size]."""
    return torch.unflatten(tokens, 0, (rows, -1)).transpose(1, 2)


def _by_token(context: Tensor) -> Tensor:
    return context.transpose(1, 2).flatten(0, 1)
