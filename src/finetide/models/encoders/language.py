"""Whether a text is in another language than English."""

import re
from collections.abc import Container, Sequence
from functools import cache
from typing import Any

FOREIGN_SHARE = 0.08  # of the texts. Fewer are strays, which would cost the English ones too much
SAMPLED_ROWS = 1000
READ_CHARACTERS = 1000
LIKELY = 0.3  # among 140 languages, of which several are close kin
# "zxx" is no language at all, and terse English is often taken for Nigerian Pidgin.
NOT_FOREIGN = ("en", "zxx", "pcm")
CODE = re.compile(r"[\d@/_]")  # what marks a number, an address or an identifier
DRAWN_OUT = re.compile(r"([a-z])\1{2,}")  # as in "sooo"
# Scripts without spaces lie above U+0E00, and there each character counts as a word.
WORD = re.compile(r"[^\W\d_\u0e00-\uffff]+|[^\W\d_]")


def foreign_share(texts: Sequence[str], vocabulary: Container[str]) -> float:
    """`vocabulary` is that of an English model."""
    foreign = sum(is_foreign(text, vocabulary) for text in texts)
    _detector.cache_clear()  # or it would hold 100 MB while the model trains
    return foreign / max(len(texts), 1)


def is_foreign(text: str, vocabulary: Container[str]) -> bool:
    """A detector goes by the letters, so names would mislead it. It must do without them too."""
    parts = DRAWN_OUT.sub(r"\1", text[:READ_CHARACTERS]).split()
    prose = [part for part in parts if not (part.isascii() and CODE.search(part))]
    without_names = " ".join(part for part in prose if not _may_be_a_name(part))
    if all(word.isascii() and word in vocabulary for word in WORD.findall(without_names.lower())):
        return False
    language, probability = _detector().classify(" ".join(prose))
    if language in NOT_FOREIGN or probability < LIKELY:
        return False
    return bool(_detector().classify(without_names)[0] == language)


def _may_be_a_name(part: str) -> bool:
    """Not a run of Thai or Chinese with a Latin name in it, which is title case to Python too."""
    return part.istitle() and not any(letter.isalpha() and letter >= "\u0e00" for letter in part)


@cache
def _detector() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
