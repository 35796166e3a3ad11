"""The words that weigh most for an answer: those without which its score falls furthest.

    weight(word) = score(text) - score(text without that word)

(Li, Monroe and Jurafsky, "Understanding Neural Networks through Representation Erasure", 2016).
"""

from typing import Any

import numpy as np

from finetide.data.beside import Columns
from finetide.data.dataset import Texts
from finetide.evaluation.scores import Array
from finetide.models.model import WORD, Eraser, Model
from finetide.spec import Spec

EXPLAINED_CHARACTERS = 50_000  # of each text
# Each deletion costs a prediction. So a text with more words than can be tried singly is cut into
# parts, and only the weightiest parts are looked at further.
TRIED_WORDS = 40
PARTS = 16
MIN_KEPT_PARTS = 4


def weighty_words(
    model: Model, texts: Texts, marks: Array, columns: Columns | None = None
) -> list[list[dict[str, Any]]]:
    """Each row's weightiest words. `marks` is a mask of the scores that are to be explained."""
    texts = [_beginnings(column) for column in texts]
    rows = zip(*texts, strict=True)
    return [
        _explain_row(" ".join(row), erase, np.flatnonzero(row_marks), model.spec)
        for row, erase, row_marks in zip(rows, model.erasers(texts, columns), marks, strict=True)
    ]


def _beginnings(column: list[str]) -> list[str]:
    return [text[:EXPLAINED_CHARACTERS] for text in column]


def _explain_row(text: str, erase: Eraser, explained: Array, spec: Spec) -> list[dict[str, Any]]:
    """The weightiest words for the scores whose indexes are `explained`."""
    spellings: dict[str, str] = {}  # of each word where it first stands
    for word in WORD.findall(text):
        spellings.setdefault(word.lower(), word)
    if not spellings or not len(explained):
        return []

    words = list(spellings)
    while len(words) > TRIED_WORDS:
        words = _in_weightiest_parts(words, erase, explained, spec)

    falls = _falls([{word} for word in words], erase, explained)
    shown = 3 + 2 * len(explained)  # five for one label, and two more for each further one
    entries = []
    for index in _weightiest_first(falls, spec)[:shown]:
        entry = {"text": spellings[words[index]], "weight": float(falls[index].sum())}
        if spec.task == "multilabel":
            entry["label"] = spec.labels[explained[falls[index].argmax()]]
        entries.append(entry)
    return entries


def _in_weightiest_parts(
    words: list[str], erase: Eraser, explained: Array, spec: Spec
) -> list[str]:
    """The words of those parts whose deletion matters most, in the text's order."""
    parts = [part.tolist() for part in np.array_split(np.array(words, object), PARTS)]
    falls = _falls([set(part) for part in parts], erase, explained)
    kept_parts = max(MIN_KEPT_PARTS, TRIED_WORDS // len(parts[0]))

    kept_words = []
    for index in sorted(_weightiest_first(falls, spec)[:kept_parts]):
        kept_words += parts[index]
    return kept_words


def _falls(deletions: list[set[str]], erase: Eraser, explained: Array) -> Array:
    """How far each explained score falls with each deletion, [deletions, scores]."""
    scores = erase([set(), *deletions])  # the first is the whole text's
    scores = scores.reshape(len(deletions) + 1, -1)[:, explained]
    return np.asarray(scores[0] - scores[1:])


def _weightiest_first(falls: Array, spec: Spec) -> Array:
    """The indexes of the deletions that lower the scores, or that move a value either way."""
    weights = falls.sum(1) if spec.labels else np.abs(falls[:, 0])
    order = np.argsort(-weights, kind="stable")
    return order[: np.count_nonzero(weights > 0)]
