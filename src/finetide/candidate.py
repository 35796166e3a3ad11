"""One model that a run may make: before it is fitted, after, and how it did."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from finetide.config.sections import TrainConfig
from finetide.registry.record import Automation, Metrics
from finetide.spec import Spec
from finetide.store.store import Ref, Store
from finetide.system.files import plain, read_json, write_json
from finetide.training.job import Job, Masking, Settings

COUNTS_FILE, ROWS_FILE, EVALUATION_FILE = "counts.npy", "rows.npy", "evaluation.json"
SCORES_FILE = "test-scores.npy"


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
class Candidate:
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
        from finetide.encoder.hardware import if_present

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

    def fitted(self, store: Store, trained: Ref) -> "Fitted":
        folder = store.folder(trained)
        training = read_json(folder / "training.json")
        return Fitted(
            **{f.name: getattr(self, f.name) for f in fields(Candidate)},
            trained=trained,
            folder=folder / "model",
            training=training,
        )


@dataclass(frozen=True, kw_only=True)
class Fitted(Candidate):
    trained: Ref
    folder: Path  # as `save_pretrained` left it
    training: dict[str, Any]  # the losses, the scores on validation, and how it ran

    @property
    def score(self) -> float:
        """On validation, of the epoch that was kept or of the averaged weights."""
        kept = self.training["scores"][self.training["best_epoch"] - 1]
        return float(self.training.get("averaged_score", -kept if self.masking else kept))


@dataclass(frozen=True)
class Evaluation:
    folder: Path  # holds the scores of the test rows
    metrics: Metrics
    baseline: Metrics  # of the trivial answer or, for pretraining, of the model before it
    threshold: float | None = None
    warnings: list[str] = field(default_factory=list)
    thresholds: dict[str, float] | None = None
    unmeasured: list[str] | None = None  # the classes with no test row; format 1 did not look
    automation: Automation | None = None  # for the usual target, if none is set
    max_distance: float | None = None  # from the training rows; only a target gives one
    # These are added by the run, and are not stored with the step.
    tfidf: "Evaluation | None" = None
    out_of_fold: dict[str, float] | None = None
    advice: list[str] = field(default_factory=list)

    @property
    def yardstick(self) -> Metrics | None:
        return self.tfidf.metrics if self.tfidf else None

    @property
    def target(self) -> Automation | None:
        """What came of `evaluate.target_accuracy`, if that is set."""
        return None if self.max_distance is None else self.automation

    @property
    def about_automation(self) -> str | None:
        return self.automation.in_words(bool(self.target)) if self.automation else None

    def test_scores(self) -> NDArray[Any]:
        return np.asarray(np.load(self.folder / SCORES_FILE))

    def decided(self, spec: Spec) -> Spec:
        spec = replace(spec, threshold=self.threshold, thresholds=self.thresholds)
        if not (target := self.target):
            return spec
        return replace(spec, min_confidence=target.threshold, max_distance=self.max_distance)

    def save(self) -> None:
        values = {
            k: v
            for k, v in vars(self).items()
            if k not in ("folder", "tfidf", "out_of_fold", "advice")
        }
        write_json(self.folder / EVALUATION_FILE, values | {"automation": plain(self.automation)})

    @classmethod
    def load(cls, folder: Path) -> Self:
        values = read_json(folder / EVALUATION_FILE)
        automation = Automation(**found) if (found := values.get("automation")) else None
        return cls(folder, **values | {"automation": automation})


def metrics_table(
    metrics: Metrics,
    baseline: Metrics,
    yardstick: Metrics | None,
    out_of_fold: dict[str, float] | None = None,
) -> tuple[list[str], list[list[object]]]:
    """A header, and a row for each metric: the model's figures, then its rivals'."""
    split = "test" if "test" in metrics else "validation"
    columns = metrics | ({"out of fold": out_of_fold} if out_of_fold else {})
    columns |= {"test TF-IDF": yardstick["test"]} if yardstick else {}
    columns |= {f"{split} baseline": baseline[split]}
    names = list(metrics["validation"])
    if "f1" in names and "precision" not in names:  # without a positive class it is macro-F1
        names.remove("f1")
    return ["metric", *columns], [[name, *(c[name] for c in columns.values())] for name in names]
