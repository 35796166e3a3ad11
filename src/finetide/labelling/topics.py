"""Grouping texts into topics, and naming a topic by its telling words."""

import re
import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer

from finetide.evaluation.scores import Array

TELLING_WORDS = 4  # for each topic
# Three letters or more, since shorter words seldom tell a topic. The vowel signs of Indic scripts
# count as letters, and scripts without spaces go by the character.
_WORD = re.compile(
    r"(?:[^\W\d_\u0e00-\uffff]|[\u0900-\u0963\u0970-\u0dff]){3,}|(?=[\u0e00-\uffff])[^\W\d_]"
)
# The one term of a text with no words, whose vector would otherwise lie near every centre.
_NO_WORD = ""


def group_by_topic(vectors: Array | sparse.csr_array, count: int, *, restarts: int) -> list[Array]:
    """The rows of each of up to `count` topics, found by k-means. The most typical come first."""
    k_means = KMeans(count, n_init=restarts, random_state=0)
    # It warns if there are fewer distinct rows than topics, which only makes the topics fewer.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        distances = k_means.fit_transform(vectors)

    topics = []
    for topic in np.unique(k_means.labels_):
        members = np.flatnonzero(k_means.labels_ == topic)
        topics.append(members[np.argsort(distances[members, topic], kind="stable")])
    return topics


@dataclass(frozen=True)
class WordWeights:
    """The TF-IDF weights of some texts' words, without stop words and numbers."""

    vectors: sparse.csr_array  # [texts, vocabulary]
    vocabulary: Array

    @classmethod
    def fit(cls, texts: list[str]) -> Self:
        vectorizer = TfidfVectorizer(analyzer=_content_words, sublinear_tf=True)
        vectors = sparse.csr_array(vectorizer.fit_transform(texts))
        return cls(vectors, vectorizer.get_feature_names_out())

    def telling_words(self, rows: Array) -> list[str]:
        """The words that weigh most in these rows, beyond what they weigh in all."""
        excess = self.vectors[rows].mean(axis=0) - self.vectors.mean(axis=0)
        candidates = np.flatnonzero((excess > 1e-9) & (self.vocabulary != _NO_WORD))
        ranked = candidates[np.argsort(-excess[candidates], kind="stable")]
        return list(self.vocabulary[ranked[:TELLING_WORDS]])


def _content_words(text: str) -> list[str]:
    words = [word for word in _WORD.findall(text.lower()) if word not in ENGLISH_STOP_WORDS]
    return words or [_NO_WORD]
