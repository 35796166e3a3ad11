"""A step, and the reference to its output that tasks pass around."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from finetide.files import digest_of_json


@dataclass(frozen=True)
class Step:
    """A function from inputs and settings to a folder."""

    name: str
    version: int  # raise it when the same inputs and settings start to give another result
    build: Callable[[Path], None]
    inputs: dict[str, str] = field(default_factory=dict)  # content digests, never paths
    settings: dict[str, Any] = field(default_factory=dict)  # only those that change the result

    @property
    def key(self) -> str:
        return digest_of_json([self.name, self.version, self.inputs, self.settings])


@dataclass(frozen=True)
class Ref:
    """A committed output: where it lies in any copy of the store, and what it holds."""

    step: str
    key: str
    attempt: str
    files: dict[str, str]  # SHA-256 by relative path

    @property
    def path(self) -> str:
        return f"{self.step}/{self.key}/{self.attempt}"

    def digest(self, *parts: str) -> str:
        """The digest of the content, or of the named top-level files and folders only.

        A step that keys on just the parts it reads stays cached when the others change.
        """
        return digest_of_json(
            {
                name: digest
                for name, digest in self.files.items()
                if not parts or name.split("/")[0] in parts
            }
        )
