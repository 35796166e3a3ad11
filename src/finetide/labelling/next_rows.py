"""What to label next: the rows that would teach a model most, and some by which to judge it."""

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import HashingVectorizer

from finetide.data.corrections.reading import AT_RANDOM, UNDECIDED, UNFAMILIAR
from finetide.data.dataset import texts_of
from finetide.evaluation.scores import Array, answers_of, confidence_of
from finetide.labelling.scored import TEXT_CHARACTERS, Known, Scored

EVERY = 10  # one row in so many is unfamiliar, and one is taken at random
SHORTLIST, MAX_SHORTLIST = 8, 4000  # rows to spread over, for each one that is wanted and in all
ALIKE = 0.8  # the cosine, over sequences of five characters, of near-duplicates
BLOCK_ROWS, MAX_LOOKED_AT = 500, 20_000


@dataclass(frozen=True)
class Pick:
    index: int
    reason: str
    score: float  # how undecided the model is, from 0 to 1


def choose_next(pool: Scored, known: Known, labelled: pa.Table, count: int) -> list[Pick]:
    """The most undecided first, with the other two kinds in between: few people finish a list."""
    distances, fresh = known.distances(pool), _Fresh(pool.rows, labelled)
    doubt = _undecidedness(pool, known, distances)
    # Drawn first, and from all rows, or they would be no fair sample.
    shuffled = np.random.default_rng(len(labelled)).permutation(len(pool))
    at_random = fresh.first(shuffled, count // EVERY, and_keep=True)
    strange = np.argsort(-distances, kind="stable")[: (distances > known.max_distance).sum()]
    unfamiliar = _spread(strange, count // EVERY, pool, fresh)
    rest = count - len(at_random) - len(unfamiliar)
    undecided = _spread(np.argsort(-doubt, kind="stable"), rest, pool, fresh)

    kinds = ((UNDECIDED, undecided), (UNFAMILIAR, unfamiliar), (AT_RANDOM, at_random))
    placed = [
        ((at + 0.5) / len(rows), Pick(int(index), reason, float(doubt[index])))
        for reason, rows in kinds
        for at, index in enumerate(rows)
    ]
    return [pick for _, pick in sorted(placed, key=lambda one: one[0])]


def _undecidedness(pool: Scored, known: Known, distances: Array) -> Array:
    spec = known.spec
    if spec.task == "regression":  # a value comes with no doubt, so strangeness stands in for it
        return np.asarray(distances / (distances + known.max_distance + 1e-12))
    if spec.task == "multilabel":
        return 1 - confidence_of(pool.scores, answers_of(pool.scores, spec), spec)
    second, first = np.partition(pool.scores, -2, axis=1)[:, -2:].T
    return np.asarray(1 - (first - second))


def _spread(order: Array, count: int, pool: Scored, fresh: "_Fresh") -> list[int]:
    """Of the first rows in this order, the most typical one of each topic."""
    if not count:
        return []
    shortlist = fresh.first(order, max(min(SHORTLIST * count, MAX_SHORTLIST), count))
    places = np.arange(len(shortlist))
    if len(shortlist) > count:
        with warnings.catch_warnings(action="ignore"):  # of fewer distinct rows than clusters
            features = pool.features[shortlist].astype(np.float32)
            away = KMeans(count, n_init=1, random_state=0).fit_transform(features)
        typical = np.unique(away.argmin(0))
        places = np.sort(np.r_[typical, np.setdiff1d(places, typical)][:count])
    return fresh.first(np.array(shortlist, int)[places], count, and_keep=True)


class _Fresh:
    """Passes over rows that nearly repeat a labelled row, a chosen one, or one another."""

    def __init__(self, rows: pa.Table, labelled: pa.Table) -> None:
        self._rows, self._chosen = rows, set[int]()
        starts = range(0, len(labelled), 10 * BLOCK_ROWS)
        self._taken = [_vectors(labelled[at : at + 10 * BLOCK_ROWS]) for at in starts]

    def first(self, order: Array, count: int, and_keep: bool = False) -> list[int]:
        found, taken = list[int](), list(self._taken)
        for start in range(0, min(len(order), MAX_LOOKED_AT + count), BLOCK_ROWS):
            if len(found) == count:
                break
            block = order[start : start + BLOCK_ROWS]
            sides, kept = _vectors(self._rows.take(block)), []
            is_repeat = np.isin(block, list(self._chosen))  # a very short text is like no other
            for others in taken:
                is_repeat |= _alike(sides, others).any(axis=1)
            alike = _alike(sides, sides)
            for at in range(len(block)):
                if not is_repeat[at] and len(found) < count:
                    kept.append(at)
                    found.append(int(block[at]))
                    is_repeat |= alike[at]
            taken.append([side[kept] for side in sides])
        if and_keep:
            self._taken, self._chosen = taken, self._chosen | set(found)
        return found


def _vectors(rows: pa.Table) -> list[Any]:
    """Of each side, without punctuation, and with one number like another."""

    def bare(text: str) -> str:
        words = re.sub(r"\W+", " ", re.sub(r"\d+", "0", text[:TEXT_CHARACTERS]))
        return f"  {words.strip()}  "

    vectorizer = HashingVectorizer(
        analyzer="char", ngram_range=(5, 5), binary=True, alternate_sign=False, dtype=np.float32
    )
    return [vectorizer.transform(map(bare, side)) for side in texts_of(rows)]


def _alike(rows: list[Any], others: list[Any]) -> Array:
    """Side by side: a long passage that two pairs share would drown out their questions."""
    sides = [(ours @ theirs.T).toarray() > ALIKE for ours, theirs in zip(rows, others, strict=True)]
    return np.asarray(np.all(sides, axis=0))
