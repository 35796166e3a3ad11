"""The headline figure and each class's, from all the rows that can honestly measure a model."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import stdtrit

from finetide.data.dataset import Dataset
from finetide.evaluation.bootstrap import LEVEL, Evidence, difference_bounds, value_and_range
from finetide.evaluation.headline import Headline, headline_metric
from finetide.evaluation.levels import levels_of
from finetide.evaluation.metrics import class_counts, metric_of, ratio, rows_by_class
from finetide.evaluation.predictions import Predictions, measures_agreement
from finetide.evaluation.record import DEPENDENCE, LEFT_OUT, ClassFigures, Estimate, LevelFigures
from finetide.evaluation.scores import Array, answers_of
from finetide.spec import Spec


@dataclass(frozen=True)
class Measured:
    """The rows that measure a model, with its answers and its rivals', for gate and report."""

    dataset: Dataset
    method: str  # one of the record's METHODS
    spec: Spec
    rows: Array  # their numbers among the train, validation and test rows
    blocks: Array
    truth: Array
    scores: Array
    answers: Array
    trivial: Array  # the answers of a model that ignores the text
    tfidf: Evidence  # against TF-IDF, on the rows that both have scores for
    all_blocks: Array  # of every train, validation and test row, measured or not
    takeover_curve: list[tuple[float, float]] = field(default_factory=list)  # accuracy by share

    def estimate(self, metric: str) -> Estimate:
        own = estimate_of(metric, self.truth, self.answers, self.spec, self.method, self.blocks)
        tfidf = metric_of(metric, self.tfidf.truth, self.tfidf.champion, self.spec)
        return replace(
            own,
            tfidf=tfidf,
            tfidf_rows=len(self.tfidf.truth),
            is_agreement=measures_agreement(self.dataset),
        )

    def headline(self, metric: str) -> Headline:
        """The one figure, for a run that goes by this metric."""
        own = headline_on(metric, self.truth, self.answers, self.spec, self.method, self.blocks)
        tfidf = self.tfidf
        return replace(
            with_baseline(own, self.against_trivial(), metric),
            is_agreement=measures_agreement(self.dataset),
            tfidf=figure_of(own.metric, tfidf.truth, tfidf.champion, self.spec),
            tfidf_rows=len(tfidf.truth),
        )

    def against_trivial(self) -> Evidence:
        return Evidence(self.spec, self.truth, self.answers, self.trivial, self.blocks)

    def lost_to_tfidf(self, metric: str, confidence: float = 0.95) -> tuple[float, float] | None:
        """This model's figure and TF-IDF's, if that one leads by more than chance."""
        own, tfidf = self.tfidf.figures(metric)
        if own >= tfidf:
            return None

        _, upper = difference_bounds(self.tfidf, metric, confidence)
        return (own, tfidf) if upper < 0 else None

    def beside(self, part: Predictions, metric: str) -> dict[str, float]:
        """The metric of a part of the model `alone` and of the `whole`, on rows that both have."""
        shared, in_whole, in_part = np.intersect1d(self.rows, part.rows, return_indices=True)
        if not len(shared):
            return {}

        part_answers = answers_of(part.scores[in_part], self.spec)
        evidence = Evidence(self.spec, self.truth[in_whole], self.answers[in_whole], part_answers)
        whole, alone = evidence.figures(metric)
        return {"alone": alone, "whole": whole}


def estimate_of(
    metric: str, truth: Array, answers: Array, spec: Spec, method: str, blocks: Array | None = None
) -> Estimate:
    value, low, high = value_and_range(metric, truth, answers, spec, blocks, method in LEFT_OUT)
    return Estimate(metric, value, low, high, len(truth), method)


def headline_on(
    metric: str, truth: Array, answers: Array, spec: Spec, method: str, blocks: Array | None = None
) -> Headline:
    """The one figure on these rows, without rivals, for a run that goes by `metric`."""
    shown = headline_metric(metric, spec)
    are_left_out = method in LEFT_OUT
    if shown == "mae":
        value, low, high = _mean_and_range(np.abs(answers - truth), blocks, are_left_out)
    else:
        value, low, high = value_and_range(shown, truth, answers, spec, blocks, are_left_out)
    classes = int(np.count_nonzero(rows_by_class(truth, spec))) if spec.labels else 0
    return Headline(shown, value, low, high, len(truth), classes=classes)


def with_baseline(headline: Headline, evidence: Evidence, metric: str) -> Headline:
    """Add how the model compares with the evidence's rival, which gives every row one answer."""
    own, trivial = evidence.figures(metric)
    figure = figure_of(headline.metric, evidence.truth, evidence.champion, evidence.spec)
    return replace(headline, trivial=figure, has_learned=own > trivial)


def figure_of(shown: str, truth: Array, answers: Array, spec: Spec) -> float:
    """What a headline measures, for any model's answers."""
    if shown == "mae":
        return float(np.abs(answers - truth).mean())
    return metric_of(shown, truth, answers, spec)


def _mean_and_range(
    errors: Array, blocks: Array | None, are_left_out: bool
) -> tuple[float, float, float]:
    """The mean error with Student's range, in which the rows of a block err together.

    The range is taken of the mean's logarithm, as errors are never below 0 and have a long tail.
    """
    mean = float(errors.mean())
    blocks = np.arange(len(errors)) if blocks is None else np.unique(blocks, return_inverse=True)[1]
    deviations = np.bincount(blocks, errors - mean)
    freedom = max(len(deviations) - 1, 1)
    standard_error = math.sqrt((deviations**2).sum() * len(deviations) / freedom) / len(errors)
    if are_left_out:
        standard_error *= DEPENDENCE

    factor = math.exp(stdtrit(freedom, 0.5 + LEVEL / 2) * standard_error / mean) if mean else 1
    return mean, mean / factor, mean * factor


def figures_by_level(
    truth: Array, answers: Array, spec: Spec, method: str, blocks: Array | None = None
) -> list[LevelFigures]:
    """The figures with all paths cut to each level in turn. Flat labels have none."""
    if not spec.levels:
        return []

    figures = []
    for name, level in zip(spec.levels, levels_of(spec), strict=False):
        cut = Spec("multiclass", spec.text, spec.label, level.labels)
        cut_truth = level.numbers[truth]
        cut_answers = level.numbers[answers]
        accuracy = estimate_of("accuracy", cut_truth, cut_answers, cut, method, blocks)
        macro_f1 = metric_of("macro_f1", cut_truth, cut_answers, cut)
        classes = classes_of(cut_truth, cut_answers, cut)
        figures.append(
            LevelFigures(name, accuracy.value, accuracy.low, accuracy.high, macro_f1, classes)
        )
    return figures


def classes_of(truth: Array, answers: Array, spec: Spec) -> list[ClassFigures]:
    """Each class's figures: the weakest first, and last those with no row to measure them by."""
    if not spec.labels:
        return []

    counts = class_counts(truth, answers, spec, weights=np.ones((1, len(truth))))
    [precision] = ratio(counts.hits, counts.answered).tolist()
    [recall] = ratio(counts.hits, counts.true).tolist()
    [f1] = ratio(2 * counts.hits, counts.true + counts.answered).tolist()

    measured = []
    unmeasured = []
    for number, label in enumerate(spec.labels):
        rows = int(counts.true[0, number])
        if rows:
            measured.append(
                ClassFigures(label, rows, precision[number], recall[number], f1[number])
            )
        else:
            unmeasured.append(ClassFigures(label, 0, None, None, None))
    return sorted(measured, key=lambda figures: figures.f1 or 0) + unmeasured
