"""A training's checkpoints, committed like any step output so that any worker can resume."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from finetide.errors import is_disk_full
from finetide.store.store import Step, Store

NAME = "checkpoint"
log = logging.getLogger(__name__)


class _Checkpoint(Step):
    @property
    def key(self) -> str:  # not a digest, so that a listing shows which is the newest
        return f"{self.inputs['train']}-{self.settings['step']:09}"


@dataclass
class StoredCheckpoints:
    store: Store
    train_key: str
    _newest: str = ""

    def save(self, step: int, write: Callable[[Path], None]) -> None:
        checkpoint = _Checkpoint(NAME, 1, write, {"train": self.train_key}, {"step": step})
        try:
            self.store.put(checkpoint)
            # The one before stays, in case the newest turns out to be damaged.
            self._remove([key for key in self._keys() if key < self._newest])
        except Exception as error:
            if is_disk_full(error):
                raise
            log.warning("A checkpoint could not be saved, and training goes on: %s", error)
        else:
            self._newest = checkpoint.key

    def latest(self) -> Path | None:
        for key in reversed(self._keys()):
            ref = self.store.find(NAME, key)
            if ref:
                self._newest = key
                return self.store.folder(ref)
        return None

    def clear(self) -> None:
        self._remove(self._keys())

    def _keys(self) -> list[str]:
        return [key for key in self.store.children(NAME) if key.startswith(self.train_key)]

    def _remove(self, keys: list[str]) -> None:
        for key in keys:
            self.store.remove(f"{NAME}/{key}")
