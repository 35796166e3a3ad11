"""The scoring flow: answers for the rows that have none yet, in a table or a folder."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from filelock import Timeout

from finetide.config import Config
from finetide.config.loading import complete
from finetide.config.predict import PredictConfig
from finetide.data.batch.answer_rows import Destination, Layout
from finetide.data.batch.backlog import Backlog, Part
from finetide.data.batch.scoring_settings import (
    completed_settings,
    destination_of,
    output_key,
    rows_to_score,
)
from finetide.errors import UserError
from finetide.flows.connected import connected_flow
from finetide.inference.predicting import Answer
from finetide.inference.unsure import LlmFallback
from finetide.steps import scoring
from finetide.steps.scoring import AnsweredPart, PinnedModel
from finetide.store import pruning
from finetide.system import workspace
from finetide.system.progress import progress_bar
from finetide.system.text import counted
from finetide.tasks.cluster import connected_cluster, require_dask
from finetide.tasks.context import Tasks
from finetide.tasks.pools import PREDICT_FLOW

log = logging.getLogger(__name__)


@dataclass
class ScoringResult:
    model: str
    version: int | None
    output: str
    rows: int  # in the source
    scored: int = 0  # in this run
    rescored: int = 0  # those of them that had another version's answer, or a null one
    empty: int = 0  # those that had no text
    cut: int = 0  # those that were too long
    parts: int = 0

    def count(self, part: Part, answers: list[Answer]) -> None:
        self.scored += len(answers)
        self.rescored += sum(map(bool, part.places))
        self.empty += sum("empty" in answer for answer in answers)
        self.cut += sum("cut_tokens" in answer for answer in answers)
        self.parts += 1

    def in_words(self) -> str:
        if not self.scored:
            return f"No new rows among {self.rows:,}. The answers are in {self.output}."
        model = f"{self.model}@{self.version}" if self.version else self.model
        again = f", {self.rescored:,} of them again" if self.rescored else ""
        sentences = [f"{model} answered {counted(self.scored, 'row')}{again}."]
        if self.rows > self.scored:
            sentences.append(f"The other {self.rows - self.scored:,} needed no new answer.")
        if self.empty:
            sentences.append(f"{self.empty:,} had no text, and so got a null answer for now.")
        sentences.append(f"The answers are in {self.output}.")
        return " ".join(sentences)


@connected_flow(PREDICT_FLOW)
def predict_pipeline(config: Config, model: str | None = None) -> ScoringResult:
    """Answer the rows that have no answer yet. The model is by default the config's champion."""
    config = complete(config)
    return score(Tasks(name=str(config.name)), config, model or str(config.name))


@pruning.protecting_inputs()
def score(context: Tasks, config: Config, model_argument: str) -> ScoringResult:
    settings = completed_settings(config)
    data = rows_to_score(config, settings)
    if settings.cluster:
        require_dask()

    # Before the version is chosen: a run that has waited must not undo a later champion's answers.
    with _alone(output_key(settings)):
        model = scoring.pin_model(context, model_argument, config)
        if settings.rescore and model.spec.version is None:
            raise UserError(
                f"{model.name} has no version, so its answers cannot be told from older ones. "
                "Register it with `finetide models import`, or do without rescoring."
            )

        # Here and not on a cluster's workers, as it holds the budget and keeps the pace.
        fallback = LlmFallback.of(config)
        layout = Layout.of(model.name, str(data.id), model.spec, has_llm=fallback is not None)
        destination = destination_of(settings, layout)
        backlog = scoring.find_new_rows(context, data, model.spec, destination, settings.rescore)
        result = ScoringResult(model.name, model.spec.version, destination.name, backlog.rows_read)
        with closing(backlog), _progress(context, len(backlog)) as show:
            for part, answers in _scored_parts(context, settings, model, backlog, destination):
                if fallback:
                    answers = fallback.answer(answers, part.texts, part.cells, model.spec)
                rows = layout.rows(part.ids, answers)
                scoring.write_answers(context, destination, AnsweredPart(rows, part.places))
                result.count(part, answers)
                show(result.scored)

    if fallback and result.scored:
        fallback.report(model.spec)
    return result


def _scored_parts(
    context: Tasks,
    settings: PredictConfig,
    model: PinnedModel,
    backlog: Backlog,
    destination: Destination,
) -> Iterator[tuple[Part, list[Answer]]]:
    """Each part with its answers, which stay in the store until the next part is asked for."""
    store = context.store

    with ExitStack() as stack:
        cluster = None
        if settings.cluster and len(backlog):
            cluster = stack.enter_context(connected_cluster(context, settings.cluster))
            model = scoring.share_model(context, model)
            cluster.check_workers(model)

        parts = backlog.parts(settings.part_rows)
        staged = (scoring.staged(store, model, part, destination) for part in parts)
        if cluster:
            scored = cluster.score(staged)
        else:
            scored = ((each, scoring.score_part(context, each)) for each in staged)

        for staged_part, output in scored:
            yield scoring.part_in(store, staged_part), scoring.answers_in(store, output, model)
            scoring.discard(store, staged_part.rows, output)


@contextmanager
def _alone(output: str) -> Iterator[None]:
    """One run at a time for an output, such as the nightly one and one that was started by hand."""
    lock = workspace.lock(f"answers/{output}")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Another run is writing these answers. This one waits for it.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _progress(context: Tasks, total: int) -> Iterator[Callable[[int], None]]:
    """In the terminal and in the UI. It yields a function to call with the rows that are done."""
    with progress_bar("Rows") as in_terminal, context.progress("Scoring") as in_ui:

        def show(done: int) -> None:
            in_terminal(done, total, "")
            in_ui(100 * done / total, f"{done:,} of {total:,} rows")

        if total:
            show(0)
        yield show
