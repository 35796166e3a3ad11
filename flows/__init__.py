"""Prefect flows: the order of the steps."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import finetide.tasks  # noqa: F401  (sets Prefect's defaults before it is imported)

if TYPE_CHECKING:
    from finetide.flows.pipeline import pretrain_pipeline, train_pipeline
    from finetide.flows.result import RunResult

__all__ = ["RunResult", "pretrain_pipeline", "train_pipeline"]


def __getattr__(name: str) -> Any:
    """Load the flows only when asked, so that a server can be started before Prefect is loaded."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("finetide.flows.pipeline"), name)
