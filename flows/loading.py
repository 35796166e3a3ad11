"""Loading a run's libraries while it has to wait anyway. Its steps would load them as they come."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from importlib import import_module

Load = Callable[[], object]


def _modules(*names: str) -> list[Load]:
    return [partial(import_module, name) for name in names]


def _language_detector() -> None:
    from finetide.models.encoders.language import is_foreign

    is_foreign("Any text", vocabulary=())


def _installed_packages() -> None:
    """MLflow lists them all when it first saves a model."""
    from mlflow.utils.requirements_utils import warn_dependency_requirement_mismatches

    warn_dependency_requirement_mismatches(["numpy"])


# Each list is in the order of use. None has torch, which a ridge has no use for.
ENGINE = _modules("prefect.flow_engine", "prefect.task_engine", "finetide.flows.deployed")
PREPARING = [
    *_modules("polars", "finetide.data.validation.validate", "pandera.backends.polars.container"),
    _language_detector,
    *_modules("sklearn.feature_extraction.text", "finetide.evaluation.tfidf"),
]
TRAINING = _modules("finetide.models.ridge.trainer", "onnx", "onnxruntime")
REGISTERING = [
    *_modules(
        "mlflow",
        "mlflow.store.tracking.sqlalchemy_store",
        "mlflow.store.model_registry.sqlalchemy_store",
        "mlflow.pyfunc",
        "finetide.registry.pyfunc",
        "finetide.steps.judge",
    ),
    _installed_packages,
]


def load_until(is_over: Callable[[], bool], loads: Iterable[Load]) -> None:
    """Load one after the other, until the wait is over."""
    for load in loads:
        if is_over():
            return
        with suppress(Exception):  # a step that needs it will say what is wrong
            load()
