"""The words that weigh most for an answer: those without which its score falls furthest.

    weight(word) = score(text) - score(text without that word)

(Li, Monroe and Jurafsky, "Understanding Neural Networks through Representation Erasure", 2016).
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from finetide.data.beside import Columns
from finetide.data.texts import Texts
from finetide.evaluation.scores import Array
from finetide.models.model import WORD, Eraser, Model
from finetide.spec import Spec

EXPLAINED_CHARACTERS = 50_000  # of each text
EXPLAINED_WORDS = 1600  # different ones, of each row
# Each deletion costs a prediction. So a text with more words than can be tried singly is cut into
# parts, and only the weightiest quarter is looked at further. That takes at most three rounds, so
# no text costs more than 74 predictions: itself, three times 16 parts, and 25 words.
TRIED_WORDS = 40
PARTS = 16
MIN_KEPT_WORDS = 25

# How far each explained score falls with each set of deleted words, [deletions, scores].
Falls = Callable[[list[set[str]]], Array]


def weighty_words(
    model: Model, texts: Texts, marks: Array, columns: Columns | None = None
) -> list[list[dict[str, Any]]]:
    """Each row's weightiest words. `marks` is a mask of the scores that are to be explained.

    Rows go one at a time, so a row's words and its cost do not depend on how many there are.
    """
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

    whole_scores = erase([set()]).reshape(1, -1)

    def falls_without(deletions: list[set[str]]) -> Array:
        scores = erase(deletions).reshape(len(deletions), -1)
        return np.asarray((whole_scores - scores)[:, explained])

    words = list(spellings)[:EXPLAINED_WORDS]
    while len(words) > TRIED_WORDS:
        words = _in_weightiest_parts(words, falls_without, spec)

    falls = falls_without([{word} for word in words])
    shown = 3 + 2 * len(explained)  # five for one label, and two more for each further one
    entries = []
    weights = _weights(falls, spec)
    for index in np.argsort(-weights, kind="stable")[:shown]:
        if weights[index] <= 0:
            break
        entry = {"text": spellings[words[index]], "weight": float(falls[index].sum())}
        if spec.task == "multilabel":
            entry["label"] = spec.labels[explained[falls[index].argmax()]]
        entries.append(entry)
    return entries


def _in_weightiest_parts(words: list[str], falls_without: Falls, spec: Spec) -> list[str]:
    """The words of those parts whose deletion matters most, the weightiest part first."""
    parts = [part.tolist() for part in np.array_split(np.array(words, object), PARTS)]
    weights = _weights(falls_without([set(part) for part in parts]), spec)
    ranked = [word for index in np.argsort(-weights, kind="stable") for word in parts[index]]
    return ranked[: max(len(words) // 4, MIN_KEPT_WORDS)]


def _weights(falls: Array, spec: Spec) -> Array:
    """How far each deletion lowers the scores, or moves a value either way."""
    return np.asarray(falls.sum(1) if spec.labels else np.abs(falls[:, 0]))
