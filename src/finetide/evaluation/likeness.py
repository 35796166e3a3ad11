"""Which texts are nearly the same, by their words and word pairs."""

import numpy as np
from scipy import sparse

from finetide.data.dataset import Texts
from finetide.evaluation.scores import Array

NEAR = 0.7  # the cosine of near-duplicates
CONTAINED = 0.8  # the share of one text's weight that lies in another, which has more besides
RARE_ROWS, COMPARED_CHARACTERS, CHUNK_ROWS = 1000, 600, 500
# An edit may move a text far, as under a long header. So all of it is searched, for some terms.
SEARCHED_CHARACTERS, SOUGHT_TERMS = 10_000, 200
BOILERPLATE_SHARE, BOILERPLATE_ROWS = 0.2, 20
_SPELLED_ALIKE = str.maketrans("_", " ", "'\u2019")  # as an export that drops punctuation has it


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
    before, after = _telling_terms(old, new)
    old_terms, new_terms = _sought(before), _sought(after)
    old_shares, new_shares = _shares(old_terms.power(2)), _shares(new_terms.power(2)).T.tocsr()
    old_marks, new_marks = before.sign(), after.sign().T.tocsr()
    found = []
    for start in range(0, before.shape[0], CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        kept = old_shares[chunk] @ new_marks  # of the old text, in the new
        inherited = old_marks[chunk] @ new_shares  # of the new text, in the old
        cosines = kept.multiply(inherited).sqrt()
        candidates = cosines.multiply((cosines > NEAR) + (kept.maximum(inherited) > CONTAINED))
        found.append(np.where(candidates.sum(axis=1) > 0, candidates.argmax(axis=1), -1))
    return np.concatenate(found)


def _telling_terms(old: Texts, new: Texts) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Weighted by rarity, and without a header or footer that many old or many new texts have."""
    both = [before + after for before, after in zip(old, new, strict=True)]
    rows = (" ".join(t[:SEARCHED_CHARACTERS] for t in row) for row in zip(*both, strict=True))
    marks = _marks([row.translate(_SPELLED_ALIKE) for row in rows], strip_accents="unicode")
    sets = marks[: len(old[0])], marks[len(old[0]) :]
    weights = np.log((marks.shape[0] + 1) / marks.sum(axis=0).clip(1)) + 1
    for one in sets:
        most = np.clip(BOILERPLATE_SHARE * one.shape[0], BOILERPLATE_ROWS, RARE_ROWS)
        weights[one.sum(axis=0) > most] = 0
    before, after = (one @ sparse.diags_array(weights) for one in sets)
    return before, after


def _sought(terms: sparse.csr_array) -> sparse.csr_array:
    """Each row's first terms by hash, which are a fair sample of a long text's."""
    some = terms.sorted_indices()
    place_in_row = np.arange(some.nnz) - np.repeat(some.indptr[:-1], np.diff(some.indptr))
    some.data[place_in_row >= SOUGHT_TERMS] = 0
    some.eliminate_zeros()
    return some


def _shares(weights: sparse.csr_array) -> sparse.csr_array:
    """Each row scaled to sum to 1."""
    return sparse.diags_array(1 / weights.sum(axis=1).clip(1e-12)) @ weights


def _vectors(sides: Texts) -> sparse.csr_array:
    """TF-IDF, without the commonest words of a large set, which keeps the cost linear."""
    from sklearn.feature_extraction.text import TfidfTransformer

    texts = [" ".join(t[:COMPARED_CHARACTERS] for t in row) for row in zip(*sides, strict=True)]
    marks = _marks(texts)
    is_rare = np.bincount(marks.indices, minlength=marks.shape[1]) <= RARE_ROWS
    return sparse.csr_array(TfidfTransformer().fit_transform(marks)[:, is_rare])


def _marks(texts: list[str], strip_accents: str | None = None) -> sparse.csr_array:
    """Which words and word pairs each text has."""
    from sklearn.feature_extraction.text import HashingVectorizer

    marks = HashingVectorizer(
        token_pattern=r"[^\W\u0e00-\uffff]+|\w",  # scripts without spaces go by the character
        strip_accents=strip_accents,
        ngram_range=(1, 2),
        n_features=2**22,
        binary=True,
        norm=None,
        alternate_sign=False,
    ).transform(texts)
    return sparse.csr_array(marks[:, np.unique(marks.indices)] if marks.nnz else marks)
