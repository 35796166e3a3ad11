"""What a sitting starts from, and the config with which a run takes its answers and classes."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from finetide.config import Config, load_config
from finetide.config.data import DataConfig
from finetide.config.legacy import stored_config
from finetide.config.loading import changed
from finetide.config.sections import without_source_secrets
from finetide.data.answers.answer_file import FORMATS, AnswerFile, is_answer_file, read_answers
from finetide.data.answers.answer_paths import record_of
from finetide.data.answers.answer_record import AnswerRecord, Event
from finetide.data.batch.outputs import check_output
from finetide.data.batch.unlabelled import Source
from finetide.data.corrections.reading import NO_LABEL
from finetide.data.dataset import Dataset
from finetide.data.labels.spelling import class_named, label_key, renames_of
from finetide.data.sources.finding import has_data, list_source, local_files
from finetide.errors import UserError
from finetide.registry import connection, database
from finetide.spec import Spec
from finetide.steps.context import Context
from finetide.steps.download import download, fetched_with_secrets
from finetide.steps.validate import read
from finetide.system import workspace
from finetide.system.files import replacing
from finetide.system.text import quoted

log = logging.getLogger(__name__)


@dataclass
class Project:
    config: Config
    answers_file: Path
    source: Source
    earlier: Dataset | None  # the rows that were labelled elsewhere
    class_flags: dict[str, str]  # each `--class`, with its description

    @property
    def is_multilabel(self) -> bool:
        return self.config.data.task == "multilabel"

    @property
    def classes(self) -> dict[str, str]:
        return self.config.data.classes

    @property
    def config_file(self) -> Path:
        return _folder(self.config) / "config.yaml"

    def open_answers(self) -> AnswerFile:
        """Save what this start has changed. Only the one page that has the answers may."""
        self.change()
        file = AnswerFile(self.answers_file)
        events: list[Event] = []
        if self.is_multilabel and not file.record.is_multilabel:
            events.append({"event": "multilabel"})
        if not self.class_flags.items() <= file.record.class_flags.items():
            events.append({"event": "class flags", "flags": self.class_flags})
        file.save(events)
        return file

    def change(self, **data: Any) -> None:
        config = self.config.model_copy(update={"data": self.config.data.model_copy(update=data)})
        values = without_source_secrets(config.model_dump(mode="json", exclude_defaults=True))
        with replacing(self.config_file) as draft:
            draft.write_text(yaml.safe_dump(values, allow_unicode=True, sort_keys=False), "utf-8")
        self.config = config

    def named(self, typed: str, renamed: str | None = None) -> str:
        """The class that a name means, or else the name as a new class will have it."""
        name, data = " ".join(typed.split()), self.config.data
        if known := class_named(name, self.classes):
            return name if known == renamed else known
        if (meant := renames_of(data).get(label_key(name), renamed)) != renamed:
            return str(meant)
        marks = r"^[\[{(#]|[;|,]" if self.is_multilabel else r"^[\[{(#]"
        if not name or name == NO_LABEL or re.search(marks, name):
            raise UserError(
                f"{quoted(typed)} cannot be a class, as a run would read it as a list of labels. "
                "Begin with a letter or digit, and for several labels a row, use no , ; or |."
            )
        return name


def open_project(
    context: Context,
    given: Config,
    own: Config | None,
    settings: dict[str, Any],
    answers: Path | None = None,
    classes: dict[str, str] | None = None,
    is_multilabel: bool = False,
) -> Project:
    """`given` says how to read the texts. `own` is the user's config for the name, if given."""
    stored, spec = _registered(context, str(given.name))
    base = changed(own or stored or given, settings)
    saved = _folder(base) / "config.yaml"
    last = load_config(saved).data if saved.exists() else DataConfig()
    path = (answers or _answers_in(last, base.data) or _folder(base) / "answers.jsonl").resolve()
    _check_place(path, str(given.data.source), str(base.data.source))
    new_flags = set(classes or ()) - AnswerRecord(record_of(path)).class_flags.keys()
    record = read_answers(path, [*(last.classes or base.data.classes), *new_flags])
    is_same = given.data.source == base.data.source
    reading = base.data if is_same and not (given.data.text or given.data.join) else given.data
    source = Source.read(str(given.data.source), reading, spec)

    update: dict[str, Any] = {"label_map": base.data.label_map | last.label_map}
    update |= {"unlabelled": "skip"} if is_same else {}
    data, earlier = base.data.model_copy(update=update), None
    is_labelled = _has_labels(source, data) if is_same and not stored else True
    if not is_labelled:
        data = DataConfig(source=str(path), label_map=data.label_map, classes=data.classes)
    elif Path(str(data.source)).resolve() != path:
        others = data.model_copy(update={"corrections": _files_beside(path, data)})
        files = fetched_with_secrets(context, data) or download(context, others)
        spec = (earlier := read(context, files, others, name=base.name if stored else None)).spec
        if not _takes(path, data):
            data.corrections = [*(data.corrections or ()), str(path)]
    if not is_same and _has_labels(source, given.data):
        log.warning("The labels in these texts are not used, as '%s' has its own data.", base.name)
    if spec and not spec.labels:
        raise UserError(f"'{base.name}' has no classes. For values, use `finetide review`.")
    is_multilabel |= record.is_multilabel
    if spec and spec.is_single_label and is_multilabel:
        raise UserError(
            f"'{base.name}' has one class a row. For several labels, give another --name, or "
            "--set data.task=multilabel if it has no model yet."
        )
    if is_multilabel or "multilabel" in (spec and spec.task, last.task, base.data.task):
        data.task = "multilabel"
    if (own or stored) and not _takes(path, base.data):
        log.warning("For runs with your own config, add %s to its data.corrections.", path)

    project = Project(base.model_copy(update={"data": data}), path, source, earlier, classes or {})
    described = {name: words for name, words in data.classes.items() if words}
    in_use = [label for one in record.answers.values() for label in one.labels]
    in_use += spec.labels if spec and (earlier or not last.classes) else []
    data.classes = last.classes or data.classes
    data.classes |= {name: data.classes.get(name) or described.get(name, "") for name in in_use}
    data.classes.pop("", None)  # release 0.3.0 made it of a cleared label
    # What the page has made of a flag's class since then stands.
    _add_classes(project, record.class_flags if last.classes else {}, record.renames)
    return project


def _add_classes(project: Project, heeded: dict[str, str], renames: dict[str, str]) -> None:
    """Those of the `--class` flags, but for the flags that an earlier start has heeded."""
    for typed, words in project.class_flags.items():
        if heeded.get(typed) == words:
            continue
        name = project.named(typed)
        if name not in project.classes and (old := class_named(name, renames)):
            name = renames[old]
        is_its_own = label_key(name) == label_key(typed)
        described = project.classes.get(name, "")
        project.classes[name] = (words or described) if is_its_own else (described or words)


def _folder(config: Config) -> Path:
    return workspace.home() / "labelling" / str(config.name)


def _registered(context: Context, name: str) -> tuple[Config | None, Spec | None]:
    registry = context.registry
    is_new = registry.uri == connection.workspace_uri() and not database.path().exists()
    if is_new or not (versions := registry.versions(name)):  # making a registry takes seconds
        return None, None
    trained = [one for one in versions if not one.is_imported]
    record = registry.record((trained or versions)[-1])
    return stored_config(record.config) if trained else None, record.spec


def _has_labels(source: Source, data: DataConfig) -> bool:
    """Only by a column's name: any other with few values may be mere context."""
    names = [n for n in source.cells.column_names if n.casefold() in ("label", "labels")]
    cells = (cell for name in names for cell in source.cells[name].to_pylist())
    return bool(data.label) or any(cell not in (None, "", []) for cell in cells)


def _answers_in(*configs: DataConfig) -> Path | None:
    """The file that is in use, or else a place from which the name's runs take corrections."""
    for data in configs:
        places = [one for one in (data.source, *(data.corrections or ())) if one]
        files = [file for one in places for file in local_files(one)]
        files += [Path(one) for one in places if Path(one).suffix in FORMATS]  # it may be deleted
        # The file in use has a record, unlike a copy that someone has made of it.
        found = sorted(filter(is_answer_file, files), key=lambda one: not record_of(one).exists())
        if found:
            return found[0]
    for place in (
        Path(one) for one in configs[-1].corrections or () if not re.search(r"://|\*", one)
    ):
        if place.is_dir() or not place.suffix:
            return place / "answers.jsonl"
        if place.suffix in FORMATS and not place.exists():
            return place
    return None


def _check_place(path: Path, texts: str, data: str) -> None:
    check_output(path, FORMATS)
    is_inside = any(Path(one).resolve() in path.parents for one in (texts, data))
    has_content = path.exists() and path.stat().st_size > 0
    if is_inside or (has_content and not is_answer_file(path)):
        raise UserError(
            f"{path} is among the data, or is another file that the page did not write. "
            "Give a file that lies elsewhere as --answers."
        )


def _takes(path: Path, data: DataConfig) -> bool:
    places = [str(data.source), *(data.corrections or ())]
    return any(path.is_relative_to(Path(one).resolve()) or path.match(one) for one in places)


def _files_beside(path: Path, data: DataConfig) -> list[str]:
    """The other corrections. What they say has to show again when an answer is taken back."""
    files = (f for one in data.corrections or () if has_data(one) for f in list_source(one).files)
    return [file.location for file in files if Path(file.location).resolve() != path]
