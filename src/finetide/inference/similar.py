"""The labelled rows that are most like a text, from those that are kept with a version."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from finetide.data.dataset import Texts, texts_of, truth_of
from finetide.data.texts import TEXT_FIELDS
from finetide.evaluation.scores import Array, in_words
from finetide.registry.rows import as_matrix
from finetide.registry.versions import Registry, Version
from finetide.spec import Spec

SHOWN_ROWS = 3
COMPARED_CHARACTERS = 2000  # of each text, when rows are compared by their words

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledRows:
    """A version's labelled rows, to search for those that are like a text.

    They are compared by the model's features if the training left those, and else by TF-IDF.
    """

    rows: pa.Table

    @classmethod
    def of(cls, registry: Registry, place: object) -> Self | None:
        """The rows that are kept with the model at this place. If there are none, it warns."""
        if not isinstance(place, Version) or not registry.has_sample(place):
            reason = registry.why_no_sample(place) if isinstance(place, Version) else ""
            log.warning("%s has no labelled rows to show as similar. %s", place, reason)
            return None

        rows = registry.sample(place)
        if "features" in rows.column_names:
            rows = rows.filter(pc.is_valid(rows["features"]))
        return cls(rows)

    def nearest(self, texts: Texts, features: Array, spec: Spec) -> list[list[dict[str, Any]]]:
        """For each row of the texts, the labelled rows that are most like it, the nearest first."""
        nearest = []
        for similarities in self._similarities(texts, features):
            best = np.argsort(-similarities, kind="stable")[:SHOWN_ROWS]
            alike = best[similarities[best] > 0]
            nearest.append(_quoted(self.rows.take(alike), spec))
        return nearest

    def _similarities(self, texts: Texts, features: Array) -> Iterator[Array]:
        """Each row's dot products with all labelled rows. Row by row, they take little memory."""
        if "features" in self.rows.column_names:
            return (self._features @ vector for vector in features)
        vectorizer, labelled_vectors = self._tfidf
        vectors = vectorizer.transform(_one_text_a_row(texts))
        return (labelled_vectors @ vector.toarray()[0] for vector in vectors)

    @cached_property
    def _features(self) -> Array:
        return as_matrix(self.rows["features"]).astype(np.float32)

    @cached_property
    def _tfidf(self) -> tuple[Any, Any]:
        """A vectorizer that is fitted on the labelled rows, and their vectors."""
        from sklearn.feature_extraction.text import TfidfVectorizer

        vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(4, 4), sublinear_tf=True)
        return vectorizer, vectorizer.fit_transform(_one_text_a_row(texts_of(self.rows)))


def _quoted(rows: pa.Table, spec: Spec) -> list[dict[str, Any]]:
    """Labelled rows as an answer shows them."""
    quotes = []
    for *texts, truth in zip(*texts_of(rows), truth_of(rows["label"], spec), strict=True):
        quote: dict[str, Any] = dict(zip(TEXT_FIELDS, texts, strict=False))
        quote["label"] = in_words(truth, spec)
        quotes.append(quote)
    return quotes


def _one_text_a_row(texts: Texts) -> list[str]:
    rows = zip(*texts, strict=True)
    return [" ".join(text[:COMPARED_CHARACTERS] for text in row) for row in rows]
