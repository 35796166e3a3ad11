"""What every reader returns, and the limits that it keeps."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from finetide.errors import UserError

BATCH_ROWS = 10_000
MAX_FIELD_BYTES = 10_000_000
MAX_COLUMNS = 5_000
MAX_UNPACKED_BYTES = 4 * 2**30
# Text packs to a third or a tenth. A file that grows far more is refused before it fills memory.
MAX_GROWTH = 200
ALWAYS_ALLOWED_BYTES = 256 * 2**20
_SURROGATE = re.compile("[\ud800-\udfff]")

RawRow = dict[str, Any]


class Numeral(str):
    """A JSON number as it was written: as a text or a label, 1.50 is not 1.5."""


@dataclass(frozen=True)
class Formatted:
    """A workbook's cell, with the format that it is shown in."""

    value: Any
    number_format: str | int  # its code, or the number of one that is built in


class HeaderCell(NamedTuple):
    position: int
    text: str  # as it is written, which may be blank or stand twice


class Malformed(NamedTuple):
    """A line that could not be read as a row."""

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
    subtitles: dict[str, str] = field(default_factory=dict)  # from a second header, by column
    how: list[str] = field(default_factory=list)  # the format and what was detected
    warnings: list[str] = field(default_factory=list)
    advice: str | None = None  # what would mend the malformed rows
    split: str | None = None  # if the name of a sheet, a list or an archive's member tells it
    row_files: list[str] | None = None  # each row's own name, if it is a file or a database's row
    is_ordered: bool = True  # a database's rows are not, unless its query says so
    has_own_text: bool = False  # its format says what the text is, as that of mail does
    doubt: str | None = None  # a second reading, which stops whoever would use the table

    # For an output that is to hold the rows as they were:
    header: dict[str, HeaderCell] = field(default_factory=dict)  # by column
    records: Callable[[], Iterator[RawRow]] | None = None  # as written, if `cells` loses some of it

    # What a labelling tool's export tells:
    label: str | None = None
    answers: list[list[str]] | None = None  # each row's, from all who answered
    annotator: str | None = None  # the column that says who did
    not_inferred: list[str] = field(default_factory=list)  # columns never taken for text or label
    set_aside: dict[int, str] = field(default_factory=dict)  # the reason, by line

    @property
    def name(self) -> str:
        return f"{self.file} [{self.part}]" if self.part else self.file

    @cached_property
    def columns(self) -> dict[str, pa.ChunkedArray]:
        """The columns by name, with the fields of nested columns under dotted paths."""
        flat = self.cells
        while any(pa.types.is_struct(kind) for kind in flat.schema.types):
            flat = flat.flatten()
        return dict(zip(distinct_names(flat.schema.names), flat.columns, strict=True))

    def place_in(self, split: str) -> None:
        """Give the table its file's split, unless it names its own within a training file."""
        if split != "train" or not self.split:
            self.split = split

    def require_one_reading(self) -> None:
        if self.doubt:
            raise UserError(f"{self.name}: {self.doubt}")

    def place(self, line: int) -> str:
        """Where a row stands, for a message."""
        if self.row_files:
            return self.row_files[line - 1]
        return f"{self.name}, {self.unit} {line}"


def row_numbers(count: int) -> pa.Array:
    """The `lines` of a table whose rows follow one another."""
    return pa.array(range(1, count + 1), pa.int32())


def without_surrogates(text: str) -> str:
    """Replace half an emoji, which JSON can hold and UTF-8 cannot, by U+FFFD."""
    return _SURROGATE.sub("\ufffd", text)


def distinct_names(names: Iterable[str]) -> list[str]:
    """The names, where one that repeats becomes `name (2)`."""
    taken: dict[str, None] = {}
    for name in names:
        candidate = name
        count = 1
        while candidate in taken:
            count += 1
            candidate = f"{name} ({count})"
        taken[candidate] = None
    return list(taken)


def check_unpacked_size(name: str, packed: int, unpacked: int) -> None:
    limit = min(MAX_UNPACKED_BYTES, max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * packed))
    if unpacked > limit:
        raise UserError(
            f"{name} unpacks to more than {limit / 2**20:,.0f} MiB, the limit for a file of its "
            "size. If it really holds that much, give it unpacked, or as several files."
        )


def check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise UserError(
            f"{name} has more than {MAX_COLUMNS:,} columns, which is the limit. Save it with one "
            "row for each text, and only the columns that are needed."
        )


def field_too_large(place: str) -> UserError:
    return UserError(
        f"{place}: a field is larger than {MAX_FIELD_BYTES // 10**6} MB, which is the limit. "
        "Split the text, or check that the file has line ends."
    )
