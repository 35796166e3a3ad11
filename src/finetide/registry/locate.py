"""What a MODEL argument names: a registered version, else a folder, else a hub model."""

import difflib
from pathlib import Path

from finetide.errors import UserError
from finetide.models import hub
from finetide.registry.catalog import Catalog
from finetide.registry.entries import Version
from finetide.system.names import is_model_name
from finetide.system.text import without_secrets


def locate(registry: Catalog, model: str) -> Version | Path | str:
    """The version, the folder, or the hub id."""
    if model.startswith("hf://"):
        return model.removeprefix("hf://")
    if "://" in model:
        raise UserError(
            f"{without_secrets(model)} is no model. Give a registered name, a folder or a hub id."
        )

    folder = Path(model).expanduser()
    name = model.partition("@")[0]
    asks_for_version = "@" in model and not folder.is_dir()
    if is_model_name(name) and (asks_for_version or registry.versions(name)):
        return registry.get(model)

    if folder.is_dir():
        return folder.resolve()
    if folder.exists() or model.startswith((".", "/", "~")):
        raise UserError(f"{model} is not a folder. Give the folder that holds config.json.")
    return model


def fetch_folder(
    registry: Catalog,
    place: Version | Path | str,
    trust_remote_code: bool = False,
    revision: str | None = None,
) -> Path:
    """The model's folder on this machine. Only a model on the hub has a `revision` to choose."""
    if isinstance(place, Version):
        return registry.model_folder(place)
    if isinstance(place, str):
        files = hub.download(resolve_on_hub(registry, place, revision), code=trust_remote_code)
        return files[0].parent
    return place


def resolve_on_hub(registry: Catalog, repo: str, revision: str | None = None) -> hub.Revision:
    """Resolve a hub id. A bare name that the hub lacks was more likely meant for the registry."""
    try:
        return hub.resolve(repo, revision)
    except UserError as error:
        if "/" in repo or revision:
            raise
        names = registry.names()
        if not names:
            raise UserError(f"{error} None is registered yet; `finetide run` makes one.") from error
        nearest = difflib.get_close_matches(repo, names, n=1)
        if nearest:
            raise UserError(f"There is no model '{repo}'. Did you mean '{nearest[0]}'?") from error
        raise
