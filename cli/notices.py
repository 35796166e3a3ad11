"""finetide's log on the terminal."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from finetide.system.progress import console
from finetide.system.text import printable

# They tell of money that is spent and of long waits, which even a quiet run must not hide.
_NEVER_QUIET = ("finetide.steps.ask_llm", "finetide.llm", "finetide.models.finetuning.trainer")


class Notices(logging.Handler):
    """Shows finetide's log on stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        if record.levelno >= logging.WARNING:
            console.print(f"Warning: {text}", style="yellow")
        else:
            console.print(text)


@contextmanager
def without_details() -> Iterator[None]:
    """Keep the log's details off the terminal. The Prefect UI still gets them."""
    handlers = logging.getLogger("finetide").handlers
    terminals = [handler for handler in handlers if isinstance(handler, Notices)]
    for terminal in terminals:
        terminal.addFilter(_is_no_detail)
    try:
        yield
    finally:
        for terminal in terminals:
            terminal.removeFilter(_is_no_detail)


def _is_no_detail(record: logging.LogRecord) -> bool:
    return (
        record.levelno >= logging.WARNING
        or record.name.startswith(_NEVER_QUIET)
        or getattr(record, "is_always_shown", False)
    )
