"""Using a model: predictions, explanations, counts, exports and the HTTP server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from finetide.inference.predictor import Predictor
    from finetide.models.finetuning.mlm.scoring import mask_at_indexes

__all__ = ["Predictor", "mask_at_indexes"]
_MODULES = {
    "Predictor": "finetide.inference.predictor",
    "mask_at_indexes": "finetide.models.finetuning.mlm.scoring",
}


def __getattr__(name: str) -> Any:
    """Each is imported only when it is asked for, as one loads pyarrow and the other torch."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
