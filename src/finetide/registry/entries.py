"""Reading a registry's entries: through MLflow, or straight from the workspace's own database.

Importing MLflow takes seconds, and a query a millisecond. Both ways read what MLflow wrote, anew
at every call, so neither can give a former champion. Only MLflow writes entries.
"""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

from finetide.errors import UserError
from finetide.evaluation.decision import Decision
from finetide.registry import connection, database

# Tags of a version.
DIGEST = "finetide.digest"
GATE = "finetide.gate"
IMPORTED = "finetide.imported"
METRICS = "finetide.metrics"
PRUNED = "finetide.pruned"

MADE_BY_FINETIDE = "finetide.format"  # a tag of a registered model


@dataclass(frozen=True)
class RegisteredModel:
    tags: dict[str, str]
    aliases: dict[str, int]  # each one's version


@dataclass(frozen=True)
class Version:
    """A version as it was when it was read. Two readings of one version are equal."""

    name: str
    version: int
    created: str
    run_id: str
    aliases: list[str] = field(compare=False)
    tags: dict[str, str] = field(compare=False)

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def digest(self) -> str:
        """The digest of the model's files, or nothing if finetide did not make the version."""
        return self.tags.get(DIGEST, "")

    @property
    def metrics(self) -> dict[str, dict[str, float]]:
        return dict(json.loads(self.tags.get(METRICS, "{}")))

    @property
    def decision(self) -> Decision | None:
        """The gate's latest decision about it."""
        stored = self.tags.get(GATE)
        return Decision(**json.loads(stored)) if stored else None

    @property
    def is_pruned(self) -> bool:
        return PRUNED in self.tags

    @property
    def is_imported(self) -> bool:
        """Whether it came from elsewhere, so that nothing is known of its rows or training."""
        return IMPORTED in self.tags

    def require_weights(self) -> None:
        if self.is_pruned:
            raise UserError(
                f"The weights of {self} were pruned. Use another version, or run again on its "
                "data and settings."
            )


class Entries(Protocol):
    def names(self) -> list[str]:
        """Those of the models that finetide made, in any order."""

    def model(self, name: str) -> RegisteredModel | None: ...

    def versions(self, name: str, model: RegisteredModel) -> list[Version]:
        """In any order."""

    def local_folder(self, version: Version) -> Path | None:
        """The folder of its artifacts, if the registry keeps them on this machine."""


def entries_at(uri: str) -> Entries:
    return WorkspaceEntries() if connection.is_in_workspace(uri) else MlflowEntries(uri)


class MlflowEntries(Entries):
    def __init__(self, uri: str) -> None:
        self._client = connection.connect(uri)

    def names(self) -> list[str]:
        models = _every_page(self._client.search_registered_models)
        return [model.name for model in models if MADE_BY_FINETIDE in model.tags]

    def model(self, name: str) -> RegisteredModel | None:
        try:
            model = self._client.get_registered_model(name)
        except Exception as error:
            if connection.has_code(error, "RESOURCE_DOES_NOT_EXIST"):
                return None
            raise
        aliases = {alias: int(number) for alias, number in model.aliases.items()}
        return RegisteredModel(dict(model.tags), aliases)

    def versions(self, name: str, model: RegisteredModel) -> list[Version]:
        found = _every_page(self._client.search_model_versions, filter_string=f"name = '{name}'")
        return [
            _version(name, model, int(own.version), own.creation_timestamp, own.run_id, own.tags)
            for own in found
        ]

    def local_folder(self, version: Version) -> Path | None:
        return local_path(self._client.get_run(version.run_id).info.artifact_uri)


class WorkspaceEntries(Entries):
    """It knows MLflow's tables. A test holds it to the answers of `MlflowEntries`."""

    def names(self) -> list[str]:
        with database.reading() as query:
            rows = query("SELECT name FROM registered_model_tags WHERE key = ?", MADE_BY_FINETIDE)
        return [name for [name] in rows]

    def model(self, name: str) -> RegisteredModel | None:
        with database.reading() as query:
            exists = query("SELECT 1 FROM registered_models WHERE name = ?", name)
            tags = query("SELECT key, value FROM registered_model_tags WHERE name = ?", name)
            aliases = query(
                "SELECT alias, version FROM registered_model_aliases WHERE name = ?", name
            )
        return RegisteredModel(dict(tags), dict(aliases)) if exists else None

    def versions(self, name: str, model: RegisteredModel) -> list[Version]:
        with database.reading() as query:
            rows = query(
                "SELECT version, creation_time, run_id FROM model_versions "
                "WHERE name = ? AND current_stage IS NOT 'Deleted_Internal'",
                name,
            )
            tags = query("SELECT version, key, value FROM model_version_tags WHERE name = ?", name)

        tags_by_number: dict[int, dict[str, str]] = defaultdict(dict)
        for number, key, value in tags:
            tags_by_number[number][key] = value
        return [
            _version(name, model, number, created, run_id, tags_by_number[number])
            for number, created, run_id in rows
        ]

    def local_folder(self, version: Version) -> Path | None:
        address = database.artifact_uri(version.run_id)
        return local_path(address) if address else None


def _version(
    name: str,
    model: RegisteredModel,
    number: int,
    created_milliseconds: int,
    run_id: str,
    tags: dict[str, str],
) -> Version:
    return Version(
        name=name,
        version=number,
        created=datetime.fromtimestamp(created_milliseconds // 1000, UTC).isoformat(),
        run_id=run_id,
        aliases=sorted(alias for alias, target in model.aliases.items() if target == number),
        tags=dict(tags),
    )


def local_path(uri: str) -> Path | None:
    """The folder at an artifact address, if that is on this machine."""
    address = urlsplit(uri)
    return Path(unquote(address.path)) if address.scheme in ("", "file") else None


def _every_page(search: Callable[..., Any], **query: str) -> list[Any]:
    page = search(**query)
    entries = list(page)
    while page.token:
        page = search(**query, page_token=page.token)
        entries += page
    return entries
