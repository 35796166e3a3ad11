"""Which versions may lose their weights, and freeing those."""

from finetide.registry.champion import earlier_champions
from finetide.registry.connection import exclusively
from finetide.registry.versions import Registry
from finetide.store import pruning
from finetide.store.store import Store


def prune_versions(
    registry: Registry, store: Store, name: str, keep: int, dry_run: bool = False
) -> dict[int, int]:
    """The bytes freed, by version. Any with an alias, and a rollback's next target, stay too."""
    freed = {}
    registry.get(f"{name}@latest")
    with exclusively(registry.uri, name):
        spared = earlier_champions(registry, name)[-1:]
        for version in registry.versions(name)[:-keep]:
            if version.aliases or version in spared or not version.digest:
                continue
            if size := registry.model_bytes(version):  # not by its tag: a kill may have come next
                freed[version.version] = size
                if not dry_run:
                    pruning.remove_twins(store, registry.local_weights(version))
                    registry.prune(version)
    return freed
