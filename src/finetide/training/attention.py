"""Self-attention over packed tokens: the rows of a batch end to end, with no padding."""

from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from finetide.training import ragged
from finetide.training.batches import send
from finetide.training.dropout import Dropout


class GroupedAttention:
    """For the CPU: neighbouring rows of one length attend together, so nothing is padded."""

    def __init__(self, mask: Tensor, dropout: Dropout) -> None:
        self.groups = [(len(list(run)), length) for length, run in groupby(mask.sum(1).tolist())]
        self.dropout = dropout
        self.layout: ragged.Layout | None = None  # made once, for all layers

    def __call__(self, stock: Any, tokens: Tensor) -> Tensor:
        parts = stock.query(tokens), stock.key(tokens), stock.value(tokens)
        if stock.training:
            self.layout = self.layout or ragged.Layout(self.groups, stock.num_attention_heads)
            return ragged.attend(self.layout, stock, self.dropout, *parts)
        sizes, contexts = [rows * length for rows, length in self.groups], []
        for (rows, _), *group in zip(self.groups, *(p.split(sizes) for p in parts), strict=True):
            query, key, value = (_by_head(part, rows, stock) for part in group)
            context = scaled_dot_product_attention(query, key, value, scale=stock.scaling)
            contexts.append(_by_token(context))
        return torch.cat(contexts)


class FusedAttention:
    """For a GPU, where one padded call of the fused kernel beats many small calls."""

    def __init__(self, mask: Tensor, device: torch.device) -> None:
        self.rows, self.slots = len(mask), mask.numel()
        self.places = send(mask.flatten().nonzero()[:, 0], device)
        self.mask = send(mask[:, None, None, :], device)

    def __call__(self, stock: Any, tokens: Tensor) -> Tensor:
        query, key, value = (
            _by_head(self._pad(project(tokens)), self.rows, stock)
            for project in (stock.query, stock.key, stock.value)
        )
        rate = stock.dropout.p if stock.training else 0.0
        context = scaled_dot_product_attention(
            query, key, value, self.mask, rate, scale=stock.scaling
        )
        return _by_token(context).index_select(0, self.places)

    def _pad(self, tokens: Tensor) -> Tensor:
        return tokens.new_zeros(self.slots, tokens.shape[1]).index_copy(0, self.places, tokens)


def first_token_attention(stock: Any, padded: Tensor, mask: Tensor, dropout: Dropout) -> Tensor:
    """The context of each row's first token, from [rows, length, width].

    With one query a row, no token needs a key or a value: the key projection is applied to the
    query instead, and the value projection to the weighted sum.
    """

    def by_head(tensor: Tensor, dim: int = 0) -> Tensor:
        return torch.unflatten(tensor, dim, (stock.num_attention_heads, -1))

    query = by_head(stock.query(padded[:, 0]) * stock.scaling, 1)
    scores = torch.einsum("rhd,hdw->rhw", query, by_head(stock.key.weight)) @ padded.mT
    scores = scores + (query * by_head(stock.key.bias)).sum(-1, keepdim=True)
    weights = dropout(scores.masked_fill(~mask[:, None], -torch.inf).softmax(-1), stock.dropout)
    context = torch.einsum("rhw,hdw->rhd", weights @ padded, by_head(stock.value.weight))
    return (context + weights.sum(-1, keepdim=True) * by_head(stock.value.bias)).flatten(1)


def _by_head(tokens: Tensor, rows: int, stock: Any) -> Tensor:
    """[tokens, width] as [rows, heads, length, head size]."""
    return tokens.view(rows, len(tokens) // rows, stock.num_attention_heads, -1).transpose(1, 2)


def _by_token(context: Tensor) -> Tensor:
    return context.transpose(1, 2).flatten(2).flatten(0, 1)
