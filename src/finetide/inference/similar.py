"""The labelled rows that are most like a text, from those that are kept with a version."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from finetide.data.dataset import Texts, texts_of, truth_of
from finetide.evaluation.scores import Array, in_words
from finetide.registry.rows import matrix_in
from finetide.registry.versions import Registry, Version
from finetide.spec import Spec

SHOWN, COMPARED_CHARACTERS = 3, 2000
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labelled:
    """They are compared by their features if the training left those, and else by their words."""

    rows: pa.Table

    @classmethod
    def of(cls, registry: Registry, place: object) -> "Labelled | None":
        if not isinstance(place, Version) or not registry.has_sample(place):
            why = registry.why_no_sample(place) if isinstance(place, Version) else ""
            log.warning("%s has no labelled rows to show as similar. %s", place, why)
            return None
        rows = registry.sample(place)
        has_features = "features" in rows.column_names
        return cls(rows.filter(pc.is_valid(rows["features"])) if has_features else rows)

    def nearest(self, texts: Texts, features: Array, spec: Spec) -> list[list[dict[str, Any]]]:
        words, known = self._index
        vectors = words.transform(_as_one(texts)) if words else features
        found = []
        for at in range(len(features)):
            likeness = known @ (vectors[at].toarray()[0] if words else vectors[at])
            best = np.argsort(-likeness, kind="stable")[:SHOWN]
            rows = self.rows.take(best[likeness[best] > 0])
            found.append(
                [
                    dict(zip(("text", "text_pair"), sides, strict=False))
                    | {"label": in_words(truth, spec)}
                    for *sides, truth in zip(
                        *texts_of(rows), truth_of(rows["label"], spec), strict=True
                    )
                ]
            )
        return found

    @cached_property
    def _index(self) -> tuple[Any, Any]:
        if "features" in self.rows.column_names:
            return None, matrix_in(self.rows["features"]).astype(np.float32)
        from sklearn.feature_extraction.text import TfidfVectorizer

        words = TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 4), sublinear_tf=True)
        return words, words.fit_transform(_as_one(texts_of(self.rows)))


def _as_one(texts: Texts) -> list[str]:
    return [" ".join(s[:COMPARED_CHARACTERS] for s in row) for row in zip(*texts, strict=True)]
