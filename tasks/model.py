"""The tasks from selected rows to a registered model and the gate's decision."""

import logging

from prefect.runtime import flow_run

from finetide.config import Config
from finetide.decision import Decision
from finetide.registry.versions import Registry, Version
from finetide.steps import evaluate as evaluate_step
from finetide.steps import gate as gate_step
from finetide.steps import parent as parent_step
from finetide.steps import register as register_step
from finetide.steps import train as train_step
from finetide.steps.evaluate import Evaluation
from finetide.steps.outcome import Outcome
from finetide.steps.parent import Plan
from finetide.steps.train import Request
from finetide.store.checkpoints import StoredCheckpoints
from finetide.store.step import Ref
from finetide.store.store import Store
from finetide.tasks import artifacts, events, remote
from finetide.tasks.caching import step_task

log = logging.getLogger(__name__)


@step_task
def choose_parent(
    config: Config, validated: Ref, full: Request
) -> tuple[tuple[Plan, Request], bool]:
    store = Store()
    ref, cached = store.run(parent_step.choose_parent(store, config, validated, full))
    plan = parent_step.plan_of(store, ref)
    log.info("%s", plan.reason)
    return (plan, parent_step.request_for(store, plan, ref, full)), cached


@step_task
def train(request: Request, name: str, on_gpu_pool: bool = False) -> tuple[Ref, bool]:
    store = Store()
    if on_gpu_pool:
        return remote.train_on_gpu_pool(store, request, name)
    with artifacts.live_progress(name) as report:
        ref, cached = store.run(train_step.train(store, request, report))
    StoredCheckpoints(store, ref.key).clear()
    return ref, cached


@step_task
def evaluate(request: Request, trained: Ref, config: Config) -> tuple[tuple[Ref, Evaluation], bool]:
    store = Store()
    ref, cached = store.run(
        evaluate_step.evaluate(store, request, trained, config.evaluate.threshold)
    )
    evaluation = evaluate_step.evaluation_of(store, ref)
    for warning in evaluation.warnings:
        log.warning("%s", warning)
    artifacts.metrics(str(config.name), evaluation)
    if not cached:
        artifacts.plots(str(config.name), store.read_json(trained, "training.json"), request.metric)
    return (ref, evaluation), cached


@step_task
def register(outcome: Outcome) -> tuple[Version, bool]:
    version, cached = register_step.register(Store(), outcome, str(flow_run.id))
    artifacts.model_link(version)
    return version, cached


@step_task
def gate(outcome: Outcome, version: Version) -> tuple[Decision, bool]:
    def announce(made: Decision) -> None:
        events.about_model("promoted" if made.promote else "refused", version, made.reason)

    decision, cached = gate_step.gate(Store(), outcome, version)
    Registry().announce_once(version, announce)
    artifacts.verdict(version, decision)
    return decision, cached
