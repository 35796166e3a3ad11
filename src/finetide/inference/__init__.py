"""Using a model: predictions, explanations, counts, exports and the HTTP server."""

from typing import Any

from finetide.inference.predictor import Predictor

__all__ = ["Predictor", "mask_at_indexes"]


def __getattr__(name: str) -> Any:
    """`mask_at_indexes` is imported only when it is asked for, as that loads torch."""
    if name != "mask_at_indexes":
        raise AttributeError(name)
    from finetide.models.finetuning.mlm.scoring import mask_at_indexes

    return mask_at_indexes
