"""Which texts are nearly the same, by their words and word pairs."""

import numpy as np
from scipy import sparse

from finetide.data.dataset import Texts
from finetide.evaluation.scores import Array

NEAR = 0.7  # the cosine of near-duplicates
CONTAINED = 0.9  # the share of one text's weight that lies in another, which has more besides
RARE_ROWS, COMPARED_CHARACTERS, CHUNK_ROWS = 1000, 600, 500


def near_duplicates(texts: Texts) -> Array:
    """Pairs of row numbers, as two rows of an array."""
    vectors = _vectors(texts)
    columns = vectors.T.tocsr()
    pairs = []
    for start in range(0, vectors.shape[0], CHUNK_ROWS):
        first, second = (vectors[start : start + CHUNK_ROWS] @ columns > NEAR).nonzero()
        pairs.append(np.stack([first + start, second]))
    return np.concatenate(pairs, axis=1)


def successors(old: Texts, new: Texts) -> Array:
    """For each old text, the number of the new one that it may have been edited into, or -1.

    That is the most similar of those that are near it, contain it or are contained in it.
    """
    count = len(old[0])
    vectors = _vectors([before + after for before, after in zip(old, new, strict=True)])
    weights, marks = _shares(vectors.power(2)), vectors.sign()
    new_vectors, new_weights, new_marks = (m[count:].T.tocsr() for m in (vectors, weights, marks))
    found = []
    for start in range(0, count, CHUNK_ROWS):
        chunk = slice(start, min(start + CHUNK_ROWS, count))
        cosines = vectors[chunk] @ new_vectors
        has_grown = weights[chunk] @ new_marks > CONTAINED
        has_shrunk = marks[chunk] @ new_weights > CONTAINED
        candidates = cosines.multiply((cosines > NEAR) + has_grown + has_shrunk)
        found.append(np.where(candidates.sum(axis=1) > 0, candidates.argmax(axis=1), -1))
    return np.concatenate(found)


def _shares(weights: sparse.csr_array) -> sparse.csr_array:
    """Each row scaled to sum to 1."""
    return sparse.diags_array(1 / weights.sum(axis=1).clip(1e-12)) @ weights


def _vectors(sides: Texts) -> sparse.csr_array:
    """TF-IDF, without the commonest words of a large set, which keeps the cost linear."""
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

    texts = [" ".join(t[:COMPARED_CHARACTERS] for t in row) for row in zip(*sides, strict=True)]
    words = r"[^\W\u0e00-\uffff]+|\w"  # scripts without spaces go by the character
    options = {"ngram_range": (1, 2), "n_features": 2**22, "binary": True, "norm": None}
    marks = HashingVectorizer(token_pattern=words, alternate_sign=False, **options).transform(texts)
    marks = marks[:, np.unique(marks.indices)] if marks.nnz else marks
    is_rare = np.bincount(marks.indices, minlength=marks.shape[1]) <= RARE_ROWS
    return sparse.csr_array(TfidfTransformer().fit_transform(marks)[:, is_rare])
