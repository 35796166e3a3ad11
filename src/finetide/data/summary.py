"""What validation found in the rows, and whether they are enough to train on."""

import shlex
from dataclasses import dataclass, field

from finetide.errors import UserError
from finetide.spec import PATH_SEPARATOR, ColumnKind, Task
from finetide.system.text import counted, listed, quoted

FILES_SHOWN = 8


@dataclass(frozen=True)
class Agreement:
    """How often two people gave a text the same answer, with the 90% range."""

    value: float
    low: float
    high: float
    texts: int  # that several people answered

    @classmethod
    def from_shares(cls, shares: list[float]) -> "Agreement":
        """The mean of each text's share of agreeing pairs, with Wilson's score interval."""
        from scipy.stats import binomtest

        texts = len(shares)
        mean = sum(shares) / texts
        low, high = binomtest(round(mean * texts), texts).proportion_ci(0.9, "wilson")
        return cls(mean, float(low), float(high), texts)

    def __str__(self) -> str:
        return (
            f"Two people agree {self.value:.0%} of the time ({self.low:.0%} to {self.high:.0%}), "
            f"on {counted(self.texts, 'text')}. Expect no more of a model against one person."
        )


@dataclass(frozen=True)
class Labellers:
    """Who labelled the rows in use."""

    people: int
    machine_only: int
    both: int  # of people's rows, those with a machine's answer too
    no_class: int  # answers of the machine's that name no class, in all rows
    unknown_share: float = 0.0  # of its answers, which may name a class that no person gave yet

    def __str__(self) -> str:
        if not self.people:
            return f"A machine labelled {counted(self.machine_only, 'row')}, and people none."
        return (
            f"People labelled {counted(self.people, 'row')}, of which a machine answered "
            f"{self.both:,}. Only a machine labelled {self.machine_only:,}."
        )


@dataclass(frozen=True)
class Summary:
    """What validation found. `finetide validate --json` prints these fields."""

    rows_read: int  # always the sum of `rows` and `set_aside`
    rows: dict[str, int]  # by split
    set_aside: int
    task: Task
    text: list[str]
    label: str | None
    labels: dict[str, int]  # rows in use, by class
    train_labels: dict[str, int]  # the same, in the training split
    warnings: list[str]
    reading: list[str]  # one line a file: how it was read, or why it was not
    ignored: list[str] = field(default_factory=list)  # those of the lines that say why not
    set_aside_file: str | None = None
    agreement: Agreement | None = None
    labellers: Labellers | None = None  # with machine labels
    levels: list[str] | None = None
    columns: dict[str, ColumnKind] = field(default_factory=dict)  # beside the text
    useful_columns: list[str] = field(default_factory=list)  # of those that are not named
    stops: dict[str, str] = field(default_factory=dict)  # of a run, by their word in data.accept

    def brief_reading(self) -> list[str]:
        """The first few files that were read, the first few that were not, and the agreement."""
        ignored = set(self.ignored)
        read = [line for line in self.reading if line not in ignored]
        lines = _first_few(read, "read") + _first_few(self.ignored, "ignored")
        lines += [str(fact) for fact in (self.agreement, self.labellers) if fact]
        if self.levels:
            lines.append(f"The labels are paths: {PATH_SEPARATOR.join(map(quoted, self.levels))}.")
        if self.columns:
            kinds = (f"{quoted(name)} ({kind})" for name, kind in self.columns.items())
            lines.append(f"Beside the text: {listed(kinds, 20)}.")
        return lines

    def suggestions(self) -> list[str]:
        """What `finetide validate` says beyond what a run does."""
        lines = [f"A run stops here: {message}" for message in self.stops.values()]
        if not self.useful_columns:
            return lines
        flags = " ".join(f"--column {shlex.quote(name)}" for name in self.useful_columns)
        return [
            *lines,
            f"Other columns say something about the label. Those that are filled in before a row "
            f"is labelled may help: {flags}",
        ]


def ignored_line(name: str, reason: str) -> str:
    return f"{name}: ignored, {reason}"


def _first_few(lines: list[str], verb: str) -> list[str]:
    more = len(lines) - FILES_SHOWN
    if more <= 0:
        return list(lines)
    rest = f"and {more:,} more {verb}, which `finetide validate --json` lists"
    return [*lines[:FILES_SHOWN], rest]


def require_trainable(summary: Summary) -> None:
    """Stop if the data is sound but too little to train on."""
    empty = [split for split in ("train", "validation") if not summary.rows[split]]
    if empty:
        counts = ", ".join(f"{count:,} {split}" for split, count in summary.rows.items())
        raise UserError(
            f"There are too few rows to train on: the {empty[0]} split is empty ({counts}). Add "
            "rows (a few hundred is a good start), or give held-out rows as data.validation."
        )

    present = [name for name, count in summary.train_labels.items() if count]
    if summary.task not in ("regression", "mlm") and len(present) < 2:
        classes = f"only the class {quoted(present[0])}" if present else "no class"
        raise UserError(
            f"The training rows have {classes}, and a classifier needs two. Add rows of another "
            f"class, or give --label if {quoted(summary.label)} is not the label column."
        )
