"""What a MODEL argument names: a registered version, else a folder, else a hub model."""

import difflib
import re
from pathlib import Path

from finetide.config.sections import NAME_PATTERN
from finetide.errors import UserError
from finetide.models import hub
from finetide.registry.versions import Registry, Version


def locate(registry: Registry, model: str) -> Version | Path | str:
    if model.startswith("hf://"):
        return model.removeprefix("hf://")
    folder = Path(model).expanduser()
    name, at, _ = model.partition("@")
    if re.fullmatch(NAME_PATTERN, name) and (registry.model(name) or (at and not folder.is_dir())):
        return registry.get(model)
    if folder.is_dir():
        return folder.resolve()
    if folder.exists() or model.startswith((".", "/", "~")):
        raise UserError(f"{model} is not a folder. Give the folder that holds config.json.")
    return model


def fetched(
    registry: Registry,
    place: Version | Path | str,
    trust_remote_code: bool = False,
    revision: str | None = None,
) -> Path:
    """`revision` is a hub model's. A version or a folder has only the one."""
    if isinstance(place, Version):
        return registry.model_folder(place)
    if isinstance(place, str):
        return hub.download(on_hub(registry, place, revision), code=trust_remote_code)[0].parent
    return place


def on_hub(registry: Registry, repo: str, revision: str | None = None) -> hub.Revision:
    """A bare name that the hub does not know was more likely meant for a registered model."""
    try:
        return hub.resolve(repo, revision)
    except UserError as error:
        if "/" in repo or revision:
            raise
        names = registry.names()
        if not names:
            raise UserError(f"{error} None is registered yet; `finetide run` makes one.") from error
        if nearest := difflib.get_close_matches(repo, names, n=1):
            raise UserError(f"There is no model '{repo}'. Did you mean '{nearest[0]}'?") from error
        raise
