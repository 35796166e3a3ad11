"""The packed pass: BERT and RoBERTa without wasted arithmetic, on the stock modules' own weights.

Only real tokens go through the layers, and the last layer computes only the tokens that are
asked for. Batches arrive on the CPU, so that finding those tokens never waits for a GPU.
"""

from typing import Any

import torch
from torch import Tensor

from finetide.models.transformer.attention import (
    Dropout,
    FusedAttention,
    GroupedAttention,
    first_token_attention,
)
from finetide.models.transformer.rows import Batch, send, take

FAMILIES = ("bert", "roberta", "xlm-roberta")


def encode(encoder: Any, batch: Batch, wanted: Tensor | None, fused: bool = False) -> Tensor:
    """Last hidden states at the `wanted` positions, row by row, or at each row's first token."""
    device = encoder.device
    order = batch["attention_mask"].sum(1).argsort(stable=True)
    inverse_order = order.argsort()
    batch = take(batch, order)  # rows of one length become neighbours
    mask = batch["attention_mask"].bool()

    dropout = Dropout()
    attention = FusedAttention(mask, device) if fused else GroupedAttention(mask, dropout)
    hidden = _embed(encoder.embeddings, batch, mask, device)
    hidden = dropout(hidden, encoder.embeddings.dropout)
    *lower_layers, last_layer = encoder.encoder.layer
    for layer in lower_layers:
        hidden = layer_output(layer, attention, hidden, dropout)

    # Each token's index among the packed ones, with the rows in the caller's order again.
    indexes = (mask.flatten().cumsum(0) - 1).view_as(mask)[inverse_order]
    if wanted is None:
        padded = _gather(hidden, indexes)
        is_real = send(mask[inverse_order], device)
        context = first_token_attention(last_layer.attention.self, padded, is_real, dropout)
        residual = _gather(hidden, indexes[:, 0])
    else:
        wanted_indexes = indexes[wanted]
        context = _gather(attention(last_layer.attention.self, hidden), wanted_indexes)
        residual = _gather(hidden, wanted_indexes)
    return _after_attention(last_layer, context, residual, dropout)


def layer_output(layer: Any, attention: Any, hidden: Tensor, dropout: Dropout) -> Tensor:
    """What one stock layer makes of packed hidden states."""
    context = attention(layer.attention.self, hidden)
    return _after_attention(layer, context, hidden, dropout)


def token_inputs(embeddings: Any, batch: Batch) -> Tensor:
    """Ids, types and positions, as the stock embeddings would have them: [3, rows, length]."""
    ids = batch["input_ids"]
    types = batch.get("token_type_ids", torch.zeros_like(ids))
    if hasattr(embeddings, "create_position_ids_from_input_ids"):  # RoBERTa counts from its pad id
        positions = embeddings.create_position_ids_from_input_ids(ids, embeddings.padding_idx)
    else:
        positions = torch.arange(ids.shape[1]).expand_as(ids)
    return torch.stack([ids, types, positions])


def _embed(embeddings: Any, batch: Batch, mask: Tensor, device: torch.device) -> Tensor:
    ids, types, positions = send(token_inputs(embeddings, batch)[:, mask], device)
    summed = embeddings.word_embeddings(ids) + embeddings.token_type_embeddings(types)
    summed = summed + embeddings.position_embeddings(positions)
    embedded: Tensor = embeddings.LayerNorm(summed)
    return embedded


def _gather(tokens: Tensor, indexes: Tensor) -> Tensor:
    """`tokens[indexes]`, for indexes of any shape that are still on the CPU."""
    gathered = tokens.index_select(0, send(indexes.flatten(), tokens.device))
    return gathered.view(*indexes.shape, tokens.shape[1])


def _after_attention(layer: Any, context: Tensor, residual: Tensor, dropout: Dropout) -> Tensor:
    """The part of a layer that treats each token on its own."""
    hidden = _add_and_norm(layer.attention.output, context, residual, dropout)
    return _add_and_norm(layer.output, layer.intermediate(hidden), hidden, dropout)


def _add_and_norm(stock: Any, values: Tensor, residual: Tensor, dropout: Dropout) -> Tensor:
    summed = dropout(stock.dense(values), stock.dropout, plus=residual)
    normed: Tensor = stock.LayerNorm(summed)
    return normed
