"""Listening on a port, and keeping out the pages of other sites that a browser would let in."""

import asyncio
import errno
import ipaddress
import socket
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from finetide.errors import UserError

TOKEN_VARIABLE = "FINETIDE_SERVE_TOKEN"
PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)  # seconds before each repeat of a request


def listening(host: str, port: int, purpose: str, setting: str = "--port") -> socket.socket:
    """An open port, or an error that says what it is for and which setting chooses another."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        problem = "is in use" if error.errno == errno.EADDRINUSE else f"cannot be opened ({error})"
        raise UserError(
            f"Port {port} on {host}, for {purpose}, {problem}. Choose another with {setting}."
        ) from error
    # Its connections inherit this. Without it, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(host: str, port: int) -> str:
    """Where this machine reaches a server of its own."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def guarded(app: ASGIApp, unset_secret: str | None, origins: Sequence[str] = ()) -> ASGIApp:
    """Refuse requests from other sites' pages, but for those of `origins`.

    `unset_secret` names the variable that would give the server a password, if it has none.
    """

    def refusal(headers: Headers) -> str | None:
        host = headers.get("host", "")
        # A site can point its own name at this machine, and is then of the same origin.
        if unset_secret and not is_loopback(urlsplit(f"//{host}").hostname or ""):
            return f"Use 127.0.0.1 or localhost. Other names need {unset_secret}."

        origin = headers.get("origin")
        is_own = origin is None or origin in origins or origin.partition("://")[2] == host
        if is_own or headers.get("sec-fetch-site") == "same-origin":  # a proxy may change the host
            return None
        return "Pages of other sites are refused."

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        async def unframed(message: Message) -> None:  # or a page could trick a click out of it
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["X-Frame-Options"] = "SAMEORIGIN"
            await send(message)

        reason = None if scope["type"] == "lifespan" else refusal(Headers(scope=scope))
        if not reason:
            await app(scope, receive, unframed)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": WS_1008_POLICY_VIOLATION})
        else:
            await PlainTextResponse(reason, 403)(scope, receive, send)

    return answer


def retrying_when_busy(app: ASGIApp) -> ASGIApp:
    """Repeat a request that finds SQLite busy. Prefect's client would, but its UI does not."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)

        received: list[Message] = []
        for pause in PAUSES:
            if await _answer_unless_busy(app, scope, _replaying(received, receive), send):
                return None
            await asyncio.sleep(pause)
        return await app(scope, _replaying(received, receive), send)

    return answer


async def _answer_unless_busy(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> bool:
    """Whether the request was answered. A 503 is kept from the client."""
    is_busy = False

    async def forward(message: Message) -> None:
        nonlocal is_busy
        is_busy = is_busy or message.get("status") == 503
        if not is_busy:
            await send(message)

    try:
        await app(dict(scope), receive, forward)
    except Exception:  # Starlette raises again what it has answered with a 503
        if not is_busy:
            raise
    return not is_busy


def _replaying(received: list[Message], receive: Receive) -> Receive:
    """Give the parts of a request that were received already, then the rest, which is recorded."""
    backlog = list(received)

    async def replay() -> Message:
        if backlog:
            return backlog.pop(0)
        received.append(await receive())
        return received[-1]

    return replay
