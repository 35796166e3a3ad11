"""The model that a server answers with, and swapping it when its alias moves."""

import gc
import logging
import threading
import time
import weakref
from dataclasses import dataclass
from pathlib import Path

from finetide.errors import UserError
from finetide.inference.predicting import load_classifier, missing_cells, predict
from finetide.inference.similar import LabelledRows
from finetide.models.model import Model
from finetide.models.sessions import thread_count
from finetide.models.transformer.cpu import release_memory
from finetide.registry.locate import locate
from finetide.registry.versions import Registry, Version

POLL_SECONDS = 1.0  # between looks at the registry
RETRY_SECONDS = 30.0  # before a version that failed to load is tried again
MAX_PASSES = 4  # at once. Each shares its own rows out among the cores, so more gain little

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Served:
    """A loaded model, with the name and version under which it answers."""

    name: str
    version: int | None  # a model from elsewhere has none
    classifier: Model
    labelled: LabelledRows | None = None  # only if they may be quoted
    passes_at_once: int = 1


class Follower:
    """Keeps loaded whichever version a name stands for.

    `served` is replaced whole, so a request that has read it sees one version throughout.
    """

    def __init__(
        self,
        registry: Registry,
        model: str,
        *,
        device: str = "auto",
        trust_remote_code: bool = False,
        quote_rows: bool = False,
        revision: str | None = None,
    ) -> None:
        self._registry = registry
        self._model = model
        self._device = device
        self._trust_remote_code = trust_remote_code
        self._quote_rows = quote_rows
        self._revision = revision
        self._failed_version: Version | None = None
        self._retry_time = 0.0

        location = locate(registry, model)
        self._version = location if isinstance(location, Version) else None
        self.served = self._load(location)
        self.problem: str | None = None  # why the version that should be served is not

    def follow(self, stopping: threading.Event) -> None:
        """Look at the registry until `stopping` is set. A folder or a hub model never changes."""
        while self._version and not stopping.is_set():
            before = weakref.ref(self.served)
            self.look()
            stopping.wait(POLL_SECONDS)
            if before() is not self.served:  # by now the old one has had its last batch
                gc.collect()
                release_memory()

    def look(self) -> None:
        """Swap the model if it is due. Whatever goes wrong, the one in use goes on answering."""
        try:
            wanted = self._registry.get(self._model)
        except UserError as error:
            self._report(f"{self._model} cannot be had", error)
            return
        except Exception as error:
            self._report("The registry does not answer", error)
            return

        if wanted == self._version:
            self.problem = None
        elif wanted != self._failed_version or time.monotonic() >= self._retry_time:
            self._swap(wanted)

    def _swap(self, version: Version) -> None:
        try:
            self.served = self._load(version)
        except Exception as error:
            self._failed_version = version
            self._retry_time = time.monotonic() + RETRY_SECONDS
            self._report(f"Version {version.version} cannot be loaded", error)
            return
        self._version = version
        self.problem = None
        log.info("Serving %s.", version)

    def _load(self, location: Version | Path | str) -> Served:
        classifier = load_classifier(
            self._registry,
            location,
            device=self._device,
            trust_remote_code=self._trust_remote_code,
            revision=self._revision,
        )
        # The first pass is slow, and no request should have to wait for it.
        sides = len(classifier.spec.text) or 1
        predict(classifier, [["warm", "warm up"]] * sides, missing_cells(classifier.spec, 2))

        # A model on torch reads its features through a hook, which passes cannot share.
        passes = min(thread_count(), MAX_PASSES) if classifier.runtime == "onnx" else 1

        if not isinstance(location, Version):
            return Served(Path(location).name, classifier.spec.version, classifier, None, passes)
        labelled = LabelledRows.of(self._registry, location) if self._quote_rows else None
        return Served(location.name, location.version, classifier, labelled, passes)

    def _report(self, problem: str, error: Exception) -> None:
        if problem != self.problem:
            log.warning("%s, so %s goes on answering: %s", problem, self._version, error)
        self.problem = problem
