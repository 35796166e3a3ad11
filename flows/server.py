"""Getting a Prefect server: the user's own, that of `finetide up`, or else a temporary one.

Starting one takes seconds, and so does loading a run's libraries. So this file loads Prefect only
inside its functions, and a command can have the two happen side by side.
"""

import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from finetide.errors import Unavailable, UserError
from finetide.system import environment, workspace
from finetide.system.processes import running, wait_until_healthy
from finetide.system.progress import status
from finetide.system.text import without_secrets

COMMAND = ["-P", "-m", "finetide.flows.services.prefect_server"]
# Registering every kind of block takes seconds. A block that is saved registers its own.
_NO_BLOCKS = (
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION",
)

_ahead: list[tuple[Callable[[], str], ExitStack]] = []
_temporary: list[str] = []  # the API's address, while this process has a server of its own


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


def is_private() -> bool:
    """Whether the server in use is the workspace's, and keeps what it is told there."""
    from prefect.settings import PREFECT_API_URL

    if (url := PREFECT_API_URL.value()) in _temporary:
        return is_database_in_workspace()
    servers = _servers_at(url)
    return bool(servers and servers.is_private)


def is_database_in_workspace() -> bool:
    """Of a server that starts now. PREFECT_HOME, for one, can put it elsewhere."""
    from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL

    scheme, _, path = PREFECT_API_DATABASE_CONNECTION_URL.value().partition(":///")
    return scheme.startswith("sqlite") and Path(path).resolve().is_relative_to(workspace.home())


def credentials() -> str:
    """USER:PASSWORD for a server that starts now: the user's own, or the workspace's secret."""
    from prefect.settings import PREFECT_SERVER_API_AUTH_STRING

    from finetide.system import secret

    return PREFECT_SERVER_API_AUTH_STRING.value() or f"finetide:{secret.of_workspace()}"


@contextmanager
def connected(or_temporary: bool = False, check: bool = True) -> Iterator[None]:
    from prefect.runtime import flow_run
    from prefect.settings import PREFECT_API_URL

    if is_configured() and _ahead:  # by a profile, and then the one that was started ends by itself
        _ahead.pop()[1].close()
    with ExitStack() as stack:
        url = PREFECT_API_URL.value()
        if servers := _servers_at(url):
            stack.enter_context(using(servers.prefect, servers.auth))
        elif url:
            # A run that is under way has reached its server, and can wait for it.
            if check and not flow_run.id:
                _check(url)
        elif or_temporary:
            with status("Starting a temporary Prefect server"):
                address = (_ahead.pop() if _ahead else stack.enter_context(_started()))[0]()
            stack.enter_context(using(address, credentials()))
            _temporary.append(f"{address}/api")
            stack.callback(_temporary.pop)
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


def _servers_at(url: str | None) -> workspace.Addresses | None:
    """Those of `finetide up`, unless the URL names another server, which gets no secret."""
    if url and workspace.is_read_only():
        return None
    servers = workspace.servers()
    if not servers or not url:
        return servers
    address = url.rstrip("/").replace("//localhost:", "//127.0.0.1:")
    own = f"{servers.prefect}/api".replace("//localhost:", "//127.0.0.1:")
    return servers if address == own else None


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
