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
from finetide.inference.prevalence import Correction
from finetide.models.model import Model
from finetide.registry.rows import matrix_in, used_as
from finetide.system.files import replacing
from finetide.system.templates import render


@dataclass(frozen=True)
class Count:
    group: Group
    label: str
    rows: int  # of the group
    predicted: int
    estimate: float
    low: int
    high: int


@dataclass(frozen=True)
class Counts:
    model: str
    counts: list[Count]  # by group; with no columns to go by, the same as `overall`
    overall: list[Count]  # the commonest class first
    uncountable: list[str]
    measured_rows: int
    empty_rows: int
    cut_rows: int


def correction_for(classifier: Model, sample: pa.Table) -> Correction:
    if not (spec := classifier.spec).labels:
        raise UserError("The model gives values, so it has no classes to count. Use `predict`.")
    if "scores" in sample.column_names and (rows := sample.filter(pc.field("scores").is_valid())):
        return Correction.fit(truth_of(rows["label"], spec), matrix_in(rows["scores"]), spec)
    rows = used_as(sample, "validation", "test")  # earlier releases kept no scores
    return Correction.fit(truth_of(rows["label"], spec), classifier.scores(texts_of(rows)), spec)


def count(
    model: str,
    correction: Correction,
    scores: Array,
    groups: list[tuple[Group, Array]],
    empty_rows: int,
    cut_rows: int,
) -> Counts:
    spec = correction.spec

    def counted(group: Group, its: Array) -> list[Count]:
        plain = marks_of(answers_of(its, spec), spec).sum(0)
        figures = zip(spec.labels, plain, *correction.counts(its), strict=True)
        return [
            Count(group, label, len(its), int(said), float(estimate), int(low), int(high))
            for label, said, estimate, low, high in figures
        ]

    whole, each = counted({}, scores), [counted(group, scores[rows]) for group, rows in groups]
    order = np.argsort([-one.estimate for one in whole], kind="stable")
    counts, overall = [its[at] for its in each for at in order], [whole[at] for at in order]
    weak = [spec.labels[at] for at in order if not correction.is_countable[at]]
    return Counts(model, counts, overall, weak, correction.rows, empty_rows, cut_rows)


def write(found: Counts, path: Path) -> None:
    if path.suffix.lower() == ".html":
        with replacing(path) as draft:
            draft.write_text(render(__package__, "counts.html.jinja", vars(found)), "utf-8")
        return
    by = list(found.counts[0].group)
    lines = found.overall + (found.counts if by else [])
    groups = {name: [one.group.get(name, "(all)") for one in lines] for name in by}
    figures = pa.Table.from_pylist(
        [vars(one) | {"countable": one.label not in found.uncountable} for one in lines]
    )
    front = pa.table(groups) if by else figures.select([])
    outputs.write(front, [figures.drop_columns("group")], path)
