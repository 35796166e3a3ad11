"""The columns of labels that are more than one class by a person: levels, and a machine's."""

import shlex
from collections import Counter, defaultdict
from itertools import permutations

import polars as pl

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.column_guesses import ColumnSample, infer_label_by_name, without
from finetide.data.columns import Columns
from finetide.data.labels import paths
from finetide.data.labels.matching import ClassMatcher
from finetide.data.labels.spelling import label_key
from finetide.data.readers.table import Table
from finetide.errors import UserError
from finetide.spec import PATH_SEPARATOR
from finetide.system.text import quoted, set_flag

ONE_PARENT = 0.95  # of a name's rows stand under the same parent; the others may be slips
UNDER_ONE_PARENT = 0.6  # of the names; the others are like "Other", which every parent has


def with_columns_found(tables: list[Table], data: DataConfig) -> DataConfig:
    """The settings, with the tables' own names for a machine's column and those beside the text."""
    _require_fitting_settings(data)
    largest_first = sorted(tables, key=lambda table: (table.split != "train", -table.cells.nbytes))

    def found(wanted: str, flag: str) -> str:
        table = next((t for t in largest_first if columns.find(t, wanted)), largest_first[0])
        return columns.require(table, wanted, flag)

    machine = data.machine_label and found(data.machine_label, "--machine-label")
    beside = data.columns and [found(name, "--column") for name in data.columns]
    return data.model_copy(update={"machine_label": machine, "columns": beside})


def _require_fitting_settings(data: DataConfig) -> None:
    if not data.levels:
        return
    if data.label and data.label != ",".join(data.levels):
        raise UserError("data.label and data.levels both name the label. Give one of them.")
    if data.task in ("multilabel", "regression") or data.label_separator:
        raise UserError(
            "With data.levels a row has one path of classes, so it cannot have several labels or "
            "a number. Remove data.levels, or data.task and data.label_separator."
        )


def require_one_role_each(table: Table, chosen: Columns, data: DataConfig) -> None:
    roles = dict.fromkeys(chosen.text, "the text") | dict.fromkeys(chosen.label, "the label")
    others = [(name, "a column beside the text") for name in data.columns or ()]
    if data.machine_label:
        others.append((data.machine_label, "the machine's label"))
    for wanted, role in others:
        name = columns.find(table, wanted) or wanted
        if name in roles:
            raise UserError(
                f"{quoted(name)} is given twice: as {roles[name]}, and as {role}. Give it once."
            )
        roles[name] = role


def path_cells(table: Table, levels: list[str]) -> pl.Series:
    """Each row's levels as one label, which is null if it has none."""
    parts = []
    for level in levels:
        cells = columns.series(table, level).fill_null("")
        names = paths.level_names(cells.unique().to_list())
        for cell, name in names.items():
            if name and paths.parts_of(name) != [name]:
                place = table.place(table.lines[cells.index_of(cell)].as_py())
                raise UserError(
                    f"{place}: {quoted(level)} holds {quoted(cell)}, but a > between spaces "
                    "stands between levels. Write the name without those spaces."
                )
        parts.append(cells.replace(names))
    joined = pl.select(pl.concat_str(parts, separator=PATH_SEPARATOR)).to_series()
    return joined.str.replace(f"({PATH_SEPARATOR})+$", "").replace("", None)


def require_no_levels(table: Table, label: list[str]) -> None:
    """Stop at columns of words of which one refines another: they may be a path."""
    cells = {
        name: [label_key(cell or "") for cell in columns.series(table, name)] for name in label
    }
    refinements = [
        (wide, narrow)
        for wide, narrow in permutations(label, 2)
        if _refines(cells[narrow], cells[wide])
    ]
    if not refinements:
        return

    wide, narrow = refinements[0]
    columns_above = Counter(finer for _, finer in refinements)
    widest_first = sorted(label, key=columns_above.__getitem__)
    flags = " ".join(f"--level {shlex.quote(name)}" for name in widest_first)
    raise UserError(
        f"In {table.name}, {quoted(narrow)} refines {quoted(wide)}. The label may be:\n"
        f"  one path through them, with {flags} in place of --label (data.levels)\n"
        "  several labels that have no order, with --set data.task=multilabel"
    )


def _refines(narrow: list[str], wide: list[str]) -> bool:
    """Whether most names of one column each stand under one name of the other."""
    parents: dict[str, Counter[str]] = defaultdict(Counter)
    for name, parent in zip(narrow, wide, strict=True):
        if name and parent:
            parents[name][parent] += 1
    repeated = [counts for counts in parents.values() if counts.total() > 1]
    only_parents = [
        counts.most_common(1)[0][0]
        for counts in repeated
        if max(counts.values()) >= ONE_PARENT * counts.total()
    ]
    wide_names = set().union(*parents.values())
    are_other_words = 2 * len(wide_names & parents.keys()) <= len(parents)  # tags may be in either
    return (
        are_other_words
        and len(parents) > len(wide_names)
        and len(set(only_parents)) > 1
        and len(only_parents) >= UNDER_ONE_PARENT * len(repeated)
    )


def of_people(tables: list[Table], data: DataConfig) -> str | None:
    """The column of people's labels beside a machine's, if there is one. No setting names it.

    Its values alone cannot tell it from a second machine's, so only its name does.
    """
    if data.label == "":
        return None
    tool_label = next((table.label for table in tables if table.label), None)
    if tool_label:
        return tool_label

    answers = _known_answers(tables, data)
    for table in tables:
        if table.is_plain_text or not table.cells.num_rows:
            continue
        samples = without(columns.samples_of(table, data), _texts_of(table, data))
        alike = [sample.name for sample in samples if _holds_classes(sample, answers, data)]
        named = infer_label_by_name(samples)
        is_filled = any(sample.values for sample in samples if sample.name in named)
        if named and (named[0] in alike or not is_filled or label_key(named[0]) == "label"):
            return named[0]
        if alike or named:
            raise _whose_labels(table, (alike or named)[0])
    return None


def _texts_of(table: Table, data: DataConfig) -> list[str]:
    return [columns.find(table, name) or name for name in data.text or data.join or ()]


def _known_answers(tables: list[Table], data: DataConfig) -> set[str]:
    answers = set(data.classes)
    for table in tables:
        name = data.machine_label and columns.find(table, data.machine_label)
        if name:
            answers.update(ColumnSample.take(name, table.columns[name]).values)
    return answers


def _holds_classes(sample: ColumnSample, answers: set[str], data: DataConfig) -> bool:
    """Whether most of a column's values are also the machine's answers."""
    if sample.is_prose and sample.distinct > len(answers):
        return False
    given = set(map(ClassMatcher(set(sample.values)), answers))
    class_of = ClassMatcher(data.classes, data.label_map)
    shared = given | set(filter(class_of, set(sample.values)))
    return 2 * sum(value in shared for value in sample.values) > len(sample.values)


def _whose_labels(table: Table, name: str) -> UserError:
    return UserError(
        f"In {table.name}, {quoted(name)} may be:\n"
        f"  the labels that people gave, with --label {shlex.quote(name)}\n"
        "  something else. If no column holds people's labels, use --set 'data.label=\"\"'"
    )


def require_no_renamed_label(
    table: Table, reference: Table, chosen: Columns, data: DataConfig
) -> None:
    """Stop at a table of a machine's rows that may have people's labels under another name."""
    samples = columns.samples_of(table, data)
    spare = [sample for sample in samples if not columns.find(reference, sample.name)]
    labels = set(ColumnSample.take("", columns.as_text(reference, chosen.label[0])).values)
    alike = [sample.name for sample in spare if _holds_classes(sample, labels, data)]
    if alike:
        renaming = set_flag("data.column_map", data.column_map | {alike[0]: chosen.label[0]})
        raise UserError(
            f"{table.name} has no column {quoted(chosen.label[0])}, and {quoted(alike[0])} holds "
            f"classes. If people gave those, use {renaming}. If not, take that column out, or add "
            f"a blank {quoted(chosen.label[0])}."
        )
