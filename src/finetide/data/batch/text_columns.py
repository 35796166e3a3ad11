"""Which columns of an unlabelled table a model is to read."""

from collections.abc import Sequence
from dataclasses import dataclass

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.readers.names import name_key
from finetide.data.readers.table import Table
from finetide.errors import UserError
from finetide.spec import Spec
from finetide.system.text import listed, quoted


@dataclass(frozen=True)
class TextColumns:
    names: Sequence[str | None]  # None for one of a model's joined columns that is not given
    are_joined: bool = False  # into one text
    is_inferred: bool = False  # neither the user nor the model named them


def choose_text_columns(
    tables: list[Table], data: DataConfig, spec: Spec | None, count: int | None, *, strict: bool
) -> tuple[Table, TextColumns]:
    """The largest table whose columns are clear, and those.

    Unless `strict`, a column that is clearly the text may stand in for the model's own.
    """
    failures = []
    # A table that has the model's own columns comes before any that has to be inferred.
    for table in sorted(tables, key=lambda one: (not _own_in(one, spec), -one.cells.nbytes)):
        try:
            return table, _for_the_model(_choose(table, data, spec, count, strict), spec, count)
        except UserError as error:
            if _own_in(table, spec):
                raise
            failures.append(error)
    raise failures[0]


def _own_in(table: Table, spec: Spec | None) -> list[str]:
    """The model's columns, if the table has them all."""
    own = (spec.join or spec.text) if spec else []
    # Numbers name no column, so they say nothing about a file of another shape.
    if any(name.isdecimal() for name in own) and len(table.columns) <= len(own):
        return []
    return own if all(columns.find(table, name) for name in own) else []


def _choose(
    table: Table, data: DataConfig, spec: Spec | None, count: int | None, strict: bool
) -> TextColumns:
    if data.text or data.join:
        return TextColumns(columns.choose_text(table, data, count), are_joined=bool(data.join))
    if spec and (own := _own_in(table, spec)):
        return TextColumns(own, are_joined=bool(spec.join))
    if len(table.columns) == 1 and count != 2:
        return TextColumns(list(table.columns), is_inferred=not table.is_plain_text)
    if table.has_own_text and count != 2:
        return TextColumns(["text"])
    if spec and _is_needed(table, spec, strict):
        raise _lacking(table, spec)
    return TextColumns(columns.choose_text(table, data, count), is_inferred=True)


def _is_needed(table: Table, spec: Spec, strict: bool) -> bool:
    """Whether nothing may stand in for the model's columns. One from elsewhere names none."""
    if any(columns.find(table, name) for name in spec.join or ()):
        return True
    if spec.task == "mlm":  # it has learned a language, and no column
        return False
    return strict and not all(name.isdecimal() for name in spec.join or spec.text)


def _lacking(table: Table, spec: Spec) -> UserError:
    own = spec.join or spec.text
    lacking = [name for name in own if not columns.find(table, name)]
    flags = " ".join(["--text COL"] * len(own))
    return UserError(
        f"{table.name} has no column {listed(map(quoted, lacking))}, and the model was trained on "
        f"{listed(map(quoted, own))}.\n{columns.overview(table)}\n"
        f"To have it read others, name them: {flags}."
    )


def _for_the_model(chosen: TextColumns, spec: Spec | None, count: int | None) -> TextColumns:
    """A model of joined columns gets each in its place, so that it sees which are missing."""
    names = [name for name in chosen.names if name]
    if spec and spec.join:
        by_key = {name_key(name): name for name in names}
        own = list(map(name_key, spec.join))
        placed = [by_key.get(key) for key in own] if by_key.keys() <= set(own) else names
        return TextColumns(placed, are_joined=True, is_inferred=chosen.is_inferred)
    if count is not None and (1 if chosen.are_joined else len(names)) != count:
        raise UserError(
            f"The model reads {'pairs' if count == 2 else 'single texts'}, but is given "
            f"{listed(map(quoted, names))}. Give --text {'twice' if count == 2 else 'once'}."
        )
    return chosen
