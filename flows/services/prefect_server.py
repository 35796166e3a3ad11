"""Run as a module, this is Prefect's server behind finetide's guards.

It is the temporary one too: Prefect's own outlives a killed run, and dies of Ctrl-C too early.
"""

import socket
import sys

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from finetide.system import environment, secret
from finetide.system.sockets import guarded, retrying_when_busy

_HEALTH_CHECKS = ("/api/health", "/api/ready")


def serve(host: str, port: int, descriptor: int | None = None) -> None:
    """Serve on a host and port. A temporary server is given an open socket's descriptor."""
    environment.collect_seldom()
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    is_temporary = descriptor is not None
    if is_temporary and settings.api.url:  # started ahead, and not needed after all
        return
    from prefect.server.api.server import create_app

    api = settings.server.api
    app = retrying_when_busy(create_app(ephemeral=is_temporary, final=True))
    origins = api.cors_allowed_origins.split(",")
    if api.auth_string:  # Prefect asks for the user's own password
        app = guarded(app, None, origins)
    else:
        app = guarded(_behind_the_secret(app), "PREFECT_SERVER_API_AUTH_STRING", origins)

    level = "error" if is_temporary else "warning"
    server = uvicorn.Server(uvicorn.Config(app, host, port, log_level=level, lifespan="on"))
    server.run([socket.socket(fileno=descriptor)] if is_temporary else None)


def _behind_the_secret(app: ASGIApp) -> ASGIApp:
    """Prefect's own password would have to be typed into its UI, where this takes a link."""
    from prefect.settings import PREFECT_SERVER_API_AUTH_STRING, temporary_settings

    token = secret.of_workspace()
    protected = secret.protected(app, token, _is_open)

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "websocket" or secret.is_given(scope, token):
            return await protected(scope, receive, send)
        # Workers give the password in a websocket's first message, which Prefect checks.
        with temporary_settings({PREFECT_SERVER_API_AUTH_STRING: f"finetide:{token}"}):
            return await app(scope, receive, send)

    return answer


def _is_open(scope: Scope) -> bool:
    """A browser's question whether another site may call carries no credentials."""
    method = scope.get("method")
    return method == "OPTIONS" or (method == "GET" and scope["path"] in _HEALTH_CHECKS)


if __name__ == "__main__":
    serve(sys.argv[1], *map(int, sys.argv[2:]))
