"""Fetching from the web or a bucket, telling failures worth a retry from the rest."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from finetide.errors import Unavailable, Unreachable, UserError, causes, is_disk_full
from finetide.system.text import without_secrets

CONNECT_SECONDS = 4
SILENCE_SECONDS = 60  # between two pieces of an answer, so a slow transfer is never cut short


def is_remote(source: str) -> bool:
    return "://" in source and not source.startswith("file://")


def is_web(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


class Refused(UserError):
    """The server answered, and will not give the file."""

    def __init__(self, url: str, status: int) -> None:
        remedy = (
            "that it needs no login" if status in (401, 403) else "that the file is still there"
        )
        super().__init__(f"{public(url)} answered HTTP {status}. Check the address, and {remedy}.")
        self.status = status


def public(url: str) -> str:
    """An address to show, and to tell a file's format by."""
    shown = without_secrets(url)
    return shown.partition("#")[0] if is_web(url) else shown


def is_temporary(status: int) -> bool:
    """Whether a request that got this HTTP status is worth sending again."""
    return status >= 500 or status in (408, 429)


def fetch_url(url: str, path: Path, headers: dict[str, str] | None = None) -> str | None:
    """Save a URL as a file, and return its ETag. A "not modified" answer writes no file."""
    import httpx
    import truststore

    # The system's certificates, as for models: a company's own are installed there.
    trusted = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    timeout = httpx.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS)
    try:
        with httpx.stream(
            "GET", url, headers=headers, timeout=timeout, follow_redirects=True, verify=trusted
        ) as response:
            status = response.status_code
            if is_temporary(status):
                raise Unavailable(f"{public(url)} answered HTTP {status}. Try again later.")
            if status not in (200, 304):
                raise Refused(url, status)

            if status == 200:
                with path.open("wb") as file:
                    file.writelines(response.iter_bytes())
            etag: str | None = response.headers.get("etag")
            return etag
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        raise Unreachable(
            f"{public(url)} cannot be reached ({error}). Check the address and the network."
        ) from error
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects) as error:
        raise UserError(f"{public(url)} cannot be used ({error}). Check the address.") from error
    except httpx.HTTPError as error:
        raise Unavailable(
            f"The download of {public(url)} broke off ({error}). Try again."
        ) from error


@contextmanager
def bucket(location: str) -> Iterator[tuple[Any, str]]:
    """A file system and a path in it, with the library's errors turned into ours."""
    import fsspec
    from botocore import exceptions as boto

    options: dict[str, Any] = {"use_listings_cache": False}
    if location.startswith("s3://"):  # the calling task retries, with back-off
        options["config_kwargs"] = {
            "connect_timeout": CONNECT_SECONDS,
            "retries": {"total_max_attempts": 1},
        }
    try:
        fs, key = fsspec.url_to_fs(location, **options)
    except (ValueError, ImportError) as error:
        raise UserError(
            f"{public(location)} cannot be used: {error}. "
            "Give a path, or an https://, s3:// or hf:// one."
        ) from error

    try:
        yield fs, key
    except (PermissionError, boto.NoCredentialsError, boto.ParamValidationError) as error:
        raise UserError(
            f"{public(location)} cannot be read: {error}. Check the address and your credentials."
        ) from error
    except (OSError, boto.BotoCoreError, boto.ClientError) as error:
        if is_disk_full(error):
            raise
        is_offline = any(isinstance(cause, boto.ConnectionError) for cause in causes(error))
        failure = Unreachable if is_offline else Unavailable
        raise failure(
            f"{public(location)} did not answer ({error}). Check the network, and try again."
        ) from error


def fetch_object(location: str, path: Path) -> None:
    with bucket(location) as (fs, key):
        try:
            fs.get_file(key, str(path))
        except FileNotFoundError as error:
            raise Unavailable(
                f"{public(location)} went away while it was read. Try again."
            ) from error
