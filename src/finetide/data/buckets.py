"""Listing and fetching objects, as from s3://, with failures sorted like those of a download."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from finetide.data import web
from finetide.errors import Unavailable, Unreachable, UserError, causes, is_disk_full


def fetch(location: str, path: Path) -> None:
    with opened(location) as (fs, key):
        try:
            fs.get_file(key, str(path))
        except FileNotFoundError as error:
            raise Unavailable(f"{location} went away while it was read. Try again.") from error


@contextmanager
def opened(location: str) -> Iterator[tuple[Any, str]]:
    """A file system and a path in it, with the library's errors turned into ours."""
    import fsspec
    from botocore import exceptions as boto

    options: dict[str, Any] = {"use_listings_cache": False}
    if location.startswith("s3://"):  # the calling task retries, with back-off
        options["config_kwargs"] = {
            "connect_timeout": web.CONNECT_SECONDS,
            "retries": {"total_max_attempts": 1},
        }
    try:
        fs, key = fsspec.url_to_fs(location, **options)
    except (ValueError, ImportError) as error:
        raise UserError(
            f"{location} cannot be used: {error}. Give a path, or an https://, s3:// or hf:// one."
        ) from error
    try:
        yield fs, key
    except (PermissionError, boto.NoCredentialsError, boto.ParamValidationError) as error:
        raise UserError(
            f"{location} cannot be read: {error}. Check the address and your credentials."
        ) from error
    except (OSError, boto.BotoCoreError, boto.ClientError) as error:
        if is_disk_full(error):
            raise
        is_offline = any(isinstance(cause, boto.ConnectionError) for cause in causes(error))
        raise (Unreachable if is_offline else Unavailable)(
            f"{location} did not answer ({error}). Check the network, and try again."
        ) from error
