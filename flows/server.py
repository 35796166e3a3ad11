"""Finding a Prefect server: the user's own, that of `finetide up`, or else a temporary one."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, ParamSpec, TypeVar

import httpx
from prefect import Flow, get_client
from prefect.client.schemas.filters import TaskRunFilter
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    PREFECT_SERVER_API_AUTH_STRING,
    temporary_settings,
)

from finetide import temporary_server
from finetide.config.loading import complete
from finetide.config.sections import without_source_secrets
from finetide.display.progress import status
from finetide.display.text import without_secrets
from finetide.errors import Unavailable, UserError
from finetide.system import environment, workspace
from finetide.tasks import events

P = ParamSpec("P")
R = TypeVar("R")


def is_configured() -> bool:
    return bool(PREFECT_API_URL.value() or workspace.servers())


@contextmanager
def connected(or_temporary: bool = False, check: bool = True) -> Iterator[None]:
    if is_configured():
        temporary_server.do_without()
    with ExitStack() as stack:
        if url := PREFECT_API_URL.value():
            # A run that is under way has reached its server, and can wait for it.
            if check and not flow_run.id:
                _check(url)
        elif servers := workspace.servers():
            stack.enter_context(using(servers.prefect, servers.auth))
        elif or_temporary:
            stack.enter_context(_temporary_server())
        else:
            raise UserError(
                "There is no Prefect server. Set PREFECT_API_URL, or use `finetide up`."
            )
        yield


@contextmanager
def using(address: str, auth: str | None = None) -> Iterator[None]:
    """Use a server on this machine."""
    environment.bypass_proxy(httpx.URL(address).host)
    settings: dict[Any, str] = {PREFECT_API_URL: f"{address}/api"}
    if auth:
        settings[PREFECT_API_AUTH_STRING] = auth
    with temporary_settings(settings):
        yield


def client_environment() -> dict[str, str]:
    """What another process needs to reach the server in use."""
    settings = (PREFECT_API_URL, PREFECT_API_AUTH_STRING)
    return {setting.name: setting.value() for setting in settings if setting.value()}


def _check(url: str) -> None:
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
def _temporary_server() -> Iterator[None]:
    with ExitStack() as stack:
        with status("Starting a temporary Prefect server"):
            server = stack.enter_context(temporary_server.started())
            server.wait()
        stack.enter_context(using(server.address, PREFECT_SERVER_API_AUTH_STRING.value()))
        stack.callback(_flush, datetime.now(UTC))
        yield


def _flush(since: datetime) -> None:
    """Task states and logs travel in the background, and would be lost with the server."""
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


class _ConnectedFlow(Flow[P, R]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with connected(or_temporary=True):
            return super().__call__(*args, **kwargs)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {
            name: without_source_secrets(value) if isinstance(value, dict) else value
            for name, value in super().serialize_parameters(parameters).items()
        }


def connected_flow(name: str) -> Callable[[Callable[P, R]], Flow[P, R]]:
    """Like `prefect.flow`, for flows of a config, which find a server when they are called."""

    def run_name() -> str:
        run: Any = FlowRunContext.get().flow_run  # type: ignore[union-attr]
        is_automatic = run.auto_scheduled or (
            run.created_by and run.created_by.type == "AUTOMATION"
        )
        if run.deployment_id and not is_automatic:  # a person may have typed it
            return str(run.name)
        return f"{name.removeprefix('finetide-')} {model_name(flow_run.parameters)}"

    def announce_failure(flow: Any, run: Any, state: Any) -> None:
        events.notify("finetide.run.failed", model_name(run.parameters), reason=state.message)

    return lambda function: _ConnectedFlow(
        function, name, flow_run_name=run_name, persist_result=False, on_failure=[announce_failure]
    )


def model_name(parameters: dict[str, Any]) -> str:
    try:
        return str(complete(parameters.get("config") or {}).name)
    except UserError:  # the flow itself will say what is wrong
        return "unnamed"
