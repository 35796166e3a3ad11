"""Which columns of an unlabelled table a model is to read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.readers.names import name_key
from finetide.data.readers.table import Table
from finetide.errors import UserError
from finetide.spec import Spec
from finetide.system.text import listed, quoted


@dataclass(frozen=True)
class TextColumns:
    """The columns that were chosen."""

    names: Sequence[str | None]  # None for one of a model's joined columns that is not given
    are_joined: bool = False  # into one text
    is_inferred: bool = False  # neither the user nor the model named them


@dataclass(frozen=True)
class TextRequest:
    """What the user and the model ask of an input."""

    data: DataConfig
    spec: Spec | None
    count: int | None  # how many texts the model reads, if that is fixed
    every_row: bool  # each row is to get an answer, so no column stands in for the model's own

    @property
    def model_columns(self) -> list[str]:
        """The columns that the model was trained on."""
        return (self.spec.join or self.spec.text) if self.spec else []


def choose_text_columns(tables: list[Table], request: TextRequest) -> tuple[Table, TextColumns]:
    """The largest table whose text columns are clear, and those columns."""

    def preference(table: Table) -> tuple[bool, int]:
        return _has_model_columns(table, request), table.cells.nbytes

    failures = []
    for table in sorted(tables, key=preference, reverse=True):
        try:
            return table, _for_the_model(_choose(table, request), request)
        except UserError as error:
            if _has_model_columns(table, request):
                raise
            failures.append(error)
    raise failures[0]


def _has_model_columns(table: Table, request: TextRequest) -> bool:
    names = request.model_columns
    # Numbers name no column, so they say nothing about a file of another shape.
    if any(name.isdecimal() for name in names) and len(table.columns) <= len(names):
        return False
    return bool(names) and all(columns.find(table, name) for name in names)


def _choose(table: Table, request: TextRequest) -> TextColumns:
    data = request.data
    spec = request.spec
    if data.text or data.join:
        names = columns.choose_text(table, data, request.count)
        return TextColumns(names, are_joined=bool(data.join))
    if spec and _has_model_columns(table, request):
        return TextColumns(request.model_columns, are_joined=bool(spec.join))

    beside = [columns.find(table, name) for name in (spec and spec.columns) or ()]
    table = replace(table, not_inferred=[*table.not_inferred, *filter(None, beside)])
    if request.count != 2:
        if len(table.columns) == 1 and not any(beside):
            return TextColumns(list(table.columns), is_inferred=not table.is_plain_text)
        if table.has_own_text:
            return TextColumns(["text"])

    if _needs_model_columns(table, request):
        raise _missing_columns(table, request.model_columns)
    return TextColumns(columns.choose_text(table, data, request.count), is_inferred=True)


def _needs_model_columns(table: Table, request: TextRequest) -> bool:
    """Whether nothing may stand in for the model's columns. A model from elsewhere names none."""
    spec = request.spec
    if spec is None:
        return False
    if any(columns.find(table, name) for name in spec.join or ()):
        return True
    if spec.task == "mlm":  # it has learned a language, and no column
        return False
    return request.every_row and not all(name.isdecimal() for name in request.model_columns)


def _missing_columns(table: Table, model_columns: list[str]) -> UserError:
    missing = [name for name in model_columns if not columns.find(table, name)]
    flags = " ".join("--text COL" for _ in model_columns)
    return UserError(
        f"{table.name} has no column {listed(map(quoted, missing))}, and the model was trained on "
        f"{listed(map(quoted, model_columns))}.\n{columns.overview(table)}\n"
        f"To have it read others, name them: {flags}."
    )


def _for_the_model(chosen: TextColumns, request: TextRequest) -> TextColumns:
    """Fit the chosen columns to what the model reads, or refuse them."""
    names = list(filter(None, chosen.names))
    if request.spec and request.spec.join:
        placed = _in_their_places(names, request.spec.join)
        return TextColumns(placed, are_joined=True, is_inferred=chosen.is_inferred)

    texts = 1 if chosen.are_joined else len(names)
    if request.count is not None and texts != request.count:
        reads = "pairs" if request.count == 2 else "single texts"
        times = "twice" if request.count == 2 else "once"
        raise UserError(
            f"The model reads {reads}, but is given {listed(map(quoted, names))}. "
            f"Give --text {times}."
        )
    return chosen


def _in_their_places(names: list[str], joined: list[str]) -> Sequence[str | None]:
    """Order some of a model's joined columns as it had them, so that it sees which are missing."""
    by_key = {name_key(name): name for name in names}
    keys = list(map(name_key, joined))
    return [by_key.get(key) for key in keys] if by_key.keys() <= set(keys) else names
