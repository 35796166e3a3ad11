"""Getting a Prefect server: the user's own, that of `finetide up`, or else a temporary one.

Starting one takes seconds, and so does loading a run's libraries. So this file loads Prefect only
inside its functions, and a command can have the two happen side by side. Run as a module, it is
the server: Prefect's own temporary one outlives a killed run, and dies of Ctrl-C too early.
"""

import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from finetide.display.progress import status
from finetide.display.text import without_secrets
from finetide.errors import Unavailable, UserError
from finetide.system import environment, workspace
from finetide.system.processes import running, wait_until_healthy

COMMAND = ["-P", "-m", "finetide.flows.server"]
# Registering every kind of block takes seconds. A block that is saved registers its own.
_NO_BLOCKS = (
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION",
)

_ahead: list[tuple[Callable[[], str], ExitStack]] = []


@contextmanager
def ahead() -> Iterator[None]:
    """Start one for the flow that follows."""
    with ExitStack() as stack:
        if not (os.environ.get("PREFECT_API_URL") or workspace.servers()):
            _ahead.append(stack.enter_context(_started()))
            stack.callback(_ahead.clear)
        yield


def is_configured() -> bool:
    from prefect.settings import PREFECT_API_URL

    return bool(PREFECT_API_URL.value() or workspace.servers())


@contextmanager
def connected(or_temporary: bool = False, check: bool = True) -> Iterator[None]:
    from prefect.runtime import flow_run
    from prefect.settings import PREFECT_API_URL, PREFECT_SERVER_API_AUTH_STRING

    if is_configured() and _ahead:  # by a profile, and then the one that was started ends by itself
        _ahead.pop()[1].close()
    with ExitStack() as stack:
        if url := PREFECT_API_URL.value():
            # A run that is under way has reached its server, and can wait for it.
            if check and not flow_run.id:
                _check(url)
        elif servers := workspace.servers():
            stack.enter_context(using(servers.prefect, servers.auth))
        elif or_temporary:
            with status("Starting a temporary Prefect server"):
                address = (_ahead.pop() if _ahead else stack.enter_context(_started()))[0]()
            stack.enter_context(using(address, PREFECT_SERVER_API_AUTH_STRING.value()))
            stack.callback(_flush, datetime.now(UTC))
        else:
            raise UserError(
                "There is no Prefect server. Set PREFECT_API_URL, or use `finetide up`."
            )
        yield


@contextmanager
def using(address: str, auth: str | None = None) -> Iterator[None]:
    """Use a server on this machine."""
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    environment.bypass_proxy(str(urlsplit(address).hostname))
    settings: dict[Any, str] = {PREFECT_API_URL: f"{address}/api"}
    with temporary_settings(settings | ({PREFECT_API_AUTH_STRING: auth} if auth else {})):
        yield


def client_environment() -> dict[str, str]:
    """What another process needs to reach the server in use."""
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL

    settings = (PREFECT_API_URL, PREFECT_API_AUTH_STRING)
    return {setting.name: setting.value() for setting in settings if setting.value()}


def _check(url: str) -> None:
    import httpx
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except httpx.HTTPError as error:
        raise Unavailable(
            f"The Prefect server at {without_secrets(url)} did not answer as expected "
            f"({type(error).__name__}). Start it, check PREFECT_API_AUTH_STRING, "
            "or unset PREFECT_API_URL."
        ) from error


@contextmanager
def _started() -> Iterator[tuple[Callable[[], str], ExitStack]]:
    """Gives a function that waits for its address, and the lock that it holds until then."""
    log_file = workspace.log_file("temporary-server")
    with ExitStack() as lock:
        # The first start creates the database, which two at once would break.
        lock.enter_context(workspace.lock("prefect"))
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            log_file.open("wb") as log,
            running(
                [sys.executable, *COMMAND, "127.0.0.1", "0", str(listener.fileno())],
                env=dict.fromkeys(_NO_BLOCKS, "false") | dict(os.environ),
                pass_fds=[listener.fileno()],
                stdout=log,
                stderr=log,
            ) as child,
        ):
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            listener.close()

            def wait() -> str:
                with lock:
                    wait_until_healthy(child, f"{address}/api/health", log_file)
                return address

            yield wait, lock


def _flush(since: datetime) -> None:
    """Task states and logs travel in the background, and would be lost with the server."""
    import httpx
    from prefect import get_client
    from prefect.client.schemas.filters import TaskRunFilter
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogHandler

    APILogHandler().flush()
    EventsWorker.drain_all(timeout=10)
    unfinished = TaskRunFilter.model_validate(
        {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}, "start_time": {"after_": since}}
    )
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        for _ in range(20):
            time.sleep(0.1)
            if not client.read_task_runs(task_run_filter=unfinished, limit=1):
                break


def _serve(host: str, port: int, descriptor: int | None = None) -> None:
    environment.collect_seldom()
    from prefect.settings import get_current_settings

    settings, is_temporary = get_current_settings(), descriptor is not None
    if is_temporary and settings.api.url:  # started ahead, and not needed after all
        return
    import uvicorn
    from prefect.server.api.server import create_app

    from finetide.system.sockets import guarded, retrying_when_busy

    api, app = settings.server.api, create_app(ephemeral=is_temporary, final=True)
    unset = None if api.auth_string else "PREFECT_SERVER_API_AUTH_STRING"
    safe = guarded(retrying_when_busy(app), unset, api.cors_allowed_origins.split(","))
    level = "error" if is_temporary else "warning"
    server = uvicorn.Server(uvicorn.Config(safe, host, port, log_level=level, lifespan="on"))
    server.run([socket.socket(fileno=descriptor)] if is_temporary else None)


if __name__ == "__main__":
    _serve(sys.argv[1], *map(int, sys.argv[2:]))
