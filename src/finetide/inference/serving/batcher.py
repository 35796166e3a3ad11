"""Answering the requests that arrive together in one pass of the model."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain

from finetide.data.beside import Cells
from finetide.data.texts import Texts
from finetide.inference.predicting import Answer, predict
from finetide.inference.serving.follower import MAX_PASSES, Served

BATCH_ROWS = 64  # in one pass
EXPLAINED_ROWS = 2  # in one pass that explains, which scores each row many times
QUEUE_ROWS = 2000  # that may wait, over all requests


class QueueFull(Exception):
    """Too many rows are waiting already."""


@dataclass(frozen=True)
class _RequestPart:
    """As many of a request's rows as one pass may take."""

    served: Served
    texts: Texts
    cells: Cells
    explain: bool
    answers: asyncio.Future[list[Answer]]  # which is cancelled if the client goes

    @property
    def rows(self) -> int:
        return len(self.texts[0])

    def can_share_pass(self, other: "_RequestPart") -> bool:
        is_alike = self.served is other.served and len(self.texts) == len(other.texts)
        return is_alike and not self.explain and not other.explain


class Batcher:
    """Runs requests in batches, each of whatever has come in when the model has room for a pass.

    Where a model can run several passes at once, no core waits for the slowest row of another's.
    """

    def __init__(self, on_batch: Callable[[Served, Texts, Cells, list[Answer]], None]) -> None:
        self.waiting_rows = 0
        self._on_batch = on_batch  # is called in a model's thread, away from the event loop
        self._queue: deque[_RequestPart] = deque()
        self._model_threads = ThreadPoolExecutor(MAX_PASSES, "model")
        self._workers: set[asyncio.Task[None]] = set()

    async def predict(
        self, served: Served, texts: Texts, cells: Cells, *, explain: bool
    ) -> list[Answer]:
        rows = len(texts[0])
        if self.waiting_rows + rows > QUEUE_ROWS:
            raise QueueFull

        size = EXPLAINED_ROWS if explain else BATCH_ROWS
        answers: list[Answer] = []
        self.waiting_rows += rows
        try:
            # A large request queues again after each part, so that small ones get their turn.
            for start in range(0, rows, size):
                part_texts = [column[start : start + size] for column in texts]
                part_cells = {name: column[start : start + size] for name, column in cells.items()}
                part = _RequestPart(served, part_texts, part_cells, explain, asyncio.Future())
                self._enqueue(part)
                answers += await part.answers
        finally:
            self.waiting_rows -= rows
        return answers

    def _enqueue(self, part: _RequestPart) -> None:
        self._queue.append(part)
        if len(self._workers) < part.served.passes_at_once:
            self._workers.add(asyncio.create_task(self._work()))

    async def _work(self) -> None:
        try:
            # After a swap, there may be more workers than the new model allows.
            while self._queue and len(self._workers) <= self._queue[0].served.passes_at_once:
                batch = [part for part in self._next_batch() if not part.answers.cancelled()]
                if batch:
                    await self._answer(batch)
        finally:
            self._workers.discard(asyncio.current_task())

    def _next_batch(self) -> list[_RequestPart]:
        first = self._queue.popleft()
        batch = [first]
        rows = first.rows
        while self._queue:
            part = self._queue[0]
            if rows + part.rows > BATCH_ROWS or not part.can_share_pass(first):
                break
            batch.append(self._queue.popleft())
            rows += part.rows
        return batch

    async def _answer(self, batch: list[_RequestPart]) -> None:
        loop = asyncio.get_running_loop()
        try:
            answers = await loop.run_in_executor(self._model_threads, self._run_model, batch)
        except Exception as error:
            if len(batch) > 1:
                for part in batch:  # one text that breaks the model must not fail the others
                    await self._answer([part])
            elif not batch[0].answers.cancelled():
                batch[0].answers.set_exception(error)
            return

        start = 0
        for part in batch:
            if not part.answers.cancelled():
                part.answers.set_result(answers[start : start + part.rows])
            start += part.rows

    def _run_model(self, batch: list[_RequestPart]) -> list[Answer]:
        served = batch[0].served
        pieces_by_column = zip(*(part.texts for part in batch), strict=True)
        texts = [list(chain.from_iterable(pieces)) for pieces in pieces_by_column]
        cells = {}
        for name in batch[0].cells:
            cells[name] = [cell for part in batch for cell in part.cells[name]]
        answers = predict(
            served.classifier, texts, cells, explain=batch[0].explain, labelled=served.labelled
        )
        self._on_batch(served, texts, cells, answers)
        return answers
