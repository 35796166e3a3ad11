"""What a model makes of texts that have no labels, beside what it makes of its own rows."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from finetide.data.dataset import SIDES
from finetide.evaluation.outlier_score import OutlierScore, groups_of, limit_for
from finetide.evaluation.scores import Array, answers_of
from finetide.spec import Spec

TEXT_CHARACTERS = 5000  # of a text, when it is compared with others by its words


@dataclass(frozen=True)
class Scored:
    rows: pa.Table  # the texts
    scores: Array
    features: Array  # what the model's output layer read

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indexes: Array) -> "Scored":
        return Scored(self.rows.take(indexes), self.scores[indexes], self.features[indexes])


@dataclass(frozen=True)
class Known:
    """A model's own rows. It is at home in those it was trained on, so others set the standard."""

    spec: Spec
    familiarity: OutlierScore
    trained: Scored
    held_out: Scored
    max_distance: float

    @classmethod
    def of(cls, spec: Spec, trained: Scored, held_out: Scored) -> "Known":
        groups = groups_of(answers_of(trained.scores, spec), spec)
        familiarity = OutlierScore.fit(trained.features.astype(np.float32), groups)
        limit = limit_for(familiarity.distances(held_out.features))
        return cls(spec, familiarity, trained, held_out, limit)

    def distances(self, scored: Scored) -> Array:
        return self.familiarity.distances(scored.features)


def whole_texts(rows: pa.Table) -> list[str]:
    """A pair as one text."""
    sides = [rows[side].to_pylist() for side in SIDES if side in rows.column_names]
    return [" | ".join(text[:TEXT_CHARACTERS] for text in row) for row in zip(*sides, strict=True)]
