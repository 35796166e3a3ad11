"""Flows of a config, which find a server when called, and keep passwords and texts from it."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect import Flow
from prefect.context import FlowRunContext
from prefect.runtime import flow_run

from finetide.config.loading import complete
from finetide.config.sections import without_source_secrets
from finetide.errors import UserError
from finetide.flows.server import connected, is_private
from finetide.tasks import events, withholding
from finetide.tasks.stopping import failed_by

P = ParamSpec("P")
R = TypeVar("R")


def connected_flow(name: str) -> Callable[[Callable[P, R]], Flow[P, R]]:
    """Like `prefect.flow`, for a function whose first parameter is `config`."""

    def decorate(function: Callable[P, R]) -> Flow[P, R]:
        @wraps(function)
        def discreetly(*args: P.args, **kwargs: P.kwargs) -> Any:
            config: Any = args[0] if args else kwargs["config"]
            may_send_texts = config.data.share_texts or is_private()
            with withholding.applied(is_on=not may_send_texts):
                try:
                    return function(*args, **kwargs)
                except UserError as mistake:
                    return failed_by(mistake)

        return _ConnectedFlow(
            discreetly,
            name,
            flow_run_name=lambda: _run_name(name),
            persist_result=False,
            on_failure=[announce_failure],
        )

    return decorate


def model_name(parameters: dict[str, Any]) -> str:
    config = parameters.get("config") or {}
    try:
        # A config that comes with a frame has a name and no source.
        return str(dict(config).get("name") or complete(config).name)
    except UserError:  # the flow itself will say what is wrong
        return "unnamed"


def job_name(flow_name: str, parameters: dict[str, Any]) -> str:
    """What a run does, such as "retrain tickets"."""
    return f"{flow_name.removeprefix('finetide-')} {model_name(parameters)}"


def announce_failure(flow: Any, run: Any, state: Any) -> None:
    events.notify(events.RUN_FAILED, model_name(run.parameters), reason=state.message)


class _ConnectedFlow(Flow[P, R]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with connected(or_temporary=True):
            return withholding.with_errors_restored(super().__call__, *args, **kwargs)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        frame = parameters.get("frame")
        if frame is not None:  # Prefect would store its rows
            parameters = parameters | {"frame": f"<{type(frame).__name__}>"}
        return {
            name: _without_secrets(value) if isinstance(value, dict) else value
            for name, value in super().serialize_parameters(parameters).items()
        }


def _without_secrets(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings may be a whole config, or its `data` section by itself."""
    section: dict[str, Any] = without_source_secrets({"data": settings})["data"]
    return without_source_secrets(section)


def _run_name(flow_name: str) -> str:
    context: Any = FlowRunContext.get()
    run = context.flow_run
    is_triggered = run.created_by and run.created_by.type == "AUTOMATION"
    if run.deployment_id and not run.auto_scheduled and not is_triggered:
        return str(run.name)  # a person may have typed it
    return job_name(flow_name, flow_run.parameters)
