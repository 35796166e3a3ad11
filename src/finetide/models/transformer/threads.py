"""Keeping torch's threads from spinning while other processes need the cores.

A thread that waits for another spins for milliseconds. That is fastest alone, but beside a busy
process it takes the core from the very thread it waits for. Fewer threads would change the sums'
rounding, and OpenMP reads its way of waiting only once. But GNU's stops spinning while it has more
threads than there are cores, so some idle ones are kept for as long as the cores are crowded.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil
import torch

LOOK_SECONDS = 1.0
SLACK = 0.3  # of a core, which others may use unheeded


@contextmanager
def sharing_cores() -> Iterator[None]:
    if sys.platform != "linux" or (threads := torch.get_num_threads()) == 1:
        yield
        return
    cores, ended = psutil.Process().cpu_affinity() or [], threading.Event()

    def is_crowded() -> bool:
        own, start = time.process_time(), time.monotonic()
        psutil.cpu_percent(percpu=True)
        if ended.wait(LOOK_SECONDS):
            return False
        busy = sum(use for core, use in enumerate(psutil.cpu_percent(percpu=True)) if core in cores)
        others = busy / 100 - (time.process_time() - own) / (time.monotonic() - start)
        return others > len(cores) - threads + SLACK

    def watch() -> None:
        while not ended.is_set():
            if is_crowded():
                _keep_idle_threads(len(cores) // (threads - 1), is_crowded)

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _keep_idle_threads(teams: int, is_crowded: Callable[[], bool]) -> None:
    """OpenMP gives each thread that computes a team, and keeps it until that thread ends."""

    def hold() -> None:
        torch.ones(2**20)
        released.wait()

    released = threading.Event()
    holders = [threading.Thread(target=hold, daemon=True) for _ in range(teams)]
    for holder in holders:
        holder.start()
    while is_crowded():  # each look takes a while
        pass
    released.set()
    for holder in holders:
        holder.join()
