"""Errors whose message is all that a user needs to see."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class UserError(Exception):
    """A mistake in the input or the settings. The message gives the cause and the remedy.

    It is never retried, and the command line exits with status 2.
    """


class TrainingCancelled(Exception):
    """A person cancelled a training's own run, so nothing starts it again."""


class Unavailable(Exception):
    """Something outside did not answer or broke off. Trying again may help, so steps do."""


class GaveUp(Unavailable):
    """It has had its retries in another run, and they must not be multiplied."""


class Unreachable(Unavailable):
    """No connection could be made at all, as opposed to a slow or broken transfer."""


def mistake_in(report: str) -> str | None:
    """A UserError's own message, from another process's report of what was raised."""
    _, is_mistake, message = report.partition(f"{UserError.__name__}: ")
    return message if is_mistake else None


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error and those that led to it: libraries often wrap the one that matters."""
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in seen:
        yield link
        seen.append(link)
        link = link.__cause__ or link.__context__


def is_disk_full(error: BaseException) -> bool:
    # Arrow, safetensors, polars and SQLite pass on the system's words but not its error number.
    phrases = ("No space left on device", "Disk quota exceeded", "database or disk is full")
    return any(
        getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        or (not isinstance(cause, UserError) and any(phrase in str(cause) for phrase in phrases))
        for cause in causes(error)
    )


def failed_write(error: BaseException) -> str | None:
    """The system's words, if a write was cut short: by a limit on files' size, or the device."""
    phrases = ("File too large", "disk I/O error", "Input/output error")
    return next((one for cause in causes(error) for one in phrases if one in str(cause)), None)


@contextmanager
def if_a_write_fails(outcome: Callable[[], str]) -> Iterator[None]:
    """Have the error say what was and was not done."""
    try:
        yield
    except Exception as error:
        if is_disk_full(error) or failed_write(error):
            error.add_note(outcome())
        raise
