"""The BERT and RoBERTa encoder without wasted arithmetic, on the stock modules' own weights.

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
    back = order.argsort()
    batch = take(batch, order)  # rows of one length become neighbours
    mask = batch["attention_mask"].bool()
    places = (mask.flatten().cumsum(0) - 1).view_as(mask)  # of each token among the packed ones

    dropout = Dropout()
    attention = FusedAttention(mask, device) if fused else GroupedAttention(mask, dropout)
    hidden = dropout(_embed(encoder.embeddings, batch, mask, device), encoder.embeddings.dropout)

    def pick(values: Tensor, indexes: Tensor) -> Tensor:
        picked = values.index_select(0, send(indexes.flatten(), device))
        return picked.view(*indexes.shape, values.shape[1])

    *layers, last = encoder.encoder.layer
    for layer in layers:
        hidden = layer_output(layer, attention, hidden, dropout)

    if wanted is None:
        padded, real = pick(hidden, places[back]), send(mask[back], device)
        context = first_token_attention(last.attention.self, padded, real, dropout)
        return _finish(last, context, pick(hidden, places[back, 0]), dropout)
    kept = places[back][wanted]
    context = attention(last.attention.self, hidden)
    return _finish(last, pick(context, kept), pick(hidden, kept), dropout)


def layer_output(layer: Any, attention: Any, hidden: Tensor, dropout: Dropout) -> Tensor:
    return _finish(layer, attention(layer.attention.self, hidden), hidden, dropout)


def token_inputs(stock: Any, batch: Batch) -> Tensor:
    """Ids, types and positions, as the `stock` embeddings would have them: [3, rows, length]."""
    ids = batch["input_ids"]
    types = batch.get("token_type_ids", torch.zeros_like(ids))
    if hasattr(stock, "create_position_ids_from_input_ids"):  # RoBERTa counts from its pad id
        positions = stock.create_position_ids_from_input_ids(ids, stock.padding_idx)
    else:
        positions = torch.arange(ids.shape[1]).expand_as(ids)
    return torch.stack([ids, types, positions])


def _embed(stock: Any, batch: Batch, mask: Tensor, device: torch.device) -> Tensor:
    ids, types, positions = send(token_inputs(stock, batch)[:, mask], device)
    summed = stock.word_embeddings(ids) + stock.token_type_embeddings(types)
    embedded: Tensor = stock.LayerNorm(summed + stock.position_embeddings(positions))
    return embedded


def _finish(layer: Any, context: Tensor, residual: Tensor, dropout: Dropout) -> Tensor:
    """The part of a layer that treats each token on its own."""
    hidden = _add_and_norm(layer.attention.output, context, residual, dropout)
    return _add_and_norm(layer.output, layer.intermediate(hidden), hidden, dropout)


def _add_and_norm(stock: Any, values: Tensor, residual: Tensor, dropout: Dropout) -> Tensor:
    normed: Tensor = stock.LayerNorm(dropout(stock.dense(values), stock.dropout, plus=residual))
    return normed
