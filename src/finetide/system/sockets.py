"""Listening on a port, and keeping out the pages of other sites that a browser would let in."""

import asyncio
import errno
import ipaddress
import socket
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from finetide.errors import UserError

TOKEN_VARIABLE = "FINETIDE_SERVE_TOKEN"
PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


def listening(host: str, port: int, purpose: str, setting: str = "--port") -> socket.socket:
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
    local = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    return f"http://{local}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def guarded(app: ASGIApp, unset_secret: str | None, origins: Sequence[str] = ()) -> ASGIApp:
    """`unset_secret` names the variable that would give the server a password, if it has none."""

    def refusal(headers: Headers) -> str | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        # A site can point its own name at this machine, and is then of the same origin.
        if unset_secret and not is_loopback(urlsplit(f"//{host}").hostname or ""):
            return f"Use 127.0.0.1 or localhost. Other names need {unset_secret}."
        is_own = origin is None or origin in origins or origin.partition("://")[2] == host
        if is_own or headers.get("sec-fetch-site") == "same-origin":  # a proxy may change the host
            return None
        return "Pages of other sites are refused."

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        async def unframed(message: Message) -> None:  # or a page could trick a click out of it
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["X-Frame-Options"] = "SAMEORIGIN"
            await send(message)

        if scope["type"] == "lifespan" or not (reason := refusal(Headers(scope=scope))):
            await app(scope, receive, unframed)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            await PlainTextResponse(reason, 403)(scope, receive, send)

    return answer


def retrying_when_busy(app: ASGIApp) -> ASGIApp:
    """Repeat a request that finds SQLite busy. Prefect's client would, but its UI does not."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        heard: list[Message] = []

        async def is_answered(is_last: bool) -> bool:
            again, is_busy = list(heard), False

            async def replay() -> Message:
                if again:
                    return again.pop(0)
                heard.append(await receive())
                return heard[-1]

            async def forward(message: Message) -> None:
                nonlocal is_busy
                is_busy = is_busy or (message.get("status") == 503 and not is_last)
                if not is_busy:
                    await send(message)

            try:
                await app(dict(scope), replay, forward)
            except Exception:  # Starlette raises again what it has answered with a 503
                if not is_busy:
                    raise
            return not is_busy

        for pause in (*PAUSES, None):
            if await is_answered(is_last=pause is None):
                break
            await asyncio.sleep(pause or 0)
        return None

    return answer
