"""What a model makes of texts that have no labels, beside what it makes of its own rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from finetide.data.dataset import texts_of
from finetide.evaluation.outlier_score import OutlierScore, distance_limit, strata_of
from finetide.evaluation.scores import Array, answers_of
from finetide.spec import Spec

TEXT_CHARACTERS = 5000  # of a text, when it is compared with others by its words


@dataclass(frozen=True)
class ScoredRows:
    """Texts, with a model's scores and features for each."""

    rows: pa.Table
    scores: Array
    features: Array  # what the model's output layer read

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indexes: Array) -> Self:
        return type(self)(self.rows.take(indexes), self.scores[indexes], self.features[indexes])

    def whole_texts(self) -> list[str]:
        """One text for each row, in which the two of a pair are joined."""
        rows = zip(*texts_of(self.rows), strict=True)
        return [" | ".join(text[:TEXT_CHARACTERS] for text in row) for row in rows]


@dataclass(frozen=True)
class Reference:
    """A model's own rows, as the standard by which a new text is unfamiliar."""

    spec: Spec
    outlier_score: OutlierScore
    held_out: ScoredRows
    max_distance: float

    @classmethod
    def of(cls, spec: Spec, trained: ScoredRows, held_out: ScoredRows) -> Self:
        groups = strata_of(answers_of(trained.scores, spec), spec)
        outlier_score = OutlierScore.fit(trained.features.astype(np.float32), groups)
        # Training has drawn its rows to their centres, so others must set the limit.
        max_distance = distance_limit(outlier_score.distances(held_out.features))
        return cls(spec, outlier_score, held_out, max_distance)

    def distances(self, scored: ScoredRows) -> Array:
        return self.outlier_score.distances(scored.features)
