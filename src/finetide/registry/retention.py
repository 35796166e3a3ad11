"""Which versions may lose their weights, and freeing those."""

from pathlib import Path

from finetide.registry.champion import earlier_champions
from finetide.registry.connection import exclusively
from finetide.registry.versions import Registry
from finetide.store import pruning
from finetide.store.store import Store


def prune_versions(
    registry: Registry, store: Store, name: str, keep: int, dry_run: bool = False
) -> dict[int, int]:
    """Prune all but the newest versions, and give the bytes freed by version.

    Any version with an alias stays too, as does the next target of a rollback.
    """
    registry.get(f"{name}@latest")  # explains a name that is not there
    freed = {}
    with exclusively(registry.uri, name):
        rollback_target = earlier_champions(registry, name)[-1:]
        for version in registry.versions(name)[:-keep]:
            if version.aliases or version in rollback_target or not version.digest:
                continue

            # Not by `is_pruned`, as a kill may have come between the tag and the files.
            size = registry.model_bytes(version)
            if not size:
                continue
            weights = registry.local_weights(version)
            freed[version.version] = size - _shared_bytes(weights)
            if not dry_run:
                pruning.remove_twins(store, weights)
                registry.prune(version)
    return freed


def _shared_bytes(files: list[Path]) -> int:
    """A file with more names than the version's and its training's stays on the disk."""
    return sum(file.stat().st_size for file in files if file.stat().st_nlink > 2)
