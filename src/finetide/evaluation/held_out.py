"""Any model's thresholds, and its figures on the held-out rows beside the trivial answer's."""

from dataclasses import dataclass, replace

from finetide.config.sections import Threshold
from finetide.data.dataset import Dataset
from finetide.evaluation.abstaining import LEFT_OUT_RISK, RISK, UnseenRows, fit_abstention
from finetide.evaluation.metrics import all_metrics
from finetide.evaluation.outlier_score import distance_limit
from finetide.evaluation.predictions import Predictions, first_per_key
from finetide.evaluation.record import Abstention, Metrics
from finetide.evaluation.scores import Array, answers_of, trivial_answers, trivial_scores
from finetide.evaluation.threshold import with_thresholds
from finetide.spec import SPLITS, Spec


@dataclass(frozen=True)
class Assessment:
    """A model's fitted thresholds, and its figures with them."""

    spec: Spec  # with its thresholds
    metrics: Metrics
    baseline: Metrics  # of the trivial answer
    unmet: list[str]  # where the threshold's precision is missed
    abstention: Abstention | None


def threshold_rule(asked: Threshold, spec: Spec) -> Threshold:
    """The user's rule as far as these classes allow. Validation has warned of the rest."""
    if isinstance(asked, dict):
        return {label: value for label, value in asked.items() if label in spec.labels}
    if spec.task == "multiclass":
        return None
    if spec.task == "multilabel" and asked is None:  # at 0.5, a rare label is seldom given
        return "best_f1"
    return asked


def assess(
    dataset: Dataset,
    validation: Predictions,
    test: Predictions,
    left_out: Predictions | None,
    blocks: Array,
    rule: Threshold,
    target: float | None = None,
) -> Assessment:
    """Fit a model's thresholds and its abstention, and measure it on validation and test.

    Both are fitted on the left-out rows, or on the validation rows if there are none of those.
    """
    truth = dataset.truth(*SPLITS)
    fitted_on = left_out or validation
    spec, unmet = with_thresholds(
        rule,
        truth[fitted_on.rows],
        fitted_on.scores,
        dataset.spec,
        by_label=True,
        are_left_out=left_out is not None,
    )

    metrics = {}
    baseline = {}
    for split, predictions in (("validation", validation), ("test", test)):
        labels = truth[predictions.rows]
        scores = predictions.scores
        metrics[split] = all_metrics(labels, scores, answers_of(scores, spec), spec)
        trivial = trivial_scores(dataset.truth("train"), len(labels), spec)
        baseline[split] = all_metrics(labels, trivial, trivial_answers(trivial, spec), spec)
    if not spec.labels:
        return Assessment(spec, metrics, baseline, unmet, None)

    if validation.distances is not None:
        spec = replace(spec, max_distance=distance_limit(validation.distances))

    # The test that certifies a target needs independent rows, so each block gives only one.
    certifying = first_per_key(left_out, blocks) if left_out else validation
    abstention = fit_abstention(
        spec,
        target,
        UnseenRows(truth[certifying.rows], certifying.scores, certifying.distances),
        UnseenRows(truth[test.rows], test.scores, test.distances),
        LEFT_OUT_RISK if left_out else RISK,
    )
    if spec.max_distance is not None:
        spec = replace(spec, min_confidence=abstention.threshold)
    return Assessment(spec, metrics, baseline, unmet, abstention)
