"""A fitted model that owns its files, and takes them along when it is pickled."""

import shutil
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

from finetide.data.beside import Cells
from finetide.data.dataset import Texts
from finetide.estimator.model_folders import folder_for
from finetide.estimator.scratch import ScratchStore
from finetide.evaluation.scores import Array
from finetide.inference.predicting import model_columns, model_input
from finetide.models.model import Model, load
from finetide.models.transformer.loading import if_present
from finetide.spec import Spec

FEWEST_CACHED_ROWS = 10  # smaller calls would litter the store with tiny files


class FittedModel:
    """Takes over a trained model's folder, which is deleted with this object."""

    def __init__(
        self, trained: Path, spec: Spec, device: str, trust_remote_code: bool, rows: int
    ) -> None:
        self.spec = spec
        self._device = device
        self._trust_remote_code = trust_remote_code
        # A fold's test rows are another's training rows, and never many more than these.
        self._most_cached_rows = 2 * rows
        self._make_folder()
        for file in trained.iterdir():
            shutil.move(file, self._folder)
        spec.save(self._folder)

    def scores(self, texts: Texts, cells: Cells) -> Array:
        """Calls of about a fold's size keep their vectors in the store, for the next fold."""
        model_texts = model_input(texts, self.spec)
        columns = model_columns(cells, self.spec)
        with self._lock:  # a pass of torch reads the model's features through a shared hook
            if FEWEST_CACHED_ROWS <= len(texts[0]) <= self._most_cached_rows:
                return self._model.outputs_with(self._store, model_texts, columns).scores
            return self._model.scores(model_texts, columns)

    @cached_property
    def _model(self) -> Model:
        return load(self._folder, if_present(self._device), self._trust_remote_code)

    @cached_property
    def _store(self) -> ScratchStore:
        return ScratchStore(self._folder)

    def _make_folder(self) -> None:
        self._lock = threading.Lock()
        self._folder = folder_for(self)

    def __getstate__(self) -> dict[str, Any]:
        return {
            "spec": self.spec.as_json(),
            "device": self._device,
            "trust_remote_code": self._trust_remote_code,
            "files": {file.name: file.read_bytes() for file in self._folder.iterdir()},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.spec = Spec(**state["spec"])
        self._device = state["device"]
        self._trust_remote_code = state["trust_remote_code"]
        self._most_cached_rows = 0  # a loaded model needs no workspace
        self._make_folder()
        for name, content in state["files"].items():
            (self._folder / name).write_bytes(content)
