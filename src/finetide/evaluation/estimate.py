"""The headline figure and each class's, from all the rows that can honestly measure a model."""

from dataclasses import dataclass, replace

import numpy as np

from finetide.data.dataset import Dataset
from finetide.evaluation.bootstrap import Evidence, difference_bounds, value_and_range
from finetide.evaluation.metrics import class_counts, metric_of, ratio
from finetide.evaluation.predictions import Predictions
from finetide.evaluation.record import LEFT_OUT, ClassFigures, Estimate
from finetide.evaluation.scores import Array, answers_of
from finetide.spec import Spec


@dataclass(frozen=True)
class Measured:
    """Those rows, with the model's answers and its rivals'. The gate and the report read them."""

    dataset: Dataset
    method: str  # one of the record's METHODS
    spec: Spec
    rows: Array  # their numbers among the train, validation and test rows
    blocks: Array
    truth: Array
    scores: Array
    answers: Array
    trivial: Array
    tfidf: Evidence  # on those that TF-IDF has left-out scores for too
    all_blocks: Array  # of every train, validation and test row, measured or not

    def estimate(self, metric: str) -> Estimate:
        own = estimate_of(metric, self.truth, self.answers, self.spec, self.method, self.blocks)
        theirs = metric_of(metric, self.tfidf.truth, self.tfidf.champion, self.spec)
        return replace(own, tfidf=theirs, tfidf_rows=len(self.tfidf.truth))

    def lost_to_tfidf(self, metric: str, confidence: float = 0.95) -> tuple[float, float] | None:
        """This model's figure and TF-IDF's, if that one leads by more than chance."""
        ours, theirs = self.tfidf.figures(metric)
        is_beaten = ours < theirs and difference_bounds(self.tfidf, metric, confidence)[1] < 0
        return (ours, theirs) if is_beaten else None

    def beside(self, other: Predictions, metric: str) -> dict[str, float]:
        """Another model's figure and this one's, on the rows that both have scores for."""
        _, ours, theirs = np.intersect1d(self.rows, other.rows, return_indices=True)
        both = {"alone": answers_of(other.scores[theirs], self.spec), "whole": self.answers[ours]}
        return {
            n: metric_of(metric, self.truth[ours], a, self.spec) for n, a in both.items() if len(a)
        }


def estimate_of(
    metric: str, truth: Array, answers: Array, spec: Spec, method: str, blocks: Array | None = None
) -> Estimate:
    figures = value_and_range(metric, truth, answers, spec, blocks, method in LEFT_OUT)
    return Estimate(metric, *figures, len(truth), method)


def classes_of(truth: Array, answers: Array, spec: Spec) -> list[ClassFigures]:
    """The weakest first, and last those that have no row to measure them by."""
    if not spec.labels:
        return []
    hits, true, said = (
        one[0] for one in class_counts(truth, answers, spec, np.ones((1, len(truth))))
    )
    figures = np.stack([ratio(hits, said), ratio(hits, true), ratio(2 * hits, true + said)], 1)
    classes = [
        ClassFigures(label, int(rows), *(values if rows else [None] * 3))
        for label, rows, values in zip(spec.labels, true, figures.tolist(), strict=True)
    ]
    return sorted(classes, key=lambda one: (not one.rows, one.f1 or 0))
