"""Labels that look wrong, and whether more would help, by left-out scores."""

from dataclasses import dataclass

import numpy as np

from finetide.evaluation.scores import Array, scores_of
from finetide.evaluation.threshold import metric_at_best
from finetide.models.ridge.examples import Calibration, Examples
from finetide.models.ridge.tuning import Tuning
from finetide.spec import Spec

LEAST_ROWS = 10  # for multi-label: a label with fewer is not doubted where it was given
DOUBTFUL = 0.8  # a model from few rows is often wrong itself, so it has to be fairly sure
LEAST_CLASS_ROWS = 3  # with fewer, the others cannot teach a model what the class is
SHARES = (1 / 8, 1 / 4, 1 / 2)  # of the rows, at the points of a learning curve before its last
MEASURED_ROWS = 3000  # for each of those points, at most
CURVE_ROWS = 100  # with fewer labels, chance alone often makes the curve look flat
CLEAR_GAIN = 0.02  # in the metric, from the last doubling of the rows
SLIGHT_GAIN = 0.005


@dataclass(frozen=True)
class Suspicion:
    """How much speaks against each row's label, and what the label might be instead."""

    scores: Array  # from 0 to 1. Above a half, the suggestion is likelier than the label
    suggested: Array  # in the form of the truth

    def ranked(self) -> Array:
        """The rows, the most doubtful first."""
        return np.argsort(-self.scores, kind="stable")


def suspicion(scores: Array, truth: Array, spec: Spec) -> Suspicion:
    """Weigh each label against the scores of a model that had not seen its row."""
    if spec.task == "regression":
        return _doubt_values(scores, truth)
    if spec.task == "multilabel":
        return _doubt_labels(scores, truth)
    return _doubt_classes(scores, truth)


def _doubt_values(predicted: Array, truth: Array) -> Suspicion:
    """The doubt is e / (e + 4 median(e)) for an error e: a half at about 3 standard deviations."""
    errors = np.abs(predicted - truth)
    large_error = 4 * np.median(errors) + 1e-12
    return Suspicion(errors / (errors + large_error), predicted)


def _doubt_classes(scores: Array, truth: Array) -> Suspicion:
    """The doubt is r / (r + p), where p is the label's score and r the best other class's."""
    is_label = np.arange(scores.shape[1]) == truth[:, None]
    others = np.where(is_label, -1, scores)
    rival = others.max(axis=1)
    doubt = rival / (rival + scores[is_label])

    can_be_learned = np.bincount(truth)[truth] >= LEAST_CLASS_ROWS
    return Suspicion(np.where(can_be_learned, doubt, 0), others.argmax(axis=1))


def _doubt_labels(scores: Array, truth: Array) -> Suspicion:
    """A row's doubt is that of its worst label. For one that is missing, that is its score p.

    A rare label scores low even where it is right. So one that was given is doubted only as far as
    the text makes it less likely than its share s of all rows: (1 - p) s / ((1 - p) s + p (1 - s)),
    and 1 - p at most.
    """
    label_rows = truth.sum(axis=0)
    shares = (label_rows + 1) / (len(truth) + 2)
    wrong = (1 - scores) * shares
    right = scores * (1 - shares)
    doubt_if_given = np.minimum(wrong / (wrong + right), 1 - scores)
    doubt_if_given[:, label_rows < LEAST_ROWS] = 0
    doubt = np.where(truth == 1, doubt_if_given, scores)

    # Most true labels score under a half, so only the row's worst is taken for a mistake.
    is_worst = np.arange(truth.shape[1]) == doubt.argmax(axis=1)[:, None]
    is_missing = (truth == 0) & (scores > 0.5)
    suggested = np.where(is_worst | is_missing, 1 - truth, truth)
    return Suspicion(doubt.max(axis=1), suggested)


@dataclass(frozen=True)
class LearningCurve:
    """A metric's score by the number of labelled rows, which doubles from point to point."""

    metric: str
    rows: list[int]
    scores: list[float]

    @property
    def last_gain(self) -> float:
        return self.scores[-1] - self.scores[-2]

    def verdict(self) -> str:
        if self.last_gain >= CLEAR_GAIN:
            return "More labels will help."
        if self.last_gain >= SLIGHT_GAIN:
            return "More labels will help a little."
        return "More labels of the same kind are unlikely to help much."

    def in_words(self) -> str:
        evidence = (
            f"Going from {self.rows[-2]:,} to {self.rows[-1]:,} labelled rows moved a simple "
            f"model's {self.metric} from {self.scores[-2]:.3f} to {self.scores[-1]:.3f}."
        )
        sentences = [self.verdict(), evidence]
        if self.last_gain >= CLEAR_GAIN:
            sentences.append("Doubling them again usually gains a little less.")
        return " ".join(sentences)


def ridge_curve(examples: Examples, tuning: Tuning, metric: str) -> LearningCurve:
    """The ridge's learning curve. Every point is measured on the same rows, each left out.

    It counts people's rows, and is measured on those. A machine's are in every fit.
    """
    people = np.flatnonzero(examples.by_people)
    by_machine = np.flatnonzero(~np.isin(examples.blocks, examples.blocks[people]))
    theirs = examples.only(people)
    sizes = [max(round(share * len(people)), 2) for share in (*SHARES, 1)]
    measured = people[theirs.some(MEASURED_ROWS)]

    points = []
    for size in sizes:
        trained = np.union1d(people[theirs.some(size)], by_machine)
        outputs = _left_out_outputs(examples, tuning, trained, measured)
        logits = Calibration.fit(examples, measured, outputs).logits(outputs)
        scores = scores_of(logits, examples.spec)
        points.append(metric_at_best(metric, examples.truth[measured], scores, examples.spec))
    return LearningCurve(metric, sizes, points)


def _left_out_outputs(examples: Examples, tuning: Tuning, trained: Array, measured: Array) -> Array:
    """For the measured rows, from a ridge on the trained ones. A row that is both is left out."""
    ridge = tuning.fit(examples.only(trained))
    outputs = np.zeros((len(examples.blocks), examples.targets.shape[1]))

    unseen = np.setdiff1d(measured, trained)
    if len(unseen):
        outputs[unseen] = ridge.outputs(examples, unseen)
    seen = np.flatnonzero(np.isin(trained, measured))  # as the ridge numbers its own rows
    outputs[trained[seen]] = ridge.left_out(seen, examples.blocks[trained[seen]])
    return np.asarray(outputs[measured])
