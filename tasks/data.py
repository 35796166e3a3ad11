"""The tasks from a source to the rows that a model is given."""

import logging

from prefect.runtime import deployment

from finetide.candidate import Base
from finetide.config import Config
from finetide.config.sections import ModelConfig
from finetide.data.dataset import Dataset, require_trainable
from finetide.selection.choice import Choice
from finetide.steps import choose_model as choose_step
from finetide.steps import count as count_step
from finetide.steps import download as download_step
from finetide.steps import fetch_model as fetch_step
from finetide.steps import fold as fold_step
from finetide.steps import select as select_step
from finetide.steps import tokenize as tokenize_step
from finetide.steps import validate as validate_step
from finetide.steps.download import Download
from finetide.store.store import Ref, Store
from finetide.tasks import artifacts
from finetide.tasks.caching import step_task

log = logging.getLogger(__name__)


@step_task
def download(config: Config) -> tuple[Download, bool]:
    # A deployed run is there to find new data, so it waits for a source that is away.
    files = download_step.download(Store(), config.data, or_last_copy=not deployment.id)
    return files, files.cached


@step_task
def validate(files: Download, config: Config, labelled: bool) -> tuple[Dataset, bool]:
    dataset, cached = validate_step.validate(Store(), files, config.data, labelled=labelled)
    summary = dataset.summary()
    for line in summary.brief_reading():
        log.info("%s", line)
    for warning in summary.warnings:
        log.warning("%s", warning)
    counts = ", ".join(f"{count:,} {split}" for split, count in summary.rows.items())
    log.info("Rows: %s, %s set aside. Task: %s.", counts, f"{summary.set_aside:,}", summary.task)
    artifacts.validation(str(config.name), summary)
    require_trainable(summary)
    if not cached and (moved := validate_step.newly_held_out(dataset, str(config.name))):
        log.warning("%s", moved)
    return validate_step.for_training(dataset, config), cached


@step_task
def choose_model(config: Config, dataset: Dataset) -> tuple[Choice, bool]:
    choice, cached = choose_step.choose_model(Store(), config, dataset)
    if choice.reason:
        log.info("%s", choice.reason)
    return choice, cached


@step_task
def fetch_model(model: ModelConfig) -> tuple[Base, bool]:
    return fetch_step.fetch_model(Store(), model)


@step_task
def tokenize(dataset: Dataset, base: Base, config: Config) -> tuple[Ref, bool]:
    store, trust = Store(), config.model.trust_remote_code
    ref, cached = store.run(tokenize_step.tokenize(store, dataset, base, config.tokenize, trust))
    log.info("Tokenized: %s.", tokenize_step.describe_cuts(store.folder(ref)))
    return ref, cached


@step_task
def select(tokenized: Ref, limit: int | None) -> tuple[Ref, bool]:
    store = Store()
    ref, cached = store.run(select_step.select(store, tokenized, limit))
    for warning in store.read_json(ref, select_step.SUMMARY_FILE)["warnings"]:
        log.warning("%s", warning)
    return ref, cached


@step_task
def count(selected: Ref, model: ModelConfig) -> tuple[Ref, bool]:
    store = Store()
    return store.run(count_step.count(store, selected, model.trust_remote_code))


@step_task
def fold(selected: Ref, dataset: Dataset, number: int) -> tuple[Ref, bool]:
    store = Store()
    return store.run(fold_step.fold(store, selected, dataset, number))
