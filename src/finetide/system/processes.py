"""Child processes that do not outlive their parent, and putting off a signal to stop."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from finetide.errors import Unavailable

START_SECONDS = 300  # for a server, which may first have to create its database
# A shell that waits on a pipe from the parent, and ends the child's process group if the pipe
# closes. It does so however the parent dies, `kill -9` included.
_TETHER = 'read _ || { kill -TERM "-$0"; sleep 30; kill -KILL "-$0"; } 2>/dev/null'


class Child:
    """A process in a session of its own, so that the parent decides when Ctrl-C reaches it."""

    def __init__(self, command: list[str], **options: Any) -> None:
        self.process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, start_new_session=True, **options
        )
        self._tether = subprocess.Popen(
            ["sh", "-c", _TETHER, str(self.process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def descendants(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            if self.is_running:
                return psutil.Process(self.process.pid).children(recursive=True)
        return []

    def stop(self, patience: float = 10) -> None:
        """End it and all that it started: politely, and after `patience` seconds by force."""
        descendants = self.descendants()
        self._signal_group(signal.SIGTERM)
        deadline = time.monotonic() + patience
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        while time.monotonic() < deadline and any(map(_is_alive, descendants)):
            time.sleep(0.1)

        self._signal_group(signal.SIGKILL)
        for descendant in descendants:  # some may have left the group
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
        self.process.wait()
        self._tether.communicate(b"\n")

    def _signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until_healthy(child: Child, url: str, log_file: Path) -> None:
    """Wait until a server answers at this URL, or raise with the last line of its log."""
    deadline = time.monotonic() + START_SECONDS
    parts = urlsplit(url)
    while child.is_running and time.monotonic() < deadline:
        http = HTTPConnection(parts.netloc, timeout=1)  # which no proxy setting reaches
        with suppress(OSError, HTTPException), closing(http):
            http.request("GET", parts.path)
            if http.getresponse().status == 200:
                return
        time.sleep(0.1)

    last_line = log_file.read_text(errors="replace").strip().rpartition("\n")[2]
    raise Unavailable(f"A server did not start: {last_line} Its log is {log_file}.")


@contextmanager
def running(command: list[str], patience: float = 10, **options: Any) -> Iterator[Child]:
    child = Child(command, **options)
    try:
        yield child
    finally:
        child.stop(patience)


@contextmanager
def signals_held_back() -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM wait for a checkpoint, and are then raised. A second acts at once."""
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
