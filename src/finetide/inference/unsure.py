"""Passing the rows that a model is not confident of to an LLM: `llm.answers_unsure`."""

import logging
import math
import threading
import zlib
from collections import Counter
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from finetide.config import Config
from finetide.config.data import DataConfig
from finetide.data.batch.row_tables import as_text
from finetide.data.beside import Cells
from finetide.data.dataset import Texts
from finetide.data.labels.matching import ClassMatcher
from finetide.data.labels.spelling import class_named
from finetide.inference.predicting import Answer, model_input, with_label
from finetide.llm.on_demand import Classes, OnDemand, RowToAsk
from finetide.llm.prompt import described
from finetide.llm.traffic import NOT_LEARNED
from finetide.spec import Spec
from finetide.system.text import counted

NO_CONFIDENCE = (
    "No row is passed to the LLM, as this model does not say which of its single labels it is "
    "confident of. Train it with the `llm` section or with data.machine_label."
)
# What became of a row that was for the LLM.
OUTCOMES = ("answered", "unanswered", "audit_agreed", "audit_disagreed")

log = logging.getLogger(__name__)


@dataclass
class Passed:
    """A model's answers, while the LLM is asked about some of their rows."""

    answers: list[Answer]
    spec: Spec
    unsure: dict[int, Future[str | None]] = field(default_factory=dict)  # by row
    audited: list[Future[str | None]] = field(default_factory=list)


class LlmFallback:
    """One serves a whole command or server, whichever model answers. Threads may share it."""

    def __init__(self, config: Config, *, is_server: bool = False) -> None:
        assert config.llm
        self.settings = config.llm
        self.outcomes: Counter[str] = Counter()
        self.log_folder = None
        if config.serve and config.serve.log:
            self.log_folder = Path(config.serve.log).expanduser()
        max_rows = math.inf if is_server else config.llm.max_rows
        self.llm = OnDemand(config.llm, self.log_folder, max_rows)
        self._data = config.data
        self._classes: dict[tuple[str, ...], Classes] = {}  # by a model's labels
        self._lock = threading.Lock()

    @classmethod
    def of(cls, config: Config, *, is_server: bool = False) -> "LlmFallback | None":
        """None unless the config has `llm.answers_unsure`."""
        is_wanted = config.llm and config.llm.answers_unsure
        return cls(config, is_server=is_server) if is_wanted else None

    def answer(
        self, answers: list[Answer], texts: Texts, cells: Cells | None, spec: Spec
    ) -> list[Answer]:
        """The model's answers for these texts, with the LLM's in place of the unsure ones."""
        passed = self.begin(answers, texts, cells, spec, latest_start=math.inf)
        try:
            wait([*passed.unsure.values(), *passed.audited])
        except BaseException:  # after Ctrl-C, nothing more must be paid for
            self.llm.close()
            raise
        return self.finish(passed)

    def begin(
        self,
        answers: list[Answer],
        texts: Texts,
        cells: Cells | None,
        spec: Spec,
        latest_start: float,
    ) -> Passed:
        """Start asking, for a caller that does its own waiting."""
        passed = Passed(answers, spec)
        if not answers or not can_pass_on(spec):
            return passed

        classes = self._classes_of(spec)
        rows = zip(*model_input(texts, spec), strict=True)
        confident_rows = []
        for index, (answer, row_texts) in enumerate(zip(answers, rows, strict=True)):
            if "empty" in answer or (answer["confident"] and not self._is_audited(row_texts)):
                continue
            columns = {name: as_text(column[index]) for name, column in (cells or {}).items()}
            row = RowToAsk(list(row_texts), classes, columns)
            if answer["confident"]:
                confident_rows.append((row, answer["label"]))
            else:
                passed.unsure[index] = self.llm.submit(row, latest_start)

        for row, label in confident_rows:  # last, as no one waits for them
            audit = self.llm.submit(row, latest_start)
            audit.add_done_callback(partial(self._count_audit, label))
            passed.audited.append(audit)
        return passed

    def finish(self, passed: Passed) -> list[Answer]:
        """The answers as they stand now. A row that the LLM has not answered keeps the model's."""
        answers = [answer | {"answered_by": "model"} for answer in passed.answers]
        for index, future in passed.unsure.items():
            label = _result_if_any(future)
            self._count("unanswered" if label is None else "answered")
            if label is not None:
                answers[index] = _with_llms_label(answers[index], label, passed.spec)
        return answers

    def report(self, spec: Spec) -> None:
        """End the asking, and log what it has come to."""
        self.llm.close()
        if not can_pass_on(spec):
            log.warning("%s", NO_CONFIDENCE)
            return

        outcomes = self.outcomes
        usage = self.llm.labeller.usage
        if outcomes["answered"] or usage.rows:
            answered = counted(outcomes["answered"], "row")
            log.info("The LLM answered %s. It was paid for %s.", answered, usage.in_words())
        audits = outcomes["audit_agreed"] + outcomes["audit_disagreed"]
        if audits:
            checked = counted(audits, "confident row")
            log.info("Of %s that it checked, it agreed on %s.", checked, outcomes["audit_agreed"])
        if outcomes["unanswered"]:
            cause = "llm.max_rows was reached" if self.llm.over_budget else "the LLM gave no class"
            unanswered = counted(outcomes["unanswered"], "unsure row")
            log.warning("The model's own answer stands for %s, as %s.", unanswered, cause)
        if outcomes["answered"] + audits and not self.log_folder:
            log.warning("%s", NOT_LEARNED)

    def _is_audited(self, texts: tuple[str, ...]) -> bool:
        """By a hash, so that a text which comes again is not given another chance to cost."""
        draw = zlib.crc32("\n".join(texts).encode(errors="replace")) / 2**32
        return draw < self.settings.audit_share

    def _classes_of(self, spec: Spec) -> Classes:
        labels = tuple(spec.labels)
        if labels not in self._classes:
            names = [*labels, *_classes_not_learned(spec, self._data)]
            self._classes[labels] = Classes(
                described(names, self._data.classes), ClassMatcher(names)
            )
        return self._classes[labels]

    def _count_audit(self, models_label: str, future: Future[str | None]) -> None:
        label = _result_if_any(future)
        if label is not None:
            self._count("audit_agreed" if label == models_label else "audit_disagreed")

    def _count(self, outcome: str) -> None:
        with self._lock:
            self.outcomes[outcome] += 1


def can_pass_on(spec: Spec) -> bool:
    return spec.is_single_label and spec.min_confidence is not None


def _classes_not_learned(spec: Spec, data: DataConfig) -> list[str]:
    """Those of `data.classes` that had no rows. The LLM may still give them, and so teach them."""
    if spec.levels:  # an answer could not have the scores of such a path's levels
        return []
    known = [*spec.labels, *data.label_map]
    return [name for name in data.classes if not class_named(name, known)]


def _with_llms_label(answer: Answer, label: str, spec: Spec) -> Answer:
    if label in spec.labels:
        return with_label(answer, label, spec) | {"answered_by": "llm"}
    return answer | {"label": label, "score": 0.0, "answered_by": "llm"}


def _result_if_any(future: Future[str | None]) -> str | None:
    return future.result() if future.done() and not future.cancelled() else None
