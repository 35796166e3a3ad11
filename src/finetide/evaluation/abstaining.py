"""Which answers are sure enough to go out unchecked, and how sure one can be of that."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from finetide.evaluation.record import Abstention
from finetide.evaluation.scores import Array, answers_of, are_right, confidence_of
from finetide.spec import Spec

RISK = 0.05  # that a certified target is missed
LEFT_OUT_RISK = 0.02  # which comes to about that, since left-out scores depend on one another
USUAL_TARGET = 0.95  # what a run speaks of when none is set
NEVER = 1.0  # no confidence is above it


@dataclass(frozen=True)
class Cutoff:
    threshold: float  # an answer needs a confidence above it
    certified: bool
    rows_needed: int | None = None  # to certify it, if more rows could


def fit_cutoff(confidence: Array, is_right: Array, target: float, risk: float = RISK) -> Cutoff:
    """The lowest threshold above which these held-out rows meet the target.

    Thresholds are tested from high to low, and the first failure ends it. In a fixed order like
    this, many tests carry no more risk than one.
    """
    order = np.argsort(-confidence, kind="stable")
    ranked, errors = confidence[order], np.cumsum(~is_right[order])
    below = np.append(ranked[1:], 0)
    below = np.where(below > 0, below, 0.999 * ranked)  # nothing is known of lower confidences
    # The counts of rows that a threshold can leave answered: equal confidences stay together.
    counts = np.flatnonzero(ranked > below) + 1
    if not len(counts):
        return Cutoff(NEVER, False)

    def threshold_for(count: int) -> float:  # midway, so that rounding moves no row across it
        return float((ranked[count - 1] + below[count - 1]) / 2)

    first = _likeliest_to_pass(counts, ranked[ranked > 0], errors, target, risk)
    later = counts[first :: len(counts) // 100 + 1]
    passed = 0
    for count in (*later, counts[-1]):
        if special.bdtr(errors[count - 1], count, 1 - target) > risk:
            break
        passed = count
    if passed:
        return Cutoff(threshold_for(passed), True)

    enough = counts[errors[counts - 1] <= (1 - target) * counts + 1e-9]
    answered = _answers_needed(errors[later[0] - 1] / later[0], target, risk)
    needed = answered and max(math.ceil(answered * len(ranked) / later[0]), len(ranked) + 1)
    return Cutoff(threshold_for(enough[-1]) if len(enough) else NEVER, False, needed)


def _likeliest_to_pass(
    counts: Array, ranked: Array, errors: Array, target: float, risk: float
) -> int:
    """Where to begin. The very highest thresholds leave too few rows to prove anything.

    It may not go by which rows are wrong, so it goes by where the confidences expect the errors.
    """
    doubt = np.cumsum(1 - ranked + 1e-12)
    expected = (doubt / doubt[-1] * errors[len(ranked) - 1])[counts - 1]
    lead = ((1 - target) * counts - expected) / np.sqrt(counts)
    fewest = min(math.log(risk) / math.log(target), counts[-1])
    return int(np.where(counts >= fewest, lead, -np.inf).argmax())


def _answers_needed(error_rate: float, target: float, risk: float) -> int | None:
    sizes = np.unique(np.geomspace(1, 1e6, 3000).astype(int))
    passes = special.bdtr(np.ceil(error_rate * sizes), sizes, 1 - target) <= risk
    return int(sizes[passes.argmax()]) if passes.any() else None


def familiar_confidence(scores: Array, distances: Array | None, spec: Spec) -> Array:
    """Each answer's confidence, or 0 for a text that is unlike the training rows."""
    confidence = confidence_of(scores, answers_of(scores, spec), spec)
    if distances is None or spec.max_distance is None:
        return confidence
    return np.where(distances <= spec.max_distance, confidence, 0)


def automation(
    spec: Spec,
    target: float | None,
    validation: tuple[Array, Array, Array | None],
    test: tuple[Array, Array, Array | None],
    risk: float = RISK,
) -> Abstention:
    """Each split is its truth, scores and distances. Validation chooses, and test judges."""
    known, unknown = (
        (familiar_confidence(scores, far, spec), are_right(truth, answers_of(scores, spec)))
        for truth, scores, far in (validation, test)
    )
    cutoff = fit_cutoff(*known, target or USUAL_TARGET, risk)
    if target and not cutoff.certified:  # answers go out unchecked, so an estimate will not do
        cutoff = replace(cutoff, threshold=NEVER)
    is_answered = unknown[0] > cutoff.threshold
    return Abstention(
        cutoff.threshold,
        coverage=float(is_answered.mean()),
        accuracy=float(unknown[1][is_answered].mean()) if is_answered.any() else None,
        certified=cutoff.certified,
        target=target or USUAL_TARGET,
        rows=len(known[0]),
        rows_needed=cutoff.rows_needed,
    )
