"""The rows that have no answer yet.

They and the ids that have one lie in a scratch database on disk, so that memory does not grow with
either. SQLite removes that file's name as it opens it, so a killed run leaves no texts behind.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.batch.answer_rows import Answered, IdKind, id_key, kind_of_ids, plain_id
from finetide.data.batch.inputs import Input, as_rows
from finetide.data.texts import is_empty
from finetide.errors import UserError
from finetide.spec import Spec
from finetide.system.text import quoted

_TABLES = """
PRAGMA journal_mode = OFF;
CREATE TABLE answered (id TEXT PRIMARY KEY, is_stale, is_null, place) WITHOUT ROWID;
CREATE TABLE due (id TEXT UNIQUE, place, origin, content, is_disputed DEFAULT FALSE);
CREATE INDEX in_order ON due (place, id);
"""
# A null answer stands only while its row has no text.
# As in training, a later file's row wins. In one file or table, an id must mean one row.
_ADD_ROW = """
INSERT INTO due (id, place, origin, content)
SELECT :id, coalesce((SELECT place FROM answered WHERE id = :id), ''), :origin, :content
WHERE NOT EXISTS (
    SELECT 1 FROM answered WHERE id = :id AND NOT is_stale AND (NOT is_null OR :is_empty)
)
ON CONFLICT (id) DO UPDATE SET
    is_disputed = origin = :origin AND (is_disputed OR content != :content),
    origin = :origin,
    content = :content
"""


@dataclass(frozen=True)
class Part:
    """Some rows that are scored, and written, as one."""

    ids: list[str]
    places: list[str]  # where each row's earlier answer lies, or "" if it has none
    texts: list[list[str]]  # by column
    cells: dict[str, list[Any]]  # the columns beside the text


class Backlog:
    def __init__(self) -> None:
        self.rows_read = 0
        self.answers_found = 0
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_TABLES)
        self._id_types: set[type] = set()
        self._cell_names: list[str] = []

    def __len__(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM due").fetchone()[0])

    @property
    def id_kind(self) -> IdKind:
        return kind_of_ids(self._id_types)

    def note_answers(self, answers: Iterable[Answered], only_version: int | None) -> None:
        """Take in the ids that have an answer. With `only_version`, those of others are stale."""
        rows = (
            (answer.id, only_version not in (None, answer.version), answer.is_null, answer.place)
            for answer in answers
        )
        statement = "INSERT OR REPLACE INTO answered VALUES (?, ?, ?, ?)"
        self.answers_found = self._database.executemany(statement, rows).rowcount

    def fill(self, pieces: Iterable[Input], data: DataConfig, spec: Spec) -> None:
        """Take in a source's rows afresh."""
        self._database.execute("DELETE FROM due")
        self._cell_names = list(spec.columns or ())
        self.rows_read = 0
        for piece in filter(len, pieces):
            # A model of joined columns gets them apart, so that it sees which a row lacks.
            read = [*(piece.parts if spec.join else piece.texts), *piece.beside(spec).columns]
            contents = zip(*(column.to_pylist() for column in read), strict=True)
            ids = self._ids(piece, data)
            are_empty = map(is_empty, as_rows(piece.texts))
            rows = (
                {"id": key, "origin": origin, "content": json.dumps(content), "is_empty": empty}
                for (key, origin), content, empty in zip(ids, contents, are_empty, strict=True)
            )
            self._database.executemany(_ADD_ROW, rows)
            self.rows_read += len(piece)
        self._require_distinct_ids(str(data.id))

    def parts(self, size: int) -> Iterator[Part]:
        """In an order that the source's own does not change, so that a rerun has the same parts."""
        rows = self._database.execute("SELECT id, place, content FROM due ORDER BY place, id")
        while batch := list(islice(rows, size)):
            ids, places, contents = zip(*batch, strict=True)
            by_column = [list(cells) for cells in zip(*map(json.loads, contents), strict=True)]
            text_count = len(by_column) - len(self._cell_names)
            cells = dict(zip(self._cell_names, by_column[text_count:], strict=True))
            yield Part(list(ids), list(places), by_column[:text_count], cells)

    def close(self) -> None:
        self._database.close()

    def _ids(self, piece: Input, data: DataConfig) -> Iterator[tuple[str, str]]:
        """Each row's id, with the name of its file or table."""
        for table in piece.renamed:
            name = columns.require(table, str(data.id), "--id", by_number=False)
            for row, cell in enumerate(table.columns[name].to_pylist()):
                value = plain_id(cell)
                if value is None:
                    raise UserError(
                        f"{table.place(table.lines[row].as_py())} has no {quoted(name)}, so its "
                        "answer could not be found again. Give it one, or leave it out."
                    )
                self._id_types.add(type(value))
                yield id_key(value), table.name

    def _require_distinct_ids(self, id_column: str) -> None:
        disputed = self._database.execute("SELECT id, origin FROM due WHERE is_disputed").fetchone()
        if disputed:
            key, origin = disputed
            raise UserError(
                f"{origin} has different rows whose {quoted(id_column)} is {quoted(key)}. "
                "Each id gets one answer, so give as --id a column that tells all rows apart."
            )
