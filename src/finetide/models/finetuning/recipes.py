"""The recipes' numbers: how long a model learns, and how fast each of its parts does.

`classic` is BERT's published recipe (Devlin and others, 2019). `adaptive` builds on what the
encoder knows: lower layers learn more slowly, the head starts from zero, and scores are calibrated.
"""

import math
import re

LEAST_EPOCHS = 3
MOST_EPOCHS = 20
LEAST_STEPS = 400
TOKEN_BUDGET = 1_000_000  # no epoch is added beyond it: long texts teach more in a step
LAYER_DECAY = 0.8
RATE_BY_WIDTH = {256: 3e-4, 512: 1e-4, 768: 3e-5}  # for models up to so wide
WIDE_RATE = 1e-5
RANDOM_INIT_RATE = 1e-4
LAYER_NUMBER = re.compile(r"\.(?:layers?|h|block)\.(\d+)\.")


def suitable_epochs(rows: int, tokens: int, batch_size: int, budget: int = 1) -> int:
    """Few rows need more epochs to give enough steps."""
    steps_in_epoch = math.ceil(rows / batch_size)
    wanted = math.ceil(budget * LEAST_STEPS / steps_in_epoch)
    affordable = budget * TOKEN_BUDGET // tokens
    return max(min(wanted, affordable, budget * MOST_EPOCHS), LEAST_EPOCHS)


def suitable_learning_rate(recipe: str, width: int, random_init: bool) -> float:
    """Narrow models need, and bear, larger steps. So do those that start from nothing."""
    rate = next((rate for widest, rate in RATE_BY_WIDTH.items() if width <= widest), WIDE_RATE)
    if random_init:
        return max(rate, RANDOM_INIT_RATE)
    return 2 * rate if recipe == "adaptive" else rate


def output_factor(labels: int, starts_at_zero: bool) -> float:
    """The output layer learns faster the more labels it has, and when it has to grow from zero.

    Telling many classes apart takes large weights, and Adam moves a weight by only the rate a step.
    """
    least = 10.0 if starts_at_zero else 1.0
    return min(max(labels / 2, least), 20.0)


def layer_factors(names: list[str]) -> dict[str, float]:
    """Each parameter's share of the rate: 0.8 to the power of its depth below the top layer.

    Lower layers know what is general, and are changed less (Howard and Ruder, "Universal Language
    Model Fine-tuning", 2018).
    """
    heights = {}
    for name in names:
        layer = LAYER_NUMBER.search(name)
        if "embeddings" in name:
            heights[name] = 0
        elif layer:
            heights[name] = int(layer[1]) + 1
    top = max(heights.values(), default=0)
    return {name: LAYER_DECAY ** (top - heights.get(name, top)) for name in names}


def schedule(step: int, total_steps: int, warmup: float) -> float:
    """The share of the peak rate: up in a straight line, then down in one. No step gets 0."""
    rising = math.ceil(warmup * total_steps)
    if step < rising:
        return (step + 1) / rising
    return (total_steps - step) / (total_steps - rising)
