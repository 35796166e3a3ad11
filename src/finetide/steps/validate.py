"""The validate step: stored files in; checked, labelled and split rows out."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from finetide.config.data import DataConfig
from finetide.config.sections import Config
from finetide.data.dataset import Dataset, Texts, texts_of, with_file_names
from finetide.data.remarks import ALWAYS_SHOWN, remark_on
from finetide.data.summary import Summary, require_trainable
from finetide.errors import UserError
from finetide.registry.rows import are_by_machine, used_as
from finetide.registry.versions import Registry, Version
from finetide.spec import Spec
from finetide.steps.context import Context, step
from finetide.steps.download import Download
from finetide.store.arrow import read_table, write_table
from finetide.store.store import Ref, Step, Store
from finetide.system.files import read_json, write_json
from finetide.system.text import counted, listed, printable

NAME = "validate"
VERSION = 11
# `sentence1`, for pairs `sentence2`, and `answer`. It may have `picked`, and cells under BESIDE.
ANSWERS_FILE = "answers.arrow"

_LABEL_SETTINGS = {"task", "label_map", "unlabelled", "label_separator", "decimal"}
_LABEL_SETTINGS |= {"columns", "levels", "machine_label"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Unanswered:
    """What there is to ask a machine."""

    classes: list[str]
    texts: Texts  # distinct: people's rows first, and the rest in a stable random order


@step
def validate(
    context: Context,
    files: Download,
    config: Config,
    labelled: bool = True,
    answers: Ref | None = None,
) -> Dataset:
    """Rows that can be trained on. Settings that do not suit them stop the run here."""
    asks_llm = config.llm is not None
    dataset = read(
        context, files, config.data, labelled=labelled, asks_llm=asks_llm, answers=answers
    )
    summary = dataset.summary()
    registry = context.registry
    versions = registry.versions(str(config.name))
    remark_on(summary, context.name, is_known=bool(versions))
    _log_summary(summary)
    require_trainable(summary)

    spec = dataset.spec
    _require_no_stops(summary, registry, versions)
    if versions:
        if not context.was_cached():
            _note_newly_held_out(registry, versions[-1], dataset)
        _require_same_purpose(registry.record(versions[-1]).spec, spec, config)
    if spec.task == "mlm":
        return dataset

    _check_task_settings(spec, config)
    _check_class_settings(spec, config, registry, versions)
    return replace(dataset, spec=replace(spec, positive_label=_positive_class(spec, config)))


def read(
    context: Context,
    download: Download,
    data: DataConfig,
    *,
    labelled: bool = True,
    whole: bool = False,
    asks_llm: bool = False,
    answers: Ref | None = None,
) -> Dataset:
    """The checked rows of a download. `whole` makes them all test rows.

    With `asks_llm`, rows may have no label. `answers` has the LLM's, as ANSWERS_FILE.
    """
    store = context.store
    asks_llm = labelled and (asks_llm or answers is not None)
    options = {"labelled": labelled, "whole": whole, "with_test": not context.learns_from_all}

    def build(folder: Path) -> None:
        # A cached run needs no polars.
        from finetide.data.validation.validate import NO_ANSWERS, validate_files

        table = NO_ANSWERS if asks_llm else None
        if asks_llm and answers:
            table = read_table(store.folder(answers) / ANSWERS_FILE)
        with _stored_files(store, download) as files:
            validate_files(files, data, folder, llm_answers=table, **options)

    inputs = {"download": download.ref.digest()}
    if answers:
        inputs["answers"] = answers.digest(ANSWERS_FILE)
    settings = _keyed_settings(data, labelled=labelled) | options | {"asks_llm": asks_llm}
    ref = store.run(Step(NAME, VERSION, build, inputs, settings))

    folder = store.folder(ref)
    dataset = Dataset(ref, folder, Spec.load(folder), download.names, download.ignored, data.limit)
    if data.limit:
        _warn_of_classes_cut_off(dataset)
    return dataset


def unanswered(context: Context, download: Download, data: DataConfig) -> Unanswered:
    """The classes, and the texts that no machine has given one. Bad rows stop the run here."""
    store = context.store

    def build(folder: Path) -> None:
        from finetide.data.validation.validate import unanswered_rows

        with _stored_files(store, download) as files:
            classes, texts = unanswered_rows(files, data)
        write_json(folder / "classes.json", classes)
        write_table(texts, folder / "texts.arrow")

    inputs = {"download": download.ref.digest()}
    settings = _keyed_settings(data, labelled=True)
    folder = store.folder(store.run(Step("unanswered", VERSION, build, inputs, settings)))
    texts = texts_of(read_table(folder / "texts.arrow"))
    return Unanswered(read_json(folder / "classes.json"), texts)


@contextmanager
def _stored_files(store: Store, download: Download) -> Iterator[list[Path]]:
    """A download's files. An error about one of them gets the user's name for it."""
    try:
        yield [store.folder(download.ref) / file for file in sorted(download.names)]
    except UserError as error:
        raise type(error)(printable(with_file_names(str(error), download.names))) from None


def _keyed_settings(data: DataConfig, *, labelled: bool) -> dict[str, Any]:
    """The settings that change how the files are read."""
    unused = set(data.never_keyed)
    if not labelled:
        unused |= _LABEL_SETTINGS
    settings = data.model_dump(exclude=unused)
    settings["classes"] = sorted(data.classes)  # a label that names one is no typo and no gap
    return settings


def _log_summary(summary: Summary) -> None:
    counts = ", ".join(f"{count:,} {split}" for split, count in summary.rows.items())
    log.info("Rows: %s, %s set aside. Task: %s.", counts, f"{summary.set_aside:,}", summary.task)


def _warn_of_classes_cut_off(dataset: Dataset) -> None:
    absent = dataset.absent_classes("train")
    lost = [name for name in absent if dataset.summary().train_labels.get(name)]
    if lost:
        log.warning(
            "data.limit leaves no training row for %s. Raise it, or shuffle the file.",
            f"{len(lost)} of {len(dataset.spec.labels)} classes ({listed(lost)})",
        )


def _note_newly_held_out(registry: Registry, latest: Version, dataset: Dataset) -> None:
    rows = registry.rows(latest)
    # A version that kept no validation rows has learned from them, as a matter of course.
    splits = ["validation", "test"] if len(used_as(rows, "validation")) else ["test"]
    rows = rows.filter(~are_by_machine(rows))  # as it has from those that people label only now
    count = int(np.isin(dataset.hashes(*splits), used_as(rows, "train")["hash"]).sum())
    if count:
        log.info(
            "Note: %s that %s was trained on are now held out, as the files or their splits have "
            "changed. The gate leaves them out of its comparison.",
            counted(count, "row"),
            latest,
            extra=ALWAYS_SHOWN,
        )


def _require_no_stops(summary: Summary, registry: Registry, versions: list[Version]) -> None:
    for word, message in summary.stops.items():
        # A name that has a model of pairs has settled that question.
        is_settled = word == "pairs" and versions and registry.record(versions[-1]).spec.is_pair
        if not is_settled:
            raise UserError(printable(message))


def _require_same_purpose(latest: Spec, spec: Spec, config: Config) -> None:
    if not latest.is_like(spec):
        raise UserError(
            f"The model '{config.name}' does {latest.purpose}, but this run would do "
            f"{spec.purpose}. Give another --name, or set data.task, --text and --label to what "
            "they were."
        )


def _check_task_settings(spec: Spec, config: Config) -> None:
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


def _check_class_settings(
    spec: Spec, config: Config, registry: Registry, versions: list[Version]
) -> None:
    """Classes come and go, so a setting that suited an earlier version must not stop a run."""
    for find_problem in (_positive_label_problem, _threshold_problem):
        problem = find_problem(spec, config)
        if not problem:
            continue
        earlier_specs = (registry.record(version).spec for version in reversed(versions))
        if all(find_problem(earlier, config) for earlier in earlier_specs):
            raise UserError(problem)
        log.warning("The classes have changed, so this run goes without a setting: %s", problem)


def unfit_settings(spec: Spec, config: Config) -> list[str]:
    """What is wrong with the settings that are about classes, if those have changed."""
    problems = (_positive_label_problem(spec, config), _threshold_problem(spec, config))
    return [problem for problem in problems if problem]


def _positive_class(spec: Spec, config: Config) -> str | None:
    """The class that `data.positive_label` names, in whatever case."""
    label = config.data.positive_label
    if label is None or label in spec.labels:
        return label
    return next((name for name in spec.labels if name.casefold() == label.casefold()), None)


def _positive_label_problem(spec: Spec, config: Config) -> str | None:
    if config.data.positive_label is None or _positive_class(spec, config) is not None:
        return None
    return (
        f"data.positive_label is {config.data.positive_label!r}, which is not a class. "
        f"The classes are: {', '.join(map(repr, spec.labels[:30])) or 'none'}."
    )


def _threshold_problem(spec: Spec, config: Config) -> str | None:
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
