"""From a SOURCE, a YAML file and `--set` keys to a complete config."""

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from pydantic import ValidationError

from finetide.config.data import BUILT_IN_SOURCES, TICKETS
from finetide.config.sections import AUTO, SOURCE_KEYS, Config
from finetide.config.yaml_text import blaming_odd_spaces, parse_yaml
from finetide.errors import UserError
from finetide.system import environment, workspace
from finetide.system.databases import sqlite_file
from finetide.system.text import without_secrets, without_secrets_in

SPLIT_NAMES = ("train", "validation", "valid", "dev", "test")

_RASA_KEYS = {"nlu", "intents", "stories", "rules"}
_OPTIONAL_SECTIONS = {"pretrain", "serve", "monitor", "predict"}

log = logging.getLogger(__name__)


def load_config(source: str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """The config for a SOURCE (data, or a YAML file), changed by keys like `train.epochs`."""
    if not _is_config(str(source)):
        data = _data_section(str(source), overrides or {})
        return _with_usable_schedule(changed({"data": data}, overrides or {}))
    path = Path(source).expanduser()
    with blaming_odd_spaces(path):
        values = _read_file(path)
        _anchor_paths(values, path.resolve().parent)
        return _with_usable_schedule(changed(values, overrides or {}))


def _data_section(source: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The bundled tickets need no flags. A user who names a label says what else to read, too."""
    if source != TICKETS or overrides.get("data.label"):
        return {"source": source}
    return {"source": source, "columns": ["channel"], "levels": ["topic", "issue"]}


def _is_config(source: str) -> bool:
    """Whether a source is a config. The ending does not tell, as Rasa's data is YAML too."""
    if not source.lower().endswith((".yaml", ".yml")) or "://" in source:
        return False
    path = Path(source).expanduser()
    try:
        with blaming_odd_spaces(path):
            values = parse_yaml(path.read_bytes(), str(path))
    except OSError:
        return "*" not in source  # a glob is data, and a missing config gets its own error
    return not (isinstance(values, dict) and values.keys() & _RASA_KEYS)


def changed(config: Config | dict[str, Any], overrides: Mapping[str, Any]) -> Config:
    """A complete config, with settings such as `train.epochs` changed."""
    values = config.model_dump() if isinstance(config, Config) else config
    for key, value in overrides.items():
        _set(values, key, value)
    return complete(values)


def complete(config: Config | Mapping[str, Any]) -> Config:
    """A checked copy that has a name, and means the same from any working folder."""
    values = config.model_dump() if isinstance(config, Config) else dict(config)
    values = _validate(values).model_dump()
    _anchor_paths(values, Path.cwd())
    source = values["data"]["source"] or (values["pretrain"] or {}).get("source")
    if not source:
        raise UserError("The config names no data. Set data.source to a file, a folder or a URL.")
    values["name"] = values["name"] or _default_name(source, values["data"]["table"])
    return _validate(values)


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """The key and value of `--set KEY=VALUE`. Lists and maps are written as in YAML."""
    key, equals, text = assignment.partition("=")
    if not equals:
        raise UserError(f"--set {without_secrets(key)} has no value. Write it as --set KEY=VALUE.")
    if text in ("", "null") or text.startswith(("[", "{", "'", '"')):
        return key.strip(), parse_yaml(text, f"--set {key}")
    return key.strip(), text


def _with_usable_schedule(config: Config) -> Config:
    """Schedules are checked on loading only, so that a version's stored config always opens."""
    for name in ("retrain", "monitor", "predict"):
        section = getattr(config, name)
        if section is not None and section.schedule is not None:
            _check_schedule(f"{name}.schedule", section.schedule)
    return config


def _check_schedule(key: str, line: str) -> None:
    # Prefect reads its settings when it is imported.
    workspace.home()
    environment.set_defaults(environment.NO_TELEMETRY | environment.prefect_defaults())
    from prefect.client.schemas.schedules import CronSchedule

    try:
        CronSchedule(cron=line)
        is_readable = True
    except ValidationError:
        is_readable = False
    fields = line.split()
    has_seconds = len(fields) > 5

    if is_readable and not has_seconds:
        return
    if is_readable and fields[5].isdecimal():
        log.warning("Prefect takes the sixth field of '%s' for the seconds, not the first.", line)
        return
    problem = "would take a sixth field for the seconds" if has_seconds else "cannot read it"
    raise UserError(
        f"{key} cannot be {line!r}: Prefect {problem}; give a cron line of five fields, "
        "such as '0 3 * * *', or @daily."
    )


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise UserError(
            f"The config {path} cannot be read: {error.strerror}. "
            "`finetide init SOURCE` writes one."
        ) from error
    if not isinstance(values, dict):
        raise UserError(f"{path} holds no settings. `finetide init SOURCE` writes a config.")
    for section in values.keys() & _OPTIONAL_SECTIONS:  # a bare heading asks for the defaults
        values[section] = values[section] or {}
    return values


def _set(values: dict[str, Any], key: str, value: Any) -> None:
    # A label may hold dots, so nothing below `data.label_map` or `data.classes` is a path.
    *sections, last = key.split(".", 2)
    for section in sections:
        if not isinstance(values.get(section), dict):
            values[section] = {}
        values = values[section]
    values[last] = value


def _anchor_paths(values: dict[str, Any], folder: Path) -> None:
    """Make the relative paths among the settings absolute. The values are not checked yet."""
    for name, key in (*SOURCE_KEYS, ("serve", "log")):
        places = _setting(values, name, key)
        if key == "corrections" and places:  # `sample` is a folder here
            places = places if isinstance(places, list) else [places]
            values[name][key] = [_anchored(place, folder) for place in places]
        elif places and places not in BUILT_IN_SOURCES:
            values[name][key] = _anchored(places, folder)

    checkpoint = _setting(values, "model", "checkpoint")
    if _is_local(checkpoint) and _is_model_folder(checkpoint, folder):
        values["model"]["checkpoint"] = _absolute(checkpoint, folder)


def _setting(values: dict[str, Any], name: str, key: str) -> Any:
    section = values.get(name)
    return section.get(key) if isinstance(section, dict) else None


def _is_local(place: Any) -> bool:
    return isinstance(place, str) and place != "" and "://" not in place


def _anchored(place: Any, folder: Path) -> Any:
    if _is_local(place):
        return _absolute(place, folder)
    file = sqlite_file(place) if isinstance(place, str) else None
    if file and not file.is_absolute():
        return f"sqlite:///{quote(_absolute(str(file), folder))}"
    return place


def _absolute(place: str, folder: Path) -> str:
    if re.match(r"[a-z][\w+]+:/?[^/:]+:.*@", place):  # as a path, messages would show the password
        raise UserError(
            "An address with a login lacks the two slashes after its scheme. Write it as in "
            "postgresql://USER@HOST/DATABASE, and in Python give it as text and not as a Path."
        )
    return os.path.normpath(folder / Path(place).expanduser())


def _is_model_folder(checkpoint: str, folder: Path) -> bool:
    if checkpoint in (AUTO, *BUILT_IN_SOURCES):
        return False
    if checkpoint.startswith((".", "~")):
        return True
    # A bare name in the working folder stays as it is, so that a registered model can win.
    path = folder / checkpoint
    return path.is_dir() and ("/" in checkpoint or path.parent != Path.cwd())


def _default_name(source: str, table: str | None) -> str:
    """The table, or else the last part of the path, that is no split's name and no wildcard."""
    parts = list(PurePosixPath(without_secrets(source).rpartition("://")[2]).parts)
    if table:
        parts.append(table.rpartition(".")[2])
    for part in reversed(parts):
        stem, *after_wildcards = re.split(r"\[.*?\]|[*?]", part)
        if not after_wildcards:
            stem = re.sub(r"(\.[A-Za-z]\w{1,6})?(\.(gz|zip|zstd?))?$", "", stem)
        name = re.sub(r"[^\w.-]+", "-", stem).strip("-_.")
        if name and name.lower() not in SPLIT_NAMES:
            return name[:100]
    return "model"


def _validate(values: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        # A value that fits none of a setting's forms is a problem for each. The first will do.
        problems = {_key_of(problem): problem for problem in reversed(error.errors())}
        raise UserError("\n".join(map(_describe, reversed(problems.values())))) from None


def _key_of(problem: Mapping[str, Any]) -> str:
    """The setting that a problem is about, without pydantic's names for the members of a union."""
    forms = re.compile(r"constrained-int|float|str|\w+\[.*")
    return ".".join(str(part) for part in problem["loc"] if not forms.fullmatch(str(part)))


def _describe(problem: Mapping[str, Any]) -> str:
    key = _key_of(problem) or "config"
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if problem["type"] == "model_type":
        message = "this is a section, so set the keys inside it"
    if problem["type"] == "string_pattern_mismatch":
        message = "give auto, cpu, mps, cuda or cuda:N"
    if key == "data.text" and problem["type"] == "too_long":
        message = "a model reads one text or a pair; data.join makes one text of several columns"
    if not message.endswith("?"):
        message += "."

    if isinstance(problem["input"], dict):  # a whole section, which is too long to show
        return f"{key}: {message}"
    return f"{key} cannot be {without_secrets_in(repr(problem['input']))}: {message}"
