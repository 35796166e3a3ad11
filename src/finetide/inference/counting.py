"""`finetide count`: each class's rows in each group, and the table that shows them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from finetide.data.batch import outputs
from finetide.data.batch.row_tables import columns_of
from finetide.data.dataset import texts_of, truth_of
from finetide.data.groups import Group
from finetide.errors import UserError
from finetide.evaluation.scores import Array
from finetide.inference.differences import MIN_GROUP_ROWS, Difference, beyond_chance, share_range
from finetide.inference.level_counts import LevelQuantifier
from finetide.models.model import Model
from finetide.registry.rows import as_matrix, used_as


@dataclass(frozen=True)
class Count:
    """How many rows of one group have one class."""

    group: Group
    level: str | None  # its name, if the labels are paths
    label: str
    rows: int  # of the group
    predicted: int  # by the model's plain answers
    estimate: float  # corrected for its mistakes
    low: int
    high: int
    countable: bool  # whether the model can tell the class from the others
    share: float  # the estimate's, of the rows
    share_low: float  # this range also allows for the luck of which rows came
    share_high: float
    difference: Difference | None = None  # from the overall share, if that can be counted


@dataclass(frozen=True)
class Counts:
    """All that `finetide count` reports."""

    model: str
    counts: list[Count]  # by group; with no columns to go by, the same as `overall`
    overall: list[Count]  # level by level, the commonest class first
    uncountable: list[str]  # the classes that the model cannot tell from the others
    measured_rows: int  # the labelled rows on which its mistakes were measured
    measures_agreement: bool  # whether those have only a machine's labels
    empty_rows: int
    cut_rows: int


def fit_quantifier(classifier: Model, sample: pa.Table) -> LevelQuantifier:
    """A quantifier fitted on those of a version's labelled rows that it had not learned from.

    Those are people's rows, unless there are too few: no other row has scores or is held out.
    """
    spec = classifier.spec
    if not spec.labels:
        raise UserError("The model gives values, so it has no classes to count. Use `predict`.")

    if "scores" in sample.column_names:
        rows = sample.filter(pc.field("scores").is_valid())
        if len(rows):
            scores = as_matrix(rows["scores"])
            return LevelQuantifier.fit(truth_of(rows["label"], spec), scores, spec)

    # A sample without left-out scores has its held-out rows scored now.
    rows = used_as(sample, "validation", "test")
    scores = classifier.scores(texts_of(rows), columns_of(rows, spec))
    return LevelQuantifier.fit(truth_of(rows["label"], spec), scores, spec)


def count(
    model: str,
    quantifier: LevelQuantifier,
    scores: Array,
    groups: list[tuple[Group, Array]],
    *,
    measures_agreement: bool,
    empty_rows: int,
    cut_rows: int,
) -> Counts:
    """Count each class in all rows, and in each group, which comes with its rows' indexes."""
    overall = _count_group({}, scores, quantifier)
    levels = list(dict.fromkeys(line.level for line in overall))
    depths = [levels.index(line.level) for line in overall]
    order = sorted(range(len(overall)), key=lambda index: (depths[index], -overall[index].estimate))

    by_group = [_count_group(group, scores[rows], quantifier) for group, rows in groups]
    if groups[0][0]:  # else there are no columns to go by
        rows_by_group = [rows for _, rows in groups]
        by_group = _compared(by_group, overall, quantifier.calibrated(scores), rows_by_group)

    overall = [overall[index] for index in order]
    return Counts(
        model=model,
        counts=[by_class[index] for by_class in by_group for index in order],
        overall=overall,
        uncountable=list(dict.fromkeys(line.label for line in overall if not line.countable)),
        measured_rows=quantifier.rows,
        measures_agreement=measures_agreement,
        empty_rows=empty_rows,
        cut_rows=cut_rows,
    )


def _count_group(group: Group, scores: Array, quantifier: LevelQuantifier) -> list[Count]:
    """A count for each class of each level, in the model's order."""
    rows = len(scores)
    lines = []
    for level in quantifier.counts(scores):
        for index, label in enumerate(level.labels):
            estimate = float(level.ranges.estimate[index])
            low = int(level.ranges.low[index])
            high = int(level.ranges.high[index])
            share = min(estimate / rows, 1)
            share_low, share_high = share_range(share, low / rows, high / rows, rows)
            line = Count(
                group=group,
                level=level.name,
                label=label,
                rows=rows,
                predicted=int(level.predicted[index]),
                estimate=estimate,
                low=low,
                high=high,
                countable=bool(level.is_countable[index]),
                share=round(share, 4),
                share_low=round(share_low, 4),
                share_high=round(share_high, 4),
            )
            lines.append(line)
    return lines


def _compared(
    by_group: list[list[Count]], overall: list[Count], scores: Array, rows_by_group: list[Array]
) -> list[list[Count]]:
    """The counts with their differences. `scores` has a column for each of the overall counts."""
    large = [index for index, rows in enumerate(rows_by_group) if len(rows) >= MIN_GROUP_ROWS]
    countable = [index for index, line in enumerate(overall) if line.countable]
    signs = np.zeros((len(by_group), len(overall)), int)
    if large and countable:
        compared_rows = [rows_by_group[index] for index in large]
        signs[np.ix_(large, countable)] = beyond_chance(scores[:, countable], compared_rows)

    return [
        [
            replace(line, difference=_difference(line, whole, sign))
            for line, whole, sign in zip(by_class, overall, group_signs, strict=True)
        ]
        for by_class, group_signs in zip(by_group, signs, strict=True)
    ]


def _difference(line: Count, whole: Count, sign: int) -> Difference | None:
    """Scores also differ where a class is only mistaken for another, so the range must agree."""
    if not line.countable:
        return None
    if line.rows < MIN_GROUP_ROWS:
        return "too few to say"
    if sign > 0 and line.share_low > whole.share:
        return "higher"
    if sign < 0 and line.share_high < whole.share:
        return "lower"
    return "not clearly different"


def write_table(counts: Counts, path: Path) -> None:
    """The overall counts, then each group's. The columns that make the groups come first."""
    group_names = list(counts.counts[0].group)
    lines = counts.overall + counts.counts if group_names else counts.overall

    figures = pa.Table.from_pylist(list(map(vars, lines))).drop_columns("group")
    if lines[0].level is None:
        figures = figures.drop_columns("level")
    if not any(line.difference for line in lines):
        figures = figures.drop_columns("difference")

    groups = figures.select([])  # no column yet, but as many rows
    for name in group_names:
        values = [line.group.get(name, "(all)") for line in lines]
        groups = groups.append_column(name, pa.array(values))
    outputs.write(groups, [figures], path)
