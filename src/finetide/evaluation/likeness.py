"""Which texts are nearly the same, by their words and word pairs, which are called terms here."""

import numpy as np
from scipy import sparse

from finetide.data.texts import Texts
from finetide.evaluation.scores import Array

NEAR = 0.7  # the cosine of near-duplicates
CONTAINED = 0.8  # the share of one text's weight that lies in another, which has more besides
RARE_ROWS = 1000  # a term in more rows is left out, which keeps the cost linear
CHUNK_ROWS = 500  # compared with all others at once
COMPARED_CHARACTERS = 600  # of near-duplicates

# An edit may move a text far, as under a long header. So all of it is searched, for some terms.
SEARCHED_CHARACTERS = 10_000
SOUGHT_TERMS = 200
# A term in more rows than both of these belongs to a header or a footer.
BOILERPLATE_SHARE = 0.2
BOILERPLATE_ROWS = 20

_SPELLED_ALIKE = str.maketrans("_", " ", "'\u2019")  # as an export that drops punctuation has it


def near_duplicates(texts: Texts) -> Array:
    """The pairs of rows whose TF-IDF vectors have a cosine above NEAR, as [2, pairs]."""
    vectors = _tfidf_vectors(texts)
    transposed = vectors.T.tocsr()
    pairs = []
    for start in range(0, vectors.shape[0], CHUNK_ROWS):
        cosines = vectors[start : start + CHUNK_ROWS] @ transposed
        first, second = (cosines > NEAR).nonzero()
        pairs.append(np.stack([first + start, second]))
    return np.concatenate(pairs, axis=1)


def successors(old: Texts, new: Texts) -> Array:
    """For each old text, the number of the new one that it may have been edited into, or -1.

    That is the most similar of those that are near it, contain it or are contained in it. Text a
    is contained in b by C(a, b) = Σ w² over their shared terms / Σ w² over a's, for the terms'
    weights w, and their cosine is √(C(a, b) · C(b, a)). As in Broder ("On the Resemblance and
    Containment of Documents", 1997), a sample of a long text's terms stands for all of them.
    """
    old_weights, new_weights = _telling_terms(old, new)
    old_shares = _shares(_sampled(old_weights).power(2))
    new_shares = _shares(_sampled(new_weights).power(2)).T.tocsr()
    old_marks = old_weights.sign()
    new_marks = new_weights.sign().T.tocsr()

    matches = []
    for start in range(0, old_weights.shape[0], CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        old_in_new = old_shares[chunk] @ new_marks
        new_in_old = old_marks[chunk] @ new_shares
        cosines = old_in_new.multiply(new_in_old).sqrt()

        is_candidate = (cosines > NEAR) + (old_in_new.maximum(new_in_old) > CONTAINED)
        candidates = cosines.multiply(is_candidate)
        matches.append(np.where(candidates.sum(axis=1) > 0, candidates.argmax(axis=1), -1))
    return np.concatenate(matches)


def _tfidf_vectors(texts: Texts) -> sparse.csr_array:
    from sklearn.feature_extraction.text import TfidfTransformer

    marks = _term_marks(_joined(texts, COMPARED_CHARACTERS))
    is_rare = np.bincount(marks.indices, minlength=marks.shape[1]) <= RARE_ROWS
    return sparse.csr_array(TfidfTransformer().fit_transform(marks)[:, is_rare])


def _telling_terms(old: Texts, new: Texts) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The old and the new texts' terms, weighted by rarity, and without boilerplate."""
    old_texts = _joined(old, SEARCHED_CHARACTERS)
    all_texts = old_texts + _joined(new, SEARCHED_CHARACTERS)
    marks = _term_marks([text.translate(_SPELLED_ALIKE) for text in all_texts], "unicode")
    old_marks = marks[: len(old_texts)]
    new_marks = marks[len(old_texts) :]

    inverse_frequencies = np.log((len(all_texts) + 1) / marks.sum(axis=0).clip(1)) + 1
    is_boilerplate = _is_boilerplate(old_marks) | _is_boilerplate(new_marks)
    weights = sparse.diags_array(np.where(is_boilerplate, 0, inverse_frequencies))
    return old_marks @ weights, new_marks @ weights


def _is_boilerplate(marks: sparse.csr_array) -> Array:
    most_rows = np.clip(BOILERPLATE_SHARE * marks.shape[0], BOILERPLATE_ROWS, RARE_ROWS)
    return np.asarray(marks.sum(axis=0) > most_rows)


def _sampled(terms: sparse.csr_array) -> sparse.csr_array:
    """Each row's first terms by hash, which are a fair sample of a long text's."""
    sample = terms.sorted_indices()
    row_starts = np.repeat(sample.indptr[:-1], np.diff(sample.indptr))
    place_in_row = np.arange(sample.nnz) - row_starts
    sample.data[place_in_row >= SOUGHT_TERMS] = 0
    sample.eliminate_zeros()
    return sample


def _shares(weights: sparse.csr_array) -> sparse.csr_array:
    """Each row scaled to sum to 1."""
    return sparse.diags_array(1 / weights.sum(axis=1).clip(1e-12)) @ weights


def _joined(texts: Texts, characters: int) -> list[str]:
    """Each row as one text, with so many characters of each side of a pair."""
    return [" ".join(text[:characters] for text in row) for row in zip(*texts, strict=True)]


def _term_marks(texts: list[str], strip_accents: str | None = None) -> sparse.csr_array:
    """[texts, terms], with a 1 where the text has the term."""
    from sklearn.feature_extraction.text import HashingVectorizer

    vectorizer = HashingVectorizer(
        token_pattern=r"[^\W\u0e00-\uffff]+|\w",  # scripts without spaces go by the character
        strip_accents=strip_accents,
        ngram_range=(1, 2),
        n_features=2**22,
        binary=True,
        norm=None,
        alternate_sign=False,
    )
    marks = vectorizer.transform(texts)
    if marks.nnz:
        marks = marks[:, np.unique(marks.indices)]  # only the terms that occur
    return sparse.csr_array(marks)
