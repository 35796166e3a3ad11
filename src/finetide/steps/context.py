"""What steps work with, and how one is declared. Under Prefect, each call of one is a task."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from finetide.models.plan import TrainingRequest
from finetide.models.transformer.cpu import release_memory
from finetide.registry.versions import Registry, Version
from finetide.store.store import Ref, Store

P = ParamSpec("P")
T = TypeVar("T")
Show = Callable[[float, str], None]  # a percentage and a note


@dataclass
class Context:
    """Opened once, at the edge. As it is here, steps are plain calls that show nothing."""

    store: Store = field(default_factory=Store)
    registry: Registry = field(default_factory=Registry)
    name: str = ""  # of the model
    flow_run_id: str = ""
    is_deployed: bool = False
    # For a caller that tests the model itself: no test rows are held out, and the validation
    # rows teach any trainer that needs none to choose by.
    learns_from_all: bool = False
    steps: dict[str, bool] = field(default_factory=dict)  # whether each call of one was cached
    cached: bool | None = None  # a step sets it if the store cannot tell
    _builds: int | None = None  # the store's, when the step at hand began

    def call(self, name: str, work: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._builds is not None:  # it is part of the step that called it
            return work(self, *args, **kwargs)
        self._builds = self.store.builds
        self.cached = None
        try:
            value = self.execute(name, work, *args, **kwargs)
            self.steps[name] = self.was_cached() and self.steps.get(name, True)
        finally:
            self._builds = None
            release_memory()  # so that one step's peak does not come on top of another's
        return value

    def was_cached(self) -> bool:
        return self.store.builds == self._builds if self.cached is None else self.cached

    def execute(self, name: str, work: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return work(self, *args, **kwargs)

    @contextmanager
    def progress(self, what: str) -> Iterator[Show]:
        yield lambda percent, note: None

    def announce(self, what: str, version: Version, reason: str) -> None:
        """Tell whoever listens for events."""

    def queue(self, requests: list[TrainingRequest]) -> None:
        """These will be trained next, so any workers may start on them."""

    def train_elsewhere(self, request: TrainingRequest) -> Ref | None:
        """None if there are no workers for it."""
        return None


def step(work: Callable[Concatenate[Context, P], T]) -> Callable[Concatenate[Context, P], T]:
    @wraps(work)
    def call(context: Context, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return cast(T, context.call(work.__name__.replace("_", "-"), work, *args, **kwargs))

    return call
