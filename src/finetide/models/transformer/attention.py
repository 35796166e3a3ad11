"""Self-attention over packed tokens: the rows of a batch end to end, with no padding.

The CPU's fused kernel has no dropout, so training there does the products and the softmax group
by group, into flat tensors. That backward pass is written out, as autograd would copy every
group's part to and fro.
"""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from finetide.models.transformer.rows import send

LEVELS = 2**16


class Dropout:
    """Draws 16 bits a value. It is seeded from torch, so `torch.manual_seed` decides the masks."""

    def __init__(self) -> None:
        self._bits: np.random.SFC64 | None = None

    def __call__(self, values: Tensor, stock: nn.Dropout, plus: Tensor | None = None) -> Tensor:
        """`stock(values) + plus`, in one pass over memory."""
        if not stock.training or not 0 < stock.p < 1 or values.device.type != "cpu":
            dropped: Tensor = stock(values)
            return dropped if plus is None else dropped + plus
        mask = self._mask(values, stock.p)
        return values * mask if plus is None else torch.addcmul(plus, values, mask)

    def _mask(self, like: Tensor, rate: float) -> Tensor:
        if self._bits is None:
            self._bits = np.random.SFC64(int(torch.randint(2**62, ())))
        cut = min(round(rate * LEVELS), LEVELS - 1)
        draws = self._bits.random_raw(-(-like.numel() // 4)).view(np.uint16)[: like.numel()]
        kept = torch.from_numpy((draws >= cut).view(np.uint8))
        return kept.view(like.shape).to(like.dtype).mul_(LEVELS / (LEVELS - cut))


class GroupedAttention:
    """For the CPU: neighbouring rows of one length attend together, so nothing is padded."""

    def __init__(self, mask: Tensor, dropout: Dropout) -> None:
        self.runs = [(len(list(run)), length) for length, run in groupby(mask.sum(1).tolist())]
        self.dropout = dropout
        self.packing: Groups | None = None  # made once, for all layers

    def __call__(self, stock: Any, tokens: Tensor) -> Tensor:
        parts = stock.query(tokens), stock.key(tokens), stock.value(tokens)
        if stock.training:
            self.packing = self.packing or Groups(self.runs, stock.num_attention_heads)
            return attend(self.packing, stock, self.dropout, *parts)
        sizes, contexts = [rows * length for rows, length in self.runs], []
        for (rows, _), *group in zip(self.runs, *(p.split(sizes) for p in parts), strict=True):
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


class Groups:
    """Where each group of equally long rows lies among packed tokens, and among their pairs."""

    def __init__(self, groups: list[tuple[int, int]], heads: int) -> None:
        self._heads = heads
        self._shapes = [(rows * heads, length) for rows, length in groups]
        self._token_counts = [count * length for count, length in self._shapes]
        self._pair_counts = [count * length**2 for count, length in self._shapes]
        parts = torch.arange(sum(self._token_counts)).split(self._token_counts)
        self._order = torch.cat(
            [
                part.view(rows, length, heads).mT.flatten()
                for part, (rows, length) in zip(parts, groups, strict=True)
            ]
        )
        self._back = self._order.argsort()

    def by_head(self, tokens: Tensor) -> Tensor:
        """[tokens, width] with each row's tokens side by side for one head after the other."""
        return tokens.reshape(len(self._order), -1).index_select(0, self._order)

    def compare(self, left: Tensor, right: Tensor, scale: float = 1) -> Tensor:
        """The dot product for every pair of tokens in a row. Both are `by_head`."""
        pairs = left.new_empty(sum(self._pair_counts))
        parts = zip(self.squares(pairs), self._tokens(left), self._tokens(right), strict=True)
        for out, first, second in parts:
            out.baddbmm_(first, second.mT, beta=0, alpha=scale)
        return pairs

    def mix(self, weights: list[Tensor], values: Tensor, scale: float = 1) -> Tensor:
        """Weighted sums of values that are `by_head`, as [tokens, width] again."""
        sums = torch.empty_like(values)
        for out, square, part in zip(
            self._tokens(sums), weights, self._tokens(values), strict=True
        ):
            out.baddbmm_(square, part, beta=0, alpha=scale)
        return sums.index_select(0, self._back).view(-1, self._heads * values.shape[1])

    def squares(self, pairs: Tensor) -> list[Tensor]:
        """Each group's [rows * heads, length, length], as a view."""
        parts = zip(pairs.split(self._pair_counts), self._shapes, strict=True)
        return [part.view(*shape, -1) for part, shape in parts]

    def _tokens(self, by_head: Tensor) -> list[Tensor]:
        parts = zip(by_head.split(self._token_counts), self._shapes, strict=True)
        return [part.view(*shape, -1) for part, shape in parts]


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, groups: Groups, stock: Any, dropout: Dropout, *parts: Tensor) -> Tensor:
        query, key, value = map(groups.by_head, parts)
        weights = groups.compare(query, key, stock.scaling)
        for square in groups.squares(weights):
            torch.softmax(square, -1, out=square)
        dropped = dropout(weights, stock.dropout)
        ctx.save_for_backward(query, key, value, weights, dropped)
        ctx.groups, ctx.scaling = groups, stock.scaling
        return groups.mix(groups.squares(dropped), value)

    @staticmethod
    def backward(ctx: Any, d_context: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, weights, dropped = ctx.saved_tensors
        groups: Groups = ctx.groups
        d_context = groups.by_head(d_context)
        # Dropout's mask times the weights, which softmax's derivative asks for, is `dropped`.
        d_scores = groups.squares(groups.compare(d_context, value).mul_(dropped))
        for d_score, weight in zip(d_scores, groups.squares(weights), strict=True):
            d_score.addcmul_(weight, d_score.sum(-1, keepdim=True), value=-1)
        d_query = groups.mix(d_scores, key, ctx.scaling)
        d_key = groups.mix([square.mT for square in d_scores], query, ctx.scaling)
        d_value = groups.mix([square.mT for square in groups.squares(dropped)], d_context)
        return None, None, None, d_query, d_key, d_value


attend: Callable[..., Tensor] = _Attend.apply
