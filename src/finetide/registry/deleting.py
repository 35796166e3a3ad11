"""Deleting a version, or a name with all its versions."""

import shutil

from finetide.data import remarks
from finetide.data.sources.in_memory import frame_folder
from finetide.errors import UserError
from finetide.llm import remembered
from finetide.registry.connection import exclusively
from finetide.registry.versions import CHAMPION, Registry, Version
from finetide.store import pruning
from finetide.store.store import Store


def versions_to_delete(registry: Registry, model: str) -> list[Version]:
    """All of NAME's versions, or the one that NAME@3 stands for."""
    name, names_a_version, which = model.partition("@")
    if names_a_version and not which:
        raise UserError(f"Say which version, as in {name}@3, or give '{name}' for all of them.")
    if names_a_version:
        versions = [registry.get(model)]
        _require_no_champion(versions[0])
    else:
        registry.get(f"{name}@latest")  # explains a name that is not there
        versions = registry.versions(name)

    for version in versions:
        if not version.digest:
            raise UserError(f"{version} was not registered by finetide. Delete it in MLflow.")
    return versions


def delete_versions(registry: Registry, store: Store, versions: list[Version]) -> None:
    """Delete just these, which a person has agreed to. A name with no version is unlisted."""
    name = versions[0].name
    with exclusively(registry.uri, name):
        present = registry.versions(name)
        doomed = [version for version in present if version in versions]
        if doomed != present:  # a run or a promotion may have come while the person was asked
            for version in doomed:
                _require_no_champion(version)

        # The champion goes last, so that a deletion which breaks off leaves the name usable.
        for version in sorted(doomed, key=lambda version: CHAMPION in version.aliases):
            pruning.remove_twins(store, registry.local_weights(version))
            registry.delete(version)
        if present and doomed == present:
            _forget(registry, name)


def _forget(registry: Registry, name: str) -> None:
    """Remove what is kept by the name, which a later model would inherit.

    MLflow's entry stays, empty, so that it numbers on: answers name their version by its number.
    """
    for key in registry.client.get_registered_model(name).tags:
        registry.client.delete_registered_model_tag(name, key)
    remembered.forget(name)
    remarks.forget(name)
    shutil.rmtree(frame_folder(name), ignore_errors=True)


def _require_no_champion(version: Version) -> None:
    if CHAMPION in version.aliases:
        raise UserError(
            f"{version} is the champion, so nothing was deleted. Promote another version first, "
            f"or delete them all with `finetide models delete {version.name}`."
        )
