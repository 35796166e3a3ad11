"""Using a model."""

from finetide.inference.predictor import Predictor
from finetide.training.masking import mask_at_indexes

__all__ = ["Predictor", "mask_at_indexes"]
