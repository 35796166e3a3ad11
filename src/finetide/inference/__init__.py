"""Using a model."""

from typing import Any

from finetide.inference.predicting import Predictor

__all__ = ["Predictor", "mask_at_indexes"]


def __getattr__(name: str) -> Any:
    if name != "mask_at_indexes":
        raise AttributeError(name)
    from finetide.models.finetuning.mlm.scoring import (
        mask_at_indexes,  # only now, as it loads torch
    )

    return mask_at_indexes
