"""The decorator for flows of a config: each finds a server, is named, and reports its failure."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Flow
from prefect.runtime import flow_run

from finetide.config.loading import complete
from finetide.errors import UserError
from finetide.flows.server import connected
from finetide.tasks import events

P = ParamSpec("P")
R = TypeVar("R")


class _ConnectedFlow(Flow[P, R]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with connected(or_temporary=True):
            return super().__call__(*args, **kwargs)


def connected_flow(name: str) -> Callable[[Callable[P, R]], Flow[P, R]]:
    """Like `prefect.flow`, for flows of a config, which find a server when they are called."""

    def run_name() -> str:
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
