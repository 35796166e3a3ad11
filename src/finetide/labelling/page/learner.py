"""The work behind the page: reading the texts, and refitting as answers come."""

import logging
import math
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from dataclasses import dataclass
from traceback import format_exception_only
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from finetide.data.beside import Cells
from finetide.evaluation.scores import Array
from finetide.labelling.next_rows import reserved_rows
from finetide.labelling.page import learning
from finetide.labelling.page.learning import Analysis, Refit, TrainingSet
from finetide.labelling.page.problems import cause_in_words
from finetide.labelling.page.session import Session
from finetide.models.ridge.examples import name_in_words
from finetide.models.ridge.kernel import BASIS_ROWS
from finetide.models.ridge.tuning import Tuning
from finetide.spec import Spec, Task

CANDIDATES = 2000  # unlabelled rows to choose from, drawn afresh for each refit
FIRST_CHUNK_ROWS = 96  # few, so that the first suggestion comes soon
CHUNK_ROWS = 512
CHUNK_CHARACTERS = 40_000  # so that a chunk of long texts takes no longer
READ_CHARACTERS = 1000  # about as much of a text as an encoder reads
ANALYSIS_GROWTH = 1.25  # of the labels, after which the analysis is made again
IDLE_SECONDS = 0.1
RETRY_SECONDS = 10
NICENESS = 5  # of this work, so that answering comes first

log = logging.getLogger(__name__)
WorkResult = TypeVar("WorkResult")


@dataclass(frozen=True)
class _RefitInputs:
    """A refit is due whenever one of these has changed."""

    revision: int
    labelled_rows_read: int
    doublings_of_rows_read: int | None  # None once all are read
    tuning: Tuning


@dataclass(frozen=True)
class _AnalysisInputs:
    """An analysis is due whenever one of these has changed."""

    classes: dict[str, str]
    growth_steps_of_labels: int
    doublings_of_machine_labels: int
    doublings_of_candidates: int


class ActiveLearner:
    """Keeps a session's model up with its answers. The fits run in an executor's process."""

    def __init__(self, session: Session, start_executor: Callable[[], Executor]) -> None:
        self.session = session
        self.analysis = Analysis()
        self.problems: dict[str, str] = {}  # by the job that has them
        self.has_fitted = False
        self._start_executor = start_executor
        self._executor = start_executor()
        self._class_vectors: dict[str, Array] = {}  # by name or description
        self._last_refit: _RefitInputs | None = None
        self._last_analysis: _AnalysisInputs | None = None

    def start(self, stopping: threading.Event) -> None:
        """Read and learn, each in a thread, until `stopping` is set."""
        for job, work in (("Reading the texts", self.read_some), ("Learning", self.learn)):
            threading.Thread(target=self._repeat, args=(job, work, stopping)).start()

    def _repeat(self, job: str, work: Callable[[], bool], stopping: threading.Event) -> None:
        os.nice(NICENESS)  # on Linux, that is for this thread alone
        while not stopping.is_set():
            try:
                pause = 0 if work() else IDLE_SECONDS
                self.problems.pop(job, None)
            except Exception as error:  # labelling goes on, with rows taken at random
                problem = f"{job} fails for now. {cause_in_words(error)}"
                if problem != self.problems.get(job) and not stopping.is_set():
                    log.warning(
                        "%s fails for now: %s", job, "".join(format_exception_only(error)).strip()
                    )
                self.problems[job] = problem
                pause = RETRY_SECONDS
            stopping.wait(pause)

    def read_some(self) -> bool:
        """Encode a chunk of the unread texts, and say whether there were any."""
        pool = self.session.pool
        unread = np.flatnonzero(~pool.is_read)[::-1]  # from the end, where the model may choose
        if not len(unread):
            return False
        size = CHUNK_ROWS if self.has_fitted else FIRST_CHUNK_ROWS

        is_labelled = np.isin(unread, list(self.session.labels))
        unlabelled = unread[~is_labelled]
        # The labelled rows go first, but for a few others, so that there are some to choose from.
        ahead = self._first_chunk(unlabelled, size // 4)
        queue = np.concatenate([ahead, unread[is_labelled], unlabelled[len(ahead) :]])
        pool.read(self._first_chunk(queue, size))
        return True

    def _first_chunk(self, places: Array, size: int) -> Array:
        """The first `size` rows, or fewer if they are long."""
        places = places[:size]
        rows = [self.session.pool.rows[place] for place in places]
        lengths = [min(sum(map(len, row)), READ_CHARACTERS) for row in rows]
        budget = CHUNK_CHARACTERS * size // CHUNK_ROWS
        return places[: np.searchsorted(np.cumsum(lengths), budget) + 1]

    @property
    def is_behind(self) -> bool:
        return self._last_refit != self._refit_inputs()

    def _refit_inputs(self) -> _RefitInputs:
        with self.session.lock:
            is_read = self.session.pool.is_read
            return _RefitInputs(
                revision=self.session.revision,
                labelled_rows_read=int(is_read[list(self.session.labels)].sum()),
                doublings_of_rows_read=None if is_read.all() else int(is_read.sum()).bit_length(),
                tuning=self.analysis.tuning,
            )

    def learn(self) -> bool:
        """Refit if there is anything new to learn from, and say whether there was."""
        if not self.is_behind or not self.session.pool.is_read.any():
            return False
        refit_inputs = self._refit_inputs()
        training_set = self.training_set()

        can_fit = len(training_set.spec.labels) > 1
        self.session.refit = self._run(learning.refit, training_set) if can_fit else Refit()
        self.has_fitted = True

        analysis_inputs = _AnalysisInputs(
            classes=dict(self.session.project.classes),
            # Ten are added, or each of the first labels would be a step.
            growth_steps_of_labels=int(math.log(len(training_set.by_people) + 10, ANALYSIS_GROWTH)),
            doublings_of_machine_labels=int(training_set.by_machine.sum()).bit_length(),
            doublings_of_candidates=len(training_set.unlabelled).bit_length(),
        )
        if analysis_inputs != self._last_analysis:
            self.analysis = self._run(learning.analyse, training_set)
            self._last_analysis = analysis_inputs
        self._last_refit = refit_inputs
        return True

    def _run(
        self, work: Callable[[TrainingSet], WorkResult], training_set: TrainingSet
    ) -> WorkResult:
        try:
            return self._executor.submit(work, training_set).result()
        except BrokenExecutor:  # its process was killed, perhaps for want of memory
            self._executor = self._start_executor()
            raise

    def training_set(self) -> TrainingSet:
        """A copy of what there is to learn from just now."""
        session = self.session
        pool = session.pool
        with session.lock:
            config = session.project.config
            classes = config.data.classes
            by_people = self._labelled_places()
            candidates = self._candidate_places()
            by_machine = self._machine_places(candidates, room=BASIS_ROWS - len(by_people))
            labelled = by_people + by_machine
            labels = [session.labels[place] for place in by_people]
            labels += [(session.machine_answers[place],) for place in by_machine]
            groups = [session.group(place) for place in labelled]
            measures = [session.measures(place) for place in labelled]
            machine_answers = session.machine_answers

        # A class's name and its description each count as a row of that class.
        sides = len(pool.rows[0])
        texts = [pool.rows[place] for place in labelled]
        class_vectors = []
        for name, text in self._encoded_class_texts(classes):
            labels.append((name,))
            texts.append((text,) * sides)
            class_vectors.append(self._class_vectors[text][None])
        texts += [pool.rows[place] for place in candidates]
        vectors = [pool.vectors[labelled], *class_vectors, pool.vectors[candidates]]

        places = np.r_[labelled, np.full(len(class_vectors), -1), candidates].astype(int)
        spec = Spec(
            self._task(len(classes)),
            ["text"] * sides,
            None,
            list(classes),
            columns=session.project.columns or None,
            levels=session.project.levels,
        )
        return TrainingSet(
            spec=spec,
            metric=config.metric if config.metric in spec.metrics else spec.metrics[0],
            places=places,
            texts=texts,
            tokens=pool.encoder.tokens(texts),
            vectors=np.concatenate(vectors, dtype=np.float16),
            truth=_truth(labels, spec),
            groups=np.array(groups, np.uint64),
            measures=np.array(measures, bool),
            by_machine=np.arange(len(labelled)) >= len(by_people),
            machine_answers=[machine_answers.get(place) for place in places.tolist()],
            cells=self._cells(places),
            tuning=self.analysis.tuning,
        )

    def _cells(self, places: Array) -> Cells:
        """A class's name or description has none."""
        rows = [dict(self.session.columns(place)) if place >= 0 else {} for place in places]
        return {name: [row.get(name, "") for row in rows] for name in self.session.project.columns}

    def _labelled_places(self) -> list[int]:
        """Every answer that is read, filled up to BASIS_ROWS with rows labelled elsewhere."""
        session = self.session
        classes = session.project.classes.keys()
        places = [
            place
            for place, labels in session.labels.items()
            if session.pool.is_read[place] and classes >= set(labels)
        ]
        places.sort(key=lambda place: place not in session.answers)
        return places[: max(BASIS_ROWS, len(session.answers))]

    def _candidate_places(self) -> Array:
        """A sample of the rows that are read, and neither labelled nor skipped."""
        session = self.session
        is_candidate = session.pool.is_read.copy()
        is_candidate[[*session.labels, *session.skipped]] = False
        # The random draws come from the start, and would lack hard rows if the model took those.
        has_machine = bool(session.machine_answers)
        is_candidate[: reserved_rows(len(is_candidate), has_machine=has_machine)] = False
        rng = np.random.default_rng(len(session.labels))
        most = CANDIDATES
        if has_machine:  # the others teach
            most = min(most, math.ceil(session.pool.is_read.sum() / 2))
        return rng.permutation(np.flatnonzero(is_candidate))[:most]

    def _machine_places(self, candidates: Array, room: int) -> list[int]:
        """Rows whose machine's answers teach. No candidate does, or the model would echo it."""
        session = self.session
        taken = {*session.labels, *candidates.tolist()}
        places = [
            place
            for place, name in sorted(session.machine_answers.items())
            if session.pool.is_read[place]
            and place not in taken
            and name in session.project.classes
        ]
        return places[: max(room, 0)]

    def _encoded_class_texts(self, classes: dict[str, str]) -> list[tuple[str, str]]:
        """Each class with its name in words, and with its description. New texts get vectors."""
        class_texts = []
        for name, description in classes.items():
            class_texts += [(name, text) for text in (name_in_words(name), description) if text]

        new_texts = [text for _, text in class_texts if text not in self._class_vectors]
        if new_texts:
            vectors = self.session.pool.encoder.vectors([(text,) for text in new_texts])
            self._class_vectors.update(zip(new_texts, vectors, strict=True))
        return class_texts

    def _task(self, class_count: int) -> Task:
        if self.session.project.is_multilabel:
            return "multilabel"
        return "multiclass" if class_count > 2 else "binary"


def _truth(labels: list[tuple[str, ...]], spec: Spec) -> Array:
    """Each row's class by its number, or a row of marks if it may have several labels."""
    marks = np.zeros((len(labels), len(spec.labels)), np.float32)
    for number, row_labels in enumerate(labels):
        marks[number] = [name in row_labels for name in spec.labels]
    return marks.argmax(axis=1) if spec.is_single_label and spec.labels else marks


def in_another_process() -> Executor:
    """A process for the fits, which would hold up answers by keeping Python's global lock."""
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare_process)
    executor.submit(int)  # any task starts the process, which loads its libraries meanwhile
    return executor


def _prepare_process() -> None:
    def exit_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(0)

    os.nice(NICENESS)
    threadpool_limits(1)  # at this size, more threads mostly wait for one another
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
