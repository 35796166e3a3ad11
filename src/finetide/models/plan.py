"""One model that a run may make, before it is trained and after."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from finetide.config import Config
from finetide.config.sections import TrainConfig
from finetide.evaluation.record import Trial
from finetide.models.finetuning.job import Job, Masking, Settings
from finetide.models.transformer.loading import if_present
from finetide.spec import Spec
from finetide.store.store import Ref, Store

COUNTS_FILE, ROWS_FILE = "counts.npy", "rows.npy"


@dataclass(frozen=True)
class Base(Ref):
    """A base model's files in the store, and where they came from."""

    checkpoint: str = ""  # a hub id, a folder, or NAME@VERSION
    revision: str = ""  # the hub's commit, else the digest of the files
    is_registered: bool = False


@dataclass(frozen=True)
class Parent(Ref):
    """The rows that a warm retrain takes, and the version that it continues from."""

    model: Base | None = None  # format 1 sent it as the candidate's base


@dataclass(frozen=True)
class TrainingRequest:
    """Plain data, so that another process or machine can fit it.

    Prefect stores its JSON, so a field is never renamed, and a new one has a default.
    """

    base: Base
    data: Ref  # the selected rows
    spec: Spec
    config: TrainConfig
    metric: str
    random_init: bool = False
    trust_remote_code: bool = False
    masking: Masking | None = None
    counts: Ref | None = None
    parent: Parent | None = None

    @property
    def start(self) -> Base:
        """The weights that training starts from."""
        return (self.parent and self.parent.model) or self.base

    @property
    def scoring_device(self) -> str:
        return if_present(self.config.device)

    def job(self, store: Store) -> Job:
        """With its references as local paths."""
        return Job(
            base=store.folder(self.start),
            data=store.folder(self.data),
            spec=self.spec,
            settings=Settings.of(self.config),
            masking=self.masking or Masking(),
            token_counts=store.folder(self.counts) / COUNTS_FILE if self.counts else None,
            rows=store.folder(self.parent) / ROWS_FILE if self.parent else None,
            random_init=self.random_init,
            grow_head=self.parent is not None,
            trust_remote_code=self.trust_remote_code,
        )


@dataclass(frozen=True)
class Result:
    """A candidate once it is trained."""

    candidate: TrainingRequest
    config: Config  # complete: what the name remembers
    trained: Ref
    folder: Path  # of the model
    training: dict[str, Any]  # the losses, the scores on validation, and how it ran
    score: float  # on validation or over folds; higher is better
    out_of_fold: Any = None  # every row's scores, from a model that did not see it
    trials: list[Trial] = field(default_factory=list)  # of the search that it won
    learned: tuple[str, ...] = ("train",)  # the splits that it learned from

    @classmethod
    def load(cls, store: Store, candidate: TrainingRequest, config: Config, trained: Ref) -> Self:
        training = store.read_json(trained, "training.json")
        kept = training["scores"][training["best_epoch"] - 1]
        score = training.get("averaged_score", -kept if candidate.masking else kept)
        return cls(candidate, config, trained, store.folder(trained) / "model", training, score)
