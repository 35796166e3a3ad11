"""Weighing a challenger against the champion, or a first model against the trivial baseline."""

import math
from dataclasses import dataclass, replace

import numpy as np

from finetide.config.sections import GateConfig
from finetide.evaluation.bootstrap import RESAMPLES, Evidence, on_all_rows, resampled
from finetide.evaluation.metrics import Array
from finetide.promotion.champion import Decision, Verdict
from finetide.spec import Spec


@dataclass(frozen=True)
class NewClasses:
    names: list[str]
    rows: int
    f1: float
    are_learned: bool

    def __str__(self) -> str:
        names = ", ".join(self.names[:3]) + ", …" * (len(self.names) > 3)
        classes = "1 new class" if len(self.names) == 1 else f"{len(self.names)} new classes"
        return f"F1 {self.f1:.3f} on {self.rows:,} rows of {classes} ({names})"


def on_shared_classes(
    spec: Spec, truth: Array, answers: Array, champion_spec: Spec, champion_answers: Array
) -> tuple[Evidence, NewClasses | None]:
    """Match labels by name, and set apart the classes that the champion does not know."""
    if spec.task == "regression":
        return Evidence(spec, truth, answers, champion_answers), None
    shared = [name for name in spec.labels if name in champion_spec.labels]
    positive = None if spec.positive_index is None else spec.labels[spec.positive_index]
    common = replace(spec, labels=shared, positive_label=positive if positive in shared else None)
    if spec.is_single_label:
        common = replace(common, task="multiclass")
    number = {name: index for index, name in enumerate(shared)}

    def translate(values: Array, labels: list[str]) -> Array:
        if spec.is_single_label:
            return np.asarray(np.array([number.get(name, -1) for name in labels])[values])
        return values[:, [labels.index(name) for name in shared]]

    parts = [translate(truth, spec.labels), translate(answers, spec.labels)]
    parts.append(translate(champion_answers, champion_spec.labels))
    kept = parts[0] >= 0 if spec.is_single_label else slice(None)
    new = [index for index, name in enumerate(spec.labels) if name not in number]
    evidence = Evidence(common, *(part[kept] for part in parts))
    return evidence, _new_classes(spec, truth, answers, new) if new else None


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


def against_baseline(evidence: Evidence, metric: str, why: str) -> Decision:
    ours, theirs = _values(evidence, metric)
    figures = f"{metric} {ours:.3f} against {theirs:.3f} on {len(evidence.truth):,} test rows"
    if ours > theirs:
        return Decision(
            "promoted", True, f"Promoted: {why}, and it beats the trivial baseline, with {figures}."
        )
    return Decision(
        "worse",
        False,
        f"Not promoted: {why}, and it does not beat the trivial baseline, with {figures}.",
    )


def against_champion(
    evidence: Evidence,
    metric: str,
    config: GateConfig,
    champion: int,
    new: NewClasses | None = None,
    resamples: int = RESAMPLES,
) -> Decision:
    rows, may_promote = len(evidence.truth), config.on_inconclusive == "promote"
    outcome = "Inconclusive, so " + (
        "promoted as gate.on_inconclusive asks" if may_promote else "not promoted"
    )
    if not rows:
        reason = f"{outcome}: no test row is new to both it and version {champion}; add test rows."
        return Decision("inconclusive", may_promote, reason)

    ours, theirs = _values(evidence, metric)
    difference = ours - theirs
    samples = [
        resampled(metric, evidence.truth, answers, evidence.spec, resamples)
        for answers in (evidence.challenger, evidence.champion)
    ]
    levels = [1 - config.confidence, config.confidence]
    lower, upper = (float(bound) for bound in np.quantile(samples[0] - samples[1], levels))
    figures = (
        f"{metric} {ours:.3f} against version {champion}'s {theirs:.3f} on {rows:,} test rows "
        f"(difference {difference:+.3f}, one-sided {config.confidence * 100:g}% bounds "
        f"{lower:+.3f} and {upper:+.3f}){f', and {new}' if new else ''}"
    )
    verdict: Verdict
    if upper < 0:
        verdict, reason = "worse", f"Not promoted: it is worse, with {figures}."
    elif difference >= 0 and lower > -config.margin:
        verdict, reason = "promoted", f"Promoted: {figures}."
    elif new and new.are_learned:
        verdict, reason = "promoted", f"Promoted for its new classes: {figures}."
    else:
        # Bounds close in with the square root of the number of rows.
        width, room = (
            (difference - lower, difference + config.margin)
            if difference >= 0
            else (upper - difference, -difference)
        )
        needed = max(rows * (width / room) ** 2, rows + 1) if room else math.inf
        remedy = (
            f"about {_round_up(needed):,} test rows would settle it"
            if needed < 1e7
            else "the two are too close for any likely number of test rows to settle it"
        )
        verdict, reason = "inconclusive", f"{outcome}: {figures}; {remedy}."
    return Decision(
        verdict, verdict == "promoted" or (verdict == "inconclusive" and may_promote), reason
    )


def against_losses(loss: float, rivals: dict[str, float]) -> Decision:
    """For a pretrained model: its held-out loss must be below every rival's."""
    wins = all(loss < theirs for theirs in rivals.values())
    others = " and ".join(f"{name}'s {theirs:.3f}" for name, theirs in rivals.items())
    reason = f"{'Promoted' if wins else 'Not promoted'}: held-out loss {loss:.3f} against {others}."
    return Decision("promoted" if wins else "worse", wins, reason)


def _values(evidence: Evidence, metric: str) -> tuple[float, float]:
    ours = on_all_rows(metric, evidence.truth, evidence.challenger, evidence.spec)
    return ours, on_all_rows(metric, evidence.truth, evidence.champion, evidence.spec)


def _round_up(number: float) -> int:
    """To two significant digits."""
    unit = 10 ** max(int(math.log10(number)) - 1, 0)
    return int(math.ceil(number / unit) * unit)
