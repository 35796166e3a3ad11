"""An encoder's last hidden states."""

import numpy as np
import pyarrow as pa
import torch

from finetide.models.transformer.cpu import sharing_cores
from finetide.models.transformer.forward import BATCH_SIZE, Transformer
from finetide.models.transformer.heads import drop_mean_pooling


@torch.no_grad()
@sharing_cores()
def embed(transformer: Transformer, columns: list[list[str]], pooling: str) -> pa.Table:
    """A vector for each row (`first` token or `mean`), or one for each of its tokens (`all`)."""
    if pooling == "all":  # a model's own pooling layer would make a row's tokens all alike
        drop_mean_pooling(transformer.model)
    rows = transformer.rows(*columns)

    states = {}
    for indexes in rows.by_length(BATCH_SIZE):
        by_row = transformer.states_by_row(rows.batch(indexes), pooling)
        for index, tokens in zip(indexes.tolist(), by_row, strict=True):
            states[index] = (tokens if pooling == "all" else tokens.mean(0, keepdim=True)).cpu()
    ordered = [states[index].numpy() for index in range(len(rows))]

    width = ordered[0].shape[1]
    vectors = pa.FixedSizeListArray.from_arrays(np.concatenate(ordered).ravel(), width)
    if pooling != "all":
        return pa.table({"embedding": vectors})
    offsets = np.cumsum([0, *map(len, ordered)], dtype=np.int32)
    by_token = pa.ListArray.from_arrays(offsets, vectors)
    return pa.table({"input_ids": rows.table["input_ids"], "embedding": by_token})
