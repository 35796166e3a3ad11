"""Run as a module, this is Prefect's server behind finetide's guards.

It is the temporary one too: Prefect's own outlives a killed run, and dies of Ctrl-C too early.
"""

import asyncio
import os
import socket
import sys
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from finetide.store.empty_databases import create_database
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

    _create_any_new_database()
    # Prefect's services ask for the app too, with no arguments, and would else get a second one.
    os.environ["PREFECT__SERVER_EPHEMERAL" if is_temporary else "PREFECT__SERVER_FINAL"] = "1"
    api = settings.server.api
    app = retrying_when_busy(create_app())
    origins = api.cors_allowed_origins.split(",")
    if api.auth_string:  # Prefect asks for the user's own password
        app = guarded(app, None, origins)
    else:
        app = guarded(_behind_the_secret(app), "PREFECT_SERVER_API_AUTH_STRING", origins)

    level = "error" if is_temporary else "warning"
    server = uvicorn.Server(uvicorn.Config(app, host, port, log_level=level, lifespan="on"))
    server.run([socket.socket(fileno=descriptor)] if is_temporary else None)


def _create_any_new_database() -> None:
    from prefect.server.database import provide_database_interface
    from prefect.settings import (
        PREFECT_API_DATABASE_CONNECTION_URL,
        PREFECT_API_DATABASE_MIGRATE_ON_START,
    )

    scheme, _, path = PREFECT_API_DATABASE_CONNECTION_URL.value().partition(":///")
    file = Path(path)
    is_plain_file = scheme.startswith("sqlite") and file.suffix == ".db"
    if is_plain_file and not file.exists() and PREFECT_API_DATABASE_MIGRATE_ON_START.value():
        database = provide_database_interface()
        create_database(file, "prefect", lambda: asyncio.run(database.create_db()))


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
