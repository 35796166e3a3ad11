"""From a SOURCE, a YAML file and `--set` keys to a complete config."""

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from finetide.config.data import BUILT_IN_SOURCES
from finetide.config.sections import AUTO, SOURCE_KEYS, Config
from finetide.config.yaml_text import blaming_odd_spaces, parse_yaml
from finetide.errors import UserError
from finetide.system import environment, workspace
from finetide.system.text import without_secrets

SPLIT_NAMES = ("train", "validation", "valid", "dev", "test")
log = logging.getLogger(__name__)


def load_config(source: str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """The config for a SOURCE (data, or a YAML file), changed by keys like `train.epochs`."""
    if not _is_config(str(source)):
        return _with_usable_schedule(changed({"data": {"source": str(source)}}, overrides or {}))
    path = Path(source).expanduser()
    with blaming_odd_spaces(path):
        values = _read_file(path)
        _anchor_paths(values, path.resolve().parent)
        return _with_usable_schedule(changed(values, overrides or {}))


def _is_config(source: str) -> bool:
    """Rasa's training data is YAML too."""
    if not source.lower().endswith((".yaml", ".yml")) or "://" in source:
        return False
    try:
        with blaming_odd_spaces(path := Path(source).expanduser()):
            values = parse_yaml(path.read_bytes(), str(path))
    except OSError:
        return "*" not in source
    return not (isinstance(values, dict) and values.keys() & {"nlu", "intents", "stories", "rules"})


def changed(config: Config | dict[str, Any], overrides: Mapping[str, Any]) -> Config:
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
    values["name"] = values["name"] or _default_name(source)
    return _validate(values)


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """The key and value of `--set KEY=VALUE`. Lists and maps are written as in YAML."""
    key, equals, text = assignment.partition("=")
    if not equals:
        raise UserError(f"--set {assignment} has no value. Write it as --set KEY=VALUE.")
    if text in ("", "null") or text.startswith(("[", "{", "'", '"')):
        return key.strip(), parse_yaml(text, f"--set {key}")
    return key.strip(), text


def _with_usable_schedule(config: Config) -> Config:
    """Checked on loading only, so that whatever was stored with a version still opens."""
    for key in ("retrain", "monitor"):
        if (line := getattr(getattr(config, key), "schedule", None)) is not None:
            _check_schedule(f"{key}.schedule", line)
    return config


def _check_schedule(key: str, line: str) -> None:
    workspace.home()
    environment.set_defaults(environment.NO_TELEMETRY | environment.prefect_defaults())
    from prefect.client.schemas.schedules import CronSchedule

    problem, sixth = None, "".join(line.split()[5:6])
    try:
        CronSchedule(cron=line)
    except ValidationError:
        problem = "Prefect cannot read it"
    if not problem and sixth.isdecimal():
        log.warning("Prefect takes the sixth field of '%s' for the seconds, not the first.", line)
    elif sixth:
        problem = "Prefect would take a sixth field for the seconds"
    if problem:
        raise UserError(
            f"{key} cannot be {line!r}: {problem}; give a cron line of five fields, "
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
    for section in values.keys() & {
        "pretrain",
        "serve",
        "monitor",
    }:  # a bare heading asks for the defaults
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
    if isinstance(data := values.get("data"), dict) and (places := data.get("corrections")):
        data["corrections"] = [
            os.path.normpath(folder / Path(place).expanduser())
            if isinstance(place, str) and place and "://" not in place
            else place
            for place in (places if isinstance(places, list) else [places])
        ]
    for name, key in (*SOURCE_KEYS, ("model", "checkpoint"), ("serve", "log")):
        section = values.get(name)
        if not isinstance(section, dict) or not isinstance(place := section.get(key), str):
            continue
        if not place or "://" in place or place in BUILT_IN_SOURCES:
            continue
        if (key, place) == ("checkpoint", AUTO):
            continue
        path = folder / Path(place).expanduser()
        if key != "checkpoint" or place.startswith((".", "~")) or _is_model_folder(path, place):
            section[key] = os.path.normpath(path)


def _is_model_folder(path: Path, name: str) -> bool:
    # A bare name in the working folder stays as it is, so that a registered model can win.
    return path.is_dir() and ("/" in name or path.parent != Path.cwd())


def _default_name(source: str) -> str:
    path = PurePosixPath(without_secrets(source).rpartition("://")[2])
    for part in reversed(path.parts):
        stem = re.sub(
            r"(\.[A-Za-z]\w{1,6})?(\.(gz|zip|zstd?))?$", "", re.sub(r"\[.*?\]|[*?]", "\0", part)
        )
        stem = re.sub(r"[^\w.-]+", "-", stem.partition("\0")[0]).strip("-_.")
        if stem and stem.lower() not in SPLIT_NAMES:
            return stem[:100]
    return "model"


def _validate(values: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        # A value that fits none of a setting's forms is a problem for each. The first will do.
        problems = {_key_of(problem): problem for problem in reversed(error.errors())}
        raise UserError("\n".join(map(_describe, reversed(problems.values())))) from None


def _key_of(problem: Mapping[str, Any]) -> str:
    forms = re.compile(r"constrained-int|float|str|\w+\[.*")
    return ".".join(str(part) for part in problem["loc"] if not forms.fullmatch(str(part)))


def _describe(problem: Mapping[str, Any]) -> str:
    key = _key_of(problem) or "config"
    message = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if problem["type"] == "model_type":
        message = "this is a section, so set the keys inside it"
    if problem["type"] == "string_pattern_mismatch":
        message = "give auto, cpu, mps, cuda or cuda:N"
    if (key, problem["type"]) == ("data.text", "too_long"):
        message = "a model reads one text or a pair; data.join makes one text of several columns"
    given = "" if isinstance(problem["input"], dict) else f" cannot be {problem['input']!r}"
    return f"{key}{given}: {message}{'' if message.endswith('?') else '.'}"
