"""From label cells to a task and its classes. It works on the distinct cells, not on rows.

Each question has its own module: `readers.lists` and `separators` for how many labels a cell has,
`gaps` for whether it has any, `quantities` for whether it is a number, and `classes` for the rest.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from finetide.config.data import DataConfig
from finetide.data.labels import classes, gaps, numbers, quantities, separators
from finetide.data.labels.spelling import (
    has_codes,
    label_key,
    label_parts,
    map_setting,
    mark_key,
    number_key,
    tidied,
    whole_number,
)
from finetide.data.readers import lists
from finetide.errors import UserError
from finetide.spec import Task
from finetide.system.text import listed, quoted

CellCounts = Mapping[str, int]  # rows, by what their label cell holds
LabelsByCell = dict[str, list[str]]  # the labels that each cell holds


@dataclass
class Labels:
    """What each cell of a label column means."""

    task: Task
    names: list[str]
    values: dict[str, int] | dict[str, float] | dict[str, list[int]]  # by cell, if it is usable
    missing: set[str]  # the cells that say "no label"; any other unusable cell is unparseable
    warnings: list[str] = field(default_factory=list)
    unwanted: set[str] = field(default_factory=set)  # the cells that `label_map` gives null
    advice: list[str] = field(default_factory=list)  # about the unusable ones
    broken_paths: set[str] = field(default_factory=set)  # the cells that skip a level

    @property
    def is_single_label(self) -> bool:
        return self.task in ("binary", "multiclass")

    def classes_by_cell(self) -> LabelsByCell:
        """The one class of each usable cell of a single-label task."""
        numbers = {cell: value for cell, value in self.values.items() if isinstance(value, int)}
        return {cell: [self.names[number]] for cell, number in numbers.items()}

    def with_classes(self, names: list[str], by_cell: Mapping[str, Collection[str]]) -> "Labels":
        """These labels with other classes. `by_cell` has the names that each cell stands for."""
        index = {name: position for position, name in enumerate(names)}
        indexes = {cell: sorted({index[name] for name in by_cell[cell]}) for cell in by_cell}
        if self.task == "multilabel":
            return replace(self, names=names, values=indexes)
        task: Task = "multiclass" if len(names) > 2 else "binary"
        values = {cell: only for cell, [only] in indexes.items()}
        return replace(self, task=task, names=names, values=values)


@dataclass
class _Column:
    """A column's cells, as they are sorted into those with labels and the others."""

    name: str
    counts: CellCounts
    parts: LabelsByCell = field(default_factory=dict)
    missing: set[str] = field(default_factory=set)
    unwanted: set[str] = field(default_factory=set)
    has_several: bool = False
    warnings: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)

    @property
    def rows_by_label(self) -> Counter[str]:
        rows = Counter[str]()
        for cell, labels in self.parts.items():
            rows.update(dict.fromkeys(labels, self.counts[cell]))
        return rows

    def drop_cells_with(self, labels: set[str]) -> None:
        self.parts = {cell: parts for cell, parts in self.parts.items() if labels.isdisjoint(parts)}

    def as_labels(self, task: Task) -> Labels:
        """What is known of the unusable cells. The others have no values yet."""
        return Labels(task, [], {}, self.missing, self.warnings, self.unwanted, self.advice)


def parse_labels(counts: CellCounts, name: str, declared: list[str], data: DataConfig) -> Labels:
    """What the cells of the column `name` mean. `declared` is the classes that the file names."""
    column = _Column(name, counts)
    is_listed = _read_lists(column, data)
    if is_listed:
        _require_no_objects(column)
    elif not declared:
        _cut_at_separator(column, data)

    written = set(column.rows_by_label)
    mapped = _mapped({*written, *declared}, data)
    # A label that the file or the config names is never taken for a gap.
    unvouched = written - {*mapped, *declared, *data.classes}
    _drop_gaps(column, gaps.find(written) & unvouched, data)
    column.drop_cells_with(set(filter(_is_damaged, unvouched)))

    kept = {label for label in column.rows_by_label if mapped.get(label, label)}
    _apply_map(column, mapped)
    _note_unused_entries(column, mapped, data)

    if _is_regression(column, declared, data):
        return _as_numbers(column, data)
    _drop_gaps(column, (gaps.minus_ones(kept) & unvouched) - set(mapped.values()), data)
    return _as_classes(column, _renamed(declared, mapped), data)


def _read_lists(column: _Column, data: DataConfig) -> bool:
    """Fill in the column's parts, and say whether its cells are written as lists."""
    parts = {cell: label_parts(cell) for cell in column.counts}
    listed_cells = {cell for cell in parts if lists.as_list(cell) is not None}
    if data.task in (None, "multilabel"):
        unquoted = _unquoted_lists(parts)
        parts |= unquoted
        listed_cells |= unquoted.keys()
    parts |= _from_multi_hot({cell: parts[cell] for cell in listed_cells}, column.name)

    has_long_lists = any(len(labels) > 1 for labels in parts.values())
    column.has_several = data.task == "multilabel" or (has_long_lists and not data.task)
    column.missing = {cell for cell, labels in parts.items() if not labels}
    if column.has_several:
        column.missing -= listed_cells  # an empty list says that no label applies
    column.parts = {cell: labels for cell, labels in parts.items() if cell not in column.missing}
    return bool(listed_cells)


def _unquoted_lists(cells: Collection[str]) -> LabelsByCell:
    """Lists like <a><b> or {a,b}, which only a whole column tells from the names of classes."""
    no_labels = gaps.find(cells)
    filled = [cell for cell in cells if cell.strip() and cell not in no_labels]
    items = lists.tag_lists(filled) or lists.bare_lists(filled)
    return {cell: tidied(items[cell]) for cell in items}


def _require_no_objects(column: _Column) -> None:
    for label in column.rows_by_label:
        item = lists.literal(label)
        if isinstance(item, dict) and item:
            paths = listed(quoted(f"{column.name}.{field}") for field in item)
            raise UserError(
                f"{quoted(column.name)} holds lists of objects. "
                f"Give one of their fields as --label: {paths}."
            )


def _from_multi_hot(cells: LabelsByCell, name: str) -> LabelsByCell:
    """Lists like [0, 1, 1] mark their labels by position. Other lists stay as they are."""
    vectors = {cell: list(map(mark_key, parts)) for cell, parts in cells.items()}
    lengths = {len(vector) for vector in vectors.values() if vector}
    if len(lengths) != 1 or lengths == {1}:
        return cells

    marks = set().union(*vectors.values())
    if marks <= {"0", "1"} or marks <= {"false", "true"}:
        return {cell: _marked_positions(vector) for cell, vector in vectors.items()}
    if all(re.fullmatch(r"0|1|0?\.[0-9]+", mark) for mark in marks):
        raise UserError(
            f"{quoted(name)} holds lists of scores, such as {quoted(max(cells, key=len))}, not "
            "labels. Give another column as --label, or round the scores to 0 and 1."
        )
    return cells


def _marked_positions(vector: list[str]) -> list[str]:
    return [str(position) for position, mark in enumerate(vector) if mark in ("1", "true")]


def _cut_at_separator(column: _Column, data: DataConfig) -> None:
    rows = column.rows_by_label
    not_cut = gaps.find(rows) | set(filter(_is_damaged, rows))
    not_cut |= {label for label in _mapped(rows, data) if re.search(r"[^\w.-]", label)}
    # As they are written, since a line break may stand between labels.
    counts = {
        cell: column.counts[cell] for cell, [label] in column.parts.items() if label not in not_cut
    }
    mark = separators.find(counts, column.name, data)
    if not mark:
        return

    cut = separators.cut(counts, mark, data)
    column.parts |= cut
    column.has_several = True
    if not data.label_separator:
        labels = {label for parts in cut.values() for label in parts}
        separators.require_one_separator(labels, mark, column.name)
    if not data.label_separator and not data.task:
        column.warnings.append(f"Labels are split at {quoted(mark)}, so a row can have several.")


def _is_damaged(label: str) -> bool:
    return re.fullmatch(gaps.SPREADSHEET_ERROR, label) is not None or lists.is_broken_list(label)


def _mapped(labels: Collection[str], data: DataConfig) -> dict[str, str | None]:
    """What `label_map` makes of the labels that it names. An entry for 2 is for 2.0 as well."""
    entries = {label_key(old): new and new.strip() for old, new in data.label_map.items()}
    if not entries:
        return {}
    # Among codes, an entry for 250 is not for 250.0, if there is a 250.
    exact = set(map(label_key, labels)) if has_codes(labels) else set()
    by_number = {whole_number(key): new for key, new in entries.items() if key not in exact}

    mapped = {}
    for label in labels:
        key = label_key(label)
        number = whole_number(label)
        if key in entries:
            mapped[label] = entries[key] or None
        elif number and number in by_number:
            mapped[label] = by_number[number] or None
    return mapped


def _apply_map(column: _Column, mapped: Mapping[str, str | None]) -> None:
    for cell, labels in list(column.parts.items()):
        column.parts[cell] = _renamed(labels, mapped)
        if labels and not column.parts[cell]:
            column.unwanted.add(cell)
            del column.parts[cell]


def _renamed(labels: list[str], mapped: Mapping[str, str | None]) -> list[str]:
    """The labels under their new names, without those that are mapped to null."""
    return list(filter(None, (mapped.get(label, label) for label in labels)))


def _note_unused_entries(column: _Column, mapped: Collection[str], data: DataConfig) -> None:
    used = set(map(number_key, mapped))
    renamed = (old for old, new in data.label_map.items() if new is not None)
    unused = sorted(old for old in renamed if number_key(old) not in used)
    if unused:
        column.warnings.append(
            f"data.label_map names labels that no row has: {listed(map(quoted, unused))}."
        )


def _drop_gaps(column: _Column, gap_labels: set[str], data: DataConfig) -> None:
    """Drop the cells that hold a word for a missing label.

    One with real labels beside it is bad and not missing, so `unlabelled: skip` loses no label.
    """
    if not gap_labels:
        return
    column.missing |= {
        cell for cell, parts in column.parts.items() if parts and gap_labels >= set(parts)
    }
    column.drop_cells_with(gap_labels)
    words = sorted(gap_labels)
    column.advice.append(
        f"A label like {listed(map(quoted, words))} is read as missing. To leave it out, use "
        f"{map_setting(data, dict.fromkeys(words))}. If it is a class, use "
        f"{map_setting(data, {word: word for word in words})}."
    )


def _is_regression(column: _Column, declared: list[str], data: DataConfig) -> bool:
    if data.task or column.has_several or declared:
        return data.task == "regression"

    strays = quantities.stray_decimals(column.rows_by_label, column.name)
    if strays:
        column.drop_cells_with(strays)
        column.advice.append(
            "Nearly all labels are whole numbers, so one with decimals may be a slip. If they are "
            "points on a scale, use --set data.task=regression. If each is a class, use "
            "--set data.task=multiclass."
        )
    return quantities.are_quantities(column.rows_by_label, column.name, data)


def _as_numbers(column: _Column, data: DataConfig) -> Labels:
    single = {cell: labels[0] for cell, labels in column.parts.items() if len(labels) == 1}
    nulls = {whole_number(old) for old, new in data.label_map.items() if new is None} - {None}
    column.unwanted |= {cell for cell, label in single.items() if whole_number(label) in nulls}

    scores = numbers.parse_all(set(single.values()), column.name, data.decimal)
    values = {cell: scores[label] for cell, label in single.items() if label in scores}
    return replace(column.as_labels("regression"), values=values)


def _as_classes(column: _Column, declared: list[str], data: DataConfig) -> Labels:
    if not column.has_several:
        column.parts = {cell: labels for cell, labels in column.parts.items() if len(labels) == 1}
    rows = column.rows_by_label
    column_classes = classes.find(rows, declared, column.name, data)
    names = column_classes.names

    if not column.has_several and len(names) > max(20, 0.9 * sum(column.counts.values())):
        _doubt_the_column(column, is_given=bool(data.label or declared))
    classes.require_distinct(names, rows, declared, column.name, data)
    column.warnings += _notes(column_classes, column.name, data)

    name_of = column_classes.by_spelling.__getitem__
    by_cell = {cell: list(map(name_of, labels)) for cell, labels in column.parts.items()}
    labels = column.as_labels("multilabel" if column.has_several else "multiclass")
    return labels.with_classes(names, by_cell)


def _doubt_the_column(column: _Column, *, is_given: bool) -> None:
    finding = f"{quoted(column.name)} has another value in nearly every row, as an id or a text has"
    if not is_given:
        raise UserError(
            f"No column looks like labels: {finding}. Give --label COL; for texts that have "
            "no labels, use `finetide predict` or `finetide pretrain`."
        )
    column.warnings.append(f"{finding}. Check --label, and that --text is not swapped with it.")


def _notes(column_classes: classes.Classes, column: str, data: DataConfig) -> Iterator[str]:
    """Warnings about classes that may not be what the user meant."""
    names = column_classes.names
    if column_classes.merged:
        merged = (" = ".join(map(quoted, spellings)) for spellings in column_classes.merged)
        yield f"Spellings of a label were merged: {listed(merged)}."

    if data.task == "binary" and len(names) > 2:
        yield (
            f"data.task is binary, but {quoted(column)} has {len(names):,} classes, and all "
            f"are used: {listed(map(quoted, names))}. data.label_map can merge them."
        )

    vouched = {*data.label_map, *data.classes}
    doubtful = [name for name in names if gaps.may_be_gap(name) and name not in vouched]
    if doubtful:
        yield (
            f"Read as a class, as it is written: {listed(map(quoted, doubtful))}. "
            f"To set those rows aside, use {map_setting(data, dict.fromkeys(doubtful))}."
        )

    is_scale = len(names) > 2 and all(map(numbers.is_number, names))
    if is_scale and not data.task and numbers.is_named_score(column):
        yield (
            f"The whole numbers in {quoted(column)} are read as classes. "
            "To predict a number on their scale, set data.task=regression."
        )
