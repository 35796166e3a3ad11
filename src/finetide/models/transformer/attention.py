"""Self-attention over packed tokens: the rows of a batch end to end, with no padding.

For each row and head, with the queries Q, keys K and values V of that row's tokens,

    context = dropout(softmax(scale * Q K')) V

(Vaswani et al., "Attention Is All You Need", 2017). The ways below differ only in what they cost.
`stock` is always the module of transformers whose weights and settings are used.
"""

import math
from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from finetide.models.transformer.rows import send

LEVELS = 2**16  # of the random number that decides whether a value is dropped


class Dropout:
    """Dropout that is quicker on a CPU than torch's, as it draws only 16 bits a value.

    It is seeded from torch, so `torch.manual_seed` decides the masks.
    """

    def __init__(self) -> None:
        self._generator: np.random.SFC64 | None = None

    def __call__(self, values: Tensor, stock: nn.Dropout, plus: Tensor | None = None) -> Tensor:
        """`stock(values) + plus`, in one pass over memory."""
        drops_some = stock.training and 0 < stock.p < 1
        if not drops_some or values.device.type != "cpu":
            dropped: Tensor = stock(values)
            return dropped if plus is None else dropped + plus

        mask = self._mask(values, stock.p)
        return values * mask if plus is None else torch.addcmul(plus, values, mask)

    def _mask(self, values: Tensor, rate: float) -> Tensor:
        """0 for a value that is dropped, and 1 / (1 - rate) for one that is kept."""
        if self._generator is None:
            self._generator = np.random.SFC64(int(torch.randint(2**62, ())))

        count = values.numel()
        words = self._generator.random_raw(math.ceil(count / 4))  # of 64 bits each
        draws = words.view(np.uint16)[:count]

        cutoff = min(round(rate * LEVELS), LEVELS - 1)
        is_kept = torch.from_numpy((draws >= cutoff).view(np.uint8))
        return is_kept.view(values.shape).to(values.dtype).mul_(LEVELS / (LEVELS - cutoff))


class GroupedAttention:
    """Attention for a CPU: neighbouring rows of one length go together, so nothing is padded."""

    def __init__(self, mask: Tensor, dropout: Dropout) -> None:
        lengths = mask.sum(1).tolist()
        self._groups = [(len(list(rows)), length) for length, rows in groupby(lengths)]
        self._dropout = dropout
        self._layout: GroupLayout | None = None  # made once, for all layers

    def __call__(self, stock: Any, tokens: Tensor) -> Tensor:
        projections = [stock.query(tokens), stock.key(tokens), stock.value(tokens)]
        if not stock.training:
            return self._without_dropout(stock, projections)

        if self._layout is None:
            self._layout = GroupLayout(self._groups, stock.num_attention_heads)
        # In bf16, each shape of these many small products would have its own kernel compiled.
        in_fp32 = [projection.float() for projection in projections]
        return attend(self._layout, stock, self._dropout, *in_fp32)

    def _without_dropout(self, stock: Any, projections: list[Tensor]) -> Tensor:
        """One call of torch's fused kernel for each group."""
        sizes = [rows * length for rows, length in self._groups]
        queries, keys, values = (projection.split(sizes) for projection in projections)
        contexts = []
        for (rows, _), query, key, value in zip(self._groups, queries, keys, values, strict=True):
            context = scaled_dot_product_attention(
                _split_heads(query, rows, stock),
                _split_heads(key, rows, stock),
                _split_heads(value, rows, stock),
                scale=stock.scaling,
            )
            contexts.append(_join_heads(context))
        return torch.cat(contexts)


class FusedAttention:
    """Attention for a GPU, where one padded call of the fused kernel beats many small calls."""

    def __init__(self, mask: Tensor, device: torch.device) -> None:
        self._rows = len(mask)
        self._slots = mask.numel()  # of the padded batch
        self._real_slots = send(mask.flatten().nonzero()[:, 0], device)
        self._mask = send(mask[:, None, None, :], device)

    def __call__(self, stock: Any, tokens: Tensor) -> Tensor:
        query = _split_heads(self._pad(stock.query(tokens)), self._rows, stock)
        key = _split_heads(self._pad(stock.key(tokens)), self._rows, stock)
        value = _split_heads(self._pad(stock.value(tokens)), self._rows, stock)

        rate = stock.dropout.p if stock.training else 0.0
        context = scaled_dot_product_attention(
            query, key, value, self._mask, rate, scale=stock.scaling
        )
        return _join_heads(context).index_select(0, self._real_slots)

    def _pad(self, tokens: Tensor) -> Tensor:
        zeros = tokens.new_zeros(self._slots, tokens.shape[1])
        return zeros.index_copy(0, self._real_slots, tokens)


def first_token_attention(stock: Any, padded: Tensor, mask: Tensor, dropout: Dropout) -> Tensor:
    """The context of each row's first token, from hidden states of [rows, length, width].

    A row then has one query q, and no token x needs its key Wk x + bk or its value Wv x + bv:

        score(x) = (Wk' q) . x + q . bk
        context  = Wv sum(weight(x) x) + bv sum(weight(x))

    In the products below, r is the row, h the head, d the head's size and w the width.
    """

    def by_head(tensor: Tensor, dim: int = 0) -> Tensor:
        return torch.unflatten(tensor, dim, (stock.num_attention_heads, -1))

    query = by_head(stock.query(padded[:, 0]) * stock.scaling, dim=1)
    projected_query = torch.einsum("rhd,hdw->rhw", query, by_head(stock.key.weight))
    scores = projected_query @ padded.mT
    scores = scores + (query * by_head(stock.key.bias)).sum(-1, keepdim=True)

    scores = scores.masked_fill(~mask[:, None], -torch.inf)
    weights = dropout(scores.softmax(-1), stock.dropout)

    context = torch.einsum("rhw,hdw->rhd", weights @ padded, by_head(stock.value.weight))
    bias = weights.sum(-1, keepdim=True) * by_head(stock.value.bias)  # dropout changes that sum
    return (context + bias).flatten(1)


def _split_heads(tokens: Tensor, rows: int, stock: Any) -> Tensor:
    """[tokens, width] as [rows, heads, length, head size]."""
    length = len(tokens) // rows
    return tokens.view(rows, length, stock.num_attention_heads, -1).transpose(1, 2)


def _join_heads(context: Tensor) -> Tensor:
    """[rows, heads, length, head size] as [tokens, width]."""
    return context.transpose(1, 2).flatten(2).flatten(0, 1)


class GroupLayout:
    """Where each group of equally long rows lies among packed tokens, and among their pairs.

    A group is given as its number of rows and their length. All groups share flat tensors, so
    that whatever is done value by value takes one call.
    """

    def __init__(self, groups: list[tuple[int, int]], heads: int) -> None:
        self._heads = heads
        self._shapes = [(rows * heads, length) for rows, length in groups]
        self._token_counts = [count * length for count, length in self._shapes]
        self._pair_counts = [count * length**2 for count, length in self._shapes]

        indexes_by_group = torch.arange(sum(self._token_counts)).split(self._token_counts)
        heads_before_tokens = [
            indexes.view(rows, length, heads).mT.flatten()
            for indexes, (rows, length) in zip(indexes_by_group, groups, strict=True)
        ]
        self._order = torch.cat(heads_before_tokens)
        self._inverse_order = self._order.argsort()

    def by_head(self, tokens: Tensor) -> Tensor:
        """[tokens, width] as [tokens * heads, head size], in the order of row, head and token."""
        return tokens.reshape(len(self._order), -1).index_select(0, self._order)

    def dot_products(self, left: Tensor, right: Tensor, scale: float = 1) -> Tensor:
        """The product for every pair of tokens in a row, flat. Both sides are `by_head`."""
        pairs = left.new_empty(sum(self._pair_counts))
        groups = zip(self.squares(pairs), self._blocks(left), self._blocks(right), strict=True)
        for square, left_block, right_block in groups:
            square.baddbmm_(left_block, right_block.mT, beta=0, alpha=scale)
        return pairs

    def weighted_sums(self, weights: list[Tensor], values: Tensor, scale: float = 1) -> Tensor:
        """Each group's square of weights times its values `by_head`, as [tokens, width] again."""
        sums = torch.empty_like(values)
        groups = zip(self._blocks(sums), weights, self._blocks(values), strict=True)
        for sum_block, square, value_block in groups:
            sum_block.baddbmm_(square, value_block, beta=0, alpha=scale)

        width = self._heads * values.shape[1]
        return sums.index_select(0, self._inverse_order).view(-1, width)

    def squares(self, pairs: Tensor) -> list[Tensor]:
        """Each group's [rows * heads, length, length], as a view."""
        return self._views(pairs, self._pair_counts)

    def _blocks(self, by_head: Tensor) -> list[Tensor]:
        """Each group's [rows * heads, length, head size], as a view."""
        return self._views(by_head, self._token_counts)

    def _views(self, flat: Tensor, sizes: list[int]) -> list[Tensor]:
        parts = zip(flat.split(sizes), self._shapes, strict=True)
        return [part.view(*shape, -1) for part, shape in parts]


class _AttentionWithDropout(torch.autograd.Function):
    """Attention for training on a CPU, whose fused kernel has no dropout.

    The backward pass is written out, as autograd would copy every group's part to and fro. Let W
    be the softmax's weights, D those after dropout, and dC the context's gradient. Then

        dV = D' dC
        dS = G - W * rowsum(G),  where G = D * (dC V'), and * is value by value
        dQ = scale dS K
        dK = scale dS' Q

    (Dao et al., "FlashAttention", 2022, appendix B).
    """

    @staticmethod
    def forward(
        ctx: Any, layout: GroupLayout, stock: Any, dropout: Dropout, *projections: Tensor
    ) -> Tensor:
        query, key, value = map(layout.by_head, projections)
        weights = layout.dot_products(query, key, stock.scaling)
        for square in layout.squares(weights):
            torch.softmax(square, -1, out=square)
        dropped = dropout(weights, stock.dropout)

        ctx.save_for_backward(query, key, value, weights, dropped)
        ctx.layout = layout
        ctx.scaling = stock.scaling
        return layout.weighted_sums(layout.squares(dropped), value)

    @staticmethod
    def backward(ctx: Any, d_context: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, weights, dropped = ctx.saved_tensors
        layout: GroupLayout = ctx.layout
        d_context = layout.by_head(d_context)

        d_scores = layout.squares(layout.dot_products(d_context, value).mul_(dropped))
        for d_score, weight in zip(d_scores, layout.squares(weights), strict=True):
            d_score.addcmul_(weight, d_score.sum(-1, keepdim=True), value=-1)

        d_query = layout.weighted_sums(d_scores, key, ctx.scaling)
        d_key = layout.weighted_sums(_transposed(d_scores), query, ctx.scaling)
        d_value = layout.weighted_sums(_transposed(layout.squares(dropped)), d_context)
        return None, None, None, d_query, d_key, d_value  # a gradient for each argument


def _transposed(squares: list[Tensor]) -> list[Tensor]:
    return [square.mT for square in squares]


attend: Callable[..., Tensor] = _AttentionWithDropout.apply
