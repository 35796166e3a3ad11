"""What the training loop takes and gives: plain data and local paths."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol, Self

from finetide.spec import Spec


@dataclass(frozen=True)
class Settings:
    """The config's `train` section, which explains each field."""

    epochs: int = 3
    batch_size: int = 16
    micro_batch_size: int | None = None
    learning_rate: float | None = None
    warmup: float = 0.1
    weight_decay: float = 0.01
    seed: int = 42
    keep: str = "best"
    shuffle: bool = True
    drop_last: bool = False
    workers: int = 0
    device: str = "auto"
    precision: str = "auto"
    checkpoint_seconds: float = 300
    recipe: str = "classic"
    class_weights: str = "none"
    cuda_graphs: bool = True

    @classmethod
    def of(cls, section: Any) -> Self:
        values = {setting.name: getattr(section, setting.name) for setting in fields(cls)}
        return cls(**{name: value for name, value in values.items() if value is not None})


@dataclass(frozen=True)
class Masking:
    """The masking keys of the config's `pretrain` section."""

    proportion: float = 0.15
    smoothing: float = 0.7
    mask_share: float = 0.8
    random_share: float = 0.1


@dataclass(frozen=True)
class Job:
    base: Path  # a `save_pretrained` folder to start from
    data: Path  # holds train/ and validation/ as Arrow files, and tokenizer/
    spec: Spec
    settings: Settings = Settings()
    masking: Masking = Masking()
    token_counts: Path | None = None  # without them, every token is as likely to be masked
    rows: Path | None = None  # the numbers of the training rows to use, if not all
    pooling: str = "mean"  # of a single text, in the adaptive recipe
    random_init: bool = False
    grow_head: bool = False  # keep what the base knows of some classes while adding others
    trust_remote_code: bool = False

    @property
    def adapts(self) -> bool:
        """Whether the recipe builds on what the encoder knows, which a random one does not."""
        return self.settings.recipe == "adaptive" and not self.random_init


@dataclass
class Progress:
    """Where training stands. With the tensors, this is all that a checkpoint holds."""

    total_steps: int
    learning_rate: float
    step: int = 0
    examples: int = 0
    seconds: float = 0.0  # batching and steps, without evaluating and saving
    resumed_from_step: int = 0
    best_epoch: int | None = None
    losses: list[tuple[int, float]] = field(default_factory=list)  # by step
    scores: list[float] = field(default_factory=list)  # on validation, by epoch; higher is better
    stepping: str = "eager"  # or by graphs; with the reason, if those were given up
    temperature: float = 1.0  # the saved head's outputs have been divided by it

    @property
    def note(self) -> str:
        recent = [loss for _, loss in self.losses[-10:]]
        loss = f"loss {sum(recent) / len(recent):.4f}, " if recent else ""
        return f"{loss}{timedelta(seconds=round(self.seconds_left))} left"

    @property
    def seconds_left(self) -> float:
        return self.seconds / self.step * (self.total_steps - self.step)


Report = Callable[[Progress], None]


class Checkpoints(Protocol):
    def save(self, step: int, write: Callable[[Path], None]) -> None:
        """Keep the folder that `write` fills, whole or not at all."""

    def latest(self) -> Path | None:
        """The newest checkpoint that is whole."""
