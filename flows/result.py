"""What a run returns, and `--json` prints."""

from dataclasses import dataclass, field
from typing import Literal

from finetide.evaluation.decision import Decision, Verdict
from finetide.evaluation.headline import Headline
from finetide.evaluation.record import (
    Abstention,
    ClassFigures,
    ColumnUse,
    Estimate,
    LevelFigures,
    Record,
    SurePaths,
    Trial,
)
from finetide.evaluation.takeover_verdict import Takeover
from finetide.llm.labeller import Usage
from finetide.registry.versions import Version
from finetide.steps.context import Context

STEPS = ("download", "validate", "tokenize", "select", "train", "evaluate", "register")


@dataclass(frozen=True)
class Training:
    seconds: float
    examples_per_second: float
    resumed_from_step: int
    parent: str | None  # the version that a warm retrain continued from


@dataclass(frozen=True)
class RegisteredModel:
    name: str
    version: int
    champion: bool
    path: str
    report: str | None


@dataclass(frozen=True)
class AgainstChampion:
    """The headline's figure for both models, on the rows that were new to both."""

    version: int
    rows: int
    figure: float
    champion_figure: float


@dataclass(frozen=True)
class Gate:
    verdict: Verdict
    reason: str
    champion_version: int | None  # as it stands at the end of the run
    stale: str | None = None  # why the champion may be out of date
    summary: str = ""  # the verdict in one short sentence
    caveats: list[str] = field(default_factory=list)
    against: AgainstChampion | None = None


@dataclass(frozen=True)
class RunResult:
    flow_run_id: str
    seconds: float
    rows: dict[str, int]
    steps: dict[str, Literal["ran", "cached"]]
    metrics: dict[str, dict[str, float]]
    baseline: dict[str, dict[str, float]]
    threshold: float | None
    training: Training
    model: RegisteredModel
    gate: Gate
    positive_label: str | None = None  # the class that F1 and the threshold are about
    metric: str = ""  # the one that scores the candidates
    candidates: list[Trial] = field(default_factory=list)
    yardstick: dict[str, dict[str, float]] | None = None  # TF-IDF's metrics
    out_of_fold: dict[str, float] | None = None
    thresholds: dict[str, float] | None = None  # by label
    unmeasured_classes: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    automation: Abstention | None = None  # if evaluate.target_accuracy is set
    about_automation: str | None = None  # in words, also if it is not
    estimate: Estimate | None = None  # the run's metric, with its range
    headline: Headline | None = None  # the one figure that every view shows
    about_headline: str | None = None  # in one sentence
    classes: list[ClassFigures] = field(default_factory=list)
    levels: list[LevelFigures] = field(default_factory=list)
    sure_paths: SurePaths | None = None  # with levels, if evaluate.target_accuracy is set
    columns: list[ColumnUse] = field(default_factory=list)
    takeover: Takeover | None = None  # with machine labels
    about_takeover: str | None = None  # the verdict in one sentence
    llm: Usage | None = None  # what this run has paid an LLM for


def result_of(
    context: Context,
    record: Record,
    version: Version,
    decision: Decision,
    stale: str | None,
    seconds: float,
) -> RunResult:
    registry = context.registry
    spec = record.spec
    champion = registry.champion(version.name)
    report = registry.report(version)
    return RunResult(
        context.flow_run_id,
        seconds,
        rows=record.data.rows,
        steps={step: "cached" if context.steps[step] else "ran" for step in STEPS},
        metrics=record.metrics,
        baseline=record.baseline,
        threshold=spec.threshold,
        training=_training(record),
        model=RegisteredModel(
            version.name,
            version.version,
            champion == version,
            str(registry.model_folder(version)),
            str(report) if report else None,
        ),
        gate=_gate(decision, champion, stale, is_repeat=context.steps["gate"]),
        positive_label=None if spec.positive_index is None else spec.labels[spec.positive_index],
        metric=record.metric,
        candidates=record.candidates,
        yardstick=record.yardstick,
        out_of_fold=record.out_of_fold,
        thresholds=spec.thresholds,
        unmeasured_classes=record.unmeasured,
        advice=record.advice,
        automation=record.automation if record.has_target else None,
        about_automation=record.about_automation,
        estimate=record.estimate,
        headline=record.headline,
        about_headline=_about_headline(context, record, version),
        classes=record.classes,
        levels=record.levels,
        sure_paths=record.sure_paths,
        columns=record.columns,
        takeover=record.takeover,
        about_takeover=record.takeover.in_words() if record.takeover else None,
    )


def _training(record: Record) -> Training:
    training = record.training
    return Training(
        seconds=training.seconds,
        examples_per_second=training.examples / training.seconds,
        resumed_from_step=training.resumed_from_step,
        parent=next(iter(record.parents), None),
    )


def _gate(
    decision: Decision, champion: Version | None, stale: str | None, *, is_repeat: bool
) -> Gate:
    return Gate(
        verdict=decision.verdict,
        reason=decision.reason,
        champion_version=champion.version if champion else None,
        stale=stale,
        summary=decision.in_words(is_repeat=is_repeat),
        caveats=decision.caveats,
        against=_against_champion(decision),
    )


def _against_champion(decision: Decision) -> AgainstChampion | None:
    if decision.against is None or decision.figure is None or decision.champion_figure is None:
        return None
    return AgainstChampion(
        decision.against, decision.rows, decision.figure, decision.champion_figure
    )


def _about_headline(context: Context, record: Record, version: Version) -> str | None:
    """Other test rows or another metric measure a version anew, while it keeps its first figure."""
    if not record.headline:
        return None
    sentence = record.headline.in_words(str(version))
    first = context.registry.record(version).headline if context.steps["register"] else None
    if first and first.predicate() != record.headline.predicate():
        sentence += f" It is listed as it was first measured: {first.in_brief()}."
    return sentence
