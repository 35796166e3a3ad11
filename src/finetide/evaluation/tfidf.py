"""The yardstick: what a few lines of scikit-learn make of the same rows."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC

from finetide.data.dataset import Dataset, Texts
from finetide.evaluation.calibration import fit_calibration, linked
from finetide.evaluation.linear import Linear, fit_linear
from finetide.evaluation.predictions import Predictions, numbers_of
from finetide.evaluation.scores import Array, scores_of
from finetide.evaluation.threshold import metric_at_best
from finetide.spec import Spec

# These keep its cost small beside a training's, on data of any size.
MAX_ROWS, MAX_CHARACTERS, MAX_WEIGHTS = 20_000, 10_000, 4_000_000
FEATURES = 20_000  # of words, and as many of characters
FOLDS, FOLDED_ROWS = 5, 1500  # with more, the held-out rows are enough to go by


def fit_tfidf(
    dataset: Dataset, blocks: Array | None, metric: str, balanced: bool
) -> tuple[dict[str, Array], Predictions]:
    """The better of a logistic regression and a balanced SVM, by rows other than the test rows.

    Gives its scores for each held-out split, and for the rows that chose it. With `blocks` and
    few rows, those are the training and validation rows, over folds.
    """
    spec, train = dataset.spec, numbers_of(dataset, "train")
    train = train[np.linspace(0, len(train) - 1, min(len(train), MAX_ROWS)).astype(int)]
    validation, truth = numbers_of(dataset, "validation"), dataset.truth("train", "validation")
    texts = [[side[n] for n in train] for side in dataset.texts("train")]
    vectorize, known = _vectorized(texts, len(spec.labels) or 1)
    held_out = {one: vectorize(dataset.texts(one)) for one in ("validation", dataset.held_out)}
    rows, folds = np.r_[train, validation] if dataset.held_out == "test" else train, None
    if blocks is not None and len(rows) <= FOLDED_ROWS and len(np.unique(blocks[rows])) >= FOLDS:
        # The rows span no more dimensions than there are of them, and fits there are far faster.
        both = sparse.vstack([known, held_out["validation"]], "csr")[: len(rows)]
        spreads, directions = np.linalg.eigh((both @ both.T).toarray().astype(np.float64))
        basis = directions[:, spreads > 1e-4] / np.sqrt(spreads[spreads > 1e-4])
        held_out = {split: (one @ both.T) @ basis for split, one in held_out.items()}
        known, folds = (
            (both @ both.T) @ basis,
            np.unique(blocks[rows], return_inverse=True)[1] % FOLDS,
        )
    else:
        rows = validation
    c, found = 1 if spec.task == "regression" or len(texts) == 2 else 10, []
    for svm in (False, True)[: 1 + bool(spec.labels)]:

        def fit(features: Any, truth: Array, svm: bool = svm) -> Linear:
            return fit_linear(features, truth, spec, c, balanced, _svm if svm else None)

        model = fit(known[: len(train)], truth[train])
        logits = model.logits(held_out["validation"])
        if folds is not None:
            logits = np.zeros((len(rows), logits.shape[1]))
            for fold in (folds == number for number in range(FOLDS)):
                logits[fold] = fit(known[~fold], truth[rows[~fold]]).logits(known[fold])
        score = _calibration(logits, truth[rows], spec) if svm else lambda x: scores_of(x, spec)
        scores = {split: score(model.logits(features)) for split, features in held_out.items()}
        found.append((scores, Predictions(rows, score(logits))))
    return max(found, key=lambda one: metric_at_best(metric, truth[rows], one[1].scores, spec))


def _svm(features: Any, classes: Array) -> Any:
    with warnings.catch_warnings(action="ignore"):  # of many classes, and slow convergence
        return LinearSVC(class_weight="balanced", dual=True, tol=0.01, random_state=0).fit(
            features, classes
        )


def _calibration(margins: Array, truth: Array, spec: Spec) -> Callable[[Array], Array]:
    priors = [] if spec.is_single_label else [np.ones(1)]
    weights, _ = fit_calibration([margins.clip(-3, 3)], priors, truth, spec)
    return lambda values: scores_of(linked(weights, [values, *priors]), spec)


def _vectorized(texts: Texts, outputs: int) -> tuple[Callable[[Texts], Any], Any]:
    """The function that gives any rows' features, and those of these rows."""
    options = {
        "max_features": min(FEATURES, MAX_WEIGHTS // 2 // outputs),
        "preprocessor": lambda text: text[:MAX_CHARACTERS].lower(),
        "sublinear_tf": True,
        "dtype": np.float32,
    }
    vectorizer = make_union(
        TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **options),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **options),
    )

    def features(columns: Texts, transform: Any = vectorizer.transform) -> Any:
        vectors = transform([text for column in columns for text in column])
        if len(columns) == 1:
            return vectors
        # A pair is known by where its texts differ, what they share, and how alike they are.
        first, second = vectors[: vectors.shape[0] // 2], vectors[vectors.shape[0] // 2 :]
        shared = first.multiply(second)
        return sparse.hstack([abs(first - second), shared, shared.sum(1)], "csr")

    return features, features(texts, vectorizer.fit_transform)
