"""The work behind the page: reading the texts, and refitting as answers come."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from finetide.evaluation.scores import Array
from finetide.labelling.page import learning
from finetide.labelling.page.learning import Findings, Survey, TrainingSet
from finetide.labelling.page.session import Session
from finetide.models.ridge.kernel import BASIS_ROWS
from finetide.spec import Spec, Task
from finetide.steps.embed import name_in_words

CANDIDATES = 2000  # drawn afresh for each refit
FIRST_CHUNK, CHUNK, CHUNK_CHARACTERS = 96, 512, 40_000
IDLE_SECONDS, RETRY_SECONDS = 0.1, 10
log = logging.getLogger(__name__)


class Learner:
    def __init__(self, sitting: Session, executor: Callable[[], Executor]) -> None:
        self.sitting, self.survey = sitting, Survey()
        self.problems: dict[str, str] = {}
        self.has_fitted = False
        self._start_executor, self._executor = executor, executor()
        self._names: dict[str, Array] = {}
        self._learned: Any = None
        self._surveyed: Any = None

    @property
    def is_behind(self) -> bool:
        return bool(self._learned != self._news())

    def _news(self) -> Any:
        """More rows to choose from are news each time that their number has doubled."""
        with self.sitting.lock:
            is_read, labelled = self.sitting.pool.is_read, list(self.sitting.labels)
            doublings = -1 if is_read.all() else int(is_read.sum()).bit_length()
            return (
                self.sitting.revision,
                int(is_read[labelled].sum()),
                doublings,
                self.survey.settings,
            )

    def read_some(self) -> bool:
        """Labelled rows first, and the others from the end, as random ones come from the start."""
        pool = self.sitting.pool
        unread = np.flatnonzero(~pool.is_read)[::-1]
        if not len(unread):
            return False
        size = CHUNK if self.has_fitted else FIRST_CHUNK

        def first(rows: Array, most: int) -> Array:
            lengths = np.cumsum([min(sum(map(len, pool.rows[at])), 1000) for at in rows[:most]])
            return rows[:most][: np.searchsorted(lengths, CHUNK_CHARACTERS * most // CHUNK) + 1]

        is_labelled = np.isin(unread, list(self.sitting.labels))
        ahead = first(others := unread[~is_labelled], size // 4)  # so that there are some to pick
        pool.read(first(np.r_[ahead, unread[is_labelled], others[len(ahead) :]], size))
        return True

    def learn(self) -> bool:
        if not (self.is_behind and self.sitting.pool.is_read.any()):
            return False
        news, lesson = self._news(), self.lesson()
        can_fit = len(lesson.spec.labels) > 1
        self.sitting.findings = self._run(learning.refit, lesson) if can_fit else Findings()
        self.has_fitted = True
        # Again when the classes change, or there are a quarter more labels.
        sizes = (
            int(np.log(len(lesson.groups) + 10) / np.log(1.25)),
            len(lesson.unlabelled).bit_length(),
        )
        if (state := (dict(self.sitting.project.classes), sizes)) != self._surveyed:
            self.survey, self._surveyed = self._run(learning.survey, lesson), state
        self._learned = news
        return True

    def _run(self, work: Callable[[TrainingSet], Any], lesson: TrainingSet) -> Any:
        try:
            return self._executor.submit(work, lesson).result()
        except BrokenExecutor:  # it was killed, perhaps for want of memory
            self._executor = self._start_executor()
            raise

    def lesson(self) -> TrainingSet:
        sitting, pool = self.sitting, self.sitting.pool
        with sitting.lock:
            config, labels, is_free = sitting.project.config, sitting.labels, pool.is_read.copy()
            classes = config.data.classes
            rows = [at for at in labels if is_free[at] and classes.keys() >= set(labels[at])]
            rows.sort(key=lambda at: at not in sitting.answers)
            rows = rows[: max(BASIS_ROWS, len(sitting.answers))]
            measures = np.array([sitting.measures(at) for at in rows], bool)
            groups = [
                sitting.earlier[at].group if at in sitting.earlier else pool.ids[at] for at in rows
            ]
            is_free[[*labels, *sitting.skipped]] = False
        # The first rows are kept for the random draws, which would else lack the hard ones.
        is_free[: min(len(is_free) // 10, 1000)] = False
        free = np.random.default_rng(len(labels)).permutation(np.flatnonzero(is_free))[:CANDIDATES]
        named = [(n, text) for n in classes for text in (name_in_words(n), classes[n]) if text]
        if new := [text for _, text in named if text not in self._names]:
            self._names |= zip(new, pool.encoder.vectors([(text,) for text in new]), strict=True)
        sides, is_multilabel = len(pool.rows[0]), sitting.project.is_multilabel
        given = [labels[at] for at in rows] + [(name,) for name, _ in named]
        marks = np.array([[name in one for name in classes] for one in given], np.float32)
        task: Task = (
            "multilabel" if is_multilabel else "multiclass" if len(classes) > 2 else "binary"
        )
        texts = [pool.rows[at] for at in rows] + [(text,) * sides for _, text in named]
        texts += [pool.rows[at] for at in free]
        vectors = [pool.vectors[rows], *(self._names[text][None] for _, text in named)]
        return TrainingSet(
            spec := Spec(task, ["text"] * sides, None, list(classes)),
            config.metric if config.metric in spec.metrics else spec.metrics[0],
            np.r_[rows, [-1] * len(named), free].astype(int),
            texts,
            pool.encoder.tokens(texts),
            np.concatenate([*vectors, pool.vectors[free]], dtype=np.float16),
            marks if is_multilabel or not classes else marks.argmax(1),
            np.array(groups, np.uint64),
            measures,
            self.survey.settings,
        )

    def start(self, stopping: threading.Event) -> None:
        def keep_on(work: Callable[[], bool], what: str) -> None:
            os.nice(5)  # on Linux, this thread alone, so that answering comes first
            while not stopping.is_set():
                try:
                    pause = 0 if work() else IDLE_SECONDS
                    self.problems.pop(what, None)
                except Exception as error:  # labelling goes on, on rows taken at random
                    problem, pause = f"{what} fails for now: {error}", RETRY_SECONDS
                    if problem != self.problems.get(what) and not stopping.is_set():
                        log.warning("%s", problem)
                    self.problems[what] = problem
                stopping.wait(pause)

        for job in ((self.read_some, "Reading the texts"), (self.learn, "Learning")):
            threading.Thread(target=keep_on, args=job).start()


def in_another_process() -> Executor:
    """A fit holds Python's lock for tenths of a second, which an answer must not wait for."""
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _follow_parent)
    executor.submit(int)  # it loads its libraries meanwhile
    return executor


def _follow_parent() -> None:
    def wait() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(0)

    os.nice(5)
    threadpool_limits(1)  # at this size, more threads mostly wait for one another
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
