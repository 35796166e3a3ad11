"""The one figure that says how good a model is, in the words that every view uses.

The gate goes by the run's metric, which by default is macro-F1 or Spearman's correlation. Neither
means much to most readers, so the headline is the accuracy or the mean error on the same rows.
It does not change with the balance of the classes, so a name's versions can be compared. Where
one class would make any accuracy look good, the words say what always giving that class gets.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

from finetide.spec import Spec
from finetide.system.text import counted

METRIC_NAMES = {
    "macro_f1": "macro-F1",
    "micro_f1": "micro-F1",
    "f1": "F1",
    "mcc": "MCC",
    "spearman": "Spearman",
    "pearson": "Pearson",
}
SAME_ANSWER = "always giving one answer"
ENOUGH_ROWS = 30  # with fewer, a figure is hardly more than a guess
ENOUGH_ROWS_A_CLASS = 3  # on average
LOPSIDED_SHARE = 0.6  # of the rows in one class, from which an accuracy needs its baseline


def headline_metric(metric: str, spec: Spec) -> str:
    """What the headline measures. A metric that the user chose over the default stays."""
    if metric != spec.metrics[0]:
        return metric
    if spec.task == "regression":
        return "mae"
    return "accuracy" if spec.is_single_label else metric


def are_too_few(rows: int, classes: int) -> bool:
    return rows < max(ENOUGH_ROWS, ENOUGH_ROWS_A_CLASS * classes)


def share_range(share: float, trials: float) -> tuple[float, float]:
    """Wilson's 90% range, for a share whose rows are no longer at hand."""
    z = NormalDist().inv_cdf(0.95)
    centre = share + z**2 / (2 * trials)
    reach = z * math.sqrt(share * (1 - share) / trials + z**2 / (4 * trials**2))
    scale = 1 + z**2 / trials
    return min((centre - reach) / scale, share), max((centre + reach) / scale, share)


def figure_in_words(metric: str, value: float) -> str:
    """A figure alone, such as `83%` or `0.52`."""
    if metric == "accuracy":
        return percent(value)
    if metric == "mae":
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{value:.2f}"


def lead_of(metric: str, own: float, theirs: float) -> float:
    """How much better one figure is, as they are printed, so that a reader's subtraction agrees."""
    if metric == "mae":
        is_level = figure_in_words(metric, own) == figure_in_words(metric, theirs)
        return 0 if is_level else theirs - own
    if metric == "accuracy":
        return (round(own * 100) - round(theirs * 100)) / 100
    return round(round(own, 2) - round(theirs, 2), 2)


def percent(share: float) -> str:
    """A share in whole percent. Only all the rows are 100%."""
    if 0.995 <= share < 1:
        return f"{math.floor(share * 1000) / 10:g}%"
    return f"{share:.0%}"


@dataclass(frozen=True)
class Headline:
    """A figure on rows that the model had not seen, with its 90% range and its rivals'."""

    metric: str  # `accuracy`, `mae`, `loss` or the run's own
    value: float
    low: float | None  # an early release's figure may have no range
    high: float | None
    rows: int
    classes: int = 0
    is_agreement: bool = False  # with a machine's labels, where no person gave any
    trivial: float | None = None  # of giving every row the same answer
    has_learned: bool = True  # whether it beats that by the run's metric, as the gate demands
    tfidf: float | None = None
    tfidf_rows: int | None = None  # of these rows; with many, it has scores for only some

    @property
    def figure(self) -> str:
        return figure_in_words(self.metric, self.value)

    @property
    def span(self) -> str:
        """The range, such as `79% to 86%`, or nothing."""
        if self.low is None or self.high is None:
            return ""
        return " to ".join(figure_in_words(self.metric, end) for end in (self.low, self.high))

    @property
    def has_too_few_rows(self) -> bool:
        return are_too_few(self.rows, self.classes)

    @property
    def is_hopeless(self) -> bool:
        """Whether the figure, however high, is no sign of a useful model."""
        return self.has_too_few_rows or not self.has_learned

    @property
    def is_flattering(self) -> bool:
        """Whether one answer for all rows reaches this figure's range, though it has learned."""
        if self.trivial is None or self.low is None or self.high is None:
            return False
        if self.metric == "mae":
            return self.trivial <= self.high
        return self.metric == "accuracy" and self.trivial >= self.low

    @property
    def is_lopsided(self) -> bool:
        """Whether one class has so many rows that any accuracy would look good."""
        return self.metric == "accuracy" and (self.trivial or 0) >= LOPSIDED_SHARE

    def predicate(self, value: float | None = None) -> str:
        """Such as `gets 83% right`. A rival's `value` is put in the same words."""
        figure = figure_in_words(self.metric, self.value if value is None else value)
        if self.metric == "accuracy":
            if self.is_agreement:
                return f"agrees with the machine on {figure}"
            return f"gets {figure} right"
        if self.metric == "mae":
            return f"is off by {figure} on average"
        if self.metric == "loss":
            return f"has a loss of {figure} on hidden words"

        against = " against the machine" if self.is_agreement else ""
        return f"scores {figure} out of 1 in {METRIC_NAMES[self.metric]}{against}"

    def in_brief(self) -> str:
        """For a table's cell or a card's title, such as `83% right (79% to 86%)`."""
        if self.metric == "accuracy":
            words = f"{self.figure} {'agreement' if self.is_agreement else 'right'}"
        elif self.metric == "mae":
            words = f"off by {self.figure}"
        else:
            words = f"{METRIC_NAMES.get(self.metric, self.metric)} {self.figure}"
            words += " against the machine" if self.is_agreement else ""
        if self.span:
            words += f" ({self.span})"

        if self.has_too_few_rows:
            return f"{words}, on too few rows"
        if not self.has_learned:
            return f"{words}, has learned nothing"
        return f"{words}, much like one fixed answer" if self.is_flattering else words

    def in_words(self, subject: str = "It") -> str:
        """One sentence. What would make the figure mislead comes before it."""
        span = f"probably {self.span}, " if self.span else ""
        claim = f"{self.predicate()} ({span}on {counted(self.rows, 'row')})"
        if self.has_too_few_rows:
            return f"{subject} has too few rows to be measured well: it {claim}."
        if not self.has_learned:
            rival = "its base model" if self.metric == "loss" else SAME_ANSWER
            return f"{subject} is no better than {rival}, though it {claim}."
        if self.is_flattering:
            return f"{subject} {claim}, but {SAME_ANSWER} {self.predicate(self.trivial)}."
        if self.is_lopsided:
            return f"{subject} {claim}; {SAME_ANSWER} {self.predicate(self.trivial)}."
        return f"{subject} {claim}."

    def against(self, rival: str, own: float, theirs: float) -> str:
        """Such as `4 points ahead of version 1, which gets 80% right`, from the same rows."""
        lead = lead_of(self.metric, own, theirs)
        rival = f"{rival}, which {self._rivals_predicate(theirs)}"
        if not lead:
            return f"level with {rival}"
        if self.metric == "accuracy":
            size = counted(round(abs(lead) * 100), "point")
        else:
            size = figure_in_words(self.metric, abs(lead))
        place = "ahead of" if lead > 0 else "behind"
        return f"{size} {place} {rival}"

    def _rivals_predicate(self, value: float) -> str:
        """It follows the model's own, and need not say again what is measured."""
        figure = figure_in_words(self.metric, value)
        if self.metric == "accuracy":
            return f"agrees on {figure}" if self.is_agreement else self.predicate(value)
        return f"is off by {figure}" if self.metric == "mae" else f"scores {figure}"
