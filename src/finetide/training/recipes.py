"""How fast each part of a model learns, and at which step."""

import math
from typing import Any

from torch import nn

from finetide.encoder.heads import output_layer


def suitable_learning_rate(config: Any, random_init: bool) -> float:
    """Narrow models need, and bear, larger steps. So do those that start from nothing."""
    rates = {256: 3e-4, 512: 1e-4, 768: 3e-5}
    rate = next((rate for width, rate in rates.items() if config.hidden_size <= width), 1e-5)
    return max(rate, 1e-4) if random_init else rate


def output_rate_factors(model: Any) -> dict[nn.Parameter, float]:
    """The output layer learns faster the more labels it has, and with two at the model's own rate.

    Telling many classes apart takes large weights, and Adam moves a weight by only the rate a step.
    """
    factor = min(max(model.config.num_labels / 2, 1.0), 20.0)
    return dict.fromkeys(output_layer(model).parameters(), factor)


def schedule(step: int, total_steps: int, warmup: float) -> float:
    """The share of the peak rate: up in a straight line, then down in one. No step gets 0."""
    rising = math.ceil(warmup * total_steps)
    return (step + 1) / rising if step < rising else (total_steps - step) / (total_steps - rising)
