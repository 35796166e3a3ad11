"""The validate step: stored files in; checked, labelled and split rows out."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from finetide.config.data import DataConfig
from finetide.config.sections import Config
from finetide.data.dataset import Dataset, with_names
from finetide.display.text import counted, printable
from finetide.errors import UserError
from finetide.registry.record import used_as
from finetide.registry.versions import Registry
from finetide.spec import Spec
from finetide.steps.download import Download
from finetide.store.store import Step, Store

NAME, VERSION = "validate", 3
log = logging.getLogger(__name__)
_ABOUT_LABELS = {"task", "label_map", "unlabelled", "label_separator", "decimal"}


def validate(
    store: Store,
    download: Download,
    data: DataConfig,
    *,
    labelled: bool = True,
    whole: bool = False,
) -> tuple[Dataset, bool]:
    def build(folder: Path) -> None:
        from finetide.data.validation import validate_files

        paths = [store.folder(download.ref) / name for name in sorted(download.names)]
        try:
            validate_files(paths, data, folder, labelled=labelled, whole=whole)
        except UserError as error:
            raise type(error)(printable(with_names(str(error), download.names))) from None

    settings = {k: v for k, v in data.keyed().items() if labelled or k not in _ABOUT_LABELS}
    settings |= {"whole": True} if whole else {}
    inputs = {"download": download.ref.digest()}
    step = Step(NAME, VERSION, build, inputs, settings | {"labelled": labelled})
    ref, cached = store.run(step)
    folder = store.folder(ref)
    dataset = Dataset(ref, folder, Spec.load(folder), download.names, download.ignored, data.limit)
    # Earlier versions misread some exports. Where one gave the same rows, its result stands.
    then = {name: value for name, value in step.settings.items() if name != "split"}
    keys = (replace(step, version=version, settings=then).key for version in (2, 1))
    if not cached and (earlier := next(filter(None, (store.find(NAME, k) for k in keys)), None)):
        cached = replace(dataset, ref=earlier).digest() == dataset.digest()
        if not cached:
            log.warning("These files are read in another way than before the upgrade.")
    return dataset, cached


def for_training(dataset: Dataset, config: Config) -> Dataset:
    """With its positive label. Settings that do not suit the rows stop the run before training."""
    spec, registry = dataset.spec, Registry()
    versions = registry.versions(str(config.name))
    if versions and not (then := registry.record(versions[-1]).spec).is_like(spec):
        raise UserError(
            f"The model '{config.name}' does {then.kind}, but this run would do {spec.kind}. "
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


def newly_held_out(dataset: Dataset, name: str) -> str | None:
    """A warning if rows that the name was last trained on have moved to a held-out split."""
    registry = Registry()
    if not (versions := registry.versions(name)):
        return None
    trained = used_as(registry.rows(versions[-1]), "train")["hash"]
    count = int(np.isin(dataset.hashes("validation", "test"), trained).sum())
    if not count:
        return None
    return (
        f"{counted(count, 'row')} that {versions[-1]} was trained on are now held out, as the "
        "files or their splits have changed. The gate leaves them out of its comparison."
    )
