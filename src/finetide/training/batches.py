"""Batches from memory-mapped Arrow files. The batch at step n depends only on the seed and n."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from finetide.training.job import Settings

Batch = dict[str, torch.Tensor]
Indexes = NDArray[np.int64]


def pad(sequences: Sequence[Any], value: int, side: str = "right") -> torch.Tensor:
    width = max(len(sequence) for sequence in sequences)
    padded = np.full((len(sequences), width), value, dtype=np.int64)
    for row, sequence in zip(padded, sequences, strict=True):
        start = 0 if side == "right" else width - len(sequence)
        row[start : start + len(sequence)] = sequence
    return torch.from_numpy(padded)


def take(batch: Batch, rows: slice | torch.Tensor) -> Batch:
    return {name: tensor[rows] for name, tensor in batch.items()}


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to the device without waiting for it, which on CUDA takes pinned memory."""
    if device.type != "cuda":
        return tensor.to(device)
    return tensor.contiguous().pin_memory().to(device, non_blocking=True)


def split(batch: Batch, size: int) -> list[Batch]:
    starts = range(0, len(batch["input_ids"]), size)
    return [take(batch, slice(start, start + size)) for start in starts]


class Rows:
    """Tokenized rows, and how their tokenizer pads."""

    def __init__(self, table: pa.Table, tokenizer: Any) -> None:
        self.table = table
        self.side = tokenizer.padding_side
        self.fillers = {
            "input_ids": tokenizer.pad_token_id,
            "token_type_ids": tokenizer.pad_token_type_id,
            "attention_mask": 0,
        }

    def __len__(self) -> int:
        return len(self.table)

    def batch(self, indexes: Indexes) -> Batch:
        batch = {}
        for name, column in zip(self.table.column_names, self.table.columns, strict=True):
            # Row by row: `take` would first copy the whole column into one piece.
            cells = [column[index] for index in indexes.tolist()]
            if name in self.fillers:
                sequences = [cell.values.to_numpy() for cell in cells]
                batch[name] = pad(sequences, self.fillers[name], self.side)
            else:
                batch[name] = torch.tensor([cell.as_py() for cell in cells])
        return batch

    def labels(self) -> NDArray[Any]:
        return np.array(self.table["labels"].to_pylist())

    def by_length(self, batch_size: int, share: slice = slice(None)) -> list[Indexes]:
        """Batches of rows of like length, longest first, for when order does not matter."""
        lengths = pc.list_value_length(self.table["input_ids"]).to_numpy()
        order = np.argsort(-lengths, kind="stable")[share]
        return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]


class Batches(Dataset[Batch]):
    """Every batch of a training, addressed by step."""

    def __init__(
        self,
        rows: Rows,
        settings: Settings,
        prepare: Callable[[Batch, np.random.Generator], Batch] | None = None,
        chosen: Indexes | None = None,
    ) -> None:
        self.rows, self.settings, self.prepare = rows, settings, prepare
        self.chosen = np.arange(len(rows)) if chosen is None else chosen
        rounding = math.floor if settings.drop_last else math.ceil
        self.per_epoch: int = rounding(len(self.chosen) / settings.batch_size)
        self._epoch, self._order = -1, self.chosen

    def __len__(self) -> int:
        return self.per_epoch * self.settings.epochs

    def __getitem__(self, step: int) -> Batch:
        batch = self.rows.batch(self.indexes(step))
        rng = np.random.default_rng([self.settings.seed, 1, step])
        return self.prepare(batch, rng) if self.prepare else batch

    def indexes(self, step: int) -> Indexes:
        epoch, place = divmod(step, self.per_epoch)
        seed, size = self.settings.seed, self.settings.batch_size
        if self.settings.shuffle and epoch != self._epoch:
            self._epoch = epoch
            self._order = np.random.default_rng([seed, 0, epoch]).permutation(self.chosen)
        return self._order[place * size : (place + 1) * size]

    def from_step(self, step: int, pin: bool = False) -> Iterator[Batch]:
        steps, workers = range(step, len(self)), self.settings.workers
        return iter(
            DataLoader(
                self,
                None,
                sampler=steps,
                num_workers=workers,
                pin_memory=pin,
                worker_init_fn=_leave_process_group,
            )
        )


def _leave_process_group(worker: int) -> None:
    """A signal to the group would kill the loader before the loop has saved its checkpoint."""
    os.setpgrp()
