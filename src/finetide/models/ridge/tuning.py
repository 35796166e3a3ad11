"""What was chosen for a ridge, with which it is fitted to other rows without a new search."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from finetide.models.ridge import kernel
from finetide.models.ridge.examples import Examples
from finetide.models.ridge.kernel import Settings
from finetide.models.ridge.machine_labels import (
    USUAL_WEIGHTS,
    AnyRidge,
    TwoRidges,
    takes_two_ridges,
)


@dataclass(frozen=True)
class Tuning:
    settings: Settings
    # With a machine's labels, there is a second ridge on people's rows alone.
    own_settings: Settings | None = None
    shares: tuple[float, ...] = tuple(USUAL_WEIGHTS / USUAL_WEIGHTS.sum())

    @classmethod
    def of(cls, ridge: AnyRidge) -> Self:
        if isinstance(ridge, TwoRidges):
            return cls(ridge.settings, ridge.own.settings, tuple(ridge.shares))
        return cls(ridge.settings)

    def fit(self, examples: Examples) -> AnyRidge:
        pooled = kernel.fit(examples, self.settings)
        if not takes_two_ridges(examples):
            return pooled
        own_settings = self.own_settings or self.settings
        own = kernel.fit_with(pooled.kernel, examples, own_settings, only_people=True)
        return TwoRidges(own, pooled, np.array(self.shares))
