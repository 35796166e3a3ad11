"""Answering the requests that arrive together in one pass of the model."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

from finetide.data.dataset import Texts
from finetide.inference.predicting import Answer, predict
from finetide.inference.serving.follower import Served

BATCH_ROWS, EXPLAINED_ROWS, QUEUE_ROWS = 64, 2, 2000
Note = Callable[[Served, Texts, list[Answer]], None]


class QueueFull(Exception):
    pass


@dataclass(frozen=True)
class _Request:
    served: Served
    texts: Texts
    explain: bool
    answers: asyncio.Future[list[Answer]]


class Batcher:
    """No request waits for company: a batch is whatever came in during the pass before it."""

    def __init__(self, note: Note) -> None:
        self.waiting_rows = 0
        self._note = note  # is told of each batch, away from the event loop
        self._queue: deque[_Request] = deque()
        self._thread = ThreadPoolExecutor(1, "model")
        self._worker: asyncio.Task[None] | None = None

    async def predict(self, served: Served, texts: Texts, explain: bool) -> list[Answer]:
        if self.waiting_rows + len(texts[0]) > QUEUE_ROWS:
            raise QueueFull
        self.waiting_rows += len(texts[0])
        answers: list[Answer] = []
        try:
            # A large request queues again after each part, so that small ones get their turn.
            size = EXPLAINED_ROWS if explain else BATCH_ROWS
            for start in range(0, len(texts[0]), size):
                part = [column[start : start + size] for column in texts]
                self._queue.append(request := _Request(served, part, explain, asyncio.Future()))
                if not self._worker or self._worker.done():
                    self._worker = asyncio.create_task(self._work())
                answers += await request.answers
        finally:
            self.waiting_rows -= len(texts[0])
        return answers

    async def _work(self) -> None:
        while self._queue:
            batch = [request for request in self._next_batch() if not request.answers.cancelled()]
            if batch and not await self._answer(batch, is_last_try=len(batch) == 1):
                for request in batch:  # one text that breaks the model must not fail the others
                    await self._answer([request], is_last_try=True)

    def _next_batch(self) -> list[_Request]:
        batch = [first := self._queue.popleft()]
        rows = len(first.texts[0])
        while self._queue and rows + len((one := self._queue[0]).texts[0]) <= BATCH_ROWS:
            is_alike = one.served is first.served and len(one.texts) == len(first.texts)
            if not is_alike or first.explain or one.explain:
                break
            batch.append(self._queue.popleft())
            rows += len(one.texts[0])
        return batch

    async def _answer(self, batch: list[_Request], is_last_try: bool) -> bool:
        served, sides = batch[0].served, zip(*(request.texts for request in batch), strict=True)
        texts = [[text for column in side for text in column] for side in sides]

        def run() -> list[Answer]:
            answers = predict(served.classifier, texts, batch[0].explain, served.labelled)
            self._note(served, texts, answers)
            return answers

        try:
            answers = iter(await asyncio.get_running_loop().run_in_executor(self._thread, run))
        except Exception as error:
            if is_last_try and not batch[0].answers.done():
                batch[0].answers.set_exception(error)
            return is_last_try
        for request in batch:
            its = list(islice(answers, len(request.texts[0])))
            if not request.answers.done():  # else its caller has gone
                request.answers.set_result(its)
        return True
