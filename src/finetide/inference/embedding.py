"""An encoder's last hidden states."""

import numpy as np
import pyarrow as pa
import torch

from finetide.encoder.forward import BATCH_SIZE, Encoder
from finetide.encoder.heads import drop_mean_pooling
from finetide.encoder.threads import sharing_cores


@torch.no_grad()
@sharing_cores()
def embed(encoder: Encoder, columns: list[list[str]], pooling: str) -> pa.Table:
    """A vector for each row (`first` token or `mean`), or one for each of its tokens (`all`)."""
    if pooling == "all":  # after that layer, a row's tokens are all alike
        drop_mean_pooling(encoder.model)
    rows = encoder.rows(*columns)
    states = {}
    for indexes in rows.by_length(BATCH_SIZE):
        by_row = [one.cpu() for one in encoder.states_by_row(rows.batch(indexes), pooling)]
        for index, tokens in zip(indexes.tolist(), by_row, strict=True):
            states[index] = tokens if pooling == "all" else tokens.mean(0, keepdim=True)
    ordered = [states[index].numpy() for index in range(len(rows))]
    vectors = pa.FixedSizeListArray.from_arrays(
        np.concatenate(ordered).ravel(), ordered[0].shape[1]
    )
    if pooling != "all":
        return pa.table({"embedding": vectors})
    offsets = np.cumsum([0, *map(len, ordered)], dtype=np.int32)
    by_token = pa.ListArray.from_arrays(offsets, vectors)
    return pa.table({"input_ids": rows.table["input_ids"], "embedding": by_token})
