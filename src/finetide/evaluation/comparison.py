"""Putting a challenger's and a champion's answers side by side, though their classes may differ."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from finetide.evaluation.bootstrap import Evidence
from finetide.evaluation.metrics import rows_by_class
from finetide.evaluation.scores import Array, answers_of, marks_of
from finetide.spec import PATH_SEPARATOR, Spec
from finetide.system.text import counted

INVERSE_TEMPERATURES = 2.0 ** np.arange(-2.5, 2.1, 0.5)  # that the Brier score tries
GONE_SHARE = 0.1  # of the champion's answers must be classes that are gone, for that to matter
MIN_ANSWERS = 3  # fewer say nothing about a class
NAMED_CLASSES = 3  # a verdict lists so many new ones


@dataclass(frozen=True)
class ScoredAnswers:
    """What one model made of some rows."""

    spec: Spec
    scores: Array
    answers: Array

    @classmethod
    def from_scores(cls, spec: Spec, scores: Array) -> Self:
        return cls(spec, scores, answers_of(scores, spec))

    def on(self, rows: Array | slice) -> Self:
        return replace(self, scores=self.scores[rows], answers=self.answers[rows])

    def in_terms_of(self, spec: Spec, renames: dict[str, str] | None = None) -> Self:
        """These answers in another spec's classes. One that the spec lacks becomes -1.

        Merged classes add up their scores, or for multi-label take the highest.
        """
        renames = renames or {}
        numbers = {name: number for number, name in enumerate(spec.labels)}
        columns = np.array([numbers.get(renames.get(name, name), -1) for name in self.spec.labels])

        def merged(values: Array, combine: np.ufunc) -> Array:
            # The spare last column takes the classes that are numbered -1.
            table = np.zeros((len(values), len(spec.labels) + 1))
            combine.at(table.T, columns, values.T)
            return table[:, :-1]

        if self.spec.is_single_label:
            return type(self)(spec, merged(self.scores, np.add), columns[self.answers])
        return type(self)(spec, merged(self.scores, np.maximum), merged(self.answers, np.maximum))


@dataclass(frozen=True)
class NewClasses:
    """How well the challenger finds the classes that the champion does not know."""

    names: list[str]
    rows: int
    f1: float
    are_learned: bool  # it finds them clearly more often than chance

    def __str__(self) -> str:
        names = ", ".join(self.names[:NAMED_CLASSES])
        if len(self.names) > NAMED_CLASSES:
            names += ", …"

        classes = "1 new class" if len(self.names) == 1 else f"{len(self.names)} new classes"
        if not self.rows:
            return f"{classes} ({names}) not measured, for lack of rows"
        return f"F1 {self.f1:.3f} on {counted(self.rows, 'row')} of {classes} ({names})"


@dataclass(frozen=True)
class Comparison:
    """All that the gate's rules go by."""

    evidence: Evidence  # on the classes that both know
    challenger_errors: Array  # each row's Brier score, or a regression's squared error
    champion_errors: Array
    is_update: bool = False  # the champion's own recipe on other data
    is_first_checked: bool = False  # people's labels measure it, and only a machine's the champion
    new: NewClasses | None = None
    gone: tuple[str, ...] = ()  # classes that the champion answers with, and the data has no more
    relabelled: float = 0.0  # the share of the champion's rows that have another label now
    likely_renames: tuple[tuple[str, str], ...] = ()  # each an old class and a new one


def compare(
    truth: Array,
    challenger: ScoredAnswers,
    champion: ScoredAnswers,
    *,
    is_update: bool = False,
    renames: dict[str, str] | None = None,
    blocks: Array | None = None,
) -> Comparison:
    """Match classes by name, and set apart those that the champion does not know.

    The truth is in the challenger's terms, and `renames` puts the champion's classes in them.
    Paths that have gained a level are compared as deep as the champion's go.
    """
    spec = challenger.spec
    if spec.task == "regression":
        return Comparison(
            Evidence(spec, truth, challenger.answers, champion.answers, blocks),
            challenger_errors=(challenger.scores - truth) ** 2,
            champion_errors=(champion.scores - truth) ** 2,
            is_update=is_update,
        )

    parents = refined_classes(spec, champion.spec)
    shared = _shared_classes(spec, champion.spec, renames or {}, parents)
    ideal = ScoredAnswers(spec, marks_of(truth, spec).astype(float), truth)
    ideal = ideal.in_terms_of(shared, parents)
    shared_challenger = challenger.in_terms_of(shared, parents)
    shared_champion = champion.in_terms_of(shared, renames)

    # The champion cannot be right about a row whose only class it does not know.
    is_fair = ideal.answers >= 0 if spec.is_single_label else np.ones(len(truth), bool)
    evidence = Evidence(
        shared,
        ideal.answers[is_fair],
        shared_challenger.answers[is_fair],
        shared_champion.answers[is_fair],
        None if blocks is None else blocks[is_fair],
    )
    return Comparison(
        evidence,
        challenger_errors=_brier_scores(shared_challenger.on(is_fair), ideal.scores[is_fair]),
        champion_errors=_brier_scores(shared_champion.on(is_fair), ideal.scores[is_fair]),
        is_update=is_update,
        new=_new_classes(truth, challenger, shared),
        gone=_gone_classes(champion, spec),
        likely_renames=() if parents else _likely_renames(truth, challenger, shared_champion),
    )


def refined_classes(today: Spec, champion: Spec) -> dict[str, str]:
    """By path, the champion's class above it, if that class has given way to deeper paths."""
    gone = set(champion.labels) - set(today.labels)
    parents = {}
    for label, path in zip(today.labels, today.paths, strict=True):
        for depth in range(1, len(path)):
            start = PATH_SEPARATOR.join(path[:depth])
            if start in gone and label not in champion.labels:
                parents[label] = start
    return parents


def _shared_classes(
    challenger: Spec, champion: Spec, renames: dict[str, str], parents: dict[str, str]
) -> Spec:
    """The challenger's spec with only the classes that both know."""
    known = {renames.get(name, name) for name in champion.labels}
    cut = dict.fromkeys(parents.get(name, name) for name in challenger.labels)
    labels = [name for name in cut if name in known]
    positive = challenger.spelled_out().positive_label
    return replace(
        challenger,
        # A binary task would infer a positive class anew.
        task="multiclass" if challenger.is_single_label else challenger.task,
        labels=labels,
        positive_label=positive if positive in labels else None,
    )


def _brier_scores(model: ScoredAnswers, ideal: Array) -> Array:
    """Each row's sum over the classes of (p - y)², at the temperature that suits the model best.

    That is the score of Brier ("Verification of Forecasts Expressed in Terms of Probability",
    1950). At a temperature T, each p becomes p^(1/T), scaled so that the outcomes sum to 1 again.
    Fine-tuned models are too sure of themselves. One that learned from noise is less so, and
    without the temperature would win by that alone.
    """

    def by_question(scores: Array) -> Array:
        """A single label is one question for a row, and multi-label one for each label."""
        return np.asarray(scores.sum(1, keepdims=True)) if model.spec.is_single_label else scores

    remainder = 1 - by_question(model.scores)
    remainder[remainder < 1e-9] = 0  # rounding, which a low power would blow up

    def errors(power: float) -> Array:
        powers = model.scores**power
        tempered = powers / (by_question(powers) + remainder**power)
        return np.asarray(((tempered - ideal) ** 2).sum(1))

    return min(map(errors, INVERSE_TEMPERATURES), key=np.sum)


def _new_classes(truth: Array, challenger: ScoredAnswers, shared: Spec) -> NewClasses | None:
    """The challenger's figures on the classes that the champion lacks, if there are any.

    They count as learned if the hits are two standard deviations above those of guessing.
    With t rows and a answers of a class among n rows, guessing hits t · a / n of them, and varies
    about as a binomial count does.
    """
    spec = challenger.spec
    new = [number for number, name in enumerate(spec.labels) if name not in shared.labels]
    if not new:
        return None

    is_true = marks_of(truth, spec)[:, new]
    is_answered = marks_of(challenger.answers, spec)[:, new]
    hits = (is_true & is_answered).sum()
    true = is_true.sum(0)
    answered = is_answered.sum(0)

    rows = max(len(truth), 1)
    by_chance = (true * answered).sum() / rows
    deviation = math.sqrt(by_chance * (1 - true.max() / rows))
    return NewClasses(
        names=[spec.labels[number] for number in new],
        rows=int(is_true.any(axis=1).sum()),
        f1=float(2 * hits / max((true + answered).sum(), 1)),
        are_learned=bool(hits > by_chance + 2 * deviation),
    )


def _gone_classes(champion: ScoredAnswers, today: Spec) -> tuple[str, ...]:
    """The champion's classes that the data no longer has, if it answers with them often.

    A mistyped class is seldom answered, so its going is no reason to replace the champion.
    """
    counts = zip(champion.spec.labels, rows_by_class(champion.answers, champion.spec), strict=True)
    gone = {name: count for name, count in counts if name not in today.labels}
    matters = sum(gone.values()) >= max(GONE_SHARE * len(champion.answers), MIN_ANSWERS)
    return tuple(gone) if matters else ()


def _likely_renames(
    truth: Array, challenger: ScoredAnswers, champion: ScoredAnswers
) -> tuple[tuple[str, str], ...]:
    """Old and new classes that cannot be told apart, as when only later exports have a new name.

    The champion's answers are in terms of the shared classes.
    """
    if not challenger.spec.is_single_label:
        return ()

    pairs = []
    for number, name in enumerate(challenger.spec.labels):
        is_member = truth == number
        old_answers = champion.answers[is_member & (champion.answers >= 0)]
        if name in champion.spec.labels or len(old_answers) < MIN_ANSWERS:
            continue

        commonest = np.bincount(old_answers).argmax()
        recall = np.mean(challenger.answers[is_member] == number)
        if np.mean(old_answers == commonest) > 0.5 and recall < 0.5:
            pairs.append((champion.spec.labels[commonest], name))
    return tuple(pairs)
