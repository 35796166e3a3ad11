"""Showing users' text so that it stays text: in a message, a terminal, Markdown or a sheet."""

import json
import re
import shlex
from collections.abc import Iterable

from finetide.system.databases import is_database_url

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_BREAKS = str.maketrans({"\n": r"\n", "\r": r"\r", "\t": r"\t"})
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
# A password may hold a slash, as AWS's keys do. A port is no password.
_LOGIN = re.compile(r"[^/]*@|[^/:\[]*:(?!\d+[/?])[^@]*@")
# Where a ? may stand for any character, as in week?.csv, a query shows itself by its =.
_GLOB_SCHEMES = {"s3", "s3a", "gs", "gcs", "abfs", "az", "hf", "file"}
_QUERY = re.compile(r"\?[^/?=]*=")
# Up to the last @, as a password may hold one. A port with options after it is no password.
_DATABASE_LOGIN = re.compile(r"(?P<user>[^:/?\[]*):(?!\d+/[^@]*\?).*@", re.DOTALL)
# The options of a database's address that say where and how to connect, and are no secret.
_PUBLIC_OPTIONS = {"host", "port", "user", "dbname", "service", "unix_socket", "driver", "options"}
_PUBLIC_OPTIONS |= {"sslmode", "sslrootcert", "connect_timeout", "application_name", "charset"}
_PUBLIC_OPTIONS |= {"schema", "role", "warehouse", "mode", "uri", "timeout"}
_URL = re.compile(r"\w[\w+.-]*://\S*[^\s'\",\]}]")


def printable(text: str) -> str:
    """Show the characters that a terminal would obey."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def markdown(text: str) -> str:
    """Text for one line or table cell of Markdown, with nothing in it that formats or links."""
    line = " ".join(printable(text).split())
    return re.sub(r"[\\`*_\[\]<>|&~#!:@$]", lambda match: f"&#{ord(match[0])};", line)


def inert(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def as_typed(cell: str) -> str:
    """A cell without the apostrophe that `inert` would have put there."""
    rest = cell[1:]
    return rest if inert(rest) == cell else cell


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def set_flag(key: str, value: object) -> str:
    """A flag to paste into a shell, which gives a setting a list or a mapping."""
    setting = f"{key}={json.dumps(value, ensure_ascii=False)}"
    return f"--set {shlex.quote(setting)}"


def without_secrets(address: str) -> str:
    """A URL without its password and query. A path stays as it is."""
    scheme, is_url, rest = address.partition("://")
    if not is_url:
        return address
    if is_database_url(address):
        return f"{scheme}://{_without_database_secrets(rest)}"

    login = _LOGIN.match(rest)
    if login:
        rest = rest[login.end() :]
    if scheme.lower() in _GLOB_SCHEMES:
        return f"{scheme}://{_QUERY.split(rest)[0]}"
    return f"{scheme}://{rest.partition('?')[0]}"


def _without_database_secrets(address: str) -> str:
    """The user and the harmless options stay, so it connects with a password from elsewhere."""
    login = _DATABASE_LOGIN.match(address)
    user = f"{login['user']}@" if login else ""
    place, _, query = address[login.end() if login else 0 :].partition("?")
    options = [pair for pair in query.split("&") if pair.partition("=")[0] in _PUBLIC_OPTIONS]
    return f"{user}{place}?{'&'.join(options)}" if options else f"{user}{place}"


def without_secrets_in(text: str) -> str:
    """A text in which each URL is without its secrets."""
    return _URL.sub(lambda url: without_secrets(url[0]), text)


def quoted(value: object, width: int = 60) -> str:
    """A user's value for a message, on one line."""
    return "'" + shorten(str(value), width).translate(_BREAKS) + "'"


def listed(values: Iterable[str], limit: int = 5) -> str:
    items = list(values)
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """A time in words, as roughly as an estimate deserves."""
    if seconds < 90:
        return f"{max(round(seconds, -1), 10):.0f} seconds"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:.1f} hours"
