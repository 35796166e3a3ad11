"""A training's batches. The batch at step n depends only on the seed and n."""

import math
import os
from collections.abc import Callable, Iterator

import numpy as np
from torch.utils.data import DataLoader, Dataset

from finetide.models.finetuning.job import Settings
from finetide.models.transformer.rows import Batch, Indexes, Rows

# Each use of random numbers has a stream of its own, whose number is joined to the seed.
ORDER_STREAM = 0
MASKING_STREAM = 1
DROPOUT_STREAM = 2


class Batches(Dataset[Batch]):
    """Every batch of a training, addressed by step.

    `prepare` changes each batch, as masking does. `chosen` are the rows to use, if not all.
    """

    def __init__(
        self,
        rows: Rows,
        settings: Settings,
        prepare: Callable[[Batch, np.random.Generator], Batch] | None = None,
        chosen: Indexes | None = None,
    ) -> None:
        self.rows = rows
        self.settings = settings
        self.prepare = prepare
        self.chosen = np.arange(len(rows)) if chosen is None else chosen

        rounding = math.floor if settings.drop_last else math.ceil
        self.per_epoch: int = rounding(len(self.chosen) / settings.batch_size)

        # The order of the epoch that was last asked for is kept, so as to shuffle only once.
        self._shuffled_epoch: int | None = None
        self._order = self.chosen

    def __len__(self) -> int:
        return self.per_epoch * self.settings.epochs

    def __getitem__(self, step: int) -> Batch:
        batch = self.rows.batch(self.indexes(step))
        if self.prepare is None:
            return batch
        rng = np.random.default_rng([self.settings.seed, MASKING_STREAM, step])
        return self.prepare(batch, rng)

    def indexes(self, step: int) -> Indexes:
        """The rows of a step's batch."""
        epoch, step_in_epoch = divmod(step, self.per_epoch)
        if self.settings.shuffle and epoch != self._shuffled_epoch:
            rng = np.random.default_rng([self.settings.seed, ORDER_STREAM, epoch])
            self._order = rng.permutation(self.chosen)
            self._shuffled_epoch = epoch

        start = step_in_epoch * self.settings.batch_size
        return self._order[start : start + self.settings.batch_size]

    def from_step(self, step: int) -> Iterator[Batch]:
        """The batches from this step to the last, made by loader processes if there are any."""
        loader = DataLoader(
            self,
            batch_size=None,  # each item is a batch already
            sampler=range(step, len(self)),
            num_workers=self.settings.workers,
            worker_init_fn=_leave_process_group,
        )
        return iter(loader)


def _leave_process_group(worker: int) -> None:
    """A signal to the group would kill the loader before the loop has saved its checkpoint."""
    os.setpgrp()
