"""The counts as one page of charts, which opens anywhere."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from finetide.data.groups import Group
from finetide.data.months import month_numbers
from finetide.inference.counting import Count, Counts
from finetide.inference.differences import FALSE_PAGES, MIN_GROUP_ROWS
from finetide.system.files import replacing
from finetide.system.templates import render

LISTED_DIFFERENCES = 8
AXIS_STEPS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.25)
MAX_STEPS = 4  # of an axis, whose figures must fit a phone
NAMED_MONTHS = 4  # on an axis, at most


@dataclass(frozen=True)
class Axis:
    """Shares from 0 to a round figure."""

    ticks: list[float]

    def place(self, share: float) -> float:
        """In percent of its length. A larger share stops at the end."""
        return round(100 * min(share / self.ticks[-1], 1), 1)


@dataclass(frozen=True)
class Timeline:
    """The column of months, from its first to its last. A month with no rows keeps its place."""

    column: str
    numbers: dict[str, int]  # by the month as it is written

    def place(self, month: str) -> float:
        """In percent of its length."""
        first = min(self.numbers.values())
        months = max(self.numbers.values()) - first + 1
        return round(100 * (self.numbers[month] - first + 0.5) / months, 2)

    @property
    def named_months(self) -> list[str]:
        """Some that lie far enough apart for their names."""
        named: list[str] = []
        for month in sorted(self.numbers, key=self.place):
            if not named or self.place(month) - self.place(named[-1]) >= 100 / NAMED_MONTHS:
                named.append(month)
        return named


@dataclass(frozen=True)
class Point:
    month: str
    count: Count
    previous: Count | None  # of the month before, if the group has rows in that


@dataclass(frozen=True)
class Chart:
    """One class in every group."""

    whole: Count
    axis: Axis
    lines: dict[str, list[Point]]  # by the name of the group, without its month
    bars: list[Count]  # of the groups that have no month


def write_page(counts: Counts, source: str, path: Path, *, is_pair: bool = False) -> None:
    by_class = defaultdict(list)
    for count in counts.counts:
        if count.group and count.countable:
            by_class[count.level, count.label].append(count)

    timeline = _timeline([count.group for count in counts.counts])
    charts = [
        _chart(whole, by_class[whole.level, whole.label], timeline)
        for whole in counts.overall
        if (whole.level, whole.label) in by_class
    ]
    wholes = {(whole.level, whole.label): whole for whole in counts.overall}
    clear = [
        (count, wholes[count.level, count.label])
        for count in counts.counts
        if count.difference in ("higher", "lower")
    ]
    clear.sort(key=lambda pair: -abs(pair[0].share - pair[1].share))

    values = vars(counts) | {
        "source": source,
        "noun": "pair" if is_pair else "text",
        "timeline": timeline,
        "charts": charts,
        "axis_for": _axis_for,
        "clear": clear,
        "listed_differences": LISTED_DIFFERENCES,
        "min_group_rows": MIN_GROUP_ROWS,
        "pages_for_one_false": round(1 / FALSE_PAGES),
    }
    page = render(
        __package__, "counts.html.jinja", values, percent=_percent, group_name=_group_name
    )
    with replacing(path) as draft:
        draft.write_text(page, "utf-8")


def _timeline(groups: list[Group]) -> Timeline | None:
    """That of the first column with two months or more."""
    for column in groups[0]:
        numbers = month_numbers({group[column] or "" for group in groups})
        if len(numbers) > 1:
            return Timeline(column, numbers)
    return None


def _chart(whole: Count, counts: list[Count], timeline: Timeline | None) -> Chart:
    axis = _axis_for([whole, *counts])
    if not timeline:
        return Chart(whole, axis, {}, counts)

    bars = []
    by_group: dict[str, dict[int, Count]] = defaultdict(dict)
    for count in counts:
        others = dict(count.group)
        month = others.pop(timeline.column)
        if month in timeline.numbers:
            by_group[_group_name(others)][timeline.numbers[month]] = count
        else:
            bars.append(count)

    lines = {
        name: [
            Point(str(count.group[timeline.column]), count, by_month.get(number - 1))
            for number, count in sorted(by_month.items())
        ]
        for name, by_month in by_group.items()
    }
    return Chart(whole, axis, lines, bars)


def _axis_for(counts: list[Count]) -> Axis:
    """The wide ranges of a few small groups would squeeze all the others, so they set no scale."""
    large = [count for count in counts if count.rows >= MIN_GROUP_ROWS]
    scaled = large if 2 * len(large) > len(counts) else counts
    most = max(count.share_high for count in scaled)
    step = next(step for step in AXIS_STEPS if most <= MAX_STEPS * step)
    steps = max(math.ceil(most / step), 1)
    return Axis([step * number for number in range(steps + 1)])


def _group_name(group: Group) -> str:
    return ", ".join(value or "(blank)" for value in group.values())


def _percent(share: float) -> str:
    """With a decimal only for a small share."""
    return f"{round(100 * share, 1 if share < 0.1 else 0):g}%"
