"""Calibration: scaling a classifier's logits so that a score of 0.9 is right nine times in ten."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import one_hot

from finetide.models.transformer.heads import rescale_outputs

MIN_ROWS, MAX_ROWS = 20, 5000
LIMIT = 8.0  # a temperature lies between this and its inverse


def calibrate(model: Any, logits: NDArray[Any], truth: NDArray[Any]) -> float:
    """Fold the temperature that suits these held-out rows into the head, and return it."""
    if len(truth) < MIN_ROWS or model.config.problem_type == "regression":
        return 1.0
    step = len(truth) // MAX_ROWS + 1
    temperature = fit_temperature(logits[::step], truth[::step])
    rescale_outputs(model, 1 / temperature, 0)
    return temperature


def fit_temperature(logits: NDArray[Any], truth: NDArray[Any]) -> float:
    """The one with the least loss. `truth` is class numbers, or for multi-label rows of 0 and 1."""
    given, labels = torch.tensor(logits, dtype=torch.float64), torch.tensor(truth)
    # As in Platt scaling, a label is a little less than certain. A few rows that are all right
    # would otherwise make every score 1.
    if labels.dim() == 2:
        yes, no = float(labels.sum()), float((1 - labels).sum())
        targets = torch.where(labels == 1, (yes + 1) / (yes + 2), 1 / (no + 2))
    else:
        doubt, marks = 1 / (len(labels) + 2), one_hot(labels, given.shape[1]).double()
        # That doubt goes to the likely rivals: a class that is ruled out would outweigh them all.
        rivals = given.masked_fill(marks == 1, -torch.inf).softmax(1)
        targets = (1 - doubt) * marks + doubt * rivals
    low, high = 1 / LIMIT, LIMIT
    for _ in range(20):  # the loss has one minimum, so its slope says on which side that lies
        middle = float(np.sqrt(low * high))
        scores = (given / middle).sigmoid() if labels.dim() == 2 else (given / middle).softmax(1)
        is_too_sure = ((scores - targets) * given).sum() > 0
        low, high = (middle, high) if is_too_sure else (low, middle)
    return middle
