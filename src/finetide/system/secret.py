"""The workspace's secret, without which its servers answer no one.

Every account on a machine can reach loopback. So, as with Jupyter, a person opens a link that holds
the secret, and their browser keeps a cookie from then on. A program sends the secret in a header.
"""

import base64
import hashlib
import hmac
import html
import os
import secrets
import stat
import sys
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from finetide.system import workspace
from finetide.system.files import replacing

COOKIE_SECONDS = 365 * 86400
REFUSAL = (
    "This server needs its secret. Open the link that finetide printed when it started, or give "
    "what the file `secret` in its workspace holds, or the token that its owner gave you."
)
_ASKING_PAGE = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>finetide</title>
<body style="font: 16px/1.5 system-ui, sans-serif; max-width: 32rem; margin: 4rem auto">
<p>{REFUSAL.replace("`secret`", "<code>secret</code>")}</p>
<form>
  <label>Secret <input name="token" type="password" autofocus required></label>
  <button>Open</button>
</form>
</html>"""


def path() -> Path:
    return workspace.home() / "secret"


def of_workspace() -> str:
    """The secret. It is made when it is first needed, and again if its file is deleted."""
    with workspace.lock("secret"):
        if not path().exists() or not path().read_text().strip():
            _write_privately(path(), secrets.token_hex(24) + "\n")
        path().chmod(0o600)  # also in a workspace that has been copied or shared
        return path().read_text().strip()


def link(address: str, secret: str) -> str:
    """The link that lets a browser in. The address may end in a `#` and a place in the page."""
    page, mark, place = address.partition("#")
    return f"{page.rstrip('/')}/?{urlencode({'token': secret})}{mark}{place}"


def printable_link(address: str, secret: str) -> str:
    """The link for stdout, or the bare address where stdout is a log that others may read."""
    try:
        descriptor = sys.stdout.fileno()
    except OSError:  # it stays in this process
        return link(address, secret)
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISSOCK(mode):  # systemd's journal
        return address
    if stat.S_ISREG(mode) and mode & 0o077:
        try:
            os.fchmod(descriptor, mode & 0o700)
        except OSError:
            return address
    return link(address, secret)


def open_in_browser(address: str, secret: str) -> None:
    """Open the link through a private file, as every account can read a browser's command line."""
    page = workspace.home() / f"open-{hashlib.sha256(address.encode()).hexdigest()[:8]}.html"
    target = html.escape(link(address, secret))
    _write_privately(page, f'<meta http-equiv="refresh" content="0; url={target}">\n')
    webbrowser.open(page.as_uri())


def protected(
    app: ASGIApp, secret: str, is_open: Callable[[Scope], bool] = lambda scope: False
) -> ASGIApp:
    """Answer only a request with the secret, or one for which `is_open` holds.

    A browser sends its cookie whichever page asks, so put `sockets.guarded` around this.
    """
    name, value = _cookie(secret)
    cookie = f"{name}={value}; Max-Age={COOKIE_SECONDS}; Path=/; HttpOnly; SameSite=Lax"

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).append("Set-Cookie", cookie)
            await send(message)

        if scope["type"] == "lifespan":
            return await app(scope, receive, send)

        request = HTTPConnection(scope)
        if is_same(request.query_params.get("token", ""), secret):
            # A browser is sent on, so that the secret does not stay in its address bar.
            onward = _redirect_without_token(request) if _wants_a_page(request) else app
            return await onward(scope, receive, with_cookie)
        if is_given(scope, secret) or is_open(scope):
            return await app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close", "code": WS_1008_POLICY_VIOLATION})
        return await _refusal(request)(scope, receive, send)

    return answer


def is_given(scope: Scope, secret: str) -> bool:
    """Whether a request has the secret in a header, or the cookie that stands for it."""
    request = HTTPConnection(scope)
    name, value = _cookie(secret)
    return is_same(request.cookies.get(name, ""), value) or is_same(_in_header(request), secret)


def is_same(offered: str, secret: str) -> bool:
    """Compare in a time that does not tell how much of it was right."""
    return hmac.compare_digest(offered.encode(errors="replace"), secret.encode())


def _cookie(secret: str) -> tuple[str, str]:
    """The name and value of the cookie that stands for the secret.

    It goes to every port of its host, so one link opens all of a workspace's servers. Its name
    comes from the secret, so that the cookies of two workspaces do not displace each other.
    """
    return f"finetide-{_derived(secret, 'name')[:8]}", _derived(secret, "key")


def _derived(secret: str, purpose: str) -> str:
    return hmac.new(secret.encode(), purpose.encode(), "sha256").hexdigest()


def _in_header(request: HTTPConnection) -> str:
    """A bearer token, or the password of basic authentication under any user's name."""
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return credentials.strip()
    with suppress(ValueError):
        return base64.b64decode(credentials).decode().partition(":")[2]
    return ""


def _wants_a_page(request: HTTPConnection) -> bool:
    return request.scope.get("method") == "GET" and "text/html" in request.headers.get("accept", "")


def _redirect_without_token(request: HTTPConnection) -> Response:
    """The address is relative, which holds behind a proxy too. A browser keeps the `#` part."""
    page = quote(request.scope["path"].rpartition("/")[2])
    query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    return RedirectResponse(f"./{page}?{query}" if query else f"./{page}", 303)


def _refusal(request: HTTPConnection) -> Response:
    headers = {"WWW-Authenticate": "Bearer"}
    if _wants_a_page(request):
        return HTMLResponse(_ASKING_PAGE, 401, headers)
    return JSONResponse({"detail": REFUSAL}, 401, headers)


def _write_privately(file: Path, text: str) -> None:
    file.unlink(missing_ok=True)  # or its mode would be kept
    with replacing(file) as draft:
        draft.touch(0o600)
        draft.write_text(text, encoding="utf-8")
