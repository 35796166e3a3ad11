"""The model that a server answers with, and swapping it when its alias moves."""

import gc
import logging
import shutil
import subprocess
import sys
import threading
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from finetide.encoder.memory import release_memory
from finetide.errors import UserError
from finetide.inference.model import Model
from finetide.inference.onnx_model import copy_folder, faster_copy
from finetide.inference.predicting import load_classifier, predict
from finetide.inference.similar import Labelled
from finetide.registry.locate import fetched, locate
from finetide.registry.versions import Registry, Version
from finetide.system import workspace
from finetide.system.processes import Child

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
    ) -> None:
        self._quotes = quote_rows
        self._model, self._device, self._trust = model, device, trust_remote_code
        self._registry, place = registry, locate(registry, model)
        self._version = place if isinstance(place, Version) else None
        self.problem: str | None = None  # why the version that should be served is not
        self._failed: tuple[Version, float] | None = None
        self._converter: Child | None = None
        self._is_settled = False  # on torch or on ONNX Runtime
        # A transformer starts on torch even with an ONNX form: the next needs it in a hurry.
        classifier = self._warm(fetched(registry, place, trust_remote_code))
        labelled = self._labelled(place)
        if self._version:
            self.served = Served(self._version.name, self._version.version, classifier, labelled)
        else:
            self.served = Served(Path(str(place)).name, None, classifier)

    def follow(self, stopping: threading.Event) -> None:
        try:
            while self._version and not stopping.is_set():
                before = weakref.ref(self.served)
                self.look()
                stopping.wait(POLL_SECONDS)
                if before() is not self.served:  # by now the old one has had its last batch
                    gc.collect()
                    release_memory()
        finally:
            self._stop_converting()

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
                self._swap(wanted)
        except Exception as error:
            self._failed = wanted, time.monotonic() + RETRY_SECONDS
            return self._report(f"Version {wanted.version} cannot be loaded", error)
        self.problem = None
        try:
            if not self._is_settled and self.served.classifier.runtime == "torch":
                self._speed_up(wanted)
        except Exception as error:
            self._is_settled = True
            log.warning("%s stays on torch, as its ONNX form cannot be used: %s", wanted, error)
        return None

    def _swap(self, version: Version) -> None:
        self._stop_converting()
        self._is_settled = False
        classifier = self._warm(self._registry.model_folder(version))
        served = Served(version.name, version.version, classifier, self._labelled(version))
        self._version, self.served = version, served
        log.info("Serving %s.", version)

    def _speed_up(self, version: Version) -> None:
        """Converting takes longer than a swap may, so it follows, in a process of its own."""
        from finetide.encoder.hardware import choose_device

        if self._converter and self._converter.is_running:
            return
        on_cpu = choose_device(self._device).type == "cpu"
        is_tried = copy_folder(version).exists() or self._converter
        if on_cpu and not is_tried and not workspace.is_read_only():
            command = [sys.executable, "-Pm", "finetide.inference.speed_up", str(version)]
            command += ["--trust-remote-code"] * self._trust
            with workspace.log_file("onnx").open("ab") as output:
                self._converter = Child(command, stdout=output, stderr=subprocess.STDOUT)
            return
        self._stop_converting()
        if on_cpu and (folder := faster_copy(version)):
            with suppress(OSError):
                folder.touch()  # the copies that were used last are kept
            try:
                self.served = replace(self.served, classifier=self._warm(folder))
            except Exception:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            log.info("%s now runs on ONNX Runtime, which measured faster here.", version)
        self._is_settled = True

    def _labelled(self, place: object) -> Labelled | None:
        return Labelled.of(self._registry, place) if self._quotes else None

    def _warm(self, folder: Path) -> Model:
        classifier = load_classifier(self._registry, folder, self._device, self._trust)
        predict(classifier, [["warm", "warm up"]] * (len(classifier.spec.text) or 1))
        return classifier

    def _stop_converting(self) -> None:
        if self._converter:
            self._converter.stop(patience=0)
            self._converter = None

    def _report(self, problem: str, error: Exception) -> None:
        if problem != self.problem:
            log.warning("%s, so %s goes on answering: %s", problem, self._version, error)
        self.problem = problem
