"""Getting a Prefect server: the user's own, that of `finetide up`, or else a temporary one.

Starting one takes seconds, and so does loading a run's libraries. So this file loads Prefect only
inside its functions, and a command can have the two happen side by side.
"""

import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from finetide.errors import Unavailable, UserError
from finetide.flows import loading
from finetide.system import environment, workspace
from finetide.system.processes import Child, running, wait_until_healthy
from finetide.system.progress import status
from finetide.system.resources import usable_cores
from finetide.system.text import without_secrets

COMMAND = ["-P", "-m", "finetide.flows.services.prefect_server"]
# Registering every kind of block takes seconds. A block that is saved registers its own.
_NO_BLOCKS = {
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
}


@dataclass
class _TemporaryServer:
    """A server that has been started, and may not answer yet."""

    child: Child
    address: str
    log_file: Path
    start_lock: ExitStack  # holds the workspace's lock on starting a server

    def has_started(self) -> bool:
        """Whether it answers, or has died."""
        http = HTTPConnection(urlsplit(self.address).netloc, timeout=0.05)
        with suppress(OSError, HTTPException), closing(http):
            http.request("GET", "/api/health")
            http.getresponse().read()
            return True
        return not self.child.is_running

    def wait_until_healthy(self) -> None:
        with self.start_lock:
            wait_until_healthy(self.child, f"{self.address}/api/health", self.log_file)


_started_ahead: list[_TemporaryServer] = []  # until a flow takes it
_temporary_urls: list[str] = []  # of the API, while this process has a server of its own


@contextmanager
def ahead() -> Iterator[None]:
    """Start a temporary server for the flow that follows, if it is likely to need one."""
    with ExitStack() as stack:
        if not (os.environ.get("PREFECT_API_URL") or workspace.servers()):
            _started_ahead.append(stack.enter_context(_start_temporary()))
            stack.callback(_started_ahead.clear)
        yield


def is_configured() -> bool:
    from prefect.settings import PREFECT_API_URL

    return bool(PREFECT_API_URL.value() or workspace.servers())


def is_private() -> bool:
    """Whether the server in use is the workspace's, and keeps what it is told there."""
    from prefect.settings import PREFECT_API_URL

    url = PREFECT_API_URL.value()
    if url in _temporary_urls:
        return is_database_in_workspace()
    servers = _servers_at(url)
    return bool(servers and servers.is_private)


def is_database_in_workspace() -> bool:
    """Whether a server that starts now has its database there. PREFECT_HOME can move it."""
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
    """Use the configured server, or that of `finetide up`, or else perhaps a temporary one."""
    from prefect.runtime import flow_run
    from prefect.settings import PREFECT_API_URL

    if _started_ahead and is_configured():  # by a profile, and then that server ends by itself
        _started_ahead.pop().start_lock.close()

    url = PREFECT_API_URL.value()
    servers = _servers_at(url)
    with ExitStack() as stack:
        if servers:
            stack.enter_context(using(servers.prefect, servers.auth))
            if not url:
                stack.callback(_end_events)
        elif url:
            # A run that is under way has reached its server, and can wait for it.
            if check and not flow_run.id:
                _check(url)
        elif or_temporary:
            stack.enter_context(_using_temporary())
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
    if auth:
        settings[PREFECT_API_AUTH_STRING] = auth
    with temporary_settings(settings):
        yield


def client_environment() -> dict[str, str]:
    """What another process needs to reach the server in use."""
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL

    settings = (PREFECT_API_URL, PREFECT_API_AUTH_STRING)
    return {setting.name: setting.value() for setting in settings if setting.value()}


def _servers_at(url: str | None) -> workspace.Addresses | None:
    """The servers of `finetide up`, unless the URL names another, which must get no secret."""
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
def _using_temporary() -> Iterator[None]:
    with ExitStack() as stack:
        with status("Starting a temporary Prefect server"):
            if _started_ahead:
                server = _started_ahead.pop()
                if usable_cores() > 1:  # or it would hold the server up
                    loading.load_until(server.has_started, loading.PREPARING)
            else:
                server = stack.enter_context(_start_temporary())
            server.wait_until_healthy()

        stack.enter_context(using(server.address, credentials()))
        _temporary_urls.append(f"{server.address}/api")
        stack.callback(_temporary_urls.pop)
        stack.callback(_flush, datetime.now(UTC))
        yield


@contextmanager
def _start_temporary() -> Iterator[_TemporaryServer]:
    log_file = workspace.log_file("temporary-server")
    with ExitStack() as start_lock:
        # The first start creates the database, which two at once would break.
        start_lock.enter_context(workspace.lock("prefect"))
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            log_file.open("wb") as log,
            running(
                [sys.executable, *COMMAND, "127.0.0.1", "0", str(listener.fileno())],
                env=_NO_BLOCKS | dict(os.environ),
                pass_fds=[listener.fileno()],
                stdout=log,
                stderr=log,
            ) as child,
        ):
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            listener.close()
            yield _TemporaryServer(child, address, log_file, start_lock)


def _end_events() -> None:
    """Prefect's sender of events stays with its first server, and the next run may use another."""
    from prefect.events.worker import EventsWorker

    EventsWorker.drain_all(timeout=10)


def _flush(since: datetime) -> None:
    """Wait for task states and logs, which travel in the background and would be lost."""
    import httpx
    from prefect import get_client
    from prefect.client.schemas.filters import TaskRunFilter
    from prefect.logging.handlers import APILogHandler

    APILogHandler().flush()
    _end_events()

    unfinished = TaskRunFilter.model_validate(
        {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}, "start_time": {"after_": since}}
    )
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        for _ in range(20):
            time.sleep(0.1)
            if not client.read_task_runs(task_run_filter=unfinished, limit=1):
                break
