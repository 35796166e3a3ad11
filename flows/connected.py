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

P = ParamSpec("P")
R = TypeVar("R")


class _ConnectedFlow(Flow[P, R]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with connected(or_temporary=True):
            return withholding.with_errors_restored(super().__call__, *args, **kwargs)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {
            name: _without_secrets(value) if isinstance(value, dict) else value
            for name, value in super().serialize_parameters(parameters).items()
        }


def _without_secrets(settings: dict[str, Any]) -> dict[str, Any]:
    """Of a config, or of a `data` section by itself."""
    section: dict[str, Any] = without_source_secrets({"data": settings})["data"]
    return without_source_secrets(section)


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

    def decorate(function: Callable[P, R]) -> Flow[P, R]:
        @wraps(function)
        def discreetly(*args: P.args, **kwargs: P.kwargs) -> R:
            config: Any = args[0] if args else kwargs["config"]
            with withholding.applied(not (config.data.share_texts or is_private())):
                return function(*args, **kwargs)

        return _ConnectedFlow(
            discreetly,
            name,
            flow_run_name=run_name,
            persist_result=False,
            on_failure=[announce_failure],
        )

    return decorate


def model_name(parameters: dict[str, Any]) -> str:
    try:
        return str(complete(parameters.get("config") or {}).name)
    except UserError:  # the flow itself will say what is wrong
        return "unnamed"
