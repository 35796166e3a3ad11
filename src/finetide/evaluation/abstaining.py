"""Which answers are sure enough to go out unchecked, and how sure one can be of that."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from finetide.evaluation.levels import are_right_by_level, path_confidence
from finetide.evaluation.record import Abstention, SurePaths
from finetide.evaluation.scores import Array, answers_of, are_right, familiar_confidence
from finetide.spec import Spec

RISK = 0.05  # that a certified target is missed
# Left-out scores depend on one another, so testing them at this level gives a risk of about RISK.
LEFT_OUT_RISK = 0.02
USUAL_TARGET = 0.95  # the accuracy that a run reports on, if the user sets no target
NEVER = 1.0  # no confidence is above it
MAX_TESTS = 100  # of thresholds; each is one more chance to fail by luck


@dataclass(frozen=True)
class UnseenRows:
    """Labelled rows that a model had not seen, with what it made of them."""

    truth: Array
    scores: Array
    distances: Array | None  # from the training rows, if the model has an outlier score


@dataclass(frozen=True)
class Cutoff:
    """The confidence that an answer needs."""

    threshold: float  # an answer must be above it
    certified: bool
    rows_needed: int | None = None  # to certify it, if more rows could


@dataclass(frozen=True)
class _ThresholdCandidates:
    """The thresholds that answer different sets of rows, from the highest to the lowest."""

    thresholds: Array
    answered: Array  # rows, by threshold
    errors: Array  # among those
    expected_errors: Array  # if all errors lay where the confidences expect them


def fit_abstention(
    spec: Spec,
    target: float | None,
    validation: UnseenRows,
    test: UnseenRows,
    risk: float = RISK,
    floor: float = 0,
) -> Abstention:
    """How much the model can answer alone. Validation chooses the threshold, and test judges it.

    The threshold is no lower than `floor`, and is certified on the rows above that.
    """
    confidence, is_right = _confidence_and_outcome(validation, spec)
    confidence = np.where(confidence > floor, confidence, 0)
    cutoff = fit_cutoff(confidence, is_right, target or USUAL_TARGET, risk)
    cutoff = replace(cutoff, threshold=max(cutoff.threshold, floor))
    if target and not cutoff.certified:  # answers go out unchecked, so an estimate will not do
        cutoff = replace(cutoff, threshold=NEVER)

    test_confidence, test_is_right = _confidence_and_outcome(test, spec)
    is_answered = test_confidence > cutoff.threshold
    return Abstention(
        cutoff.threshold,
        coverage=float(is_answered.mean()),
        accuracy=float(test_is_right[is_answered].mean()) if is_answered.any() else None,
        certified=cutoff.certified,
        target=target or USUAL_TARGET,
        rows=len(confidence),
        rows_needed=cutoff.rows_needed,
    )


def fit_sure_paths(
    spec: Spec, target: float, validation: UnseenRows, test: UnseenRows, risk: float = RISK
) -> SurePaths:
    """The same where a row that is not `confident` gets the start of its path, if that is sure.

    `spec` has the threshold for `confident` already. The target is for all sure paths together.
    """
    confidence, is_right = _confidence_and_outcome_by_level(validation, spec)
    cutoff = fit_cutoff(confidence.clip(max=1), is_right, target, risk)
    has_whole_paths = bool(np.isinf(confidence).any())  # those have a certificate of their own
    threshold = cutoff.threshold if cutoff.certified else NEVER

    confidence, is_right = _confidence_and_outcome_by_level(test, spec)
    is_sure = confidence > threshold
    depths = is_sure.sum(axis=1)
    is_answered = depths > 0
    is_path_right = np.asarray((is_right | ~is_sure).all(axis=1))
    rows_by_depth = np.bincount(depths, minlength=confidence.shape[1] + 1)
    return SurePaths(
        threshold,
        coverage=float(is_answered.mean()),
        accuracy=float(is_path_right[is_answered].mean()) if is_answered.any() else None,
        certified=cutoff.certified or has_whole_paths,
        target=target,
        rows=len(validation.truth),
        rows_needed=cutoff.rows_needed,
        shares=(rows_by_depth[1:] / len(depths)).tolist(),
    )


def fit_cutoff(confidence: Array, is_right: Array, target: float, risk: float = RISK) -> Cutoff:
    """The lowest threshold above which these held-out rows meet the target.

    A threshold with k errors among n answers passes the exact binomial test if

        P(Binomial(n, 1 - target) <= k) <= risk.

    Thresholds are tested from high to low, and the first failure ends it. In a fixed sequence like
    this, many tests carry no more risk than one (Angelopoulos et al., "Learn then Test", 2021).

    For paths, both arrays are [rows, levels]. A lower threshold then also makes answers deeper.
    """
    if not (confidence > 0).any():
        return Cutoff(NEVER, certified=False)
    candidates = _candidates(confidence, is_right)

    first = _likeliest_to_pass(candidates, target, risk)
    count = len(candidates.thresholds)
    passed = None
    for index in [*range(first, count, count // MAX_TESTS + 1), count - 1]:
        if not _passes(candidates.errors[index], candidates.answered[index], target, risk):
            break
        passed = index
    if passed is not None:
        return Cutoff(float(candidates.thresholds[passed]), certified=True)

    # Nothing is proved, so give the threshold that these rows suggest and what a proof would take.
    meets_target = candidates.errors <= (1 - target) * candidates.answered + 1e-9
    estimate = float(candidates.thresholds[meets_target][-1]) if meets_target.any() else NEVER
    needed = _rows_needed(
        candidates.errors[first], candidates.answered[first], len(confidence), target, risk
    )
    return Cutoff(estimate, certified=False, rows_needed=needed)


def _confidence_and_outcome(rows: UnseenRows, spec: Spec) -> tuple[Array, Array]:
    confidence = familiar_confidence(rows.scores, rows.distances, spec)
    return confidence, are_right(rows.truth, answers_of(rows.scores, spec))


def _confidence_and_outcome_by_level(rows: UnseenRows, spec: Spec) -> tuple[Array, Array]:
    answers = answers_of(rows.scores, spec)
    confidence = path_confidence(rows.scores, answers, rows.distances, spec)
    return confidence, are_right_by_level(rows.truth, answers, spec)


def _candidates(confidence: Array, is_right: Array) -> _ThresholdCandidates:
    # As the threshold falls, it passes a row's levels one by one. A flat label has one level.
    confidence = confidence.reshape(len(confidence), -1)
    is_wrong = ~is_right.reshape(confidence.shape)
    is_top = np.broadcast_to(np.arange(confidence.shape[1]) == 0, confidence.shape)
    is_first_error = np.diff(is_wrong.astype(int), prepend=0)
    added_doubt = -np.diff(confidence, prepend=1)

    # A row with no confidence is never answered.
    surest_first = np.argsort(-confidence.ravel(), kind="stable")[: (confidence > 0).sum()]
    ranked = confidence.ravel()[surest_first]
    answered = np.cumsum(is_top.ravel()[surest_first])
    errors = np.cumsum(is_first_error.ravel()[surest_first])
    doubt = np.cumsum(added_doubt.ravel()[surest_first] + 1e-12)

    # Nothing is known of confidences below the lowest, so the last threshold stays close to it.
    next_below = np.append(ranked[1:], 0.999 * ranked[-1])
    last_answered = np.flatnonzero(ranked > next_below)  # equal confidences stay together
    return _ThresholdCandidates(
        # Midway, so that rounding moves no row across one.
        thresholds=((ranked + next_below) / 2)[last_answered],
        answered=answered[last_answered],
        errors=errors[last_answered],
        expected_errors=(doubt / doubt[-1] * errors[-1])[last_answered],
    )


def _likeliest_to_pass(candidates: _ThresholdCandidates, target: float, risk: float) -> int:
    """The candidate to begin with. The very highest leave too few rows to prove anything.

    The choice may not go by which rows are wrong, so it goes by the expected errors: it takes the
    greatest (allowed - expected) / √n, among those that could pass with no error at all.
    """
    answered = candidates.answered
    slack = ((1 - target) * answered - candidates.expected_errors) / np.sqrt(answered)
    fewest = min(math.log(risk) / math.log(target), answered[-1])  # target^n <= risk
    return int(np.where(answered >= fewest, slack, -np.inf).argmax())


def _passes(errors: Array, answered: Array, target: float, risk: float) -> Array:
    return np.asarray(special.bdtr(errors, answered, 1 - target) <= risk)


def _rows_needed(errors: int, answered: int, rows: int, target: float, risk: float) -> int | None:
    """How many rows would pass the test, at the same shares of answers and of errors."""
    sizes = np.unique(np.geomspace(1, 1e6, 3000).astype(int))
    would_pass = _passes(np.ceil(errors / answered * sizes), sizes, target, risk)
    if not would_pass.any():
        return None

    answers_needed = int(sizes[would_pass.argmax()])
    return max(math.ceil(answers_needed * rows / answered), rows + 1)
