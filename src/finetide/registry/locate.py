"""What a MODEL argument names: a registered version, else a folder, else a hub model."""

import re
from pathlib import Path

from finetide.config.sections import NAME_PATTERN
from finetide.errors import UserError
from finetide.registry.versions import Registry, Version


def locate(model: str) -> Version | Path | str:
    if model.startswith("hf://"):
        return model.removeprefix("hf://")
    folder = Path(model).expanduser()
    name, at, _ = model.partition("@")
    if re.fullmatch(NAME_PATTERN, name):
        registry = Registry()
        if registry.model(name) or (at and not folder.is_dir()):
            return registry.get(model)
    if folder.is_dir():
        return folder.resolve()
    if folder.exists() or model.startswith((".", "/", "~")):
        raise UserError(f"{model} is not a folder. Give the folder that holds config.json.")
    return model
