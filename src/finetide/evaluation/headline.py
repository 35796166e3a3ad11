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

METRIC_NAMES = {
    "macro_f1": "macro-F1",
    "micro_f1": "micro-F1",
    "f1": "F1",
    "mcc": "MCC",
    "spearman": "Spearman",
    "pearson": "Pearson",
}
ENOUGH_ROWS = 30  # with fewer, a figure is hardly more than a guess
ENOUGH_ROWS_A_CLASS = 5
LOPSIDED_SHARE = 0.6  # of the rows in one class, from which an accuracy needs its baseline


def headline_metric(metric: str, spec: Spec) -> str:
    """What the headline measures. A metric that the user chose over the default stays."""
    if metric != spec.metrics[0]:
        return metric
    if spec.task == "regression":
        return "mae"
    return "accuracy" if spec.is_single_label else metric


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
        return self.rows < max(ENOUGH_ROWS, ENOUGH_ROWS_A_CLASS * self.classes)

    @property
    def is_lopsided(self) -> bool:
        """Whether one answer for all rows would look good by this figure."""
        return self.metric == "accuracy" and (self.trivial or 0) >= LOPSIDED_SHARE

    @property
    def beats_trivial(self) -> bool:
        if self.trivial is None:
            return True
        if self.metric in ("mae", "loss"):
            return self.value < self.trivial
        return self.value > self.trivial + 1e-9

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
        return f"{words} ({self.span})" if self.span else words

    def in_words(self, subject: str = "It") -> str:
        """One sentence. What would make the figure mislead comes before it."""
        span = f"probably {self.span}, " if self.span else ""
        rows = f"{self.rows:,} {'row' if self.rows == 1 else 'rows'}"
        claim = f"{self.predicate()} ({span}on {rows})"

        if self.has_too_few_rows:
            return f"{subject} has too few rows to be measured well: it {claim}."
        if not self.beats_trivial:
            return f"{subject} does no better than {self._trivial_name()}: it {claim}."
        if self.is_lopsided:
            assert self.trivial is not None
            return f"{subject} {claim}; {self._trivial_name()} gets {percent(self.trivial)}."
        return f"{subject} {claim}."

    def _trivial_name(self) -> str:
        return "the model that it began as" if self.metric == "loss" else "one answer for all rows"
