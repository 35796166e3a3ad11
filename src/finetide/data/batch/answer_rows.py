"""What a table or a folder of answers holds for each id."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Protocol
from uuid import UUID

import pyarrow as pa

from finetide.data.readers.database import column_named
from finetide.data.sources.queries import Selection, streamed
from finetide.errors import UserError
from finetide.spec import Spec
from finetide.system.text import quoted

PREFIX = "predicted_"
MODEL = "predicted_model"
VERSION = "predicted_version"
TIME = "predicted_at"
# Every field that an answer may have. Lists and objects are JSON text, which any database has.
_TYPES = {
    "label": pa.string(),
    "score": pa.float64(),
    "labels": pa.string(),
    "scores": pa.string(),
    "value": pa.float64(),
    "confident": pa.bool_(),
    "levels": pa.string(),
    "confident_label": pa.string(),
    "answered_by": pa.string(),
    "model": pa.string(),
    "version": pa.int64(),
    "at": pa.timestamp("us", "UTC"),
}
COLUMN_TYPES = {PREFIX + field: kind for field, kind in _TYPES.items()}

IdKind = Literal["integer", "uuid", "text"]  # as in the source, so that the two can be joined
Row = dict[str, Any]


class Answered(NamedTuple):
    """An answer that is there already."""

    id: str
    version: int | None
    place: str  # its file or table
    is_null: bool  # as its row had no text


class Destination(Protocol):
    """Where answers are kept. At every moment, it has at most one for an id."""

    name: str  # for messages

    def answered(self) -> Iterator[Answered]:
        """All that it holds. One that is not these answers' own is refused."""

    def prepare(self, id_kind: IdKind) -> None:
        """Create it, or add the columns that it lacks."""

    def write(self, rows: list[Row], places: list[str]) -> None:
        """Add the rows, each in place of its id's earlier answer, which lies at its place."""


@dataclass(frozen=True)
class Layout:
    """The columns of one model's answers."""

    model: str
    id_column: str
    fields: list[str]  # of an answer, as `predict --json` names them

    @classmethod
    def of(cls, model: str, id_column: str, spec: Spec, *, has_llm: bool) -> "Layout":
        by_task = {"multilabel": ["labels", "scores"], "regression": ["value"]}
        fields = [*by_task.get(spec.task, ["label", "score"]), "confident"]
        if spec.levels:
            fields += ["levels", "confident_label"]
        if has_llm:
            fields.append("answered_by")
        return cls(model, id_column, [*fields, "model", "version", "at"])

    @property
    def types(self) -> dict[str, pa.DataType]:
        """Of the columns after the id."""
        return {PREFIX + field: _TYPES[field] for field in self.fields}

    @property
    def answer_column(self) -> str:
        """The one with the label, the labels or the value."""
        return PREFIX + self.fields[0]

    def rows(self, ids: list[str], answers: list[dict[str, Any]]) -> list[Row]:
        stamp = {"model": self.model, "at": datetime.now(UTC)}
        rows = []
        for key, answer in zip(ids, answers, strict=True):
            stamped = answer | stamp
            cells = {PREFIX + field: _flat(stamped.get(field)) for field in self.fields}
            rows.append({self.id_column: key} | cells)
        return rows

    def require_own_columns(self, names: Iterable[str], place: str, remedy: str) -> None:
        """Answers have an id, say which model gave them and when, and hold nothing of a user's."""
        names = list(names)
        others = [name for name in names if name not in COLUMN_TYPES]
        if len(others) != 1 or not {MODEL, VERSION, TIME} <= set(names):
            raise not_its_own(place, remedy)
        if others != [self.id_column]:
            raise UserError(
                f"The answers in {place} go by {quoted(others[0])}, not {quoted(self.id_column)}. "
                f"Give that as --id. Or {remedy}."
            )

    def require_own_model(self, model: str, place: str, remedy: str) -> None:
        if model != self.model:
            raise UserError(
                f"{place} holds answers of the model {quoted(model)}, not {quoted(self.model)}. "
                f"To keep them apart, {remedy}."
            )


def not_its_own(place: str, remedy: str) -> UserError:
    return UserError(
        f"{place} is there already, and is not finetide's, so it is left as it is. "
        f"To go on, {remedy}."
    )


def _flat(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def plain_id(cell: Any) -> int | UUID | str | None:
    """An id as a whole number, a UUID or text. None if it is missing."""
    if cell is None or cell != cell or not str(cell).strip():
        return None
    if isinstance(cell, UUID):
        return cell
    is_number = isinstance(cell, int | float | Decimal) and not isinstance(cell, bool)
    if is_number and abs(cell) < 2**63 and cell == int(cell):
        return int(cell)
    return cell.hex() if isinstance(cell, bytes) else str(cell)


def id_key(cell: Any) -> str:
    """The same for an id in the source and among the answers."""
    return str(plain_id(cell))


def kind_of_ids(types: set[type]) -> IdKind:
    if types == {int}:
        return "integer"
    return "uuid" if types == {UUID} else "text"


def kind_in_database(selection: Selection, id_column: str) -> IdKind:
    """For ids that were read as text: the database may have them as UUIDs or decimal numbers."""
    with streamed(selection, 1) as rows:
        name = column_named(rows.columns, id_column)
        first = next(rows.chunks, [])
        cell = first[0][rows.columns.index(name)] if first and name else None
    if isinstance(cell, Decimal) and cell.as_tuple().exponent == 0 and abs(cell) < 2**63:
        return "integer"
    return "uuid" if isinstance(cell, UUID) else "text"


def typed_id(key: str, kind: IdKind, place: str) -> int | UUID | str:
    if kind == "text":
        return key
    with suppress(ValueError):
        value = int(key) if kind == "integer" else UUID(key)
        if str(value) == key:
            return value
    kinds = "whole numbers" if kind == "integer" else "UUIDs"
    raise UserError(
        f"The ids in {place} are {kinds}, and {quoted(key)} is none. "
        "Mend the id, or write the answers to a new place."
    )
