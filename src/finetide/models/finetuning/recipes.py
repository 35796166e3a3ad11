"""The recipes' numbers: how long a model learns, and how fast each of its parts does."""

import math
import re
from dataclasses import dataclass

CLASSIC_EPOCHS, MAX_EPOCHS = 3, 20
MIN_STEPS = 400
TOKEN_BUDGET = 1_000_000  # no epoch is added beyond it: long texts teach more in a step
LAYER_DECAY = 0.8
POOLED_SIZE = 0.5  # the root mean square of the pooler's outputs, which keeps tanh nearly straight
THIN_VALIDATION = 300  # with fewer rows, choices are made over folds instead


@dataclass(frozen=True)
class Recipe:
    fine_tunes: bool  # else only the output layer is fitted
    # It builds on what the encoder knows, its scores are calibrated, and each label of a
    # multi-label task has its own threshold. Without this it is BERT's published recipe.
    adapts: bool
    is_ridge: bool = False  # then the model is more than a stock checkpoint


RECIPES = {
    "classic": Recipe(fine_tunes=True, adapts=False),
    "adaptive": Recipe(fine_tunes=True, adapts=True),
    "frozen": Recipe(fine_tunes=False, adapts=True),
    "ridge": Recipe(fine_tunes=False, adapts=True, is_ridge=True),
    "blend": Recipe(fine_tunes=False, adapts=True, is_ridge=True),
}


def recipe_of(name: str | None) -> Recipe:
    """A training that format 1 sent to a worker names none."""
    return RECIPES[name or "classic"]


def suitable_epochs(recipe: str | None, rows: int, tokens: int, batch_size: int) -> int:
    if recipe != "adaptive":
        return CLASSIC_EPOCHS
    wanted = math.ceil(MIN_STEPS / math.ceil(rows / batch_size))
    return max(min(wanted, MAX_EPOCHS, TOKEN_BUDGET // tokens), CLASSIC_EPOCHS)


def suitable_learning_rate(recipe: str | None, width: int, random_init: bool) -> float:
    """Narrow models need, and bear, larger steps. So do those that start from nothing."""
    rates = {256: 3e-4, 512: 1e-4, 768: 3e-5}
    rate = next((rate for widest, rate in rates.items() if width <= widest), 1e-5)
    if random_init:
        return max(rate, 1e-4)
    return 2 * rate if recipe == "adaptive" else rate


def output_factor(labels: int, starts_at_zero: bool) -> float:
    """The output layer learns faster the more labels it has, and when it has to grow from zero.

    Telling many classes apart takes large weights, and Adam moves a weight by only the rate a step.
    """
    return min(max(labels / 2, 10.0 if starts_at_zero else 1.0), 20.0)


def layer_factors(names: list[str]) -> dict[str, float]:
    """By parameter: lower layers know what is general, and are changed less."""
    found = {name: re.search(r"\.(?:layers?|h|block)\.(\d+)\.", name) for name in names}
    heights = {name: int(match[1]) + 1 for name, match in found.items() if match}
    top = max(heights.values(), default=0)
    heights |= {name: 0 for name in names if "embeddings" in name}
    return {name: LAYER_DECAY ** (top - heights.get(name, top)) for name in names}


def schedule(step: int, total_steps: int, warmup: float) -> float:
    """The share of the peak rate: up in a straight line, then down in one. No step gets 0."""
    rising = math.ceil(warmup * total_steps)
    return (step + 1) / rising if step < rising else (total_steps - step) / (total_steps - rising)
