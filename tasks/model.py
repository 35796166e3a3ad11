"""The tasks from selected rows to a registered model and the gate's decision."""

import logging

from prefect.runtime import flow_run

from finetide.candidate import Candidate, Evaluation, Fitted
from finetide.config import Config
from finetide.data.dataset import Dataset
from finetide.promotion.champion import Decision, announce_once
from finetide.registry.versions import Registry, Version
from finetide.steps import choose_parent as parent_step
from finetide.steps import evaluate as evaluate_step
from finetide.steps import gate as gate_step
from finetide.steps import register as register_step
from finetide.steps import train as train_step
from finetide.store.checkpoints import StoredCheckpoints
from finetide.store.store import Store
from finetide.tasks import artifacts, events, remote
from finetide.tasks.caching import step_task

log = logging.getLogger(__name__)


@step_task
def choose_parent(config: Config, dataset: Dataset, full: Candidate) -> tuple[Candidate, bool]:
    return parent_step.choose_parent(Store(), config, dataset, full)


@step_task
def train(candidate: Candidate, name: str, on_gpu_pool: bool = False) -> tuple[Fitted, bool]:
    store = Store()
    if on_gpu_pool:
        ref, cached = remote.train_on_gpu_pool(store, candidate, name)
    else:
        with artifacts.live_progress(name) as report:
            ref, cached = store.run(train_step.train(store, candidate, report))
        StoredCheckpoints(store, ref.key).clear()
    return candidate.fitted(store, ref), cached


@step_task
def evaluate(fitted: Fitted, dataset: Dataset, config: Config) -> tuple[Evaluation, bool]:
    store, rule = Store(), config.evaluate.threshold
    ref, cached = store.run(evaluate_step.evaluate(store, fitted, dataset, rule))
    evaluation = Evaluation.load(store.folder(ref))
    for warning in evaluation.warnings:
        log.warning("%s", warning)
    artifacts.metrics(str(config.name), evaluation)
    if not cached:
        artifacts.plots(str(config.name), fitted.training, fitted.metric)
    return evaluation, cached


@step_task
def register(
    fitted: Fitted, evaluation: Evaluation, dataset: Dataset, config: Config
) -> tuple[Version, bool]:
    version, cached = register_step.register(fitted, evaluation, dataset, config, str(flow_run.id))
    artifacts.model_link(version)
    return version, cached


@step_task
def gate(
    version: Version, fitted: Fitted, evaluation: Evaluation, dataset: Dataset, config: Config
) -> tuple[Decision, bool]:
    def announce(made: Decision) -> None:
        events.about_model("promoted" if made.promote else "refused", version, made.reason)

    decision, cached = gate_step.gate(version, fitted, evaluation, dataset, config.gate)
    announce_once(Registry(), version, announce)
    artifacts.verdict(version, decision)
    return decision, cached
