"""Reading filled review files: each answer, with the row that it is about."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.readers.formats import read_file
from finetide.data.readers.table import Table
from finetide.data.splits import hash_row, ordered_hash
from finetide.data.tools import label_studio
from finetide.display.text import as_typed, listed, quoted
from finetide.errors import UserError

# A review file's columns and reasons. Filled files hold them, so they never change.
TEXTS = ("text", "text pair")
ANSWER, PRESENT, SUGGESTION = "your label", "present label", "suggestion"
REASON, ID = "reason", "row id"
SUSPECT, UNDECIDED = "label looks wrong", "model is undecided"
UNFAMILIAR, AT_RANDOM = "unlike anything known", "chosen at random"
BETWEEN, NO_LABEL = ";", "(none)"


@dataclass(frozen=True)
class Correction:
    table: Table
    line: int
    texts: list[str]
    hash: int | None  # of the text as it was sent out, which the file may have cut or changed
    answer: str
    present: str  # these are blank in a file that `review` did not write
    suggestion: str
    reason: str

    @property
    def place(self) -> str:
        return self.table.place(self.line)


def as_cell(label: str | list[str] | float | None) -> str:
    if isinstance(label, list):
        return f"{BETWEEN} ".join(label) or NO_LABEL
    return "" if label is None else str(label)


def id_of(row_hash: int) -> str:
    return f"r{row_hash:016x}"  # with a letter, or a spreadsheet might take it for a number


def is_review(table: Table) -> bool:
    return all(_column(table, name) for name in (ID, REASON, SUGGESTION))


def is_blank_review(path: Path) -> bool:
    try:
        tables = _tables(path)
        is_ours = all(is_review(table) or not table.columns for table in tables)
        return is_ours and not any(any(_answers(t, None) or ()) or t.malformed for t in tables)
    except UserError:
        return False


def read_corrections(path: Path, text: list[str], label: str) -> Iterator[Correction]:
    """The rows that have an answer. The columns may also have the names of the data's own."""
    tables = [table for table in _tables(path) if table.cells.num_columns]
    usable = [
        (table, sides, answers)
        for table in tables
        if (sides := _texts(table, text)) and (answers := _answers(table, label)) is not None
    ]
    if tables and not usable:
        raise UserError(
            f"{tables[0].name} is given as data.corrections, but lacks the columns "
            f"{' and '.join(map(quoted, (*TEXTS[: len(text)], ANSWER)))}. "
            f"Give a file that `finetide review` wrote.\n{columns.overview(tables[0])}"
        )
    for table, sides, answers in usable:
        for line, reason, content in table.malformed:
            raise UserError(f"{table.place(line)}: {reason}: {quoted(content)}. Mend the row.")
        notes = (_cells(table, name) for name in (ID, PRESENT, SUGGESTION, REASON))
        for line, texts, answer, row_id, *rest in zip(
            table.lines.to_pylist(), zip(*sides, strict=True), answers, *notes, strict=True
        ):
            if not answer.strip():
                continue
            sent = (
                int(found[1], 16) if (found := re.fullmatch(r"r([0-9a-f]{16})", row_id)) else None
            )
            is_whole = sent in (
                hash_row(texts),
                ordered_hash(texts),
            )  # then apostrophes are its own
            restored = list(texts if is_whole else map(as_typed, texts))
            said = (as_typed(cell.strip()) for cell in (answer, *rest))
            yield Correction(table, line, restored, sent, *said)


def _tables(path: Path) -> list[Table]:
    return read_file(path, path.name, DataConfig(header=True))


def _column(table: Table, name: str) -> str | None:
    """Label Studio keeps a task's fields below `data`."""
    return columns.find(table, name) or columns.find(table, f"data.{name}")


def _cells(table: Table, name: str) -> list[str]:
    if not (column := _column(table, name)):
        return [""] * table.cells.num_rows
    return [cell or "" for cell in columns.as_text(table, column).to_pylist()]


def _texts(table: Table, own: list[str]) -> list[list[str]] | None:
    for names in (TEXTS[: len(own)], own):
        if all(_column(table, name) for name in names):
            return [_cells(table, name) for name in names]
    return None


def _answers(table: Table, own: str | None) -> list[str] | None:
    wanted = list(filter(None, (ANSWER, "label", own)))
    tasks = label_studio.read_tasks(table)
    if tasks and (tasks.questions or columns.find(table, f"data.{ID}")):
        question = next((name for name in wanted if name in tasks.questions), None)
        if not question and len(tasks.questions) > 1:
            asked = listed(map(quoted, tasks.questions))
            raise UserError(f"{table.name} answers {asked}. Name the labels' question 'label'.")
        said = {a.row: a.cell for a in tasks.answers if a.cell and question in (None, a.question)}
        return [said.get(row, "") for row in range(table.cells.num_rows)]  # a later one wins
    table = label_studio.with_plain_answers(table)
    return next((_cells(table, name) for name in wanted if _column(table, name)), None)
