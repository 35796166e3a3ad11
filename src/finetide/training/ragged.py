"""Attention with dropout over rows of several lengths, on the CPU, whose fused kernel has none.

Only the products and the softmax are done group by group, into flat tensors. The backward pass
is written out, as autograd would copy every group's part to and fro.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from finetide.training.dropout import Dropout


class Layout:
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
    def forward(ctx: Any, layout: Layout, stock: Any, dropout: Dropout, *parts: Tensor) -> Tensor:
        query, key, value = map(layout.by_head, parts)
        weights = layout.compare(query, key, stock.scaling)
        for square in layout.squares(weights):
            torch.softmax(square, -1, out=square)
        dropped = dropout(weights, stock.dropout)
        ctx.save_for_backward(query, key, value, weights, dropped)
        ctx.layout, ctx.scaling = layout, stock.scaling
        return layout.mix(layout.squares(dropped), value)

    @staticmethod
    def backward(ctx: Any, d_context: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, weights, dropped = ctx.saved_tensors
        layout: Layout = ctx.layout
        d_context = layout.by_head(d_context)
        # Dropout's mask times the weights, which softmax's derivative asks for, is `dropped`.
        d_scores = layout.squares(layout.compare(d_context, value).mul_(dropped))
        for d_score, weight in zip(d_scores, layout.squares(weights), strict=True):
            d_score.addcmul_(weight, d_score.sum(-1, keepdim=True), value=-1)
        d_query = layout.mix(d_scores, key, ctx.scaling)
        d_key = layout.mix([square.mT for square in d_scores], query, ctx.scaling)
        d_value = layout.mix([square.mT for square in layout.squares(dropped)], d_context)
        return None, None, None, d_query, d_key, d_value


attend: Callable[..., Tensor] = _Attend.apply
