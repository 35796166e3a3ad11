"""Ctrl-C and SIGTERM, held back until there is a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def held_back() -> Iterator[list[int]]:
    """Collects the first signal and raises it again at the end. A second one acts at once."""
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {number: signal.getsignal(number) for number in numbers}

    def hold(number: int, _: object) -> None:
        received.append(number)
        if number == signal.SIGINT:  # supervisors repeat SIGTERM, and then send SIGKILL anyway
            signal.signal(number, previous[signal.SIGINT])

    for number, handler in previous.items():
        if handler is not signal.SIG_IGN:
            signal.signal(number, hold)
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
