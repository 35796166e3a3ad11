"""What the store holds, and freeing what has not been used for a while.

The registry has its own name for a model's weights, so removing the store's leaves them whole.
"""

import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from finetide.store.store import MANIFEST, Store
from finetide.system import workspace

# Tiny, and they record choices: without them, unchanged data could be trained on again.
KEPT_STEPS = ("revision", "parent")
RECENT_SECONDS = 3600
# The store's folder may hold other things, so only what lies as the store lays it out is ours.
_IN_ATTEMPT = re.compile(r"([a-z-]+)/([0-9a-f]{64}(?:-\d+)?)/(\d{8}T\d{6}-[0-9a-f]{8})(?:/|$)")


@dataclass(frozen=True)
class Entry:
    step: str
    key: str
    bytes: int
    used: float
    attempts: tuple[str, ...]


def entries(store: Store) -> list[Entry]:
    """A file that several outputs share counts for the one that was used last."""
    files: dict[tuple[str, str], dict[object, int]] = defaultdict(dict)
    times: dict[tuple[str, str], float] = defaultdict(float)
    attempts: dict[tuple[str, str], set[str]] = defaultdict(set)
    for path, info in store.fs.find(store.root, withdirs=True, detail=True).items():
        if match := _IN_ATTEMPT.match(path.removeprefix(store.root).strip("/")):
            step, key, attempt = match.groups()
            attempts[step, key].add(attempt)
            files[step, key][info.get("ino") or path] = info["size"] * (info["type"] == "file")
            written = (
                info["LastModified"].timestamp() if "LastModified" in info else info.get("mtime", 0)
            )
            times[step, key] = max(times[step, key], written)
    used = {at: max(times[at], _last_use(store, *at)) for at in files}
    owners = {file: at for at in sorted(files, key=used.__getitem__) for file in files[at]}
    return [
        Entry(*at, sum(n for f, n in its.items() if owners[f] == at), used[at], tuple(attempts[at]))
        for at, its in sorted(files.items())
    ]


def prune(store: Store, days: float, dry_run: bool = False) -> list[Entry]:
    found = entries(store)
    # A step that is running, however long, read its inputs shortly before it began.
    starts = [entry.used for entry in found if _is_running(entry.key)]
    starts += [float(path.name) for path in _waits().iterdir() if _is_running(path.name)]
    cutoff = min(time.time() - days * 86400, min(starts, default=time.time()) - RECENT_SECONDS)
    stale = [entry for entry in found if entry.used < cutoff and entry.step not in KEPT_STEPS]
    if not dry_run:
        for entry in stale:
            _remove(store, f"{entry.step}/{entry.key}", entry.attempts)
        _clear_workspace(cutoff)
    return stale


def remove_twins(store: Store, weights: list[Path]) -> None:
    """Remove the outputs that share these files, as either name would hold on to the space."""
    for file in weights:
        for twin in list(store.local_root.glob(f"*/*/*/model/{file.name}")):
            step, key, attempt = twin.relative_to(store.local_root).parts[:3]
            # Another version may share it too, as after a change of threshold.
            if twin.samefile(file) and twin.stat().st_nlink == 2 and not _is_running(key):
                _remove(store, f"{step}/{key}", [attempt])


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Count as a running step: a long run needs what its first steps made until it ends."""
    marker = _waits() / str(time.time())
    with workspace.lock(marker.name):
        marker.touch()
        try:
            yield
        finally:
            marker.unlink()


def _remove(store: Store, output: str, attempts: Iterable[str]) -> None:
    for part in (MANIFEST, *attempts):
        store.remove(f"{output}/{part}")
    with suppress(OSError):  # something else lies in it
        (store.local_root / output).rmdir()
    if store.is_remote and not store.fs.find(f"{store.root}/{output}"):
        store.remove(output)  # some object stores keep empty folders


def _waits() -> Path:
    (workspace.home() / "waiting").mkdir(exist_ok=True)
    return workspace.home() / "waiting"


def _clear_workspace(cutoff: float) -> None:
    """Copies of a remote store's outputs, and the scratch folders of killed runs."""
    for pattern in ("store-copy/*/*/*", ".download-????????", ".register-????????"):
        for folder in workspace.home().glob(pattern):
            if folder.stat().st_mtime < cutoff:
                shutil.rmtree(folder, ignore_errors=True)
    for file in workspace.home().glob("set-aside/*.csv"):  # they hold texts, and can be made again
        if file.stat().st_mtime < cutoff:
            file.unlink(missing_ok=True)


def _last_use(store: Store, step: str, key: str) -> float:
    attempts = (store.local_root / step / key).glob("*/")
    return max((attempt.stat().st_mtime for attempt in attempts), default=0.0)


def _is_running(key: str) -> bool:
    try:
        with workspace.lock(key).acquire(timeout=0):
            return False
    except Timeout:
        return True
