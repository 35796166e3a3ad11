"""The gate's rules: a challenger against the champion, or a first model against chance."""

import math
from dataclasses import replace

import numpy as np

from finetide.config.sections import GateConfig
from finetide.evaluation.bootstrap import RESAMPLES, Evidence, difference_bounds
from finetide.evaluation.comparison import Comparison
from finetide.evaluation.decision import Decision
from finetide.evaluation.estimate import figure_of
from finetide.evaluation.headline import METRIC_NAMES, are_too_few, headline_metric, lead_of
from finetide.evaluation.metrics import metric_of, rows_by_class
from finetide.system.text import listed, quoted

SHUFFLES = 400  # of a first model's answers, to see what luck reaches
SHUFFLED_ROWS = 2000  # at most; with more, luck reaches hardly anything
# In standard errors. An update's Brier score may be worse by so much. If many rows were relabelled,
# it must be better by so much.
BRIER_ALLOWANCE = 0.25
NEGLIGIBLE_BRIER = 1e-4  # that of a model which is about 99% sure of every right answer
MANY_RELABELLED = 0.1  # of the champion's rows
FORECAST_ROWS = 200  # with fewer, a lead is mostly chance, and a forecast from it would mislead
UNLIKELY_ROWS = 10_000_000
_TIE = "The rows cannot tell the two apart"


def against_chance(evidence: Evidence, metric: str, config: GateConfig, why: str) -> Decision:
    """The rule for a model with no champion to meet. The evidence's rival is the trivial answer."""
    value, trivial = evidence.figures(metric)
    rows = len(evidence.truth)
    figures = f"{metric} {value:.3f} against {trivial:.3f} on {rows:,} rows"
    if value <= trivial:
        reason = f"Not promoted: {why}, and it does not beat the trivial baseline, with {figures}."
        return Decision("worse", False, reason, "It does no better than ignoring the text.")

    luck = _reach_of_luck(evidence, metric, config.confidence)
    if value > luck + 1e-9:
        reason = (
            f"Promoted: {why}, and it beats the trivial baseline, with {figures}; "
            f"lucky guessing reaches {luck:.3f}."
        )
        return Decision("promoted", True, reason, _beats_guessing(evidence, metric))

    reason = (
        f"Not promoted: {why}, and its {metric} of {value:.3f} on {rows:,} rows is within the "
        f"{luck:.3f} that lucky guessing reaches. Add labelled rows."
    )
    return Decision("inconclusive", False, reason, "Lucky guessing could have done as well.")


def _beats_guessing(evidence: Evidence, metric: str) -> str:
    """That in words which agree with the headline, whose figure may not show it."""
    spec = evidence.spec
    classes = int(np.count_nonzero(rows_by_class(evidence.truth, spec))) if spec.labels else 0
    if are_too_few(len(evidence.truth), classes):
        return "It beats guessing, which is all that so few rows can show."
    if _headline_lead(evidence, metric) <= 0:
        return f"It beats guessing, but only {_by_metric(metric)}."
    return "It does better than guessing."


def _headline_figures(evidence: Evidence, metric: str) -> tuple[float, float]:
    """The challenger's figure and its rival's, in the terms of the headline."""
    shown = headline_metric(metric, evidence.spec)
    own = figure_of(shown, evidence.truth, evidence.challenger, evidence.spec)
    rival = figure_of(shown, evidence.truth, evidence.champion, evidence.spec)
    return own, rival


def _headline_lead(evidence: Evidence, metric: str) -> float:
    own, rival = _headline_figures(evidence, metric)
    return lead_of(headline_metric(metric, evidence.spec), own, rival)


def _by_metric(metric: str) -> str:
    """What the gate goes by, for a verdict that the headline's figure would not explain."""
    if metric == "macro_f1":
        return "when small classes count as much as large ones"
    if metric == "spearman":
        return "at putting rows in order"
    return f"in {METRIC_NAMES.get(metric, metric)}"


def _reach_of_luck(evidence: Evidence, metric: str, confidence: float) -> float:
    """A permutation test: a high quantile of the metric, with the answers dealt to random rows."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(evidence.truth))[:SHUFFLED_ROWS]
    truth = evidence.truth[rows]
    answers = evidence.challenger[rows]

    guesses = (rng.permutation(answers) for _ in range(SHUFFLES))
    values = [metric_of(metric, truth, guess, evidence.spec) for guess in guesses]
    return float(np.quantile(values, confidence, method="higher"))


def against_champion(
    comparison: Comparison,
    metric: str,
    config: GateConfig,
    champion: int,
    resamples: int = RESAMPLES,
) -> Decision:
    """The decision, with the headline's figure for both models."""
    rows = len(comparison.evidence.truth)
    if not rows:
        figures = f"no row is new to both it and version {champion}"
        return _break_tie(comparison, config, figures, "add labelled rows")

    decision = _by_bounds(comparison, metric, config, champion, resamples)
    own, rival = _headline_figures(comparison.evidence, metric)
    return replace(decision, rows=rows, figure=own, champion_figure=rival)


def _by_bounds(
    comparison: Comparison, metric: str, config: GateConfig, champion: int, resamples: int
) -> Decision:
    """A test of non-inferiority: the challenger leads, and is not worse by the margin."""
    evidence = comparison.evidence
    rows = len(evidence.truth)
    challenger_value, champion_value = evidence.figures(metric)
    lead = challenger_value - champion_value
    lower, upper = difference_bounds(evidence, metric, config.confidence, resamples)
    figures = (
        f"{metric} {challenger_value:.3f} against version {champion}'s {champion_value:.3f} on "
        f"{rows:,} rows (difference {lead:+.3f}, one-sided {config.confidence * 100:g}% bounds "
        f"{lower:+.3f} and {upper:+.3f})"
    )
    if comparison.new:
        figures += f", and {comparison.new}"

    if upper < 0:
        reason = f"Not promoted: it is worse, with {figures}."
        summary = "It is clearly worse than the champion."
        if _headline_lead(evidence, metric) >= 0:
            summary = f"It is clearly worse {_by_metric(metric)}."
        return Decision("worse", False, reason, summary)
    if lead >= 0 and lower > -config.margin:
        summary = _has_won(evidence, metric, is_clear=lower > 0)
        return Decision("promoted", True, f"Promoted: {figures}.", summary)
    if comparison.new and comparison.new.are_learned:
        summary = "It knows new classes, and is not shown to be worse on the old ones."
        return Decision("promoted", True, f"Promoted for its new classes: {figures}.", summary)

    if lead >= 0:
        remedy = _rows_to_settle(rows, width=lead - lower, room=lead + config.margin)
    else:
        remedy = _rows_to_settle(rows, width=upper - lead, room=-lead)
    return _break_tie(comparison, config, figures, remedy)


def _has_won(evidence: Evidence, metric: str, *, is_clear: bool) -> str:
    """That in words which agree with the headline's figures for the two."""
    lead = _headline_lead(evidence, metric)
    if is_clear:
        how = "than the champion" if lead > 0 else _by_metric(metric)
        return f"It is clearly better {how}."
    how = "as the champion" if lead >= 0 else _by_metric(metric)
    return f"It is at least as good {how}."


def _rows_to_settle(rows: int, *, width: float, room: float) -> str:
    """What it takes to bring a bound that lies `width` from the lead to within `room` of it.

    Bounds close in with the square root of the rows, so that is rows · (width / room)².
    """
    if rows < FORECAST_ROWS:
        return "more labelled rows would narrow that"

    needed = max(rows * (width / room) ** 2, rows + 1) if room else math.inf
    if needed >= UNLIKELY_ROWS:
        return "the two are too close for any likely number of rows to settle it"
    return f"if that difference holds, about {_round_up(needed):,} rows would settle it"


def _round_up(number: float) -> int:
    """The next whole number that has two significant digits."""
    unit = 10 ** max(int(math.log10(number)) - 1, 0)
    return int(math.ceil(number / unit) * unit)


def _break_tie(comparison: Comparison, config: GateConfig, figures: str, remedy: str) -> Decision:
    """The decision when the metric shows neither model to be the better."""
    tie = _TIE if len(comparison.evidence.truth) else "No row is new to both it and the champion"
    if comparison.gone:
        gone = listed(map(quoted, comparison.gone))
        reason = (
            f"Promoted, because the champion answers with classes that are gone ({gone}) and this "
            f"is not shown to be worse: {figures}."
        )
        return Decision(
            "promoted", True, reason, "The champion answers with classes that are gone."
        )

    if config.on_inconclusive == "promote":
        reason = f"Inconclusive, so promoted as gate.on_inconclusive asks: {figures}; {remedy}."
        summary = f"{tie}, and the settings favour the new one."
        return Decision("inconclusive", True, reason, summary)

    if comparison.is_first_checked and config.on_inconclusive != "keep":
        reason = (
            "Promoted, because no person's label had measured the champion, and this is not shown "
            f"to be worse: {figures}."
        )
        return Decision("inconclusive", True, reason, f"{tie}, but people have checked this one.")

    if config.on_inconclusive == "keep" or not len(comparison.evidence.truth):
        reason = f"Inconclusive, so not promoted: {figures}; {remedy}."
        return Decision("inconclusive", False, reason, f"{tie}.")

    if not comparison.is_update:
        reason = (
            "Inconclusive, so not promoted, as another model or recipe has to prove itself: "
            f"{figures}; {remedy}."
        )
        summary = f"{tie}, and another recipe has to prove itself."
        return Decision("inconclusive", False, reason, summary)

    return _by_brier_score(comparison, figures, remedy)


def _by_brier_score(comparison: Comparison, figures: str, remedy: str) -> Decision:
    """The decision about an update, by the mean of the rows' paired differences in error."""
    name = "Brier score" if comparison.evidence.spec.labels else "squared error"
    errors = (
        f"{name} {comparison.challenger_errors.mean():.3g} against "
        f"{comparison.champion_errors.mean():.3g} (lower is better)"
    )
    excess = comparison.challenger_errors - comparison.champion_errors
    standard_error = excess.std() / math.sqrt(len(excess))

    # More rows seldom make a model worse. Many changed labels may.
    is_suspect = comparison.relabelled > MANY_RELABELLED
    allowance = -BRIER_ALLOWANCE if is_suspect else BRIER_ALLOWANCE
    limit = allowance * standard_error
    if comparison.evidence.spec.labels and not is_suspect:
        limit = max(limit, NEGLIGIBLE_BRIER)
    if excess.mean() <= limit:
        reason = (
            f"Promoted as the champion's own recipe on newer data, with {errors}; otherwise it is "
            f"inconclusive: {figures}."
        )
        summary = f"{_TIE}, and this one has the newer data."
        return Decision("inconclusive", True, reason, summary)

    if is_suspect:
        errors += f" and {comparison.relabelled:.0%} of the old rows relabelled"
    reason = f"Inconclusive, so not promoted, with {errors}: {figures}; {remedy}."
    return Decision("inconclusive", False, reason, f"{_TIE}, so the champion stays.")


def against_losses(loss: float, rivals: dict[str, float]) -> Decision:
    """The rule for a pretrained model, whose held-out loss must be below every rival's."""
    others = " and ".join(f"{name}'s {rival:.3f}" for name, rival in rivals.items())
    figures = f"held-out loss {loss:.3f} against {others}"
    if all(loss < rival for rival in rivals.values()):
        summary = "It fills in hidden words better than what was there."
        return Decision("promoted", True, f"Promoted: {figures}.", summary)

    summary = "It fills in hidden words no better than what was there."
    return Decision("worse", False, f"Not promoted: {figures}.", summary)


def held(decision: Decision, doubts: list[str], name: str, version: int) -> Decision:
    """The decision where the rows cannot settle it, as when their export may be a bad one."""
    all_doubts = "; ".join(doubts)
    reason = (
        f"Held for a person: {all_doubts}. Check the export and the settings. If they are "
        f"right, run `finetide models promote {name} {version}`."
    )
    if not decision.promote:
        reason += f" {decision.reason}"
    return Decision("held", False, reason, f"A person should check it, as {all_doubts}.")
