"""Folding a calibration into a classifier's head, so that every tool gives calibrated scores."""

from typing import Any

import numpy as np

from finetide.evaluation.calibration import fit_calibration
from finetide.evaluation.scores import Array
from finetide.models.transformer.heads import rescale_outputs
from finetide.spec import Spec, Task

MIN_ROWS = 20  # fewer say too little about a temperature
MAX_ROWS = 5000  # more would only take longer
# A model that has learned nothing would otherwise have its head scaled to nearly zero.
MAX_TEMPERATURE = 8.0


def calibrate(model: Any, logits: Array, truth: Array) -> float:
    """Divide the model's outputs by the temperature that suits these held-out rows, and return it.

    That is temperature scaling (Guo et al., "On Calibration of Modern Neural Networks", 2017).
    `truth` is class numbers, or for multi-label a row of 0 and 1 each.
    """
    config = model.config
    if len(truth) < MIN_ROWS or config.problem_type == "regression":
        return 1.0

    task: Task = "multilabel" if truth.ndim == 2 else "multiclass"
    spec = Spec(task, text=[], label=None, labels=list(config.id2label.values()))
    sample = slice(None, None, len(truth) // MAX_ROWS + 1)
    [weight], _ = fit_calibration([logits[sample].astype(np.float64)], [], truth[sample], spec)

    temperature = float(np.clip(1 / weight, 1 / MAX_TEMPERATURE, MAX_TEMPERATURE))
    rescale_outputs(model, 1 / temperature, 0)
    return temperature
