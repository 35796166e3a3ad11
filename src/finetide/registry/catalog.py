"""Which versions there are, and where each one's model lies: all that answering needs to know.

It imports no large library. `Registry` adds the changes, the records and the rows.
"""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from finetide.errors import UserError
from finetide.registry import connection
from finetide.registry.entries import Entries, RegisteredModel, Version, entries_at
from finetide.system import workspace
from finetide.system.names import is_model_name

CHAMPION = "champion"


class Catalog:
    def __init__(self) -> None:
        self.uri = connection.tracking_uri()

    @property
    def is_own(self) -> bool:
        """Whether it is the workspace's, and not one that the environment points to."""
        return self.uri == connection.workspace_uri()

    @property
    def client(self) -> Any:
        """MLflow is loaded only when something is asked of it."""
        return connection.connect(self.uri)

    @property
    def _entries(self) -> Entries:
        return entries_at(self.uri)

    def names(self) -> list[str]:
        return sorted(self._entries.names())

    def model(self, name: str) -> RegisteredModel | None:
        return self._entries.model(name)

    def tags_of(self, name: str) -> dict[str, str]:
        """Those of the name itself, and not of its versions."""
        model = self.model(name)
        return model.tags if model else {}

    def versions(self, name: str) -> list[Version]:
        """A name's versions, the oldest first."""
        # The name goes into a query, so only one that finetide could have given will do.
        model = self.model(name) if is_model_name(name) else None
        if not model:
            return []
        return sorted(self._entries.versions(name, model), key=lambda version: version.version)

    def champion(self, name: str) -> Version | None:
        return next(
            (version for version in self.versions(name) if CHAMPION in version.aliases), None
        )

    def get(self, model: str) -> Version:
        """The version that NAME, NAME@3, NAME@latest or NAME@ALIAS stands for."""
        name, _, which = model.partition("@")
        which = which or CHAMPION
        versions = self.versions(name)
        if not versions:
            known = ", ".join(self.names()) or "none yet; `finetide run` makes one"
            raise UserError(f"No model is registered as '{name}'. Registered: {known}.")

        for version in reversed(versions):
            if which in ("latest", str(version.version), *version.aliases):
                return version

        if which == CHAMPION:
            raise UserError(
                f"'{name}' has no champion. Use {name}@latest, or make one with "
                f"`finetide models promote {name} {versions[-1].version}`."
            )
        numbers = ", ".join(str(version.version) for version in versions)
        raise UserError(f"'{name}' has no version '{which}'. Its versions are {numbers}.")

    def model_folder(self, version: Version) -> Path:
        version.require_weights()
        return self.artifact(version, "model/model")

    def artifact(self, version: Version, name: str) -> Path:
        """A local path: the registry's own file, or a copy that is fetched once."""
        if not version.digest:
            raise UserError(f"{version} was not registered by finetide. Use another name.")

        folder = self._entries.local_folder(version)
        if folder:
            path = folder / name
            if not path.exists():
                raise UserError(
                    f"{path}, a part of {version}, is missing. Restore it from a backup, "
                    "or delete the version in MLflow and run again."
                )
            return path

        path = self._copy_of(version, name)
        if path.exists():
            return path
        with workspace.lock(str(path)):
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                    shutil.move(self.client.download_artifacts(version.run_id, name, scratch), path)
        return path

    def _copy_of(self, version: Version, name: str) -> Path:
        return workspace.home() / "model-copies" / version.run_id / name
