"""Making good use of a CPU: its threads, cores that others use too, and the heap.

Importing this loads no torch, as models that run without it need the same care.
"""

import ctypes
import os
import platform
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil

LOOK_SECONDS = 1.0  # for which the cores' load is measured each time
SLACK = 0.3  # of a core, which other processes may use without crowding this one

# The numbers of `mallopt`'s parameters, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4


def asked_threads() -> int | None:
    """What OMP_NUM_THREADS says, unless it is no count. OpenMP passes over such a value too."""
    by_nesting_level = os.environ.get("OMP_NUM_THREADS", "").split(",")
    try:
        count = int(by_nesting_level[0])
    except ValueError:
        return None
    return count if count > 0 else None


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Keep torch's threads from spinning while other processes need the cores.

    A thread that waits for another spins for milliseconds. That is fastest alone, but beside a
    busy process it takes the core from the very thread it waits for. Fewer threads would change
    the sums' rounding, and OpenMP reads its way of waiting only once. But GNU's stops spinning
    while it has more threads than there are cores, so some idle ones are kept for as long as the
    cores are crowded.
    """
    import torch

    threads = torch.get_num_threads()
    if sys.platform != "linux" or threads == 1:
        yield
        return

    cores = psutil.Process().cpu_affinity() or []
    ended = threading.Event()

    def is_crowded() -> bool:
        spare_cores = len(cores) - threads
        return _load_of_others(cores, ended) > spare_cores + SLACK and not ended.is_set()

    def watch() -> None:
        while not ended.is_set():
            if is_crowded():
                _keep_idle_threads(len(cores) // (threads - 1), is_crowded)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _load_of_others(cores: list[int], ended: threading.Event) -> float:
    """How many of these cores other processes keep busy during the next look."""
    own_start = time.process_time()
    start = time.monotonic()
    psutil.cpu_percent(percpu=True)  # each call measures from the one before
    if ended.wait(LOOK_SECONDS):
        return 0.0

    percents = psutil.cpu_percent(percpu=True)
    whole_load = sum(percent for core, percent in enumerate(percents) if core in cores) / 100
    own_load = (time.process_time() - own_start) / (time.monotonic() - start)
    return whole_load - own_load


def _keep_idle_threads(teams: int, is_crowded: Callable[[], bool]) -> None:
    """OpenMP gives each thread that computes a team, and keeps it until that thread ends."""
    import torch

    released = threading.Event()

    def hold_team() -> None:
        torch.ones(2**20)  # large enough to be shared among threads
        released.wait()

    holders = [threading.Thread(target=hold_team, daemon=True) for _ in range(teams)]
    for holder in holders:
        holder.start()

    while is_crowded():  # each look takes a while
        pass

    released.set()
    for holder in holders:
        holder.join()


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep large blocks in the heap, or the system has to map and zero them at every step."""
    if not _has_glibc():
        yield
        return

    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # These are where glibc's own tuning ends up in a program with large blocks.
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
        release_memory()


def release_memory() -> None:
    """Give the heap's free pages back to the system."""
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
