"""What a run returns, and `--json` prints."""

from dataclasses import dataclass
from typing import Literal

from finetide.candidate import Evaluation, Fitted
from finetide.promotion.champion import Decision, Verdict
from finetide.registry.versions import Registry, Version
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


def result_of(
    fitted: Fitted,
    evaluation: Evaluation,
    version: Version,
    decision: Decision,
    cached: dict[str, bool],
    flow_run_id: str,
    seconds: float,
) -> RunResult:
    registry, training = Registry(), fitted.training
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
        gate=Gate(decision.verdict, decision.reason, champion.version if champion else None),
        positive_label=None if positive is None else fitted.spec.labels[positive],
    )
