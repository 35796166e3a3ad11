"""How much a column says about the label: enough to help, or so much that it must be a leak.

A column's *skill* is the share of the label's variance that it explains on training rows that were
left out. For classes that is the Brier skill score. It is 0 for a useless column, and 1 for a copy.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.beside import column_values
from finetide.data.cell_values import code_of, number_in
from finetide.data.column_kinds import read_column
from finetide.data.dataset import BESIDE
from finetide.data.frames import BY_MACHINE, IS_TRAIN
from finetide.data.loading.loaded import Loaded
from finetide.data.readers import names
from finetide.errors import UserError
from finetide.spec import Spec
from finetide.system.text import listed, quoted, set_flag

LEAST_ROWS = 30  # to judge a column on
MOST_ROWS = 3000
MOST_CLASSES = 100  # the commonest
MOST_COLUMNS = 60  # of those that no setting names
SUGGESTED = 6

LEAK_SKILL = 0.8  # that of a copy of the label in which one cell in twenty is wrong
LEAK_COVERAGE = 0.5  # of the rows have a value that another row has too
USEFUL_SKILL = 0.005
USEFUL_ERRORS = 2.5  # standard errors, by which a useful column is better than none
PRIOR_ROWS = 10  # with the overall mean, join a value's own when its usefulness is judged
# A tally of a class is 0 in rows of which this many should have the class, and next to none has.
TALLY_EXPECTED = 8
TALLY_SLIPS = 0.05

Array = NDArray[np.float64]
Groups = NDArray[np.intp]  # each row's, numbered from 0


@dataclass(frozen=True)
class _Sample:
    rows: pl.DataFrame
    targets: Array  # [rows, classes] of 0 and 1, or [rows, 1] of a number's ranks
    upper_targets: list[Array]  # the same for each level above the last, if the labels are paths
    texts: Groups  # rows with one text are left out together

    def by_level(self) -> list["_Sample"]:
        return [self, *(replace(self, targets=targets) for targets in self.upper_targets)]


def leak(loaded: Loaded, spec: Spec, data: DataConfig) -> str | None:
    """Why a run has to stop, if the named columns all but give the label away."""
    if not spec.columns or "leaking_columns" in data.accept:
        return None
    sample = _sample(loaded, spec)
    if not sample:
        return None
    cells = {name: sample.rows[BESIDE + name].to_list() for name in spec.columns}
    values = dict(zip(spec.columns, np.asarray(column_values(cells, spec)).T, strict=True))
    numbers = {name: values[name] for name, kind in spec.columns.items() if kind == "number"}

    leaking = [name for name in values if _gives_away(values[name], name in numbers, sample)]
    tallies = _tallies(numbers, sample) if spec.labels else []
    if leaking:
        finding = f"On its own, {listed(map(quoted, leaking))} all but gives the label away."
    elif tallies:
        finding = (
            f"{listed(map(quoted, tallies), 10)} seem to count labels, the row's own among them: "
            "where one is 0, the row is next to never of its class."
        )
    else:
        return None
    return (
        f"{finding} Such a column may be:\n"
        "  filled in with the label or after it, so that new rows will not have it. Take it out "
        "of data.columns\n"
        "  known before a row is labelled, with "
        + set_flag("data.accept", [*data.accept, "leaking_columns"])
    )


def useful_columns(loaded: Loaded, spec: Spec, data: DataConfig) -> list[str]:
    """The columns that no setting names, and that say something about the label but not all."""
    unnamed = _unnamed_columns(loaded, data)
    sample = _sample(loaded, spec) if unnamed else None
    if not sample:
        return []

    skills = {}
    numbers = {}
    for name in unnamed:
        read = _read_unnamed(name, loaded, sample, data)
        if not read:
            continue
        values, is_number = read
        if is_number:
            numbers[name] = values
        skill = _sure_skill(_groups(values, bins=5 if is_number else None), sample)
        if skill >= USEFUL_SKILL and not _gives_away(values, is_number, sample):
            skills[name] = skill

    tallies = _tallies(numbers, sample) if spec.labels else []
    best_first = sorted(skills, key=skills.__getitem__, reverse=True)
    return [name for name in best_first if name not in tallies][:SUGGESTED]


def _unnamed_columns(loaded: Loaded, data: DataConfig) -> list[str]:
    table = loaded.tables[0]
    named = [*loaded.columns.text, *loaded.columns.label, *loaded.beside_names]
    taken = {columns.find(table, name) for name in named}
    candidates = [sample for sample in columns.samples_of(table, data) if sample.name not in taken]
    return [
        sample.name
        for sample in candidates
        # A second label, such as a sub-category, is not known before the first.
        if not sample.is_metadata and "label" not in names.leaf(sample.name)
    ][:MOST_COLUMNS]


def _read_unnamed(
    name: str, loaded: Loaded, sample: _Sample, data: DataConfig
) -> tuple[Array, bool] | None:
    """A column's values and whether they are numbers. None if it could not be named."""
    try:
        cells = loaded.source_cells(sample.rows, name).fill_null("").to_list()
        reading = read_column(name, Counter(cells), data.decimal or "point")
    except UserError:  # such as images
        return None
    if reading.content == "number":
        by_cell = {cell: number_in(cell, reading.decimal_mark) for cell in set(cells)}
    elif reading.content == "category":
        by_cell = {cell: code_of(cell) for cell in set(cells)}
    else:
        return None
    return np.array([by_cell[cell] for cell in cells], np.float64), reading.content == "number"


def _sample(loaded: Loaded, spec: Spec) -> _Sample | None:
    """Training rows: people's, if they are enough."""
    rows = loaded.in_use.filter(IS_TRAIN)
    by_people = rows.filter(~BY_MACHINE)
    rows = by_people if len(by_people) >= 2 * LEAST_ROWS else rows
    if len(rows) < LEAST_ROWS:
        return None
    rows = rows.sort("inputs", "row").head(MOST_ROWS)

    if spec.task == "regression":
        targets = (rows["label"].rank() / len(rows)).to_numpy()[:, None]
    else:
        labels = rows["label"].to_list()
        targets = _marks(labels if spec.task == "multilabel" else [[label] for label in labels])

    paths = spec.paths
    upper_targets = [
        _marks([[paths[label][:depth]] for label in rows["label"]])
        for depth in range(1, len(spec.levels or ()))
    ]
    texts = np.unique(rows["hash"].to_numpy(), return_inverse=True)[1]
    return _Sample(rows, targets, upper_targets, texts)


def _marks(labels: Sequence[Sequence[Hashable]]) -> Array:
    """Which of the commonest classes each row has."""
    counts = Counter(label for row in labels for label in row)
    commonest = [label for label, _ in counts.most_common(MOST_CLASSES)]
    return np.array([[label in row for label in commonest] for row in labels], np.float64)


def _groups(values: Array, bins: int | None = None) -> Groups:
    """The rows of each value, or of each of some quantiles. Missing values are one more group."""
    known = values[~np.isnan(values)]
    if bins and len(known):
        edges = np.unique(np.quantile(known, np.linspace(0, 1, bins + 1)[1:-1], method="lower"))
        values = np.where(np.isnan(values), np.nan, np.searchsorted(edges, values))
    return np.unique(values, return_inverse=True)[1]


def _of_the_others(groups: Groups, sample: _Sample) -> tuple[Array, Array]:
    """For each row, the sum of the targets and the count of its group's rows with another text."""
    with_ones = np.column_stack([sample.targets, np.ones(len(groups))])

    def sums_by(keys: Groups) -> Array:
        sums = np.zeros((keys.max() + 1, with_ones.shape[1]))
        np.add.at(sums, keys, with_ones)
        return sums[keys]

    same_text = np.unique(groups * len(groups) + sample.texts, return_inverse=True)[1]
    others = sums_by(groups) - sums_by(same_text)
    return others[:, :-1], others[:, -1:]


def _squared_errors(targets: Array, predicted: Array) -> Array:
    return np.asarray(np.sum((targets - predicted) ** 2, axis=1))


def _sure_skill(groups: Groups, sample: _Sample) -> float:
    """The skill, or 0 if it may be chance."""
    sums, counts = _of_the_others(groups, sample)
    all_sums, all_counts = _of_the_others(np.zeros_like(groups), sample)
    overall = all_sums / np.maximum(all_counts, 1)
    predicted = (sums + PRIOR_ROWS * overall) / (counts + PRIOR_ROWS)

    without = _squared_errors(sample.targets, overall)
    gains = without - _squared_errors(sample.targets, predicted)
    standard_error = gains.std() / np.sqrt(len(gains))
    is_sure = gains.mean() > USEFUL_ERRORS * standard_error and without.any()
    return float(gains.sum() / without.sum()) if is_sure else 0.0


def _gives_away(values: Array, is_number: bool, sample: _Sample) -> bool:
    """Whether a column all but gives the label, or a path down to any of its levels."""
    groupings = [_groups(values)]
    if is_number:
        groupings.append(_groups(values, bins=min(len(values) // 5, 100)))
    for level in sample.by_level():
        skills = (skill for groups in groupings for skill in _skills(groups, values, level))
        if any(skill >= LEAK_SKILL for skill in skills):
            return True
    return False


def _skills(groups: Groups, values: Array, sample: _Sample) -> Iterator[float]:
    """The skill on the rows whose value others have too, and on those of them that have a value."""
    sums, counts = _of_the_others(groups, sample)
    is_seen = counts[:, 0] > 0
    for judged in (is_seen, is_seen & ~np.isnan(values)):
        if judged.mean() >= LEAK_COVERAGE:
            targets = sample.targets[judged]
            without = _squared_errors(targets, targets.mean(axis=0)).sum()
            errors = _squared_errors(targets, sums[judged] / counts[judged]).sum()
            yield float(1 - errors / without) if without else 0.0


def _tallies(numbers: dict[str, Array], sample: _Sample) -> list[str]:
    by_level = (_counting_columns(numbers, level.targets) for level in sample.by_level())
    return max(by_level, key=len)


def _counting_columns(numbers: dict[str, Array], targets: Array) -> list[str]:
    """The columns that each count one class, with the row's own label in the count.

    Alone, such a column only rules its class out. With those of the other classes, it gives the
    label of every row that is the first of its kind.
    """
    counted_class = {}
    for name, values in numbers.items():
        is_zero = values == 0
        expected = is_zero.sum() * targets.mean(axis=0)
        observed = targets[is_zero].sum(axis=0)
        ruled_out = np.flatnonzero(
            (expected >= TALLY_EXPECTED) & (observed <= TALLY_SLIPS * expected)
        )
        if len(ruled_out) == 1:
            counted_class[name] = int(ruled_out[0])
    enough = max(2, targets.shape[1] / 2)
    return list(counted_class) if len(set(counted_class.values())) >= enough else []
