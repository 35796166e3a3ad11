"""Temporary folders for fitted models, which do not pile up when a notebook's kernel is killed.

A folder is locked for as long as its process lives. One that nobody holds was left behind.
"""

import fcntl
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

PREFIX = "finetide-fitted-"


def folder_for(owner: object) -> Path:
    """A new folder, which is deleted with the object."""
    for other in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):  # it is in use, or another user's
            _remove_if_left(other)

    folder = Path(tempfile.mkdtemp(prefix=PREFIX))
    handle = os.open(folder, os.O_RDONLY)
    with suppress(OSError):  # where there are no locks, no other process gets one either
        fcntl.flock(handle, fcntl.LOCK_EX)
    weakref.finalize(owner, _remove, folder, handle, os.getpid())
    return folder


def _remove_if_left(folder: Path) -> None:
    if not any(folder.iterdir()):  # it may be so new that it is not locked yet
        return
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder)
    finally:
        os.close(handle)


def _remove(folder: Path, handle: int, process: int) -> None:
    if os.getpid() == process:  # a forked worker that ends must leave it to the others
        shutil.rmtree(folder, ignore_errors=True)
    os.close(handle)
