"""Labels that are paths: a score for each level, and the deepest level that a model is sure of.

A model scores whole paths. The score of a path's start, such as `card` of `card > lost`, is the sum
over all the paths that start so. Scores therefore fall from one level to the next.
"""

from dataclasses import dataclass

import numpy as np

from finetide.evaluation.scores import Array, confidence_of
from finetide.spec import PATH_SEPARATOR, Spec


@dataclass(frozen=True)
class Level:
    """The classes cut to one depth. A path that ends above that depth stays whole."""

    labels: list[str]  # the cut paths, each once
    numbers: Array  # for each class, the number of its cut path among those

    def summed(self, scores: Array) -> Array:
        """Scores by class as scores by cut path."""
        return np.asarray(scores @ np.eye(len(self.labels))[self.numbers])


def levels_of(spec: Spec) -> list[Level]:
    """From the top down. The last has the classes themselves."""
    paths = spec.paths
    levels = []
    for depth in range(1, max(map(len, paths)) + 1):
        cut = [PATH_SEPARATOR.join(path[:depth]) for path in paths]
        number_by_label = {label: number for number, label in enumerate(dict.fromkeys(cut))}
        numbers = np.array([number_by_label[label] for label in cut])
        levels.append(Level(list(number_by_label), numbers))
    return levels


def level_scores(scores: Array, answers: Array, spec: Spec) -> Array:
    """[rows, levels]: the score of each answer's path down to each level, and NaN past its end."""
    by_level = []
    for level in levels_of(spec):
        is_under = level.numbers == level.numbers[answers][:, None]
        by_level.append(np.sum(scores, axis=1, where=is_under).clip(max=1))

    depths = np.array([len(path) for path in spec.paths])
    is_past_end = np.arange(len(by_level)) >= depths[answers][:, None]
    return np.where(is_past_end, np.nan, np.column_stack(by_level))


def are_right_by_level(truth: Array, answers: Array, spec: Spec) -> Array:
    """[rows, levels]: whether each answer's path is right down to each level."""
    return np.column_stack(
        [level.numbers[truth] == level.numbers[answers] for level in levels_of(spec)]
    )


def path_confidence(scores: Array, answers: Array, distances: Array | None, spec: Spec) -> Array:
    """[rows, levels]: how sure each answer's path is down to each level.

    A whole path is sure just if its answer is `confident`, and then has infinity at every level.
    Of any other, only the levels above its last count. An unfamiliar text has 0 throughout.
    """
    assert spec.min_confidence is not None, "only a target accuracy makes a path sure"
    by_level = level_scores(scores, answers, spec)
    is_in_path = ~np.isnan(by_level)
    is_above_last = np.arange(by_level.shape[1]) < is_in_path.sum(axis=1, keepdims=True) - 1

    is_confident = confidence_of(scores, answers, spec) > spec.min_confidence
    confidence = np.where(is_above_last, by_level, 0)
    confidence[is_in_path & is_confident[:, None]] = np.inf
    if distances is not None and spec.max_distance is not None:
        confidence[distances > spec.max_distance] = 0
    return confidence


def sure_paths(
    scores: Array, answers: Array, distances: Array | None, spec: Spec
) -> list[str | None]:
    """Each answer's path as deep as it is above `spec.min_path_confidence`, or None."""
    assert spec.min_path_confidence is not None
    confidence = path_confidence(scores, answers, distances, spec)
    depths = (confidence > spec.min_path_confidence).sum(axis=1)

    paths = spec.paths
    return [
        PATH_SEPARATOR.join(paths[answer][:depth]) if depth else None
        for answer, depth in zip(answers, depths, strict=True)
    ]
