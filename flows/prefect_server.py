"""Prefect's server: for `finetide up`, or for the length of one run on a socket that is open.

Prefect's own temporary server outlives a killed run, and dies of Ctrl-C before the run can say
that it stopped. This file is run by its path, so that it imports nothing of finetide.
"""

import argparse
import asyncio
import ipaddress
import socket
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def guarded(app: ASGIApp, has_password: bool, origins: list[str]) -> ASGIApp:
    """Keep out the pages of other sites, which the user's browser would let reach this machine."""

    def refusal(headers: Headers) -> str | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        # A site can point its own name at this machine, and is then of the same origin.
        if not has_password and not is_loopback(urlsplit(f"//{host}").hostname or ""):
            return "Use 127.0.0.1 or localhost. Other names need PREFECT_SERVER_API_AUTH_STRING."
        is_own = origin is None or origin in origins or origin.partition("://")[2] == host
        if is_own or headers.get("sec-fetch-site") == "same-origin":  # a proxy may change the host
            return None
        return "Pages of other sites are refused. PREFECT_SERVER_CORS_ALLOWED_ORIGINS admits one."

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


def patient(app: ASGIApp) -> ASGIApp:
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


if __name__ == "__main__":
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    parser = argparse.ArgumentParser()
    parser.add_argument("--socket", type=int)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=0)
    options = parser.parse_args()
    is_temporary = options.socket is not None
    api = get_current_settings().server.api
    app = patient(create_app(ephemeral=is_temporary, final=True))
    config = uvicorn.Config(
        guarded(app, bool(api.auth_string), api.cors_allowed_origins.split(",")),
        options.host,
        options.port,
        log_level="error" if is_temporary else "warning",
        lifespan="on",
    )
    uvicorn.Server(config).run([socket.socket(fileno=options.socket)] if is_temporary else None)
