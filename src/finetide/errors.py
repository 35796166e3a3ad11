"""Errors whose message is all that a user needs to see."""

import errno
import os
import sqlite3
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
    """The work has had its retries in another run, and they must not be multiplied."""


class Unreachable(Unavailable):
    """No connection could be made at all, as opposed to a slow or broken transfer."""


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error and those that led to it: libraries often wrap the one that matters."""
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in seen:
        yield link
        seen.append(link)
        link = link.__cause__ or link.__context__


def is_disk_full(error: BaseException) -> bool:
    return any(
        _sqlite_code(cause) == sqlite3.SQLITE_FULL
        or _is_system_error(cause, errno.ENOSPC)
        or _is_system_error(cause, errno.EDQUOT)
        for cause in causes(error)
    )


def failed_write(error: BaseException) -> str | None:
    """The system's words, if a limit on files' size or the device has cut a write short."""
    for cause in causes(error):
        if _sqlite_code(cause) == sqlite3.SQLITE_IOERR:
            return str(cause)
        for number in (errno.EFBIG, errno.EIO):
            if _is_system_error(cause, number):
                return os.strerror(number)
    return None


def _sqlite_code(error: BaseException) -> int:
    """SQLite's primary result code, which is the low byte of the extended one."""
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_OK) & 0xFF


def _is_system_error(error: BaseException, number: int) -> bool:
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno == number
    # safetensors, polars and MLflow pass on the system's words, but not its error number.
    return not isinstance(error, UserError) and os.strerror(number) in str(error)


@contextmanager
def if_a_write_fails(outcome: Callable[[], str]) -> Iterator[None]:
    """Have the error of a failed write say what was and was not done."""
    try:
        yield
    except Exception as error:
        if is_disk_full(error) or failed_write(error):
            error.add_note(outcome())
        raise
