"""Asking about a run's rows: within its budget, and no further once that is seen to be futile."""

import hashlib
import logging
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import closing

from finetide.config.llm import LlmConfig
from finetide.data.labels.matching import ClassMatcher
from finetide.errors import Unavailable, UserError
from finetide.llm.client import Refused, Reply
from finetide.llm.labeller import Labeller
from finetide.llm.prompt import Row
from finetide.system.text import counted, printable, quoted

PATIENCE_SECONDS = 300  # with one row, beyond its first request
MOST_FAILURES = 5  # in a row, after which the endpoint counts as away
MOST_NONSENSE = 20  # replies, if none of them is a class

log = logging.getLogger(__name__)


class BulkAsking:
    """`replies` has those that are kept, by the row's index, and gains those that `ask` gets."""

    def __init__(self, config: LlmConfig, rows: Sequence[Row], classes: Mapping[str, str]) -> None:
        self.labeller = Labeller(config)
        self.replies: dict[int, str] = {}
        self._config = config
        self._rows = rows
        self._classes = classes
        self._class_of = ClassMatcher(classes)

        all_questions = hashlib.sha256()
        for index, row in enumerate(rows):
            question = self.labeller.question(row, classes)
            all_questions.update(question.key.encode())
            reply = self.labeller.kept(question)
            if reply:
                self.replies[index] = reply.text
        self._has_named_a_class = any(map(self._class_of, self.replies.values()))
        # The same questions share a budget, so a run that is retried or repeated spends it once.
        self._budget = all_questions.hexdigest()

    def ask(self, on_progress: Callable[[int, int], None]) -> None:
        """Ask about the first rows that have no reply."""
        allowed = max(self._config.max_rows - self.labeller.replies.spent(self._budget), 0)
        waiting = [index for index in range(len(self._rows)) if index not in self.replies]
        if waiting[:allowed] and not self._is_nonsense():
            self._ask_about(waiting[:allowed], on_progress)

        if self._is_nonsense():
            log.warning(
                "None of the LLM's %s replies is a class, so it is asked no more. One is %s. Try "
                "llm.instructions, another llm.model, or more llm.max_tokens for one that thinks.",
                len(self.replies),
                printable(quoted(next(iter(self.replies.values())))),
            )
        elif len(waiting) > allowed:
            log.warning(
                "llm.max_rows leaves %s unasked. Raise it to ask about more.",
                counted(len(waiting) - allowed, "row"),
            )

    def _is_nonsense(self) -> bool:
        return len(self.replies) >= MOST_NONSENSE and not self._has_named_a_class

    def _ask_about(self, indexes: list[int], on_progress: Callable[[int, int], None]) -> None:
        failures: list[Exception] = []
        in_a_row = 0
        with closing(self._outcomes(indexes)) as outcomes:
            for done, (index, outcome) in enumerate(outcomes, 1):
                on_progress(done, len(indexes))
                try:
                    self._take(index, outcome.result())
                    in_a_row = 0
                except (Refused, Unavailable) as failure:
                    failures.append(failure)
                    # An endpoint that takes other texts refuses this one for what it says.
                    if isinstance(failure, Unavailable) or not self.replies:
                        in_a_row += 1
                if in_a_row >= MOST_FAILURES or self._is_nonsense():
                    break

        if in_a_row >= MOST_FAILURES or not self.replies:
            raise self._giving_up(failures[-1])
        if failures:
            log.warning(
                "The LLM failed on %s, which the next run asks about again: %s.",
                counted(len(failures), "row"),
                failures[-1],
            )

    def _take(self, index: int, reply: Reply) -> None:
        self.replies[index] = reply.text
        if self._class_of(reply.text):
            self._has_named_a_class = True

    def _outcomes(self, indexes: list[int]) -> Generator[tuple[int, Future[Reply]], None, None]:
        """Each row as it ends. Once closed, it sends no more and keeps what is under way."""
        client = self.labeller.connect()
        threads = ThreadPoolExecutor(self._config.concurrency, "llm")
        try:
            for part in (indexes[:1], indexes[1:]):  # a wrong key then costs one request
                futures = {threads.submit(self._reply_to, index): index for index in part}
                for future in as_completed(futures):
                    yield futures[future], future
        finally:
            client.stop()
            threads.shutdown(cancel_futures=True)

    def _reply_to(self, index: int) -> Reply:
        config = self._config
        seconds = config.timeout_seconds + PATIENCE_SECONDS
        if config.requests_per_minute:  # each of the other threads has its turn first
            seconds += config.concurrency * 60 / config.requests_per_minute
        question = self.labeller.question(self._rows[index], self._classes)
        return self.labeller.ask(question, time.monotonic() + seconds, self._budget)

    def _giving_up(self, failure: Exception) -> Exception:
        problem = f"The LLM at {self._config.url} labels no rows: {failure}."
        if isinstance(failure, Refused):
            return UserError(f"{problem} Check llm.model and llm.max_tokens.")
        return Unavailable(
            f"{problem} Its replies so far are kept. Check llm.url and run again, or set "
            "llm.max_rows=0 to train without more."
        )
