"""`finetide count`: each class's rows in each group, and the files that show them."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from finetide.data.batch import outputs
from finetide.data.batch.row_tables import columns_of
from finetide.data.dataset import texts_of, truth_of
from finetide.data.groups import Group
from finetide.errors import UserError
from finetide.evaluation.scores import Array
from finetide.inference.level_counts import LevelQuantifier
from finetide.models.model import Model
from finetide.registry.rows import as_matrix, used_as
from finetide.system.files import replacing
from finetide.system.templates import render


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
    overall = [overall[index] for index in order]

    by_group = []
    for group, rows in groups:
        by_class = _count_group(group, scores[rows], quantifier)
        by_group += [by_class[index] for index in order]

    return Counts(
        model=model,
        counts=by_group,
        overall=overall,
        uncountable=list(dict.fromkeys(line.label for line in overall if not line.countable)),
        measured_rows=quantifier.rows,
        measures_agreement=measures_agreement,
        empty_rows=empty_rows,
        cut_rows=cut_rows,
    )


def _count_group(group: Group, scores: Array, quantifier: LevelQuantifier) -> list[Count]:
    """A count for each class of each level, in the model's order."""
    return [
        Count(
            group=group,
            level=level.name,
            label=label,
            rows=len(scores),
            predicted=int(level.predicted[index]),
            estimate=float(level.ranges.estimate[index]),
            low=int(level.ranges.low[index]),
            high=int(level.ranges.high[index]),
            countable=bool(level.is_countable[index]),
        )
        for level in quantifier.counts(scores)
        for index, label in enumerate(level.labels)
    ]


def write(counts: Counts, path: Path) -> None:
    """Write a page of charts or a table, as the path's ending says."""
    if path.suffix.lower() == ".html":
        with replacing(path) as draft:
            draft.write_text(render(__package__, "counts.html.jinja", vars(counts)), "utf-8")
    else:
        _write_table(counts, path)


def _write_table(counts: Counts, path: Path) -> None:
    """The overall counts, then each group's. The columns that make the groups come first."""
    group_names = list(counts.counts[0].group)
    lines = counts.overall + counts.counts if group_names else counts.overall

    figures = pa.Table.from_pylist(list(map(vars, lines))).drop_columns("group")
    if lines[0].level is None:
        figures = figures.drop_columns("level")

    groups = figures.select([])  # no column yet, but as many rows
    for name in group_names:
        values = [line.group.get(name, "(all)") for line in lines]
        groups = groups.append_column(name, pa.array(values))
    outputs.write(groups, [figures], path)
