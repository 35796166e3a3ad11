"""The model that a server answers with, and swapping it when its alias moves."""

import gc
import logging
import threading
import time
import weakref
from dataclasses import dataclass
from pathlib import Path

from finetide.errors import UserError
from finetide.inference.predicting import load_classifier, predict
from finetide.inference.similar import Labelled
from finetide.models.model import Model
from finetide.models.transformer.memory import release_memory
from finetide.registry.locate import locate
from finetide.registry.versions import Registry, Version

POLL_SECONDS, RETRY_SECONDS = 1.0, 30.0
log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Served:
    name: str
    version: int | None  # a folder or a hub model has none
    classifier: Model
    labelled: Labelled | None = None  # only if they may be quoted


class Follower:
    """`served` is replaced whole, so a request that has read it sees one version throughout."""

    def __init__(
        self,
        registry: Registry,
        model: str,
        device: str = "auto",
        trust_remote_code: bool = False,
        quote_rows: bool = False,
        revision: str | None = None,
    ) -> None:
        self._quotes, self._revision = quote_rows, revision
        self._model, self._device, self._trust = model, device, trust_remote_code
        self._registry, place = registry, locate(registry, model)
        self._version = place if isinstance(place, Version) else None
        self.problem: str | None = None  # why the version that should be served is not
        self._failed: tuple[Version, float] | None = None
        self.served = self._load(place)

    def follow(self, stopping: threading.Event) -> None:
        while self._version and not stopping.is_set():
            before = weakref.ref(self.served)
            self.look()
            stopping.wait(POLL_SECONDS)
            if before() is not self.served:  # by now the old one has had its last batch
                gc.collect()
                release_memory()

    def look(self) -> None:
        """Whatever goes wrong, the model in use goes on answering."""
        try:
            wanted = self._registry.get(self._model)
        except UserError as error:
            return self._report(f"{self._model} cannot be had", error)
        except Exception as error:
            return self._report("The registry does not answer", error)
        if self._failed and self._failed[0] == wanted and time.monotonic() < self._failed[1]:
            return None
        try:
            if wanted != self._version:
                self._version, self.served = wanted, self._load(wanted)
                log.info("Serving %s.", wanted)
        except Exception as error:
            self._failed = wanted, time.monotonic() + RETRY_SECONDS
            return self._report(f"Version {wanted.version} cannot be loaded", error)
        self.problem = None
        return None

    def _load(self, place: Version | Path | str) -> Served:
        classifier = load_classifier(
            self._registry, place, self._device, self._trust, self._revision
        )
        predict(classifier, [["warm", "warm up"]] * (len(classifier.spec.text) or 1))
        if not isinstance(place, Version):
            return Served(Path(place).name, None, classifier)
        labelled = Labelled.of(self._registry, place) if self._quotes else None
        return Served(place.name, place.version, classifier, labelled)

    def _report(self, problem: str, error: Exception) -> None:
        if problem != self.problem:
            log.warning("%s, so %s goes on answering: %s", problem, self._version, error)
        self.problem = problem
