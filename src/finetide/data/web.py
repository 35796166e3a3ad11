"""One HTTP download, with its failures sorted into those worth retrying and the rest."""

from pathlib import Path

from finetide.errors import Unavailable, Unreachable, UserError
from finetide.text import without_secrets

CONNECT_SECONDS = 4
SILENCE_SECONDS = 60  # between two pieces of an answer, so a slow transfer is never cut short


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
    return without_secrets(url).partition("#")[0]


def fetch(url: str, path: Path, headers: dict[str, str] | None = None) -> str | None:
    """Save a URL as a file, and return its ETag. A "not modified" answer writes no file."""
    import httpx

    timeout = httpx.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS)
    try:
        with httpx.stream(
            "GET", url, headers=headers, timeout=timeout, follow_redirects=True
        ) as response:
            status = response.status_code
            if status >= 500 or status in (408, 429):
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
