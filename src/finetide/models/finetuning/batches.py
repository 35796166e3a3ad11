"""A training's batches. The batch at step n depends only on the seed and n."""

import math
import os
from collections.abc import Callable, Iterator

import numpy as np
from torch.utils.data import DataLoader, Dataset

from finetide.models.finetuning.job import Settings
from finetide.models.transformer.rows import Batch, Indexes, Rows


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

    def from_step(self, step: int) -> Iterator[Batch]:
        steps, workers = range(step, len(self)), self.settings.workers
        return iter(
            DataLoader(
                self,
                None,
                sampler=steps,
                num_workers=workers,
                worker_init_fn=_leave_process_group,
            )
        )


def _leave_process_group(worker: int) -> None:
    """A signal to the group would kill the loader before the loop has saved its checkpoint."""
    os.setpgrp()
