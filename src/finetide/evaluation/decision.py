"""What the gate decides about a version."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

Verdict = Literal["promoted", "worse", "inconclusive", "held"]


# For a decision that was stored without its reason in plain words.
_USUAL_SUMMARIES = {
    "promoted": "It passed the check.",
    "worse": "It did worse than what it was compared with.",
    "inconclusive": "The rows could not show which is better.",
    "held": "A person should check it first.",
}


@dataclass(frozen=True)
class Decision:
    """A verdict with its reasons. Code goes by `verdict` and `promote`; people by the words."""

    verdict: Verdict
    promote: bool  # an inconclusive verdict can go either way
    reason: str  # with its figures
    summary: str = ""  # why, in one short sentence
    caveats: list[str] = field(default_factory=list)  # sentences of the reason that need action

    # The headline's figure for both models, on the rows that were new to it and to the champion.
    rows: int = 0
    figure: float | None = None
    champion_figure: float | None = None

    # These are filled in when the decision is stored.
    against: int | None = None  # the champion of the time
    date: str = ""

    def adding(self, sentence: str) -> Self:
        return replace(self, reason=f"{self.reason} {sentence}")

    def with_caveat(self, sentence: str) -> Self:
        return replace(self.adding(sentence), caveats=[*self.caveats, sentence])

    def in_words(self, *, is_repeat: bool = False) -> str:
        """The verdict in one short sentence. A repeat is that of a run which judged nothing."""
        if is_repeat and self.promote:
            return "Nothing has changed: it is the champion already."
        outcome = "Promoted" if self.promote else "Not promoted"
        if is_repeat:
            outcome += ", as before"
        why = self.summary or _USUAL_SUMMARIES[self.verdict]
        return f"{outcome}: {why[0].lower()}{why[1:]}"

    def in_brief(self) -> str:
        if self.verdict == "held":
            return "held"
        return "promoted" if self.promote else "not promoted"
