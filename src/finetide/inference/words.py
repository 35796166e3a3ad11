"""The words that weigh most for an answer: those without which its score falls furthest."""

from typing import Any

import numpy as np

from finetide.data.dataset import Texts
from finetide.evaluation.scores import Array
from finetide.models.model import WORD, Eraser, Model
from finetide.spec import Spec

EXPLAINED_CHARACTERS, TRIED_WORDS, GROUPS = 50_000, 40, 16


def weighty_words(model: Model, texts: Texts, marks: Array) -> list[list[dict[str, Any]]]:
    """`marks` say which of each row's scores are to be explained."""
    texts = [[text[:EXPLAINED_CHARACTERS] for text in side] for side in texts]
    rows = zip(zip(*texts, strict=True), model.erasers(texts), marks, strict=True)
    return [
        _weighed(" ".join(row), erase, np.flatnonzero(marked), model.spec)
        for row, erase, marked in rows
    ]


def _weighed(text: str, erase: Eraser, outputs: Array, spec: Spec) -> list[dict[str, Any]]:
    labels, is_several = spec.labels, spec.task == "multilabel"
    spellings: dict[str, str] = {}
    for word in WORD.findall(text):
        spellings.setdefault(word.lower(), word)
    if not spellings or not len(outputs):
        return []

    def ranked(groups: list[set[str]]) -> tuple[Array, Array]:
        scores = erase([set(), *groups]).reshape(len(groups) + 1, -1)[:, outputs]
        falls = scores[0] - scores[1:]
        sizes = falls.sum(1) if labels else np.abs(falls[:, 0])  # a value can be moved either way
        return np.argsort(-sizes, kind="stable")[: (sizes > 0).sum()], falls

    words = list(spellings)
    while len(words) > TRIED_WORDS:  # a long text is first narrowed down to its weightiest parts
        parts = [part.tolist() for part in np.array_split(np.array(words, object), GROUPS)]
        best = ranked(list(map(set, parts)))[0][: max(GROUPS // 4, TRIED_WORDS // len(parts[0]))]
        words = [word for at in sorted(best) for word in parts[at]]
    order, falls = ranked([{word} for word in words])
    return [
        {"text": spellings[words[at]], "weight": float(falls[at].sum())}
        | ({"label": labels[outputs[falls[at].argmax()]]} if is_several else {})
        for at in order[: 3 + 2 * len(outputs)]
    ]
