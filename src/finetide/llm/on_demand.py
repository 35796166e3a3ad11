"""Asking about rows while someone waits: briefly, and not at all while the endpoint is away."""

import logging
import sqlite3
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from finetide.config.llm import LlmConfig
from finetide.data.labels.matching import ClassMatcher
from finetide.errors import Unavailable, UserError
from finetide.llm import traffic
from finetide.llm.client import Refused, Reply
from finetide.llm.labeller import Labeller, Question
from finetide.system.files import digest_of_json

MOST_FAILURES = 3  # in a row, after which the endpoint counts as away
REST_SECONDS = 10.0  # for which it is then left alone

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Classes:
    descriptions: Mapping[str, str]
    class_of: ClassMatcher


@dataclass(frozen=True)
class RowToAsk:
    texts: list[str]
    classes: Classes
    columns: dict[str, str] = field(default_factory=dict)  # are learned from, and not sent


class OnDemand:
    """Gives each row's class, or None if the LLM names none in time.

    `max_rows` is how many it may send in all. The answers go to `log_folder`, if there is one.
    """

    def __init__(self, config: LlmConfig, log_folder: Path | None, max_rows: float) -> None:
        self.labeller = Labeller(config)
        self.labeller.connect()  # a missing package is told now, and no row waits for its import
        self.problem: str | None = None  # until a request succeeds again
        self.log_problem: str | None = None
        self.over_budget = 0  # rows that `max_rows` kept from being sent
        self._config = config
        self._log_folder = log_folder
        self._rows_left = max_rows
        self._threads = ThreadPoolExecutor(config.concurrency, "llm")
        self._lock = threading.Lock()
        self._failures = 0
        self._refusals = 0
        self._resting_until = 0.0
        self._logged: set[str] = set()  # digests of rows

    def submit(self, row: RowToAsk, latest_start: float) -> Future[str | None]:
        """A row whose turn has not come by `latest_start`, of `time.monotonic`, is not sent."""
        question = self.labeller.question(row.texts, row.classes.descriptions)
        reply = self.labeller.kept(question)
        if reply is None:
            return self._threads.submit(self._ask, row, question, latest_start)

        known: Future[str | None] = Future()  # it does not queue behind slow requests
        known.set_result(self._class_in(reply, row))
        return known

    def close(self) -> None:
        """Send no more, and keep the replies that are under way."""
        self.labeller.connect().stop()
        self._threads.shutdown(cancel_futures=True)

    def _ask(self, row: RowToAsk, question: Question, latest_start: float) -> str | None:
        try:
            reply = self.labeller.kept(question)  # an equal row may have been ahead of it
            if reply is None:
                if not self._may_send(latest_start):
                    return None
                reply = self.labeller.ask(question, time.monotonic() + self._config.wait_seconds)
                self._succeeded()
        except Refused as error:
            self._refused(error)
            return None
        except UserError as error:
            self._failed(str(error), MOST_FAILURES)
            return None
        except Unavailable as error:
            self._failed(f"The LLM does not answer: {error}.", 1)
            return None
        except (OSError, sqlite3.Error) as error:
            self._failed(f"The LLM's replies cannot be kept: {error}.", MOST_FAILURES)
            return None
        return self._class_in(reply, row)

    def _may_send(self, latest_start: float) -> bool:
        with self._lock:
            now = time.monotonic()
            if now > latest_start or now < self._resting_until:
                return False
            if self._rows_left < 1:
                self.over_budget += 1
                return False
            self._rows_left -= 1
            return True

    def _succeeded(self) -> None:
        with self._lock:
            self._failures = 0
            self._refusals = 0
            self.problem = None

    def _refused(self, error: Refused) -> None:
        """One text may be filtered. If all are refused, the settings are wrong."""
        with self._lock:
            self._refusals += 1
            refuses_all = self._refusals >= MOST_FAILURES
        if refuses_all:
            self._failed(f"The LLM refuses every text: {error}. Check llm.model.", 0)

    def _failed(self, problem: str, weight: int) -> None:
        with self._lock:
            self._failures += weight
            if self._failures >= MOST_FAILURES:
                self._resting_until = time.monotonic() + REST_SECONDS
            if not self.problem:
                log.warning("%s The model's own answers are given meanwhile.", problem)
            self.problem = problem

    def _class_in(self, reply: Reply, row: RowToAsk) -> str | None:
        name = row.classes.class_of(reply.text)
        if name is not None and self._log_folder:
            self._keep_for_training(
                self._log_folder, traffic.AnsweredRow(row.texts, row.columns, name)
            )
        return name

    def _keep_for_training(self, folder: Path, row: traffic.AnsweredRow) -> None:
        digest = digest_of_json([row.texts, row.columns, row.answer])
        with self._lock:
            if digest in self._logged:
                return
            try:
                traffic.add(folder, row)
                self._logged.add(digest)
            except OSError as error:  # the answer is given all the same
                if not self.log_problem:
                    self.log_problem = f"The LLM's answers are not logged: {error.strerror}."
                    log.warning("%s Check the folder of serve.log.", self.log_problem)
            else:
                self.log_problem = None
