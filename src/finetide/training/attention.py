"""Self-attention over packed tokens: the rows of a batch end to end, with no padding."""

from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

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
        queries = query.split(self.tokens if len(query) == len(key) else self.rows)
        groups = zip(
            self.rows, queries, key.split(self.tokens), value.split(self.tokens), strict=True
        )
        return torch.cat([self._attend(stock, rows, *tokens) for rows, *tokens in groups])

    def _attend(self, stock: Any, rows: int, *tokens: Tensor) -> Tensor:
        query, key, value = (_by_head(part, rows, stock) for part in tokens)
        if stock.training:  # the CPU's fused kernel has no dropout
            weights = (query * stock.scaling @ key.mT).softmax(-1)
            context = self.dropout(weights, stock.dropout) @ value
        else:
            context = scaled_dot_product_attention(query, key, value, scale=stock.scaling)
        return _by_token(context)


class FusedAttention:
    """For a GPU, where one padded call of the fused kernel beats many small calls."""

    def __init__(self, mask: Tensor, device: torch.device) -> None:
        self.rows, self.slots = len(mask), mask.numel()
        self.places = mask.flatten().nonzero()[:, 0].to(device, non_blocking=True)
        self.mask = mask[:, None, None, :].to(device, non_blocking=True)

    def __call__(self, stock: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        every_token = len(query) == len(key)
        parts = (self._pad(query) if every_token else query, self._pad(key), self._pad(value))
        query, key, value = (_by_head(part, self.rows, stock) for part in parts)
        rate = stock.dropout.p if stock.training else 0.0
        context = _by_token(
            scaled_dot_product_attention(query, key, value, self.mask, rate, scale=stock.scaling)
        )
        return context.index_select(0, self.places) if every_token else context

    def _pad(self, tokens: Tensor) -> Tensor:
        return tokens.new_zeros(self.slots, tokens.shape[1]).index_copy(0, self.places, tokens)


def _by_head(tokens: Tensor, rows: int, stock: Any) -> Tensor:
    """[tokens, hidden] as [rows, heads, length, head size]."""
    shape = (rows, -1, stock.num_attention_heads, stock.attention_head_size)
    return tokens.view(shape).transpose(1, 2)


def _by_token(context: Tensor) -> Tensor:
    rows, heads, length, head_size = context.shape
    return context.transpose(1, 2).reshape(rows * length, heads * head_size)
