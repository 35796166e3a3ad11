"""Where this workspace's servers listen while `finetide up` runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import Timeout

from finetide import workspace
from finetide.errors import UserError
from finetide.files import read_json, replacing, write_json


@dataclass(frozen=True)
class Addresses:
    prefect: str
    mlflow: str
    auth: str | None = None


def current() -> Addresses | None:
    try:
        with workspace.lock("up").acquire(timeout=0):
            return None  # any file is left from a killed process
    except Timeout:
        try:
            return Addresses(**read_json(_file()))
        except FileNotFoundError:
            return None


@contextmanager
def claimed() -> Iterator[None]:
    """Be the workspace's one `finetide up`."""
    lock = workspace.lock("up")
    try:
        lock.acquire(timeout=2)
    except Timeout:
        raise UserError(
            f"`finetide up` already runs for {workspace.home()}. Stop it first, add a config "
            "with `finetide deploy`, or set FINETIDE_HOME to another workspace."
        ) from None
    try:
        _file().unlink(missing_ok=True)
        yield
    finally:
        _file().unlink(missing_ok=True)
        lock.release()


def publish(addresses: Addresses) -> None:
    with replacing(_file()) as draft:
        draft.touch(0o600)  # it may hold the password
        write_json(draft, asdict(addresses))


def _file() -> Path:
    return workspace.home() / "servers.json"
