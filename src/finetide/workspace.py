"""The workspace: one folder for the store, the registry and the servers' state."""

import hashlib
import shutil
from pathlib import Path

from filelock import FileLock

from finetide.environment import home_path
from finetide.errors import UserError


def home() -> Path:
    path = home_path()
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


def log_file(name: str) -> Path:
    (home() / "logs").mkdir(exist_ok=True)
    return home() / "logs" / f"{name}.log"


def is_full() -> bool:
    """Whether its disk has too little room for a database to grow or a log to say so."""
    return home_path().is_dir() and shutil.disk_usage(home_path()).free < 5 * 2**20
