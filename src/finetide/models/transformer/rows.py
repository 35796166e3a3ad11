"""Tokenized rows, and the padded batches that a model takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

Batch = dict[str, torch.Tensor]  # a model's inputs by name, and perhaps `labels`
Indexes = NDArray[np.int64]


class Rows:
    """Tokenized rows, and how their tokenizer pads."""

    def __init__(self, table: pa.Table, tokenizer: Any) -> None:
        self.table = table
        self.padding_side = tokenizer.padding_side
        self.padding_values = {
            "input_ids": tokenizer.pad_token_id,
            "token_type_ids": tokenizer.pad_token_type_id,
            "attention_mask": 0,
        }

    def __len__(self) -> int:
        return len(self.table)

    def batch(self, indexes: Indexes) -> Batch:
        """These rows, padded to the longest of them."""
        batch = {}
        for name, column in zip(self.table.column_names, self.table.columns, strict=True):
            # Row by row: Arrow's `take` would first copy the whole column into one piece.
            cells = [column[index] for index in indexes.tolist()]
            if name in self.padding_values:
                sequences = [cell.values.to_numpy() for cell in cells]
                batch[name] = pad(sequences, self.padding_values[name], self.padding_side)
            else:
                batch[name] = torch.tensor([cell.as_py() for cell in cells])
        return batch

    def labels(self) -> NDArray[Any]:
        return np.array(self.table["labels"].to_pylist())

    def lengths(self) -> NDArray[np.int64]:
        """How many tokens each row has that are not padding."""
        masks = self.table["attention_mask"]
        is_real = pc.list_flatten(masks).to_numpy()
        row_by_token = pc.list_parent_indices(masks).to_numpy()
        return np.bincount(row_by_token, weights=is_real).astype(np.int64)

    def by_length(self, batch_size: int, share: slice = slice(None)) -> list[Indexes]:
        """Batches of rows of like length, longest first, for when order does not matter."""
        lengths = pc.list_value_length(self.table["input_ids"]).to_numpy()
        order = np.argsort(-lengths, kind="stable")[share]
        return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]


def pad(sequences: Sequence[Any], value: int, side: str = "right") -> torch.Tensor:
    """Sequences of any lengths as one tensor, [sequences, longest]."""
    width = max(len(sequence) for sequence in sequences)
    padded = np.full((len(sequences), width), value, dtype=np.int64)
    for row, sequence in zip(padded, sequences, strict=True):
        start = 0 if side == "right" else width - len(sequence)
        row[start : start + len(sequence)] = np.asarray(sequence)
    return torch.from_numpy(padded)


def take(batch: Batch, rows: slice | torch.Tensor) -> Batch:
    """Some of a batch's rows."""
    return {name: tensor[rows] for name, tensor in batch.items()}


def split(batch: Batch, size: int) -> list[Batch]:
    """A batch in parts of at most `size` rows."""
    starts = range(0, len(batch["input_ids"]), size)
    return [take(batch, slice(start, start + size)) for start in starts]


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to the device without waiting for it, which on CUDA takes pinned memory."""
    if device.type != "cuda":
        return tensor.to(device)
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)
