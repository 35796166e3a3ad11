"""Using a model."""

from finetide.inference.classifier import Predictor
from finetide.inference.masked_lm import mask_at_indexes

__all__ = ["Predictor", "mask_at_indexes"]
