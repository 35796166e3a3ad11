"""Keeping users' texts from a Prefect server outside the workspace.

Messages put a user's values in quotes, so that is what is taken out of them. Nothing is known of
how other libraries word their errors, so of those only the kind is sent. The whole messages go to
a log in the workspace.
"""

import logging
import re
import socket
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from typing import Any, TypeVar

import httpx

from finetide.errors import Unavailable, UserError, causes
from finetide.system import workspace
from finetide.system.text import printable

T = TypeVar("T")
LEFT_OUT = "[left out]"
HOW_TO_SHARE = "Set data.share_texts to true to send texts here."
# To the line's last quote, as a text may hold quotes of its own. A bad row keeps its fault.
_QUOTED = re.compile(r"""(?<=\d, column )'[^'\n]*'(?=:)|(?<!\w)b?['"].*['"]""")
# A list under a message shows a table's header and cells, unless its items are places in a file.
_LISTED = re.compile(r"(?:\n  (?!.*, (?:line|row) \d).*)+")
# These tell of finetide's own checks, of files and of the network.
_READABLE = (UserError, Unavailable, OSError, httpx.HTTPError)

_is_on = ContextVar("withholding", default=False)


class Withheld(Exception):
    """What Prefect is shown in place of another library's error."""


@contextmanager
def applied(is_on: bool) -> Iterator[None]:
    """Withhold texts, or not, during a flow's work."""
    token = _is_on.set(is_on)
    try:
        with errors_replaced():
            yield
    finally:
        _is_on.reset(token)


def is_on() -> bool:
    return _is_on.get()


def message(content: str | Exception) -> str:
    """A message or an error, as the server may have it."""
    if not is_on():
        return str(content)
    if isinstance(content, Exception) and not isinstance(content, _READABLE):
        return f"{LEFT_OUT} {_keep(''.join(traceback.format_exception(content)))}"

    whole = str(content)
    shown = _without_causes(content) if isinstance(content, Exception) else whole
    shown = _QUOTED.sub(LEFT_OUT, shown)
    shown = _LISTED.sub(f"\n  {LEFT_OUT}", shown)
    return whole if shown == whole else f"{shown} {_keep(whole)}"


def _without_causes(error: Exception) -> str:
    """finetide's own message may repeat that of a library's error."""
    text = str(error)
    for cause in causes(error):
        if not isinstance(cause, _READABLE) and str(cause):
            text = text.replace(printable(str(cause)), LEFT_OUT).replace(str(cause), LEFT_OUT)
    return text


def log_line(record: logging.LogRecord) -> str:
    """The format is finetide's own, so only what is put into it can hold a text."""
    if not record.args or not isinstance(record.args, tuple):
        return message(record.getMessage())
    parts = (message(part) if isinstance(part, str | Exception) else part for part in record.args)
    return str(record.msg) % tuple(parts)


@contextmanager
def errors_replaced() -> Iterator[None]:
    """Replace the errors of what Prefect runs, since it sends their messages and tracebacks."""
    try:
        yield
    except Exception as error:
        if not is_on():
            raise
        stand_in = Withheld(f"{type(error).__name__}: {message(error)}")
        vars(stand_in)["original"] = error
        raise stand_in from None


def with_errors_restored(call: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call a task or a flow, and raise its error as it was."""
    try:
        return call(*args, **kwargs)
    except Exception as error:
        whole = original(error)
        if whole is error:
            raise
    raise whole  # out here, so that it keeps its own causes


def original(error: BaseException) -> BaseException:
    """The error that a stand-in has replaced. Any other error is its own original."""
    whole: BaseException = getattr(error, "original", error)
    return whole


def _keep(whole: str) -> str:
    """Write it to the workspace's log, and say so."""
    file = workspace.log_file("withheld")
    with suppress(OSError), file.open("a", encoding="utf-8", errors="replace") as log:
        log.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} {printable(whole)}\n")
    return f"(What is left out is in {file} on {socket.gethostname()}. {HOW_TO_SHARE})"
