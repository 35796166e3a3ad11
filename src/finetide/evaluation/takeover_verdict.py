"""How much of a machine's work a model can take over, in figures and in a sentence."""

import math
from dataclasses import dataclass

CERTAINTY = 0.9  # that no more than the margin is lost


@dataclass(frozen=True)
class Takeover:
    """The model answers above a threshold, and the machine answers the rest."""

    rows: int  # random ones that a person labelled and the machine was asked about
    local_share: float  # of all rows, which the model answers
    agreement: float  # the share of all rows on which it gives the machine's answer
    threshold: float  # on an answer's confidence
    margin: float  # the accuracy that may be lost

    # On those rows. With too few of them, there are no such figures.
    machine_accuracy: float | None = None
    model_accuracy: float | None = None
    combined_accuracy: float | None = None
    combined_low: float | None = None
    combined_high: float | None = None

    def in_words(self) -> str:
        """The verdict in one sentence."""
        # Rounded down, so that only all the rows are 100%.
        percent = math.floor(self.local_share * 100 + 1e-6)
        share = f"the model can answer {percent}% of the rows in its place"
        if not self.local_share:
            share = "the model cannot stand in for it yet"

        if self.machine_accuracy is None:
            return f"How often the machine is right is unknown; {share}."

        machine = f"The machine is right {self.machine_accuracy:.0%} of the time"
        if not self.local_share:
            return f"{machine}; {share}."
        return (
            f"{machine}; {share}; together they are right {self.combined_accuracy:.0%} of the time "
            f"({self.combined_low:.0%} to {self.combined_high:.0%})."
        )

    def grounds(self) -> str:
        """What the verdict rests on, and what it promises."""
        if self.machine_accuracy is None:
            rows = "Too few random rows have a person's label beside the machine's."
        else:
            rows = f"That rests on {self.rows:,} rows that people labelled."
        if not self.local_share:
            return rows

        points = "1 point" if self.margin == 0.01 else f"{self.margin * 100:g} points"
        return (
            f"{rows} Taking the model's confident answers gives up at most {points} of accuracy "
            f"against the machine alone, with {CERTAINTY:.0%} certainty."
        )
