"""What the store holds, and freeing what has not been used for a while.

The registry has its own name for a model's weights, so removing the store's leaves them whole.
"""

import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import Timeout

from finetide.store.store import MANIFEST, Store
from finetide.system import workspace

# Tiny, and they record choices: without them, unchanged data could be trained on again.
KEPT_STEPS = ("revision", "parent")
RECENT_SECONDS = 3600  # what was used this shortly before a running step began may be its input
DAY_SECONDS = 86400
# The store's folder may hold other things, so only what lies as the store lays it out is ours.
_IN_ATTEMPT = re.compile(r"([a-z-]+)/([0-9a-f]{64}(?:-\d+)?)/(\d{8}T\d{6}-[0-9a-f]{8})(?:/|$)")


@dataclass
class Output:
    """All that the store holds under one key of a step."""

    step: str
    key: str
    bytes: int = 0
    used: float = 0.0  # when it was last written or read
    attempts: set[str] = field(default_factory=set)
    file_sizes: dict[int | str, int] = field(default_factory=dict)  # by inode, or else by path


def outputs(store: Store) -> list[Output]:
    """Every output, in order of step. A file that several share counts for the last one used."""
    by_key: dict[tuple[str, str], Output] = {}
    for path, info in store.fs.find(store.root, withdirs=True, detail=True).items():
        match = _IN_ATTEMPT.match(path.removeprefix(store.root).strip("/"))
        if not match:
            continue
        step, key, attempt = match.groups()
        output = by_key.setdefault((step, key), Output(step, key))
        output.attempts.add(attempt)
        output.used = max(output.used, _time_written(info))
        if info["type"] == "file":
            output.file_sizes[info.get("ino") or path] = info["size"]

    for output in by_key.values():
        output.used = max(output.used, _time_read(store, output))

    counted: set[int | str] = set()
    for output in sorted(by_key.values(), key=lambda output: output.used, reverse=True):
        output.bytes = sum(size for file, size in output.file_sizes.items() if file not in counted)
        counted.update(output.file_sizes)
    return [output for _, output in sorted(by_key.items())]


def prune(store: Store, days: float, dry_run: bool = False) -> list[Output]:
    """Remove the outputs that have not been used for this many days, and return them."""
    stored = outputs(store)

    # A step that is running, however long, read its inputs shortly before it began.
    starts = [output.used for output in stored if _is_running(output.key)]
    starts += [float(marker.name) for marker in _markers().iterdir() if _is_running(marker.name)]
    now = time.time()
    cutoff = min(now - days * DAY_SECONDS, min(starts, default=now) - RECENT_SECONDS)

    stale = [output for output in stored if output.used < cutoff and output.step not in KEPT_STEPS]
    if not dry_run:
        for output in stale:
            remove(store, f"{output.step}/{output.key}", output.attempts)
        _clear_workspace(cutoff)
    return stale


def remove_twins(store: Store, weights: list[Path]) -> None:
    """Remove the outputs that share these files, as either name would hold on to the space."""
    for file in weights:
        for twin in list(store.local_root.glob(f"*/*/*/model/{file.name}")):
            step, key, attempt = twin.relative_to(store.local_root).parts[:3]
            # Another version may share it too, as after a change of threshold.
            if twin.samefile(file) and twin.stat().st_nlink == 2 and not _is_running(key):
                remove(store, f"{step}/{key}", [attempt])


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Count as a running step: a long run needs what its first steps made until it ends."""
    marker = _markers() / str(time.time())
    with workspace.lock(marker.name):
        marker.touch()
        try:
            yield
        finally:
            marker.unlink()


def remove(store: Store, output: str, attempts: Iterable[str]) -> None:
    for part in (MANIFEST, *attempts):
        store.remove(f"{output}/{part}")
    with suppress(OSError):  # something else lies in it
        (store.local_root / output).rmdir()
    if store.is_remote and not store.fs.find(f"{store.root}/{output}"):
        store.remove(output)  # some object stores keep empty folders


def _markers() -> Path:
    """The folder in which each run that is under way has a file, named for when it began."""
    (workspace.home() / "waiting").mkdir(exist_ok=True)
    return workspace.home() / "waiting"


def _clear_workspace(cutoff: float) -> None:
    """Remove copies of a remote store's outputs, and the scratch folders of killed runs."""
    for pattern in ("store-copy/*/*/*", ".download-????????", ".register-????????"):
        for folder in workspace.home().glob(pattern):
            if folder.stat().st_mtime < cutoff:
                shutil.rmtree(folder, ignore_errors=True)
    for file in workspace.home().glob("set-aside/*.csv"):  # they hold texts, and can be made again
        if file.stat().st_mtime < cutoff:
            file.unlink(missing_ok=True)


def _time_written(info: dict[str, Any]) -> float:
    if "LastModified" in info:  # as an object store has it
        return float(info["LastModified"].timestamp())
    return float(info.get("mtime", 0))


def _time_read(store: Store, output: Output) -> float:
    """`Store.find` touches the local folder of what it finds."""
    attempts = (store.local_root / output.step / output.key).glob("*/")
    return max((attempt.stat().st_mtime for attempt in attempts), default=0.0)


def _is_running(key: str) -> bool:
    try:
        with workspace.lock(key).acquire(timeout=0):
            return False
    except Timeout:
        return True
