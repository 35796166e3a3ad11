"""The tasks from selected rows to a registered model and the gate's decision."""

import logging
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray
from prefect import get_run_logger
from prefect.runtime import flow_run

from finetide.candidate import Candidate, Evaluation, Fitted
from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.display.text import duration
from finetide.promotion.champion import Decision, announce_once, staleness
from finetide.registry.versions import Registry, Version
from finetide.selection.trials import Selection, advice
from finetide.spec import SPLITS
from finetide.steps import average as average_step
from finetide.steps import choose_parent as parent_step
from finetide.steps import evaluate as evaluate_step
from finetide.steps import fold as fold_step
from finetide.steps import gate as gate_step
from finetide.steps import register as register_step
from finetide.steps import train as train_step
from finetide.steps import yardstick as yardstick_step
from finetide.store.checkpoints import StoredCheckpoints
from finetide.store.store import Store
from finetide.tasks import artifacts, events, remote
from finetide.tasks.caching import step_task
from finetide.training.job import Progress

ESTIMATE_AFTER_SECONDS = 5
log = logging.getLogger(__name__)


@step_task
def choose_parent(config: Config, dataset: Dataset, full: Candidate) -> tuple[Candidate, bool]:
    return parent_step.choose_parent(Store(), config, dataset, full)


@step_task
def train(
    candidate: Candidate, name: str, pool: remote.Pool | None = None, times: float = 1
) -> tuple[Fitted, bool]:
    """`times` is how many trainings like this one the run still has to do, for its estimate."""
    store, is_told = Store(), False

    def report(progress: Progress) -> None:
        nonlocal is_told
        done, total = progress.step, progress.total_steps
        show(100 * done / total, f"Step {done:,} of {total:,}, {progress.note}")
        if not is_told and progress.seconds > ESTIMATE_AFTER_SECONDS:
            what = "This run's trainings have" if times > 1 else "Training has"
            left = progress.seconds_left + (times - 1) * (progress.seconds + progress.seconds_left)
            log.info("%s about %s to go.", what, duration(left))
            is_told = True

    if pool:
        ref, cached = pool.train(store, candidate)
    else:
        with artifacts.live_progress(name) as show:
            ref, cached = store.run(train_step.train(store, candidate, report))
        StoredCheckpoints(store, ref.key).clear()
    return candidate.fitted(store, ref), cached


@step_task
def score_fold(fitted: Fitted, dataset: Dataset, number: int) -> tuple[NDArray[Any], bool]:
    return fold_step.score_fold(Store(), fitted, dataset, number)


@step_task
def average(parts: list[Fitted], dataset: Dataset) -> tuple[Fitted, bool]:
    store = Store()
    ref, cached = store.run(average_step.average(parts, dataset))
    return parts[0].fitted(store, ref), cached


@step_task
def yardstick(dataset: Dataset, config: Config) -> tuple[Evaluation, bool]:
    return yardstick_step.yardstick(Store(), dataset, config)


@step_task
def evaluate(
    selection: Selection, dataset: Dataset, tfidf: Evaluation | None
) -> tuple[Evaluation, bool]:
    fitted, config, name = selection.fitted, selection.config, str(selection.config.name)
    evaluation, cached = evaluate_step.evaluate(Store(), fitted, dataset, config.evaluate)
    evaluation = replace(evaluation, tfidf=tfidf)
    if selection.out_of_fold is not None:
        figures = fold_step.figures(
            selection.out_of_fold, dataset, evaluation.decided(dataset.spec)
        )
        evaluation = replace(evaluation, out_of_fold=figures)
    evaluation = replace(evaluation, advice=advice(selection, evaluation, dataset))
    for warning in evaluation.warnings:
        log.warning("%s", warning)
    for sentence in evaluation.advice:  # for the UI; a terminal shows these in the summary
        get_run_logger().warning("%s", sentence)
    artifacts.metrics(name, evaluation)
    artifacts.candidates(name, selection)
    if not cached and fitted.training["losses"]:
        artifacts.plots(name, fitted.training, fitted.metric)
    return evaluation, cached


@step_task
def register(
    selection: Selection, evaluation: Evaluation, dataset: Dataset
) -> tuple[Version, bool]:
    version, cached = register_step.register(selection, evaluation, dataset, str(flow_run.id))
    artifacts.model_link(version)
    return version, cached


@step_task
def gate(
    version: Version, selection: Selection, evaluation: Evaluation, dataset: Dataset
) -> tuple[tuple[Decision, str | None], bool]:
    """The decision, and a warning if the champion looks out of date."""
    registry, fitted = Registry(), selection.fitted
    decision, cached = gate_step.gate(version, fitted, evaluation, dataset, selection.config)
    stale = staleness(registry, version, dataset.hashes(*SPLITS))

    def announce(made: Decision) -> None:
        events.about_model("promoted" if made.promote else "refused", version, made.reason)
        if stale:
            events.about_model("stale", registry.get(version.name), stale)

    announce_once(registry, version, announce)
    if stale:
        get_run_logger().warning("%s", stale)
    artifacts.verdict(version, decision, stale)
    return (decision, stale), cached
