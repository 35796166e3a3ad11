"""Everything that is known about a version."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from finetide.spec import Spec
from finetide.system.files import read_json, write_json

Metrics = dict[str, dict[str, float]]  # by split, then by name
LEFT_OUT = ("left-out", "later", "folds")
METHODS = {
    "left-out": "labelled rows, each scored by a model that had seen neither it nor its like",
    "later": "of the latest labelled rows, each scored by a model that knew only earlier ones",
    "folds": "labelled rows, each scored by a training of this kind that left it out",
    "held-out": "rows that it was not trained on",
    "trained-on": "rows that it was trained on, which flatters it",
    "given": "rows, which it may or may not have been trained on",
}


@dataclass(frozen=True)
class Estimate:
    """The headline figure, with the range that holds the truth nine times in ten."""

    metric: str
    value: float
    low: float
    high: float
    rows: int
    method: str  # one of METHODS
    tfidf: float | None = None
    tfidf_rows: int | None = None  # of these rows; with many, it has scores for only some

    def in_words(self) -> str:
        name = {"macro_f1": "Macro-F1", "micro_f1": "Micro-F1", "mcc": "MCC"}.get(self.metric)
        words = (
            f"{name or self.metric.capitalize()} {self.value:.3f}, and with 90% certainty between "
            f"{self.low:.3f} and {self.high:.3f}. "
            f"That rests on {self.rows:,} {METHODS[self.method]}."
        )
        if self.method in LEFT_OUT and self.high - self.value > 1.5 * (self.value - self.low):
            words += " With so few rows a class, the figure itself errs low."
        if self.tfidf is None:
            return words
        rows = "the same rows" if self.tfidf_rows == self.rows else f"{self.tfidf_rows:,} of them"
        return f"{words} Counting words (TF-IDF) gets {self.tfidf:.3f} on {rows}."


@dataclass(frozen=True)
class ClassFigures:
    label: str
    rows: int
    precision: float | None  # these are None for a class with no rows
    recall: float | None
    f1: float | None


@dataclass(frozen=True)
class Abstention:
    """How much a model can answer unchecked, if its answers are to meet a target accuracy."""

    threshold: float  # on an answer's confidence, chosen on left-out or validation rows
    coverage: float  # the share of the test rows that are answered
    accuracy: float | None  # among those
    certified: bool  # else the threshold is an estimate, or 1 where a target is set
    target: float
    rows: int  # that chose the threshold
    rows_needed: int | None  # to certify the target, if more rows could

    def in_words(self, is_applied: bool) -> str:
        target = f"{self.target * 100:g}%"
        if self.certified:
            proof = f"That such answers are {target} right is certified on {self.rows:,} other rows"
            return f"{self._on_test_rows(is_applied)} {proof}."
        if self.rows_needed and self.rows_needed < 100 * self.rows:
            remedy = f"about {self.rows_needed:,} rows to check them on"
            remedy += f", and there are {self.rows:,}"
        else:
            remedy = "a better model, or a lower target"
        lack = f"To certify that its surest answers are {target} right takes {remedy}."
        if self.threshold >= 1:
            return f"No answer is marked confident. {lack}" if is_applied else lack
        return f"{self._on_test_rows(is_applied)} {lack}"

    def _on_test_rows(self, is_applied: bool) -> str:
        if self.accuracy is None:
            return "It is sure enough of none of the test rows."
        accuracy = math.floor(self.accuracy * 1000 + 1e-6) / 10  # a miss must look like one
        verb = "marks as confident" if is_applied else "is surest of"
        words = f"It {verb} {self.coverage:.0%} of the test rows"
        words += f", and {accuracy:g}% of those are right."
        if self.accuracy < self.target:
            words += f" On these few rows, that is under {self.target * 100:g}%."
        return words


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


@dataclass(frozen=True)
class Record:
    spec: Spec
    metric: str
    metrics: Metrics
    baseline: Metrics
    data: dict[str, Any]  # the digest, the rows by split, and the profile
    base: dict[str, Any]  # the checkpoint and revision, and a registered one's own `base`
    parents: list[str]  # of a warm retrain, the nearest first
    config: dict[str, Any]
    settings_digest: str  # of what a warm retrain must share with this version
    training: dict[str, Any]
    flow_run_id: str
    libraries: dict[str, str]
    format: int = 1
    # Versions made by earlier releases have none of these.
    yardstick: Metrics | None = None
    out_of_fold: dict[str, float] | None = None
    candidates: list[dict[str, Any]] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    automation: Abstention | None = None
    unmeasured: list[str] = field(default_factory=list)  # the classes with no test row
    estimate: Estimate | None = None
    classes: list[ClassFigures] = field(default_factory=list)  # on the estimate's rows
    unmet: list[str] = field(default_factory=list)  # where evaluate.threshold's precision is missed

    @property
    def about_automation(self) -> str | None:
        is_applied = self.spec.min_confidence is not None
        if not self.automation:
            return None
        words = self.automation.in_words(is_applied)
        if self.automation.certified and not is_applied:
            setting = f"evaluate.target_accuracy={self.automation.target:g}"
            words += f" Set {setting} to have such answers marked."
        return words

    def save(self, path: Path) -> None:
        write_json(path, asdict(self) | {"spec": self.spec.as_json()})

    @classmethod
    def load(cls, path: Path) -> Self:
        values = read_json(path)
        automation = Abstention(**found) if (found := values.get("automation")) else None
        estimate = Estimate(**found) if (found := values.get("estimate")) else None
        classes = [ClassFigures(**one) for one in values.get("classes", ())]
        parsed = {"automation": automation, "estimate": estimate, "classes": classes}
        return cls(**values | parsed | {"spec": Spec(**values["spec"])})
