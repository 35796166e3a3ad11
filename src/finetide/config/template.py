"""The commented config that `finetide init` writes. Its comments are the settings' own docs."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from finetide.config.data import BUILT_IN_SOURCES
from finetide.config.keys import Section
from finetide.config.sections import Config, MonitorConfig, ServeConfig

HEADING = """\
# Train with `finetide run` and this file's name. Paths are relative to this file.
# A line that is commented out shows a default.
"""
_OPTIONAL: dict[str, tuple[type[Section], str]] = {
    "serve": (ServeConfig, "With this heading, `finetide up` answers over HTTP."),
    "monitor": (MonitorConfig, "With this heading, `finetide up` looks for drift."),
}


def render(config: Config, inferred: dict[str, Any], folder: Path) -> str:
    """A YAML file for `folder` that loads as `config`, with the inferred `data` settings fixed."""
    settings = dict(inferred)
    for key in ("source", "validation", "test"):
        place = getattr(config.data, key)
        if place:
            settings[key] = _relative(place, folder)
    if config.data.corrections:
        settings["corrections"] = [_relative(place, folder) for place in config.data.corrections]
    fixed = config.model_copy(update={"data": config.data.model_copy(update=settings)})

    lines = list(_lines(fixed, ""))
    for key, (kind, effect) in _OPTIONAL.items():
        if getattr(config, key) is None:
            lines += ["", _explained(f"# {key}:", effect), *_lines(kind(), "  ")]
    return HEADING + "\n".join(lines) + "\n"


def _lines(section: Section, indent: str) -> Iterator[str]:
    for key, field in type(section).model_fields.items():
        value = getattr(section, key)
        if isinstance(value, Section):
            yield f"\n{indent}{key}:"
            yield from _lines(value, indent + "  ")
        elif field.description:
            prefix = "# " if value == field.default else ""
            yield _explained(f"{indent}{prefix}{key}: {_scalar(value)}", field.description)


def _explained(setting: str, comment: str) -> str:
    return f"{setting:<34}  # {comment}"


def _scalar(value: Any) -> str:
    """JSON is YAML too, apart from characters that YAML takes only when they are escaped."""
    is_plain_word = isinstance(value, str) and re.fullmatch(r"[\w./][\w./-]*", value)
    if is_plain_word and value.lower() != "null":
        return str(value)
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)


def _relative(place: str, folder: Path) -> str:
    if not Path(place).is_relative_to(folder):
        return place
    path = os.path.relpath(place, folder)
    return f"./{path}" if path in BUILT_IN_SOURCES else path
