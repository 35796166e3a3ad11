"""Weighing a challenger against the champion, or a first model against chance."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from finetide.config.sections import GateConfig
from finetide.evaluation.bootstrap import RESAMPLES, Evidence, difference_bounds
from finetide.evaluation.metrics import metric_of, rows_by_class
from finetide.evaluation.scores import Array, answers_of
from finetide.registry.champion import Decision
from finetide.spec import Spec
from finetide.system.text import counted, listed, quoted

SHUFFLES, SHUFFLED_ROWS = 400, 2000
INVERSE_TEMPERATURES = 2.0 ** np.arange(-2.5, 2.1, 0.5)
LEANING = 0.25  # standard errors of the Brier score: for an update, or against one that relabels
MANY_RELABELLED, FORECAST_ROWS = 0.1, 200
GONE_SHARE, GONE_ANSWERS = 0.1, 3  # of the champion's answers


@dataclass(frozen=True)
class Scored:
    """What one model made of the rows."""

    spec: Spec
    scores: Array
    answers: Array

    @classmethod
    def of(cls, spec: Spec, scores: Array) -> Self:
        return cls(spec, scores, answers_of(scores, spec))

    def on(self, rows: Array) -> Self:
        return replace(self, scores=self.scores[rows], answers=self.answers[rows])

    def in_terms_of(self, labels: list[str], renames: dict[str, str]) -> tuple[Array, Array]:
        """Scores and answers for these classes, with -1 for any other. Merged classes add up."""
        number = {name: index for index, name in enumerate(labels)}
        places = np.array([number.get(renames.get(name, name), -1) for name in self.spec.labels])
        scores, marks = (np.zeros((len(self.scores), len(labels) + 1)) for _ in range(2))
        if self.spec.is_single_label:
            np.add.at(scores.T, places, self.scores.T)
            return scores[:, :-1], places[self.answers]
        np.maximum.at(scores.T, places, self.scores.T)
        np.maximum.at(marks.T, places, self.answers.T)
        return scores[:, :-1], marks[:, :-1]


@dataclass(frozen=True)
class NewClasses:
    names: list[str]
    rows: int
    f1: float
    are_learned: bool

    def __str__(self) -> str:
        names = ", ".join(self.names[:3]) + ", …" * (len(self.names) > 3)
        classes = "1 new class" if len(self.names) == 1 else f"{len(self.names)} new classes"
        if not self.rows:
            return f"{classes} ({names}) not measured, for lack of rows"
        return f"F1 {self.f1:.3f} on {counted(self.rows, 'row')} of {classes} ({names})"


@dataclass(frozen=True)
class Comparison:
    evidence: Evidence  # on the classes that both know
    squared_errors: tuple[Array, Array]  # by row, the challenger's and the champion's
    is_update: bool = False  # the champion's own recipe on other data
    new: NewClasses | None = None
    gone: tuple[str, ...] = ()  # classes that the champion answers with, and the data has no more
    relabelled: float = 0.0  # the share of the champion's rows that have another label now
    renamed: tuple[tuple[str, str], ...] = ()  # perhaps: an old class and a new one


def compare(
    truth: Array,
    ours: Scored,
    theirs: Scored,
    is_update: bool = False,
    renames: dict[str, str] | None = None,
    blocks: Array | None = None,
) -> Comparison:
    """Match labels by name, and set apart the classes that the champion does not know."""
    spec, renames = ours.spec, renames or {}
    if spec.task == "regression":
        errors = (ours.scores - truth) ** 2, (theirs.scores - truth) ** 2
        evidence = Evidence(spec, truth, ours.answers, theirs.answers, blocks)
        return Comparison(evidence, errors, is_update)
    known = {renames.get(name, name) for name in theirs.spec.labels}
    shared = [name for name in spec.labels if name in known]
    positive = None if spec.positive_index is None else spec.labels[spec.positive_index]
    common = replace(spec, labels=shared, positive_label=positive if positive in shared else None)
    if spec.is_single_label:
        common = replace(common, task="multiclass")
    marks = truth if truth.ndim == 2 else truth[:, None] == np.arange(len(spec.labels))
    ideal, true = Scored(spec, marks.astype(float), truth).in_terms_of(shared, {})
    kept = true >= 0 if spec.is_single_label else slice(None)
    (our_scores, we_say), (their_scores, they_say) = (
        ours.in_terms_of(shared, {}),
        theirs.in_terms_of(shared, renames),
    )
    new = [index for index, name in enumerate(spec.labels) if name not in known]
    return Comparison(
        Evidence(
            common,
            true[kept],
            we_say[kept],
            they_say[kept],
            None if blocks is None else blocks[kept],
        ),
        (
            _brier(our_scores[kept], ideal[kept], spec),
            _brier(their_scores[kept], ideal[kept], spec),
        ),
        is_update,
        _new_classes(spec, truth, ours.answers, new) if new else None,
        _gone(theirs, spec),
        renamed=_likely_renames(truth, ours, they_say, shared) if spec.is_single_label else (),
    )


def _likely_renames(
    truth: Array, ours: Scored, they_say: Array, shared: list[str]
) -> tuple[tuple[str, str], ...]:
    """Old and new classes that cannot be told apart, as when only later exports have a new name."""
    found = []
    for number, name in enumerate(ours.spec.labels):
        rows = truth == number
        said = they_say[rows & (they_say >= 0)]
        if name in shared or len(said) < GONE_ANSWERS:
            continue
        old, recall = np.bincount(said).argmax(), np.mean(ours.answers[rows] == number)
        if np.mean(said == old) > 0.5 > recall:
            found.append((shared[old], name))
    return tuple(found)


def _gone(theirs: Scored, spec: Spec) -> tuple[str, ...]:
    """A mistyped class is seldom answered, so its going is no reason to replace the champion."""
    counts = rows_by_class(theirs.answers, theirs.spec)
    said = {
        name: n
        for name, n in zip(theirs.spec.labels, counts, strict=True)
        if name not in spec.labels
    }
    matters = sum(said.values()) >= max(GONE_SHARE * len(theirs.answers), GONE_ANSWERS)
    return tuple(said) if matters else ()


def against_chance(evidence: Evidence, metric: str, config: GateConfig, why: str) -> Decision:
    """For a model with no champion to meet. The evidence's other side is the trivial answer."""
    (ours, theirs), rows = evidence.figures(metric), len(evidence.truth)
    figures = f"{metric} {ours:.3f} against {theirs:.3f} on {rows:,} rows"
    if ours <= theirs:
        reason = f"Not promoted: {why}, and it does not beat the trivial baseline, with {figures}."
        return Decision("worse", False, reason, "It does no better than ignoring the text.")
    # Its own answers, dealt to the wrong rows, show what guessing like it can reach by luck.
    rng = np.random.default_rng(0)
    some = rng.permutation(rows)[:SHUFFLED_ROWS]
    truth, answers = evidence.truth[some], evidence.challenger[some]
    guesses = (rng.permutation(answers) for _ in range(SHUFFLES))
    lucky = [metric_of(metric, truth, guess, evidence.spec) for guess in guesses]
    bound = np.quantile(lucky, config.confidence, method="higher")
    if ours > bound + 1e-9:
        reason = (
            f"Promoted: {why}, and it beats the trivial baseline, with {figures}; "
            f"lucky guessing reaches {bound:.3f}."
        )
        return Decision("promoted", True, reason, "It clearly does better than guessing.")
    reason = (
        f"Not promoted: {why}, and its {metric} of {ours:.3f} on {rows:,} rows is within the "
        f"{bound:.3f} that lucky guessing reaches. Add labelled rows."
    )
    return Decision("inconclusive", False, reason, "A lucky guesser could have done as well.")


def against_champion(
    comparison: Comparison,
    metric: str,
    config: GateConfig,
    champion: int,
    resamples: int = RESAMPLES,
) -> Decision:
    evidence, new = comparison.evidence, comparison.new
    if not (rows := len(evidence.truth)):
        figures = f"no row is new to both it and version {champion}"
        return _undecided(comparison, config, figures, "add labelled rows")
    ours, theirs = evidence.figures(metric)
    difference = ours - theirs
    lower, upper = difference_bounds(evidence, metric, config.confidence, resamples)
    figures = (
        f"{metric} {ours:.3f} against version {champion}'s {theirs:.3f} on {rows:,} rows "
        f"(difference {difference:+.3f}, one-sided {config.confidence * 100:g}% bounds "
        f"{lower:+.3f} and {upper:+.3f}){f', and {new}' if new else ''}"
    )
    if upper < 0:
        reason = f"Not promoted: it is worse, with {figures}."
        return Decision("worse", False, reason, "It makes clearly more mistakes.")
    if difference >= 0 and lower > -config.margin:
        summary = "The rows show that it is at least as good."
        return Decision("promoted", True, f"Promoted: {figures}.", summary)
    if new and new.are_learned:
        summary = "It knows new classes, and is not shown to be worse on the old ones."
        return Decision("promoted", True, f"Promoted for its new classes: {figures}.", summary)
    # With many rows, bounds close in with the square root of their number. With few, the lead
    # itself is mostly chance, so a count that was worked out from it would mislead.
    width, room = (
        (difference - lower, difference + config.margin)
        if difference >= 0
        else (upper - difference, -difference)
    )
    if rows < FORECAST_ROWS:
        return _undecided(comparison, config, figures, "more labelled rows would narrow that")
    needed = max(rows * (width / room) ** 2, rows + 1) if room else math.inf
    remedy = (
        f"if that difference holds, about {_round_up(needed):,} rows would settle it"
        if needed < 1e7
        else "the two are too close for any likely number of rows to settle it"
    )
    return _undecided(comparison, config, figures, remedy)


def _undecided(comparison: Comparison, config: GateConfig, figures: str, remedy: str) -> Decision:
    """When the metric shows neither model to be the better."""
    tie = "The rows are too few to tell the two apart"
    if gone := listed(map(quoted, comparison.gone)):
        reason = (
            f"Promoted, because the champion answers with classes that are gone ({gone}) and this "
            f"is not shown to be worse: {figures}."
        )
        return Decision("promoted", True, reason, "The old one answers with classes that are gone.")
    if config.on_inconclusive == "promote":
        reason = f"Inconclusive, so promoted as gate.on_inconclusive asks: {figures}; {remedy}."
        return Decision(
            "inconclusive", True, reason, f"{tie}, and the settings favour the new one."
        )
    if config.on_inconclusive == "keep" or not len(comparison.evidence.truth):
        reason = f"Inconclusive, so not promoted: {figures}; {remedy}."
        return Decision("inconclusive", False, reason, f"{tie}.")
    if not comparison.is_update:
        reason = (
            f"Inconclusive, so not promoted, as another model or recipe has to prove itself: "
            f"{figures}; {remedy}."
        )
        return Decision("inconclusive", False, reason, f"{tie}, and it was trained in another way.")
    ours, theirs = (float(errors.mean()) for errors in comparison.squared_errors)
    name = "Brier score" if comparison.evidence.spec.labels else "squared error"
    brier = f"{name} {ours:.3g} against {theirs:.3g} (lower is better)"
    # More rows seldom make a model worse. Many changed labels may.
    is_suspect = comparison.relabelled > MANY_RELABELLED
    excess = np.subtract(*comparison.squared_errors)
    if excess.mean() <= (-LEANING if is_suspect else LEANING) * excess.std() / len(excess) ** 0.5:
        reason = (
            f"Promoted as the champion's own recipe on newer data, with {brier}; otherwise it is "
            f"inconclusive: {figures}."
        )
        summary = f"{tie}, but it has learned from newer data and its scores are about as good."
        return Decision("inconclusive", True, reason, summary)
    doubt = f" and {comparison.relabelled:.0%} of the old rows relabelled" * is_suspect
    reason = f"Inconclusive, so not promoted, with {brier}{doubt}: {figures}; {remedy}."
    return Decision("inconclusive", False, reason, f"{tie}, and its scores do not speak for it.")


def _brier(scores: Array, ideal: Array, spec: Spec) -> Array:
    """By row, at the temperature that suits the model best.

    Fine-tuned models are too sure of themselves. One that learned from noise is less so, and would
    win by that alone.
    """
    rest = 1 - (scores.sum(1, keepdims=True) if spec.is_single_label else scores)
    rest[rest < 1e-9] = 0  # rounding, which a low power would blow up

    def errors(power: float) -> Array:
        ours = scores**power
        whole = (ours.sum(1, keepdims=True) if spec.is_single_label else ours) + rest**power
        return np.asarray(((ours / whole - ideal) ** 2).sum(1))

    return min(map(errors, INVERSE_TEMPERATURES), key=np.sum)


def held(decision: Decision, doubts: list[str], name: str, version: int) -> Decision:
    """For what the rows cannot settle, such as whether the export that they come from is bad."""
    found = "; ".join(doubts)
    reason = (
        f"Held for a person: {found}. Check the export and the settings. If they are "
        f"right, run `finetide models promote {name} {version}`."
    )
    if not decision.promote:
        reason += f" {decision.reason}"
    return Decision("held", False, reason, f"A person should check it first: {found}.")


def against_losses(loss: float, rivals: dict[str, float]) -> Decision:
    """For a pretrained model: its held-out loss must be below every rival's."""
    wins = all(loss < theirs for theirs in rivals.values())
    others = " and ".join(f"{name}'s {theirs:.3f}" for name, theirs in rivals.items())
    reason = f"{'Promoted' if wins else 'Not promoted'}: held-out loss {loss:.3f} against {others}."
    summary = f"It fills in hidden words {'better' if wins else 'no better'} than what was there."
    return Decision("promoted" if wins else "worse", wins, reason, summary)


def _new_classes(spec: Spec, truth: Array, answers: Array, new: list[int]) -> NewClasses:
    is_true, is_said = (
        values[:, None] == new if spec.is_single_label else values[:, new] == 1
        for values in (truth, answers)
    )
    hits, true, said = (is_true & is_said).sum(0), is_true.sum(0), is_said.sum(0)
    by_chance = (true * said).sum() / max(len(truth), 1)
    f1 = 2 * hits.sum() / max((true + said).sum(), 1)
    are_learned = hits.sum() > by_chance + 2 * math.sqrt(
        by_chance * (1 - true.max() / max(len(truth), 1))
    )
    names = [spec.labels[index] for index in new]
    return NewClasses(names, int(is_true.any(axis=1).sum()), float(f1), bool(are_learned))


def _round_up(number: float) -> int:
    """To two significant digits."""
    unit = 10 ** max(int(math.log10(number)) - 1, 0)
    return int(math.ceil(number / unit) * unit)
