"""The gate's decision about a version, as it is stored."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal["promoted", "worse", "inconclusive"]


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    promote: bool  # an inconclusive verdict can go either way
    reason: str  # one sentence, with its figures
