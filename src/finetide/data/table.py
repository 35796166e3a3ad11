"""What every reader returns."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

BATCH_ROWS = 10_000


class Malformed(NamedTuple):
    line: int
    reason: str
    content: str


@dataclass
class Table:
    """The rows of one file, or of one sheet or named part of it."""

    file: str
    cells: pa.Table
    lines: pa.Array  # where each row starts, from 1
    unit: str = "line"  # what `lines` counts
    part: str | None = None
    has_header: bool = True
    is_plain_text: bool = False
    malformed: list[Malformed] = field(default_factory=list)
    class_names: dict[str, list[str]] = field(default_factory=dict)  # as declared, by column
    how: list[str] = field(default_factory=list)  # the format and what was detected
    warnings: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.file} [{self.part}]" if self.part else self.file

    @cached_property
    def columns(self) -> dict[str, pa.ChunkedArray]:
        """By name, with the fields of nested columns under dotted paths."""
        flat = self.cells
        while any(pa.types.is_struct(kind) for kind in flat.schema.types):
            flat = flat.flatten()
        return dict(zip(distinct_names(flat.schema.names), flat.columns, strict=True))

    def place(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"


def name_key(name: str) -> str:
    """What is left of a column's name without its case, spacing and invisible marks."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name).casefold())


def distinct_names(names: Iterable[str]) -> list[str]:
    """A name that repeats becomes `name (2)`."""
    taken: dict[str, None] = {}
    for name in names:
        candidate, count = name, 1
        while candidate in taken:
            count += 1
            candidate = f"{name} ({count})"
        taken[candidate] = None
    return list(taken)
