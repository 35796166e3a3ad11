"""What will be trained: the plan, and the request that takes it to a worker.

These are plain data. Prefect stores a request's JSON, so a new field needs a default, and any
other change a migration in `registry.migrations`.
"""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import TypeAdapter

from finetide.config import Config
from finetide.config.sections import AUTO, TrainConfig
from finetide.models.encoders.base import Base
from finetide.spec import Spec
from finetide.store.store import Ref

PARENT_ROWS_FILE = "rows.npy"


@dataclass(frozen=True)
class Parent:
    """What a warm retrain continues from."""

    model: Base
    rows: Ref  # holds the numbers of the training rows that it is to see


@dataclass(frozen=True)
class Plan:
    """Complete and frozen. A trainer sees this, and never the user's config."""

    recipe: str  # names the trainer
    encoders: list[Base]  # the first is the base model; a ridge may read another beside it
    metric: str
    settings: TrainConfig
    max_length: int | Literal["auto"] | None = "auto"
    pads_to_max_length: bool = False
    classes: dict[str, str] = field(default_factory=dict)  # descriptions, by name
    budget: int = 1  # how many times the usual number of steps may be spent
    stock_only: bool = False
    random_init: bool = False
    trust_remote_code: bool = False
    masking: dict[str, float] | None = None  # only in pretraining
    parent: Parent | None = None

    @property
    def base(self) -> Base:
        return self.encoders[0]

    @property
    def start(self) -> Base:
        """The weights that training starts from."""
        return self.parent.model if self.parent else self.base

    def written_into(self, config: Config) -> Config:
        """The user's config with what it left open filled in, as a version's record keeps it."""
        config = config.model_copy(deep=True)
        if config.model.checkpoint == AUTO:
            config.model.checkpoint = self.base.checkpoint
            config.model.revision = self.base.revision
        config.model.search = False
        config.train.recipe = self.settings.recipe
        config.gate.on_inconclusive = config.gate.on_inconclusive or "auto"
        config.tokenize.max_length = self.max_length
        if not self.parent:
            config.train.epochs = self.settings.epochs
        return config


@dataclass(frozen=True)
class TrainingRequest:
    """All that a process or a machine needs to train a model, beside the store."""

    plan: Plan
    spec: Spec
    rows: Ref  # the select step's output: tokens and labels, and no texts


REQUEST = TypeAdapter(TrainingRequest)  # to and from its JSON
