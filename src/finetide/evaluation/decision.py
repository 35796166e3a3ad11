"""What the gate decides about a version."""

from dataclasses import dataclass, replace
from typing import Literal, Self

Verdict = Literal["promoted", "worse", "inconclusive", "held"]


@dataclass(frozen=True)
class Decision:
    """A verdict with its reasons. Code goes by `verdict` and `promote`; people by the words."""

    verdict: Verdict
    promote: bool  # an inconclusive verdict can go either way
    reason: str  # with its figures
    summary: str = ""  # why, in plain words

    # These are filled in when the decision is stored.
    against: int | None = None  # the champion of the time
    date: str = ""

    def adding(self, sentence: str) -> Self:
        return replace(self, reason=f"{self.reason} {sentence}")

    def in_brief(self) -> str:
        if self.verdict != "inconclusive":
            return self.verdict
        return f"inconclusive, {'promoted' if self.promote else 'not promoted'}"
