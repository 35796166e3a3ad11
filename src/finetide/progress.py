"""A progress bar in a terminal, and a line now and then in a log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

LOG_SECONDS = 30
log = logging.getLogger(__name__)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int, str], None]]:
    """Gives a function to call with how much is done, the total, and a note."""
    console = Console(stderr=True)
    columns = (
        TextColumn(title),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}"),
    )
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task("", total=None)
    logged = time.monotonic()

    def update(done: int, total: int, note: str) -> None:
        nonlocal logged
        if console.is_terminal:
            bar.update(task, completed=done, total=total, description=note)
            bar.start()
        elif time.monotonic() - logged >= LOG_SECONDS or done == total:
            log.info("%s %s/%s, %s", title, f"{done:,}", f"{total:,}", note)
            logged = time.monotonic()

    try:
        yield update
    finally:
        if console.is_terminal:
            bar.stop()
