"""What is going on: a status and a bar in a terminal, and a line now and then in a log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console

LOG_SECONDS = 30  # between lines of progress, where there is no terminal

log = logging.getLogger(__name__)
# Notices go through it too, so that they appear above a bar. Users' text is shown as it is.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)
# No thread redraws, and the streams stay as they are: the hub draws bars of its own.
_QUIETLY: dict[str, Any] = {
    "console": console,
    "transient": True,
    "auto_refresh": False,
    "redirect_stdout": False,
    "redirect_stderr": False,
}


@contextmanager
def status(text: str) -> Iterator[None]:
    """In a terminal, show what is being waited for until it is over."""
    if not console.is_interactive:
        yield
        return
    from rich.live import Live
    from rich.text import Text

    with Live(Text(f"{text}…", "dim"), **_QUIETLY):
        yield


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int, str], None]]:
    """Show a bar. It yields a function to call with how much is done, the total and a note."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    note_column = TextColumn("{task.description}")
    bar = Progress(TextColumn(title), BarColumn(), MofNCompleteColumn(), note_column, **_QUIETLY)
    task = bar.add_task("", total=None)
    logged = time.monotonic()

    def update(done: int, total: int, note: str) -> None:
        nonlocal logged
        if console.is_interactive:
            bar.start()
            bar.update(task, completed=done, total=total, description=note, refresh=True)
        elif time.monotonic() - logged >= LOG_SECONDS or done == total:
            log.info("%s", f"{title} {done:,}/{total:,}, {note}".removesuffix(", "))
            logged = time.monotonic()

    try:
        yield update
    finally:
        if console.is_interactive:
            bar.stop()
