"""`finetide count`: each class's rows in each group, and the files that show them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from finetide.data.batch import outputs
from finetide.data.dataset import texts_of, truth_of
from finetide.data.groups import Group
from finetide.errors import UserError
from finetide.evaluation.scores import Array, answers_of, marks_of
from finetide.inference.prevalence import Quantifier
from finetide.models.model import Model
from finetide.registry.rows import as_matrix, used_as
from finetide.system.files import replacing
from finetide.system.templates import render


@dataclass(frozen=True)
class Count:
    """How many rows of one group have one class."""

    group: Group
    label: str
    rows: int  # of the group
    predicted: int  # by the model's plain answers
    estimate: float  # corrected for its mistakes
    low: int
    high: int


@dataclass(frozen=True)
class Counts:
    """All that `finetide count` reports."""

    model: str
    counts: list[Count]  # by group; with no columns to go by, the same as `overall`
    overall: list[Count]  # the commonest class first
    uncountable: list[str]  # the classes that the model cannot tell from the others
    measured_rows: int  # the labelled rows on which its mistakes were measured
    empty_rows: int
    cut_rows: int


def fit_quantifier(classifier: Model, sample: pa.Table) -> Quantifier:
    """A quantifier fitted on those of a version's labelled rows that it had not learned from."""
    spec = classifier.spec
    if not spec.labels:
        raise UserError("The model gives values, so it has no classes to count. Use `predict`.")

    if "scores" in sample.column_names:
        rows = sample.filter(pc.field("scores").is_valid())
        if len(rows):
            return Quantifier.fit(truth_of(rows["label"], spec), as_matrix(rows["scores"]), spec)

    # A sample without left-out scores has its held-out rows scored now.
    rows = used_as(sample, "validation", "test")
    return Quantifier.fit(truth_of(rows["label"], spec), classifier.scores(texts_of(rows)), spec)


def count(
    model: str,
    quantifier: Quantifier,
    scores: Array,
    groups: list[tuple[Group, Array]],
    empty_rows: int,
    cut_rows: int,
) -> Counts:
    """Count each class in all rows, and in each group, which comes with its rows' indexes."""
    overall = _count_group({}, scores, quantifier)
    commonest_first = np.argsort([-count.estimate for count in overall], kind="stable")

    by_group = []
    for group, rows in groups:
        by_class = _count_group(group, scores[rows], quantifier)
        by_group += [by_class[index] for index in commonest_first]

    labels = quantifier.spec.labels
    uncountable = [labels[index] for index in commonest_first if not quantifier.is_countable[index]]
    return Counts(
        model=model,
        counts=by_group,
        overall=[overall[index] for index in commonest_first],
        uncountable=uncountable,
        measured_rows=quantifier.rows,
        empty_rows=empty_rows,
        cut_rows=cut_rows,
    )


def _count_group(group: Group, scores: Array, quantifier: Quantifier) -> list[Count]:
    """A count for each class, in the model's order."""
    spec = quantifier.spec
    predicted = marks_of(answers_of(scores, spec), spec).sum(0)
    corrected = quantifier.counts(scores)
    return [
        Count(
            group=group,
            label=label,
            rows=len(scores),
            predicted=int(predicted[index]),
            estimate=float(corrected.estimate[index]),
            low=int(corrected.low[index]),
            high=int(corrected.high[index]),
        )
        for index, label in enumerate(spec.labels)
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

    records = [vars(line) | {"countable": line.label not in counts.uncountable} for line in lines]
    figures = pa.Table.from_pylist(records).drop_columns("group")

    groups = figures.select([])  # no column yet, but as many rows
    for name in group_names:
        values = [line.group.get(name, "(all)") for line in lines]
        groups = groups.append_column(name, pa.array(values))
    outputs.write(groups, [figures], path)
