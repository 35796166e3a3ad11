"""Prefect's server: for `finetide up`, or for the length of one run on a socket that is open.

Prefect's own temporary server outlives a killed run, and dies of Ctrl-C before the run can say
that it stopped. This file is run by its path, so that it does not import the flows.
"""

import argparse
import asyncio
import socket
import sys

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from finetide.system.environment import collect_seldom
from finetide.system.sockets import guarded

PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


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
    collect_seldom()
    from prefect.settings import get_current_settings

    parser = argparse.ArgumentParser()
    parser.add_argument("--socket", type=int)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=0)
    options = parser.parse_args()
    is_temporary = options.socket is not None
    if is_temporary and get_current_settings().api.url:  # started ahead, and not needed after all
        sys.exit()
    import uvicorn
    from prefect.server.api.server import create_app

    api = get_current_settings().server.api
    app = patient(create_app(ephemeral=is_temporary, final=True))
    unset = None if api.auth_string else "PREFECT_SERVER_API_AUTH_STRING"
    config = uvicorn.Config(
        guarded(app, unset, api.cors_allowed_origins.split(",")),
        options.host,
        options.port,
        log_level="error" if is_temporary else "warning",
        lifespan="on",
    )
    uvicorn.Server(config).run([socket.socket(fileno=options.socket)] if is_temporary else None)
