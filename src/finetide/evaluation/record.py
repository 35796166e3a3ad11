"""Everything that is known about a version.

The summary, the report, `--json` and Prefect's artifacts are all views of the one `Record`.
"""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, field_serializer

from finetide.config import Config
from finetide.evaluation.headline import Headline, headline_metric, share_range
from finetide.evaluation.takeover_verdict import Takeover
from finetide.spec import ColumnKind, Spec
from finetide.system.files import write_json

FORMAT = 2  # raise it when a stored record needs a migration

Metrics = dict[str, dict[str, float]]  # by split, then by name

# How the rows that measure a model came by their scores, and how a sentence says so.
METHODS = {
    "left-out": "labelled rows, each scored by a model that had seen neither it nor its like",
    "later": "of the latest labelled rows, each scored by a model that knew only earlier ones",
    "folds": "labelled rows, each scored by a training of this kind that left it out",
    "held-out": "rows that it was not trained on",
    "trained-on": "rows that it was trained on, which flatters it",
    "given": "rows, which it may or may not have been trained on",
}
LEFT_OUT = ("left-out", "later", "folds")  # the methods whose scores come from many fits
# Such fits share most rows, so their scores vary more than independent ones. This was measured.
DEPENDENCE = 1.4
AGREEMENT = "Only a machine labelled them, so this measures agreement with it, and not accuracy."

_METRIC_NAMES = {"macro_f1": "Macro-F1", "micro_f1": "Micro-F1", "mcc": "MCC"}


@dataclass(frozen=True)
class Estimate:
    """The run's metric, with the range that holds the truth nine times in ten."""

    metric: str
    value: float
    low: float
    high: float
    rows: int
    method: str  # one of METHODS
    tfidf: float | None = None
    tfidf_rows: int | None = None  # of these rows; with many, it has scores for only some
    is_agreement: bool = False  # with a machine's labels, where no person gave any

    def in_words(self) -> str:
        name = _METRIC_NAMES.get(self.metric, self.metric.capitalize())
        sentences = [
            f"{name} {self.value:.3f}, and with 90% certainty between "
            f"{self.low:.3f} and {self.high:.3f}.",
            f"That rests on {self.rows:,} {METHODS[self.method]}.",
        ]
        if self.is_agreement:
            sentences.append(AGREEMENT)

        is_lopsided = self.high - self.value > 1.5 * (self.value - self.low)
        if self.method in LEFT_OUT and is_lopsided:
            sentences.append("With so few rows a class, the figure itself errs low.")

        if self.tfidf is not None:
            is_all = self.tfidf_rows == self.rows
            rows = "the same rows" if is_all else f"{self.tfidf_rows:,} of them"
            sentences.append(f"Counting words (TF-IDF) gets {self.tfidf:.3f} on {rows}.")
        return " ".join(sentences)


@dataclass(frozen=True)
class ClassFigures:
    """How well one class is found. A class with no rows has no figures."""

    label: str
    rows: int
    precision: float | None
    recall: float | None
    f1: float | None


@dataclass(frozen=True)
class LevelFigures:
    """How often a path is right from the top down to one level, with the 90% range."""

    name: str
    accuracy: float
    low: float
    high: float
    macro_f1: float
    classes: list[ClassFigures]  # the paths, cut to this level


@dataclass(frozen=True)
class ColumnUse:
    """A column beside the text. It is used if left-out rows showed that it helps."""

    name: str
    kind: ColumnKind
    used: bool


@dataclass(frozen=True)
class Abstention:
    """How much a model can answer unchecked, if its answers are to meet a target accuracy."""

    threshold: float  # on an answer's confidence, chosen on left-out or validation rows
    coverage: float  # the share of the test rows that are answered
    accuracy: float | None  # among those
    certified: bool  # if not, the threshold is an estimate, or 1 where a target is set
    target: float
    rows: int  # that chose the threshold
    rows_needed: int | None  # to certify the target, if more rows could

    def in_words(self, is_applied: bool) -> str:
        """`is_applied` says whether the model marks its answers by this threshold."""
        target = f"{self.target * 100:g}%"
        if self.certified:
            proof = f"That such answers are {target} right is certified on {self.rows:,} other rows"
            return f"{self._on_test_rows(is_applied)} {proof}."

        lack = f"To certify that its surest answers are {target} right takes {self._remedy()}."
        if self.threshold < 1:
            return f"{self._on_test_rows(is_applied)} {lack}"
        return f"No answer is marked confident. {lack}" if is_applied else lack

    def _remedy(self) -> str:
        if self.rows_needed and self.rows_needed < 100 * self.rows:
            return f"about {self.rows_needed:,} rows to check them on, and there are {self.rows:,}"
        return "a better model, or a lower target"

    def _on_test_rows(self, is_applied: bool) -> str:
        if self.accuracy is None:
            return "It is sure enough of none of the test rows."

        # Rounded down, so that a miss looks like one.
        percent = math.floor(self.accuracy * 1000 + 1e-6) / 10
        rows = f"{self._verb(is_applied)} {self.coverage:.0%} of the test rows"
        words = f"It {rows}, and {percent:g}% of those are right."
        if self.accuracy < self.target:
            words += f" On these few rows, that is under {self.target * 100:g}%."
        return words

    def _verb(self, is_applied: bool) -> str:
        return "marks as confident" if is_applied else "is surest of"


@dataclass(frozen=True)
class SurePaths(Abstention):
    """The same for paths, where an answer stops at the deepest level that is sure."""

    shares: list[float]  # of the test rows, whose sure path ends at each level

    def in_words(self, is_applied: bool = True) -> str:
        if self.certified:
            return super().in_words(is_applied)
        return f"No path is sure at any level. To certify that takes {self._remedy()}."

    def _verb(self, is_applied: bool) -> str:
        return "gives a sure path at some level to"


@dataclass(frozen=True)
class Trial:
    """A line in the table of candidates."""

    checkpoint: str
    recipe: str
    score: float | None  # the run's metric; None if it failed
    seconds: float  # of training
    chosen: bool
    learning_rate: float | None
    seed: int | None  # None for the average of several
    scored_on: str  # `validation`, `folds` or `left-out rows`
    error: str | None = None


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class DataProfile(_Frozen):
    """The rows that a version was made from. An imported version has an empty one."""

    digest: str = ""
    rows: dict[str, int] = {}  # by split
    label_shares: dict[str, float] = {}  # of the training rows
    characters: dict[int, float] = {}  # in a training row, by percentile
    values: dict[int, float] = {}  # of a regression's label, by percentile


class BaseCheckpoint(_Frozen):
    """The model that training started from."""

    checkpoint: str  # a hub id, a folder, or NAME@VERSION
    revision: str  # the hub's commit, or the digest of the files
    base: "BaseCheckpoint | None" = None  # a registered version's own

    @property
    def origin(self) -> "BaseCheckpoint":
        """The first in the line, which is no registered version."""
        return self.base.origin if self.base else self


class StockFigures(_Frozen):
    """The run's metric for a ridge's stock checkpoint and for the whole model, on the same rows."""

    alone: float
    whole: float


class TrainingLog(_Frozen):
    """How a training went. An imported version has an empty one."""

    seconds: float = 0
    examples: int = 0  # a row counts once for each epoch
    device: str | None = None
    precision: str | None = None
    processes: int | None = None
    forward: str | None = None  # how the encoder was run

    # Only a fine-tuning has these.
    learning_rate: float | None = None
    full_learning_rate: float | None = None  # of the full training that a warm retrain stems from
    step: int = 0
    total_steps: int = 0
    resumed_from_step: int = 0
    stepping: str | None = None  # eagerly, or as CUDA graphs
    losses: list[tuple[int, float]] = []  # each with its step
    scores: list[float] = []  # on validation after each epoch; higher is better
    best_epoch: int = 1
    temperature: float | None = None  # of the calibration

    # Only a ridge has these.
    penalty: float | None = None
    word_share: float | None = None
    column_weights: dict[str, float] = {}  # in its kernel. A column that does not help has 0
    stock_alone: StockFigures | None = None


class Record(_Frozen):
    """A version's lineage, settings and figures. `registry.migrations` reads a stored one."""

    format: int = FORMAT
    spec: Spec
    metric: str  # that chose among the candidates, and decides the gate

    base: BaseCheckpoint
    parents: list[str] = []  # of a warm retrain, the nearest first
    data: DataProfile = DataProfile()
    config: dict[str, Any]  # `Config.shareable()`, which holds no password
    settings_digest: str = ""  # of what a warm retrain must share with this version
    training: TrainingLog = TrainingLog()
    candidates: list[Trial] = []
    flow_run_id: str = ""
    libraries: dict[str, str] = {}

    metrics: Metrics = {}
    baseline: Metrics = {}  # of the trivial answer, or of a language model before pretraining
    yardstick: Metrics | None = None  # of TF-IDF
    out_of_fold: dict[str, float] | None = None
    estimate: Estimate | None = None
    measured_headline: Headline | None = None  # on the estimate's rows. Views read `headline`
    classes: list[ClassFigures] = []  # on the estimate's rows
    unmeasured: list[str] = []  # the classes with no test row
    levels: list[LevelFigures] = []  # on the estimate's rows, the top first
    columns: list[ColumnUse] = []
    automation: Abstention | None = None
    sure_paths: SurePaths | None = None  # with levels and a target accuracy
    takeover: Takeover | None = None  # with machine labels
    unmet: list[str] = []  # where evaluate.threshold's precision is missed
    advice: list[str] = []

    @property
    def settings(self) -> Config:
        """The config, checked only here so that a version opens whatever its settings were."""
        return Config.model_validate(self.config)

    @property
    def headline(self) -> Headline | None:
        """The one figure that every view shows. An imported version has none."""
        if self.measured_headline:
            return self.measured_headline
        if self.estimate:
            return _headline_of_estimate(self.estimate, self.classes, self.spec)
        return _headline_of_metrics(self)

    @property
    def measures_agreement(self) -> bool:
        """Whether its figures compare it with a machine's labels, and not with people's."""
        return bool(self.estimate and self.estimate.is_agreement)

    @property
    def has_target(self) -> bool:
        """Whether its confident answers are held to a target accuracy."""
        return self.spec.max_distance is not None

    @property
    def about_automation(self) -> str | None:
        # Without a target, the verdict alone says which answers are confident.
        if not self.automation or (self.takeover and not self.has_target):
            return None
        if self.measures_agreement:
            return (
                "No answer is marked confident, because only people's labels can certify a target "
                "accuracy. Label some rows, or unset evaluate.target_accuracy."
            )

        words = self.automation.in_words(self.has_target)
        if self.automation.certified and not self.has_target:
            setting = f"evaluate.target_accuracy={self.automation.target:g}"
            words += f" Set {setting} to have such answers marked."
        if self.sure_paths:
            words += f" {self.sure_paths.in_words()}"
        return words

    @field_serializer("spec")
    def _spec_as_json(self, spec: Spec) -> dict[str, Any]:
        return spec.as_json()

    def save(self, path: Path) -> None:
        # Not pydantic's own JSON, which would write a loss of NaN as null.
        write_json(path, self.model_dump())


def _headline_of_estimate(estimate: Estimate, classes: list[ClassFigures], spec: Spec) -> Headline:
    """For a record that has no headline of its own. Its classes still give the accuracy."""
    headline = Headline(
        estimate.metric,
        estimate.value,
        estimate.low,
        estimate.high,
        estimate.rows,
        classes=sum(figures.rows > 0 for figures in classes),
        is_agreement=estimate.is_agreement,
        tfidf=estimate.tfidf,
        tfidf_rows=estimate.tfidf_rows,
    )
    wanted = headline_metric(estimate.metric, spec)
    if wanted != "accuracy" or estimate.metric == "accuracy" or not classes:
        return headline

    accuracy = sum((figures.recall or 0) * figures.rows for figures in classes) / estimate.rows
    dependence = DEPENDENCE if estimate.method in LEFT_OUT else 1
    low, high = share_range(accuracy, estimate.rows / dependence**2)
    trivial = max(figures.rows for figures in classes) / estimate.rows
    return replace(
        headline,
        metric="accuracy",
        value=accuracy,
        low=low,
        high=high,
        trivial=trivial,
        has_learned=sum(bool(figures.recall) for figures in classes) > 1,
        tfidf=None,
        tfidf_rows=None,
    )


def _headline_of_metrics(record: Record) -> Headline | None:
    """For a record that has only its held-out metrics, as a masked language model's has."""
    split = "test" if record.metrics.get("test") else "validation"
    metric = headline_metric(record.metric, record.spec)
    value = record.metrics.get(split, {}).get(metric)
    rows = record.data.rows.get(split)
    if value is None or not rows:
        return None

    low, high = share_range(value, rows) if metric == "accuracy" else (None, None)
    trivial = record.baseline.get(split, {}).get(metric)
    has_learned = metric != "loss" or trivial is None or value < trivial
    classes = len(record.spec.labels)
    return Headline(
        metric, value, low, high, rows, classes, trivial=trivial, has_learned=has_learned
    )
