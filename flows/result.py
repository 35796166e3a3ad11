"""What a run returns, and `--json` prints."""

from dataclasses import dataclass, field
from typing import Literal

from finetide.candidate import Evaluation
from finetide.promotion.champion import Decision, Verdict
from finetide.registry.record import Automation, Record
from finetide.registry.versions import Registry, Version
from finetide.selection.trials import Selection, Trial
from finetide.steps.select import rows_in
from finetide.store.store import Store

STEPS = ("download", "validate", "tokenize", "select", "train", "evaluate", "register")


@dataclass(frozen=True)
class Training:
    seconds: float
    examples_per_second: float
    resumed_from_step: int
    parent: str | None  # the version that a warm retrain continued from


@dataclass(frozen=True)
class Model:
    name: str
    version: int
    champion: bool
    path: str
    report: str | None


@dataclass(frozen=True)
class Gate:
    verdict: Verdict
    reason: str
    champion_version: int | None  # as it stands at the end of the run
    stale: str | None = None  # why the champion may be out of date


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
    model: Model
    gate: Gate
    positive_label: str | None = None  # the class that F1 and the threshold are about
    metric: str = ""  # the one that scores the candidates
    candidates: list[Trial] = field(default_factory=list)
    yardstick: dict[str, dict[str, float]] | None = None  # TF-IDF's metrics
    out_of_fold: dict[str, float] | None = None
    thresholds: dict[str, float] | None = None  # by label
    unmeasured_classes: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    automation: Automation | None = None  # if evaluate.target_accuracy is set
    about_automation: str | None = None  # in words, also if it is not


def result_of(
    selection: Selection,
    evaluation: Evaluation,
    version: Version,
    decision: Decision,
    stale: str | None,
    cached: dict[str, bool],
    flow_run_id: str,
    seconds: float,
) -> RunResult:
    registry, fitted, training = Registry(), selection.fitted, selection.fitted.training
    champion, report = registry.champion(version.name), registry.report(version)
    positive = fitted.spec.positive_index
    return RunResult(
        flow_run_id,
        seconds,
        rows=rows_in(Store(), fitted.data),
        steps={step: "cached" if cached[step] else "ran" for step in STEPS},
        metrics=evaluation.metrics,
        baseline=evaluation.baseline,
        threshold=evaluation.threshold,
        training=Training(
            training["seconds"],
            training["examples"] / training["seconds"],
            training["resumed_from_step"],
            fitted.start.checkpoint if fitted.parent else None,
        ),
        model=Model(
            version.name,
            version.version,
            champion == version,
            str(registry.model_folder(version)),
            str(report) if report else None,
        ),
        gate=Gate(decision.verdict, decision.reason, champion.version if champion else None, stale),
        positive_label=None if positive is None else fitted.spec.labels[positive],
        metric=fitted.metric,
        candidates=_trials(selection, registry.record(version)),
        yardstick=evaluation.yardstick,
        out_of_fold=evaluation.out_of_fold,
        thresholds=evaluation.thresholds,
        unmeasured_classes=evaluation.unmeasured or [],
        advice=evaluation.advice,
        automation=evaluation.target,
        about_automation=evaluation.about_automation,
    )


def _trials(selection: Selection, record: Record) -> list[Trial]:
    """A run that only repeats a search's winner shows the whole search again."""
    searched = [Trial(**trial) for trial in record.candidates]
    is_repeat = selection.config.effort == "thorough" and len(searched) > len(selection.trials)
    return searched if is_repeat else selection.trials
