"""The validate step: stored files in; checked, labelled and split rows out."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from finetide.config import legacy
from finetide.config.data import AUTO, DataConfig
from finetide.config.sections import Config
from finetide.data.dataset import Dataset, require_trainable, with_names
from finetide.errors import UserError
from finetide.registry.rows import used_as
from finetide.registry.versions import Registry, Version
from finetide.spec import Spec
from finetide.steps.context import Context, step
from finetide.steps.download import Download
from finetide.store.store import Ref, Step
from finetide.system.text import counted, listed, printable

NAME, VERSION = "validate", 4
log = logging.getLogger(__name__)
_ABOUT_LABELS = {"task", "label_map", "unlabelled", "label_separator", "decimal"}


@step
def validate(context: Context, files: Download, config: Config, labelled: bool = True) -> Dataset:
    """Rows that can be trained on under this config."""
    dataset = read(context, files, config.data, name=config.name, labelled=labelled)
    summary = dataset.summary()
    for line in summary.brief_reading():
        log.info("%s", line)
    for warning in summary.warnings:
        log.warning("%s", warning)
    counts = ", ".join(f"{count:,} {split}" for split, count in summary.rows.items())
    log.info("Rows: %s, %s set aside. Task: %s.", counts, f"{summary.set_aside:,}", summary.task)
    require_trainable(summary)
    versions = context.registry.versions(str(config.name))
    if versions and not context.was_cached():
        _warn_of_newly_held_out(context.registry, versions[-1], dataset)
    return _for_training(context.registry, versions, dataset, config)


def read(
    context: Context,
    download: Download,
    data: DataConfig,
    *,
    name: str | None = None,
    labelled: bool = True,
    whole: bool = False,
) -> Dataset:
    """The rows, in the splits that the model `name` has."""
    store = context.store

    def step_of(data: DataConfig) -> Step:
        def build(folder: Path) -> None:
            from finetide.data.validation import validate_files

            paths = [store.folder(download.ref) / file for file in sorted(download.names)]
            try:
                validate_files(paths, data, folder, labelled=labelled, whole=whole)
            except UserError as error:
                raise type(error)(printable(with_names(str(error), download.names))) from None

        settings = {k: v for k, v in data.keyed().items() if labelled or k not in _ABOUT_LABELS}
        settings |= {"labelled": labelled} | ({"whole": True} if whole else {})
        if data.classes:  # a label that names one is no typo and no gap
            settings["classes"] = sorted(data.classes)
        return Step(NAME, VERSION, build, {"download": download.ref.digest()}, settings)

    def dataset_of(ref: Ref) -> Dataset:
        folder = store.folder(ref)
        return Dataset(ref, folder, Spec.load(folder), download.names, download.ignored, data.limit)

    dataset = dataset_of(store.run(step_of(data)))
    # The registry comes last, as it takes seconds to open.
    is_inferred = data.split == AUTO and dataset.has_split_column()
    if name and is_inferred and _keeps_its_splits(context.registry, name):
        log.info("'%s' keeps its splits. To take them from a column, name it as data.split.", name)
        dataset = dataset_of(store.run(step_of(legacy.without_inferred_split(data))))
    absent = dataset.absent_classes("train") if data.limit else []
    if lost := [name for name in absent if dataset.summary().train_labels.get(name)]:
        about = f"{len(lost)} of {len(dataset.spec.labels)} classes ({listed(lost)})"
        log.warning(
            "data.limit leaves no training row for %s. Raise it, or shuffle the file.", about
        )
    return dataset


def _keeps_its_splits(registry: Registry, name: str) -> bool:
    trained = [one for one in registry.versions(name) if one.digest and not one.is_imported]
    return bool(trained) and legacy.predates_split_columns(registry.record(trained[0]).config)


def _for_training(
    registry: Registry, versions: list[Version], dataset: Dataset, config: Config
) -> Dataset:
    """With its positive label. Settings that do not suit the rows stop the run before training."""
    spec = dataset.spec
    if versions and not (then := registry.record(versions[-1]).spec).is_like(spec):
        raise UserError(
            f"The model '{config.name}' does {then.purpose}, but this run would do {spec.purpose}. "
            "Give another --name, or set data.task, --text and --label to what they were."
        )
    if spec.task == "mlm":
        return dataset
    if config.metric and config.metric not in spec.metrics:
        raise UserError(
            f"The metric {config.metric} does not suit a {spec.task} task. "
            f"Choose {', '.join(spec.metrics)}."
        )
    if config.train.class_weights != "none" and not spec.labels:
        raise UserError("train.class_weights is for classes, and this is a regression. Remove it.")
    if config.evaluate.target_accuracy and not spec.labels:
        raise UserError(
            "evaluate.target_accuracy is for classes, and this is a regression. Remove it."
        )
    for misfit in (_about_positive, _about_threshold):
        if not (problem := misfit(spec, config)):
            continue
        # Classes come and go, and a config that suited an earlier version must not stop a run.
        if all(misfit(registry.record(version).spec, config) for version in reversed(versions)):
            raise UserError(problem)
        log.warning("The classes have changed, so this run goes without a setting: %s", problem)
    return replace(dataset, spec=replace(spec, positive_label=_positive(spec, config)))


def unfit_settings(spec: Spec, config: Config) -> list[str]:
    """What is wrong with the settings that are about classes, if those have changed."""
    problems = (_about_positive(spec, config), _about_threshold(spec, config))
    return [problem for problem in problems if problem]


def _positive(spec: Spec, config: Config) -> str | None:
    if (given := config.data.positive_label) is None or given in spec.labels:
        return given
    return next((name for name in spec.labels if name.casefold() == given.casefold()), None)


def _about_positive(spec: Spec, config: Config) -> str | None:
    if config.data.positive_label is None or _positive(spec, config) is not None:
        return None
    return (
        f"data.positive_label is {config.data.positive_label!r}, which is not a class. "
        f"The classes are: {', '.join(map(repr, spec.labels[:30])) or 'none'}."
    )


def _about_threshold(spec: Spec, config: Config) -> str | None:
    rule = config.evaluate.threshold
    if rule is not None and spec.task not in ("binary", "multilabel"):
        return (
            f"evaluate.threshold is for binary and multi-label tasks, not {spec.task}. Remove it."
        )
    if isinstance(rule, dict) and (spec.task != "multilabel" or not set(rule) <= set(spec.labels)):
        return (
            "evaluate.threshold can name only the labels of a multi-label task. This one is "
            f"{spec.task}, with {', '.join(map(repr, spec.labels[:30]))}."
        )
    return None


def _warn_of_newly_held_out(registry: Registry, latest: Version, dataset: Dataset) -> None:
    trained = used_as(registry.rows(latest), "train")["hash"]
    # A ridge learns from its validation rows as a matter of course.
    splits = ["test"] if registry.record(latest).spec.kind == "ridge" else ["validation", "test"]
    if count := int(np.isin(dataset.hashes(*splits), trained).sum()):
        log.warning(
            "%s that %s was trained on are now held out, as the files or their splits have "
            "changed. The gate leaves them out of its comparison.",
            counted(count, "row"),
            latest,
        )
