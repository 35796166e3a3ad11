"""The yardstick: what a few lines of scikit-learn make of the same rows."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC

from finetide.data.dataset import Dataset, Texts
from finetide.evaluation.calibration import calibrated_logits, fit_calibration
from finetide.evaluation.linear import Linear, fit_linear
from finetide.evaluation.predictions import (
    Predictions,
    may_measure,
    rivals_training_rows,
    row_numbers_of,
)
from finetide.evaluation.scores import Array, scores_of
from finetide.evaluation.threshold import metric_at_best
from finetide.spec import Spec

# These keep its cost small beside a training's, on data of any size.
MAX_ROWS = 20_000
MAX_CHARACTERS = 10_000
MAX_WEIGHTS = 4_000_000
FEATURES = 20_000  # of words, and as many of characters

FOLDS = 5
FOLDED_ROWS = 1500  # with more, the validation rows are enough to go by
JITTER = 1e-6  # on the diagonal, so that repeated rows have a Cholesky factor too
MAX_MARGIN = 3  # an SVM's larger ones would sway its calibration

FitLinear = Callable[[Any, Array], Linear]  # on features, which may be sparse, and their truth


@dataclass(frozen=True)
class _Features:
    """The rows as vectors. Row numbers count through the train and validation rows."""

    train_rows: Array
    train: Any
    held_out: dict[str, Any]  # by split
    choosing_rows: Array  # those whose honest scores choose the model and calibrate it
    choosing: Any
    folds: Array | None = None  # of the choosing rows, if they include training rows


def fit_tfidf(
    dataset: Dataset, blocks: Array | None, metric: str, balanced: bool
) -> tuple[dict[str, Array], Predictions]:
    """Fit the better of a logistic regression and a balanced SVM, by rows other than test rows.

    Gives its scores for each held-out split, and for the rows that chose it. With `blocks` and
    few rows, those are the training and validation rows, over folds.
    """
    spec = dataset.spec
    truth = dataset.truth("train", "validation")
    features = _features(dataset)
    if blocks is not None and may_measure(dataset)[features.train_rows].all():
        features = _folded_if_few(features, blocks, has_test_rows=dataset.held_out == "test")
    choosing_truth = truth[features.choosing_rows]

    def candidate(fit: FitLinear, *, gives_margins: bool) -> tuple[dict[str, Array], Predictions]:
        model = fit(features.train, truth[features.train_rows])
        if features.folds is None:
            logits = model.logits(features.choosing)
        else:
            logits = _out_of_fold(fit, features.choosing, choosing_truth, features.folds, spec)

        score: Callable[[Array], Array] = partial(scores_of, spec=spec)
        if gives_margins:
            score = _calibration(logits, choosing_truth, spec)
        scores = {split: score(model.logits(rows)) for split, rows in features.held_out.items()}
        return scores, Predictions(features.choosing_rows, score(logits))

    inverse_penalty = 1 if spec.task == "regression" or spec.is_pair else 10
    fit = partial(fit_linear, spec=spec, inverse_penalty=inverse_penalty, balanced=balanced)
    candidates = [candidate(fit, gives_margins=False)]
    if spec.labels:
        candidates.append(candidate(partial(fit, classifier=_svm), gives_margins=True))

    figures = [metric_at_best(metric, choosing_truth, rows.scores, spec) for _, rows in candidates]
    return candidates[int(np.argmax(figures))]


def _features(dataset: Dataset) -> _Features:
    train_rows = rivals_training_rows(dataset)
    evenly_spread = np.linspace(0, len(train_rows) - 1, min(len(train_rows), MAX_ROWS))
    train_rows = train_rows[evenly_spread.astype(int)]
    texts = [[side[row] for row in train_rows] for side in dataset.texts("train")]

    vectorizer = _vectorizer(outputs=len(dataset.spec.labels) or 1)
    train = _vectors(texts, vectorizer.fit_transform)
    splits = dict.fromkeys(["validation", dataset.held_out])
    held_out = {split: _vectors(dataset.texts(split), vectorizer.transform) for split in splits}
    validation_rows = row_numbers_of(dataset, "validation")
    return _Features(train_rows, train, held_out, validation_rows, held_out["validation"])


def _folded_if_few(features: _Features, blocks: Array, *, has_test_rows: bool) -> _Features:
    """The features arranged for cross-validation if the rows are few, or else as they are.

    The rows X span no more dimensions than there are of them, and fits there are far faster. With
    X Xᵀ = L Lᵀ, a row x has the coordinates x Xᵀ L⁻ᵀ, which keep its products with them. Their own
    are Cholesky's factor L, half of which is zeros that the SVM skips.
    """
    rows = features.train_rows
    vectors = features.train
    if has_test_rows:  # without them, the validation rows must stay out to measure
        rows = np.concatenate([rows, features.choosing_rows])
        vectors = sparse.vstack([vectors, features.choosing], "csr")

    distinct_blocks, block_numbers = np.unique(blocks[rows], return_inverse=True)
    if len(rows) > FOLDED_ROWS or len(distinct_blocks) < FOLDS:
        return features

    vectors = vectors.astype(np.float64)
    gram = (vectors @ vectors.T).toarray()
    factor = np.linalg.cholesky(gram + JITTER * np.eye(len(rows)))
    coordinates = factor.astype(np.float32)

    def coordinates_of(part: Any) -> Array:
        products = (vectors @ part.T).toarray()
        return np.asarray(solve_triangular(factor, products, lower=True).T)

    return _Features(
        features.train_rows,
        train=coordinates[: len(features.train_rows)],
        held_out={split: coordinates_of(part) for split, part in features.held_out.items()},
        choosing_rows=rows,
        choosing=coordinates,
        folds=block_numbers % FOLDS,
    )


def _out_of_fold(fit: FitLinear, features: Array, truth: Array, folds: Array, spec: Spec) -> Array:
    logits = np.zeros((len(truth), len(spec.labels) or 1))
    for fold in range(FOLDS):
        is_left_out = folds == fold
        model = fit(features[~is_left_out], truth[~is_left_out])
        logits[is_left_out] = model.logits(features[is_left_out])
    return logits


def _svm(features: Any, classes: Array) -> Any:
    svm = LinearSVC(class_weight="balanced", dual=True, tol=0.01, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # of many classes, and slow convergence
        return svm.fit(features, classes)


def _calibration(margins: Array, truth: Array, spec: Spec) -> Callable[[Array], Array]:
    """The function that turns an SVM's margins into probabilities."""
    intercepts = [] if spec.is_single_label else [np.ones(1)]
    weights, _ = fit_calibration([margins.clip(-MAX_MARGIN, MAX_MARGIN)], intercepts, truth, spec)
    return lambda values: scores_of(calibrated_logits(weights, [values, *intercepts]), spec)


def _vectorizer(outputs: int) -> Any:
    options = {
        "max_features": min(FEATURES, MAX_WEIGHTS // 2 // outputs),
        "preprocessor": lambda text: text[:MAX_CHARACTERS].lower(),
        "sublinear_tf": True,
        "dtype": np.float32,
    }
    return make_union(
        TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **options),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **options),
    )


def _vectors(texts: Texts, transform: Callable[[list[str]], Any]) -> Any:
    vectors = transform([text for side in texts for text in side])
    if len(texts) == 1:
        return vectors

    # A pair is known by where its texts differ, what they share, and how alike they are.
    first = vectors[: len(texts[0])]
    second = vectors[len(texts[0]) :]
    shared = first.multiply(second)
    return sparse.hstack([abs(first - second), shared, shared.sum(1)], "csr")
