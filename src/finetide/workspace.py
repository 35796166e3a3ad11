"""The workspace: one folder for the store, the registry and the servers' state."""

import hashlib
import os
from pathlib import Path

from filelock import FileLock

from finetide.errors import UserError


def home() -> Path:
    path = Path(os.environ.get("FINETIDE_HOME") or "~/.finetide").expanduser().resolve()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (PermissionError, FileExistsError, NotADirectoryError) as error:
        raise UserError(
            f"The workspace {path} cannot be created: {error.strerror}. "
            "Set FINETIDE_HOME to a folder that you can write to."
        ) from error
    return path


def lock(name: str) -> FileLock:
    """A lock among this workspace's processes, which dies with its holder."""
    folder = home() / "locks"
    folder.mkdir(exist_ok=True)
    return FileLock(folder / hashlib.sha256(name.encode()).hexdigest()[:32])
