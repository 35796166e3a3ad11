"""The packed pass with shapes that are known beforehand, as a CUDA graph needs them.

A batch's tokens are laid end to end and filled up to one of a few sizes. Nothing here reads a
tensor's value on the host, so the same calls are right for every batch of that size.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

GRAIN = 128
Attend = Callable[[Tensor, Tensor, Tensor, float], Tensor]  # [tokens, heads, head size] and a rate


def filled_size(tokens: int) -> int:
    """Eight sizes to each doubling, so that there are few and each wastes under an eighth."""
    grain = max(GRAIN, 2 ** (tokens.bit_length() - 4))
    return max(-(-tokens // grain), 1) * grain


def bounds_of(lengths: NDArray[Any], rows: int, tokens: int, width: int) -> NDArray[Any]:
    """Where each row starts, and the last ends. Missing rows are empty, and filler rows follow.

    The kernel leaves a token that is in no row undefined, and takes none longer than `width`.
    """
    bounds = np.zeros(rows + 1 + -(-tokens // width), np.int32)
    bounds[1 : len(lengths) + 1] = lengths
    bounds[rows + 1 :] = width
    return np.asarray(bounds.cumsum().clip(max=tokens))


def flash_attention(bounds: Tensor, rows: int, tokens: int, width: int) -> Attend:
    """Needs half precision, and Ampere or later. torch's public form of it has no dropout."""

    def attend(query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        context: Tensor = torch.ops.aten._flash_attention_forward(
            query, key, value, bounds, bounds, width, width, rate, False, False
        )[0]
        return context

    return attend


def padded_attention(bounds: Tensor, rows: int, tokens: int, width: int) -> Attend:
    """For any device. Rows are padded for attention alone, and the filler gets any values."""
    starts, ends = bounds[:rows].long(), bounds[1 : rows + 1].long()
    offsets, places = (torch.arange(size, device=bounds.device) for size in (width, tokens))
    slots = starts[:, None] + offsets
    # An empty row attends to something, or it would be NaN.
    mask = ((slots < ends[:, None]) | (offsets == 0))[:, None, None]
    slots = slots.flatten().clamp(max=tokens - 1)
    row = torch.bucketize(places, ends, right=True).clamp(max=rows - 1)
    back = row * width + (places - starts[row]).clamp(max=width - 1)

    def attend(query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        query, key, value = (
            part.index_select(0, slots).unflatten(0, (rows, width)).transpose(1, 2)
            for part in (query, key, value)
        )
        context = functional.scaled_dot_product_attention(query, key, value, mask, rate)
        return context.transpose(1, 2).flatten(0, 1).index_select(0, back)

    return attend


def encode(encoder: Any, tokens: Tensor, picks: Tensor, attend: Attend) -> Tensor:
    """Last hidden states at the picked tokens. `tokens` has their ids, types and positions."""
    stock, (ids, types, positions) = encoder.embeddings, tokens.long()
    hidden = _looked_up(stock.word_embeddings, ids)
    hidden = hidden + _looked_up(stock.position_embeddings, positions)
    # A product, as an embedding's backward pass is slow when all tokens share two rows.
    table = stock.token_type_embeddings.weight
    kinds = types[:, None] == torch.arange(len(table), device=ids.device)
    with torch.autocast(ids.device.type, enabled=False):
        hidden = hidden + kinds.to(table.dtype) @ table
    hidden = stock.dropout(stock.LayerNorm(hidden))
    for layer in encoder.encoder.layer:
        own = layer.attention.self
        weight, bias = (
            torch.cat([getattr(part, name) for part in (own.query, own.key, own.value)])
            for name in ("weight", "bias")
        )
        together = functional.linear(hidden, weight, bias)
        query, key, value = together.view(len(hidden), 3, own.num_attention_heads, -1).unbind(1)
        context = attend(query, key, value, own.dropout.p if own.training else 0.0).flatten(1)
        if layer is encoder.encoder.layer[-1]:
            context, hidden = context.index_select(0, picks), hidden.index_select(0, picks)
        hidden = layer.attention.output(context, hidden)
        hidden = layer.output(layer.intermediate(hidden), hidden)
    states: Tensor = hidden
    return states


def _looked_up(table: torch.nn.Embedding, indexes: Tensor) -> Tensor:
    """Never with a sparse gradient, whose size would depend on the batch."""
    return functional.embedding(indexes, table.weight, table.padding_idx)
