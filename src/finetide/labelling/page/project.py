"""What a session starts from, and the config with which a run takes its answers and classes."""

import json
import logging
import re
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from finetide.config import Config, load_config
from finetide.config.data import DataConfig
from finetide.config.loading import changed
from finetide.config.sections import SOURCE_KEYS, as_shown, without_source_secrets
from finetide.data.answers.file import FORMATS, AnswerFile, is_answer_file, read_answers
from finetide.data.answers.record import AnswerRecord, Event, columns_named
from finetide.data.batch.outputs import check_output
from finetide.data.batch.unlabelled import UnlabelledSource, column_names_of
from finetide.data.dataset import Dataset
from finetide.data.labels.paths import are_paths, as_path, has_gap, names_of_levels
from finetide.data.labels.spelling import class_named, label_key, renames_of
from finetide.data.readers.names import name_key
from finetide.data.review_format import NO_LABEL
from finetide.data.sources.finding import has_data, list_source, local_files
from finetide.data.sources.listing import record_of
from finetide.errors import UserError
from finetide.labelling.page.columns import check_columns, kind_of, with_saved_columns
from finetide.labelling.page.trained import versions_of
from finetide.spec import ColumnKind, Spec
from finetide.steps.ask_llm import kept_answers
from finetide.steps.context import Context
from finetide.steps.download import download, fetched_with_secrets
from finetide.steps.validate import read
from finetide.system import workspace
from finetide.system.databases import is_database
from finetide.system.files import replacing
from finetide.system.text import quoted

ANSWERS_FILE = "answers.jsonl"
CONFIG_FILE = "config.yaml"

log = logging.getLogger(__name__)


@dataclass
class Project:
    """The texts to label, where the answers go, and the config that holds the classes."""

    config: Config
    answers_file: Path
    source: UnlabelledSource
    earlier: Dataset | None  # the rows that were labelled elsewhere
    class_flags: dict[str, str]  # each `--class`, with its description
    columns: dict[str, ColumnKind]  # that the model reads beside the text

    @property
    def levels(self) -> list[str] | None:
        """The levels' names, if the classes are paths."""
        named = self.config.data.levels
        if named or (not self.is_multilabel and are_paths(self.classes)):
            return names_of_levels(self.classes, named or ()) or named
        return None

    @property
    def is_multilabel(self) -> bool:
        return self.config.data.task == "multilabel"

    @property
    def classes(self) -> dict[str, str]:
        """Each class's name, with its description."""
        return self.config.data.classes

    @property
    def config_file(self) -> Path:
        return _folder(self.config) / CONFIG_FILE

    def secret_flags(self) -> list[str]:
        """Flags that give a run each address that the config file has without its secrets."""
        flags = []
        for section, key in SOURCE_KEYS:
            places = getattr(getattr(self.config, section), key, None)
            if section == "data" and places != as_shown(places):
                flags.append(f"--set=data.{key}={json.dumps(places, ensure_ascii=False)}")
        return flags

    def open_answers(self) -> AnswerFile:
        """Open the answers file, and save the config and the flags that the page starts with.

        The caller must hold the answers file's lock.
        """
        self.change()
        file = AnswerFile(self.answers_file)
        events: list[Event] = []
        if self.is_multilabel and not file.record.is_multilabel:
            events.append({"event": "multilabel"})
        if list(self.columns) != file.record.columns and not file.record.answers:
            events.append(columns_named(list(self.columns)))  # before the file's rows are taken in
        if not self.class_flags.items() <= file.record.class_flags.items():
            events.append({"event": "class flags", "flags": self.class_flags})
        file.save(events)
        return file

    def change(self, **data_settings: Any) -> None:
        """Save the config with these settings of its `data`, and only then take them."""
        config = _with_data(self.config, **data_settings)
        values = without_source_secrets(config.model_dump(mode="json", exclude_defaults=True))
        with replacing(self.config_file) as draft:
            draft.write_text(yaml.safe_dump(values, allow_unicode=True, sort_keys=False), "utf-8")
        self.config = config

    def class_name(self, typed: str, being_renamed: str | None = None) -> str:
        """The class that a typed name means, or else the name as a new class will have it."""
        name = as_path(typed) if self.levels else " ".join(typed.split())
        known = class_named(name, self.classes)
        if known:
            return name if known == being_renamed else known  # it may get another spelling

        successor = renames_of(self.config.data).get(label_key(name))
        if successor is not None and successor != being_renamed:
            return str(successor)

        looks_like_list = name.startswith(("[", "{", "(", "#"))
        has_separator = self.is_multilabel and re.search(r"[;|,]", name)
        if not name or name == NO_LABEL or looks_like_list or has_separator:
            raise UserError(
                f"{quoted(typed)} cannot be a class, as a run would read it as a list of labels. "
                "Begin with a letter or digit, and for several labels a row, use no , ; or |."
            )
        if self.levels and has_gap(name):
            raise UserError(f"{quoted(typed)} leaves a level out. Write a path as a > b.")
        return name


def open_project(
    context: Context,
    texts_config: Config,
    own_config: Config | None,
    settings: dict[str, Any],
    *,
    answers: Path | None = None,
    classes: dict[str, str] | None = None,
    is_multilabel: bool = False,
) -> Project:
    """Gather the texts, the name's labelled rows and what the page saved last time.

    `texts_config` says how to read the texts, and `own_config` is the user's config for the name.
    Without one, the config of the name's last run stands in. Nothing is written.
    """
    class_flags = classes or {}
    registered_config, spec = _registered(context, str(texts_config.name))
    name_config = own_config or registered_config
    base = changed(name_config or texts_config, settings)
    saved = _saved_data(base)
    if not name_config:  # flags of last time need not be given again
        base = base.model_copy(update={"data": with_saved_columns(base.data, saved)})

    answers_file = _answers_file(answers, saved, base)
    _check_answers_file(answers_file, sources=(texts_config.data.source, base.data.source))
    record = _read_record(answers_file, saved.classes or base.data.classes, class_flags)
    check_columns(base.data, is_multilabel=is_multilabel or record.is_multilabel)

    if base.data.machine_label and Path(str(base.data.source)).resolve() == answers_file:
        # The answers were all the data. Now the machine's rows in the texts join them.
        base = _with_data(base, **texts_config.data.model_dump(exclude_defaults=True))
    if as_shown(texts_config.data.source) == as_shown(base.data.source):
        with_password = max(str(texts_config.data.source), str(base.data.source), key=len)
        texts_config = _with_data(texts_config, source=with_password)
        base = _with_data(base, source=with_password)

    texts_are_the_data = _are_the_same_rows(texts_config.data, base.data)
    data = base.data.model_copy(update={"label_map": base.data.label_map | saved.label_map})
    if texts_are_the_data:
        data.unlabelled = "skip"
    source = _read_texts(texts_config.data, data, spec, are_the_data=texts_are_the_data)
    if not texts_are_the_data and _brings_labels(source, texts_config.data):
        log.warning("The labels in these texts are not used, as '%s' has its own data.", base.name)

    names = column_names_of(data, spec)
    earlier = None
    has_machine = data.machine_label or base.llm
    has_own_rows = registered_config or has_machine or _has_labels(source, data)
    if texts_are_the_data and not has_own_rows:
        # The answers are all the data that there is.
        kept = data.model_dump(include={"label_map", "classes", "columns", "decimal", "accept"})
        data = DataConfig(source=str(answers_file), **kept)
    elif Path(str(data.source)).resolve() != answers_file:
        # The answers are corrections to the data.
        # A machine's answers make no classes, so they are matched with those of the page too.
        known = saved.classes | class_flags if has_machine else {}
        with_classes = data.model_copy(update={"classes": known | data.classes})
        earlier = _read_earlier_rows(context, base, with_classes, answers_file)
        if any(earlier.summary().rows.values()):
            spec = earlier.spec
        else:  # the LLM has not been asked yet
            earlier = None
        data = _with_corrections(data, answers_file)

    is_multilabel |= record.is_multilabel
    tasks: list[str | None] = [saved.task, base.data.task]
    if spec:
        _check_task(str(base.name), spec, is_multilabel=is_multilabel)
        tasks.append(spec.task)
    if is_multilabel or "multilabel" in tasks:
        data.task = "multilabel"
    if name_config and not _reads(base.data, answers_file):
        log.warning("For runs with your own config, add %s to its data.corrections.", answers_file)

    config = base.model_copy(update={"data": data})
    columns = {name: kind_of(name, source, spec, base.data) for name in names}
    project = Project(config, answers_file, source, earlier, class_flags, columns)
    _gather_classes(project, saved.classes, record, spec)
    return project


def _with_data(config: Config, **settings: Any) -> Config:
    return config.model_copy(update={"data": config.data.model_copy(update=settings)})


def _folder(config: Config) -> Path:
    return workspace.home() / "labelling" / str(config.name)


def _saved_data(config: Config) -> DataConfig:
    """The `data` of the config that the page last saved for this name, or an empty one."""
    path = _folder(config) / CONFIG_FILE
    return load_config(path).data if path.exists() else DataConfig()


def _registered(context: Context, name: str) -> tuple[Config | None, Spec | None]:
    """The config and the spec of the name's last run. An imported model gives only a spec."""
    registry = context.registry
    versions = versions_of(registry, name)
    trained = [version for version in versions if not version.is_imported]
    if trained:
        record = registry.record(trained[-1])
        return record.settings, record.spec
    if versions:
        return None, registry.record(versions[-1]).spec
    return None, None


def _are_the_same_rows(texts: DataConfig, name_data: DataConfig) -> bool:
    if texts.source != name_data.source:
        return False
    chosen = (texts.query, texts.table)
    return chosen in ((None, None), (name_data.query, name_data.table))


def _read_texts(
    texts: DataConfig, name_data: DataConfig, spec: Spec | None, *, are_the_data: bool
) -> UnlabelledSource:
    """The name's own data is read as its runs read it, unless other columns are asked for."""
    reading = texts
    if are_the_data and (texts.text or texts.join):
        reading = texts.model_copy(update={"query": name_data.query, "table": name_data.table})
    elif are_the_data:
        reading = name_data
    # None of these is the text, if that is to be inferred.
    reading = reading.model_copy(update=name_data.model_dump(include={"columns", "machine_label"}))
    return UnlabelledSource.read(str(texts.source), reading, spec, name_data)


def _has_labels(source: UnlabelledSource, data: DataConfig) -> bool:
    """Whether the texts come with labels. Only a column that is named for them counts."""
    if data.label:
        return True
    wanted = set(map(name_key, data.levels or ("label", "labels")))
    names = [name for name in source.cells.column_names if name_key(name) in wanted]
    cells = chain.from_iterable(source.cells[name].to_pylist() for name in names)
    return any(cell not in (None, "", []) for cell in cells)


def _brings_labels(source: UnlabelledSource, texts: DataConfig) -> bool:
    """A config's `label` is about its own rows. Another query of its database may not have it."""
    if texts.query and texts.label:
        return name_key(texts.label) in map(name_key, source.cells.column_names)
    return _has_labels(source, texts)


def _read_earlier_rows(
    context: Context, config: Config, data: DataConfig, answers_file: Path
) -> Dataset:
    """The data without the page's answers, as it has to show again when one is taken back.

    `config` is that of the name's runs, by which an LLM's answers are kept.
    """
    corrections = []
    for place in data.corrections or ():
        if is_database(place):
            corrections.append(place)
        elif has_data(place):
            corrections += [file.location for file in list_source(place).files]
    others = [location for location in corrections if Path(location).resolve() != answers_file]

    without_answers = data.model_copy(update={"corrections": others})
    files = fetched_with_secrets(context, data) or download(context, without_answers)
    if not config.llm:
        return read(context, files, without_answers)
    as_in_runs = fetched_with_secrets(context, config.data) or download(context, config.data)
    return read(context, files, without_answers, answers=kept_answers(context, as_in_runs, config))


def _check_task(name: str, spec: Spec, *, is_multilabel: bool) -> None:
    if not spec.labels:
        raise UserError(f"'{name}' has no classes. For values, use `finetide review`.")
    if spec.is_single_label and is_multilabel:
        raise UserError(
            f"'{name}' has one class a row. For several labels, give another --name, or "
            "--set data.task=multilabel if it has no model yet."
        )


# The classes


def _gather_classes(
    project: Project, saved: dict[str, str], record: AnswerRecord, spec: Spec | None
) -> None:
    """Start from the page's classes of last time, or else the config's, and add those in use."""
    in_use = list(chain.from_iterable(answer.labels for answer in record.answers.values()))
    # The page may have renamed or removed a model's classes, unless they have earlier rows.
    if spec and (project.earlier or not saved):
        in_use += spec.labels

    configured = project.classes
    classes = dict(saved or configured)
    for name in in_use:
        classes[name] = classes.get(name) or configured.get(name, "")
    classes.pop("", None)  # a stored config may have made a class of a cleared label
    project.config.data.classes = classes

    _add_flagged_classes(project, record.class_flags if saved else {}, record.renames)


def _add_flagged_classes(project: Project, heeded: dict[str, str], renames: dict[str, str]) -> None:
    """Add the classes of the `--class` flags, but for those that an earlier start has heeded.

    Whatever the page has made of such a class since then stands.
    """
    for typed, flagged_description in project.class_flags.items():
        if heeded.get(typed) == flagged_description:
            continue
        name = project.class_name(typed)
        if name not in project.classes:
            former_name = class_named(name, renames)
            name = renames[former_name] if former_name else name

        description = project.classes.get(name, "")
        if label_key(name) == label_key(typed):
            project.classes[name] = flagged_description or description
        else:  # the flag's class was renamed or merged into this one
            project.classes[name] = description or flagged_description


# The answers file


def _answers_file(asked_for: Path | None, saved: DataConfig, config: Config) -> Path:
    path = (
        asked_for
        or _answers_in_use(saved)
        or _answers_in_use(config.data)
        or _among_corrections(config.data)
        or _folder(config) / ANSWERS_FILE
    )
    return path.resolve()


def _answers_in_use(data: DataConfig) -> Path | None:
    """A file of the page's that these settings read."""
    named = (data.source, *(data.corrections or ()))
    places = [place for place in named if place and not is_database(place)]
    files = list(chain.from_iterable(local_files(place) for place in places))
    # A file that is named may have been deleted, while its record remains.
    files += [Path(place) for place in places if Path(place).suffix in FORMATS]
    # The file in use has a record, unlike a copy that someone has made of it.
    answer_files = filter(is_answer_file, files)
    return max(answer_files, key=lambda file: record_of(file).exists(), default=None)


def _among_corrections(data: DataConfig) -> Path | None:
    """A path for a new file, from which the name's runs would take it as corrections."""
    for place in data.corrections or ():
        if "://" in place or "*" in place:
            continue
        path = Path(place)
        if path.is_dir() or not path.suffix:
            return path / ANSWERS_FILE
        if path.suffix in FORMATS and not path.exists():
            return path
    return None


def _check_answers_file(path: Path, sources: tuple[str | None, ...]) -> None:
    check_output(path, FORMATS)
    is_among_data = any(Path(str(source)).resolve() in path.parents for source in sources)
    has_content = path.exists() and path.stat().st_size > 0
    if is_among_data or (has_content and not is_answer_file(path)):
        raise UserError(
            f"{path} is among the data, or is another file that the page did not write. "
            "Give a file that lies elsewhere as --answers."
        )


def _read_record(path: Path, classes: dict[str, str], class_flags: dict[str, str]) -> AnswerRecord:
    """The answers so far. A class that a new flag makes may already be typed in the file."""
    new_flags = class_flags.keys() - AnswerRecord(record_of(path)).class_flags.keys()
    return read_answers(path, [*classes, *new_flags])


def _with_corrections(data: DataConfig, path: Path) -> DataConfig:
    if _reads(data, path):
        return data
    return data.model_copy(update={"corrections": [*(data.corrections or ()), str(path)]})


def _reads(data: DataConfig, path: Path) -> bool:
    """Whether a run with these settings reads this file."""
    places = [str(data.source), *(data.corrections or ())]
    return any(path.is_relative_to(Path(place).resolve()) or path.match(place) for place in places)
