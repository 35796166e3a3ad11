"""The workspace: one folder for the store, the registry and the servers' state."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from finetide.errors import UserError, is_disk_full
from finetide.system.environment import home_path
from finetide.system.files import read_json, replacing, write_json

if TYPE_CHECKING:
    from filelock import FileLock

LEAST_FREE_BYTES = 5 * 2**20


def home() -> Path:
    path = home_path()
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)  # it holds the user's texts
    except OSError as error:
        if is_disk_full(error):
            raise
        raise UserError(
            f"The workspace {path} cannot be created: {error.strerror}. "
            "Set FINETIDE_HOME to a folder that you can write to."
        ) from error
    return path


def is_read_only() -> bool:
    return not os.access(home(), os.W_OK)


def lock(name: str) -> "FileLock":
    """A lock among this workspace's processes, which dies with its holder."""
    from filelock import FileLock  # it loads asyncio, and a command that only reads takes no lock

    if is_read_only():
        raise UserError(
            f"The workspace {home()} is read-only, so its models can be used but nothing can be "
            "changed. Run this as its owner, or set FINETIDE_HOME to another workspace."
        )
    folder = home() / "locks"
    folder.mkdir(exist_ok=True)
    return FileLock(folder / hashlib.sha256(name.encode()).hexdigest()[:32])


def log_file(name: str) -> Path:
    (home() / "logs").mkdir(exist_ok=True)
    return home() / "logs" / f"{name}.log"


def is_full() -> bool:
    """Whether its disk has too little room for a database to grow or a log to say so."""
    return home_path().is_dir() and shutil.disk_usage(home_path()).free < LEAST_FREE_BYTES


@dataclass(frozen=True)
class Addresses:
    """Where this workspace's servers listen while `finetide up` runs."""

    prefect: str
    mlflow: str
    auth: str | None = None  # Prefect's USER:PASSWORD
    is_private: bool = False  # whether Prefect's database lies in the workspace


def servers() -> Addresses | None:
    """The addresses of the `finetide up` that runs for this workspace, if one does."""
    try:
        with lock("up").acquire(timeout=0):
            return None  # any file is left from a killed process
    except TimeoutError:
        try:
            return Addresses(**read_json(_servers_file()))
        except FileNotFoundError:
            return None


@contextmanager
def claimed_by_up() -> Iterator[None]:
    """Be the workspace's one `finetide up`."""
    claim = lock("up")
    try:
        claim.acquire(timeout=2)
    except TimeoutError:
        raise UserError(
            f"`finetide up` already runs for {home()}. Stop it first, add a config "
            "with `finetide deploy` and `finetide watch`, or set FINETIDE_HOME to another one."
        ) from None
    try:
        _servers_file().unlink(missing_ok=True)
        yield
    finally:
        _servers_file().unlink(missing_ok=True)
        claim.release()


def publish(addresses: Addresses) -> None:
    with replacing(_servers_file()) as draft:
        draft.touch(0o600)  # it holds the password
        write_json(draft, asdict(addresses))


def _servers_file() -> Path:
    return home() / "servers.json"
