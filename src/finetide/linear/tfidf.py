"""The yardstick: what a few lines of scikit-learn make of the same rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union

from finetide.data.dataset import Dataset, Texts, texts_of
from finetide.evaluation.scores import Array, scores_of
from finetide.linear.fitting import fit_linear

# These keep its cost small beside a training's, on data of any size.
MAX_ROWS, MAX_CHARACTERS, MAX_WEIGHTS = 20_000, 10_000, 4_000_000
FEATURES = 20_000  # of words, and as many of characters


def fit_tfidf(dataset: Dataset, balanced: bool) -> Callable[[Texts], Array]:
    """Gives the function that scores texts."""
    spec, rows = dataset.spec, dataset.table("train")
    chosen = np.linspace(0, len(rows) - 1, min(len(rows), MAX_ROWS)).astype(int)
    texts, truth = texts_of(rows.take(chosen)), dataset.truth("train")[chosen]
    options = {
        "max_features": min(FEATURES, MAX_WEIGHTS // 2 // (len(spec.labels) or 1)),
        "preprocessor": lambda text: text[:MAX_CHARACTERS].lower(),
        "sublinear_tf": True,
        "dtype": np.float32,
    }
    vectorizer = make_union(
        TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **options),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **options),
    )

    def features(vectors: Any) -> Any:
        if len(texts) == 1:
            return vectors
        # A pair is known by where its texts differ, what they share, and how alike they are.
        first, second = vectors[: vectors.shape[0] // 2], vectors[vectors.shape[0] // 2 :]
        shared = first.multiply(second)
        return sparse.hstack([abs(first - second), shared, shared.sum(1)], "csr")

    vectors = vectorizer.fit_transform([text for column in texts for text in column])
    c = 1 if spec.task == "regression" or len(texts) == 2 else 10
    linear = fit_linear(features(vectors), truth, spec, c, balanced)

    def scores(columns: Texts) -> Array:
        vectors = vectorizer.transform([text for column in columns for text in column])
        return scores_of(linear.logits(features(vectors)), spec)

    return scores
