"""The packed pass with shapes that are known beforehand, as a CUDA graph needs them.

A batch's tokens are laid end to end and filled up to one of a few sizes. Nothing here reads a
tensor's value on the host, so the same calls are right for every batch of that size.

Throughout, `tokens` is that size, `rows` is the most rows that a batch has, no row is longer than
`width`, and `bounds` are those of `row_bounds`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

GRAIN = 128  # every size is a multiple of so many tokens

# From queries, keys and values of [tokens, heads, head size] and a dropout rate to the context.
Attend = Callable[[Tensor, Tensor, Tensor, float], Tensor]


def filled_size(tokens: int) -> int:
    """The size that so many tokens are filled up to.

    There are eight sizes to each doubling, so that they are few and each wastes under an eighth.
    """
    grain = max(GRAIN, 2 ** (tokens.bit_length() - 4))
    return max(math.ceil(tokens / grain), 1) * grain


def row_bounds(lengths: NDArray[Any], rows: int, tokens: int, width: int) -> NDArray[Any]:
    """Where each row starts, and where the last one ends.

    A short batch's missing rows are empty. The filler follows as rows of its own, because the
    kernel leaves a token that is in no row undefined, and takes no row longer than `width`.
    """
    filler_rows = math.ceil(tokens / width)
    all_lengths = np.zeros(1 + rows + filler_rows, np.int32)  # after a 0, for the first start
    all_lengths[1 : len(lengths) + 1] = lengths
    all_lengths[rows + 1 :] = width
    return np.asarray(all_lengths.cumsum().clip(max=tokens))


def flash_attention(bounds: Tensor, rows: int, tokens: int, width: int) -> Attend:
    """FlashAttention over rows of any lengths. It needs half precision, and Ampere or later."""

    def attend(query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        # torch's public form of this kernel has no dropout.
        outputs = torch.ops.aten._flash_attention_forward(
            query,
            key,
            value,
            bounds,  # of the queries
            bounds,  # of the keys
            width,  # the most queries in a row
            width,  # the most keys in a row
            rate,
            False,  # is_causal
            False,  # return_debug_mask
        )
        context: Tensor = outputs[0]
        return context

    return attend


def padded_attention(bounds: Tensor, rows: int, tokens: int, width: int) -> Attend:
    """Attention for any device. Rows are padded for it alone, and the filler gets any values."""
    starts = bounds[:rows].long()
    ends = bounds[1 : rows + 1].long()
    offsets = torch.arange(width, device=bounds.device)
    token_indexes = torch.arange(tokens, device=bounds.device)

    # To pad: the packed token that goes into each of the [rows, width] slots.
    token_by_slot = starts[:, None] + offsets
    is_real = token_by_slot < ends[:, None]
    mask = (is_real | (offsets == 0))[:, None, None]  # a row that attends to nothing would be NaN
    token_by_slot = token_by_slot.flatten().clamp(max=tokens - 1)

    # To pack again: the slot of each token.
    row_by_token = torch.bucketize(token_indexes, ends, right=True).clamp(max=rows - 1)
    first_slots = row_by_token * width
    slot_by_token = first_slots + (token_indexes - starts[row_by_token]).clamp(max=width - 1)

    def padded(packed: Tensor) -> Tensor:
        by_row: Tensor = packed.index_select(0, token_by_slot).unflatten(0, (rows, width))
        return by_row.transpose(1, 2)

    def attend(query: Tensor, key: Tensor, value: Tensor, rate: float) -> Tensor:
        context = functional.scaled_dot_product_attention(
            padded(query), padded(key), padded(value), mask, rate
        )
        return context.transpose(1, 2).flatten(0, 1).index_select(0, slot_by_token)

    return attend


def encode(encoder: Any, token_inputs: Tensor, wanted: Tensor, attend: Attend) -> Tensor:
    """Last hidden states at the `wanted` indexes, from the tokens' ids, types and positions."""
    hidden = _embed(encoder.embeddings, token_inputs)
    layers = encoder.encoder.layer
    for layer in layers:
        context = _self_attention(layer.attention.self, hidden, attend)
        if layer is layers[-1]:  # from here on, no token looks at another
            context = context.index_select(0, wanted)
            hidden = hidden.index_select(0, wanted)
        hidden = layer.attention.output(context, hidden)
        hidden = layer.output(layer.intermediate(hidden), hidden)
    return hidden


def _embed(embeddings: Any, token_inputs: Tensor) -> Tensor:
    ids, types, positions = token_inputs.long()
    summed = _look_up(embeddings.word_embeddings, ids)
    summed = summed + _look_up(embeddings.position_embeddings, positions)

    # A product, as an embedding's backward pass is slow when all tokens share two rows.
    type_table = embeddings.token_type_embeddings.weight
    one_hot_types = types[:, None] == torch.arange(len(type_table), device=ids.device)
    with torch.autocast(ids.device.type, enabled=False):
        summed = summed + one_hot_types.to(type_table.dtype) @ type_table

    embedded: Tensor = embeddings.dropout(embeddings.LayerNorm(summed))
    return embedded


def _look_up(table: torch.nn.Embedding, indexes: Tensor) -> Tensor:
    """`table(indexes)`, but never with a sparse gradient, whose size would depend on the batch."""
    return functional.embedding(indexes, table.weight, table.padding_idx)


def _self_attention(stock: Any, hidden: Tensor, attend: Attend) -> Tensor:
    """The context of every token. Queries, keys and values come from one product."""
    weight = torch.cat([stock.query.weight, stock.key.weight, stock.value.weight])
    bias = torch.cat([stock.query.bias, stock.key.bias, stock.value.bias])
    projected = functional.linear(hidden, weight, bias)
    query, key, value = projected.view(len(hidden), 3, stock.num_attention_heads, -1).unbind(1)

    rate = stock.dropout.p if stock.training else 0.0
    return attend(query, key, value, rate).flatten(1)
