"""Any model's thresholds, and its figures on the held-out rows beside the trivial answer's."""

from dataclasses import dataclass, field, replace

from finetide.config.sections import Threshold
from finetide.data.dataset import Dataset
from finetide.evaluation.abstaining import (
    LEFT_OUT_RISK,
    NEVER,
    RISK,
    UnseenRows,
    fit_abstention,
    fit_sure_paths,
)
from finetide.evaluation.machine_rows import MachineRows, unknown_share
from finetide.evaluation.metrics import all_metrics
from finetide.evaluation.outlier_score import distance_limit
from finetide.evaluation.predictions import (
    Predictions,
    first_per_key,
    measures_agreement,
    rivals_training_rows,
)
from finetide.evaluation.record import Abstention, Metrics, SurePaths
from finetide.evaluation.scores import Array, answers_of, trivial_answers, trivial_scores
from finetide.evaluation.takeover import accuracy_by_share, takeover_at, takeover_threshold
from finetide.evaluation.takeover_verdict import Takeover
from finetide.evaluation.threshold import with_thresholds
from finetide.spec import SPLITS, Spec


@dataclass(frozen=True)
class Assessment:
    """A model's fitted thresholds, and its figures with them."""

    spec: Spec  # with its thresholds
    metrics: Metrics
    baseline: Metrics  # of the trivial answer
    unmet: list[str]  # where the threshold's precision is missed
    abstention: Abstention | None = None
    sure_paths: SurePaths | None = None
    takeover: Takeover | None = None
    takeover_curve: list[tuple[float, float]] = field(default_factory=list)  # accuracy by share


@dataclass(frozen=True)
class HeldOut:
    """A model's scores for the rows that fit its thresholds, and for those that judge them."""

    dataset: Dataset
    blocks: Array
    validation: Predictions
    test: Predictions
    left_out: Predictions | None  # if there are none, the validation rows fit the thresholds
    machine: MachineRows | None = None


def threshold_rule(asked: Threshold, spec: Spec) -> Threshold:
    """The user's rule as far as these classes allow. Validation has warned of the rest."""
    if isinstance(asked, dict):
        return {label: value for label, value in asked.items() if label in spec.labels}
    if spec.task == "multiclass":
        return None
    if spec.task == "multilabel" and asked is None:  # at 0.5, a rare label is seldom given
        return "best_f1"
    return asked


def assess(rows: HeldOut, rule: Threshold) -> Assessment:
    """Fit a model's decision thresholds, and measure it on validation and test."""
    dataset = rows.dataset
    truth = dataset.truth(*SPLITS)
    fitted_on = rows.left_out or rows.validation
    spec, unmet = with_thresholds(
        rule,
        truth[fitted_on.rows],
        fitted_on.scores,
        dataset.spec,
        by_label=True,
        are_left_out=rows.left_out is not None,
    )

    metrics = {}
    baseline = {}
    train_truth = truth[rivals_training_rows(dataset)]
    for split, predictions in (("validation", rows.validation), ("test", rows.test)):
        labels = truth[predictions.rows]
        scores = predictions.scores
        metrics[split] = all_metrics(labels, scores, answers_of(scores, spec), spec)
        trivial = trivial_scores(train_truth, len(labels), spec)
        baseline[split] = all_metrics(labels, trivial, trivial_answers(trivial, spec), spec)
    return Assessment(spec, metrics, baseline, unmet)


def with_confidence(
    assessment: Assessment, rows: HeldOut, target: float | None, margin: float
) -> Assessment:
    """Add which answers are confident: they meet any target, and may replace any machine's."""
    spec = assessment.spec
    machine = rows.machine
    if target:
        # People's validation rows are few, and here the other rows' distances are honest too.
        familiar = machine.sample if machine else rows.validation
        assert familiar.distances is not None
        spec = replace(spec, max_distance=distance_limit(familiar.distances))

    floor = 0.0
    if machine:
        sample = machine.answered(machine.sample, spec)
        checked = machine.answered(machine.choosing, spec)
        floor = takeover_threshold(sample, checked, margin, unknown_share(rows.dataset))
        spec = replace(spec, min_confidence=floor)

    assessment = _with_abstention(replace(assessment, spec=spec), rows, target, floor)
    return _with_takeover(assessment, machine, margin) if machine else assessment


def _with_abstention(
    assessment: Assessment, rows: HeldOut, target: float | None, floor: float
) -> Assessment:
    """Without a target, it only says what the usual one would allow."""
    spec = assessment.spec
    truth = rows.dataset.truth(*SPLITS)

    def unseen(predictions: Predictions) -> UnseenRows:
        return UnseenRows(truth[predictions.rows], predictions.scores, predictions.distances)

    # The test that certifies a target needs independent rows, so each block gives only one.
    left_out = rows.left_out
    certifying = unseen(first_per_key(left_out, rows.blocks) if left_out else rows.validation)
    test = unseen(rows.test)
    risk = LEFT_OUT_RISK if left_out else RISK
    if not target:
        return replace(assessment, abstention=fit_abstention(spec, None, certifying, test, risk))

    # Agreement with a machine proves no accuracy.
    can_certify = not measures_agreement(rows.dataset)
    abstention = fit_abstention(
        spec, target, certifying, test, risk, floor if can_certify else NEVER
    )
    spec = replace(spec, min_confidence=abstention.threshold)

    sure_paths = None
    if spec.levels and can_certify:
        sure_paths = fit_sure_paths(spec, target, certifying, test, risk)
    if spec.levels:
        spec = replace(spec, min_path_confidence=sure_paths.threshold if sure_paths else NEVER)
    return replace(assessment, spec=spec, abstention=abstention, sure_paths=sure_paths)


def _with_takeover(assessment: Assessment, machine: MachineRows, margin: float) -> Assessment:
    """The verdict at the model's own threshold, which a target may have raised."""
    spec = assessment.spec
    assert spec.min_confidence is not None
    sample = machine.answered(machine.sample, spec)
    checked = machine.answered(machine.checked, spec)
    return replace(
        assessment,
        takeover=takeover_at(spec.min_confidence, sample, checked, margin, spec),
        takeover_curve=accuracy_by_share(sample, checked),
    )
