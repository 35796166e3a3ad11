"""What the store holds, and freeing what has not been used for a while.

Registered models lie in the registry, which has its own copy, so nothing here can touch one.
"""

import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from finetide import workspace
from finetide.store.store import Store

# Tiny, and they record choices: without them, unchanged data could be trained on again.
KEPT_STEPS = ("revision", "parent")
RECENT_SECONDS = 3600


@dataclass(frozen=True)
class Entry:
    step: str
    key: str
    bytes: int
    used: float


def entries(store: Store) -> list[Entry]:
    sizes: dict[tuple[str, str], int] = defaultdict(int)
    times: dict[tuple[str, str], float] = defaultdict(float)
    for path, info in store.fs.find(store.root, withdirs=True, detail=True).items():
        step, _, below = path.removeprefix(store.root).strip("/").partition("/")
        key = below.partition("/")[0]
        if re.fullmatch(r"[0-9a-f]{64}(-\d+)?", key):  # whatever else lies here is not ours
            sizes[step, key] += info["size"] if info["type"] == "file" else 0
            written = (
                info["LastModified"].timestamp() if "LastModified" in info else info.get("mtime", 0)
            )
            times[step, key] = max(times[step, key], written)
    return [
        Entry(step, key, size, max(times[step, key], _last_use(store, step, key)))
        for (step, key), size in sorted(sizes.items())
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
            store.remove(f"{entry.step}/{entry.key}")
        _clear_workspace(cutoff)
    return stale


@contextmanager
def sparing_inputs() -> Iterator[None]:
    """Count as a running step, for a run whose training runs on another machine."""
    marker = _waits() / str(time.time())
    with workspace.lock(marker.name):
        marker.touch()
        try:
            yield
        finally:
            marker.unlink()


def _waits() -> Path:
    (workspace.home() / "waiting").mkdir(exist_ok=True)
    return workspace.home() / "waiting"


def _clear_workspace(cutoff: float) -> None:
    """Copies of a remote store's outputs, and the scratch folders of killed runs."""
    for pattern in ("store-copy/*/*/*", ".download-*", ".register-*"):
        for folder in workspace.home().glob(pattern):
            if folder.stat().st_mtime < cutoff:
                shutil.rmtree(folder, ignore_errors=True)


def _last_use(store: Store, step: str, key: str) -> float:
    attempts = (store.local_root / step / key).glob("*/")
    return max((attempt.stat().st_mtime for attempt in attempts), default=0.0)


def _is_running(key: str) -> bool:
    try:
        with workspace.lock(key).acquire(timeout=0):
            return False
    except Timeout:
        return True
