"""Reading filled review files: each answer, with the row that it is about."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.lists import cell_of
from finetide.data.readers.formats import read_file
from finetide.data.readers.table import Table
from finetide.data.row_ids import RowId, seal_of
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
RARE, FOUND = "may be of a rare class", "found by a search"
BETWEEN, NO_LABEL = ";", "(none)"
TICK, CONTEXT = "is: ", "about: "  # before a label's name, and before a column of the source
BY, TIME = "labelled by", "labelled at"  # in the labelling page's file


@dataclass(frozen=True)
class Correction:
    table: Table
    line: int
    texts: list[str]
    sent: RowId | None  # this and the last three are blank in a file that finetide did not write
    answer: str
    present: str
    suggestion: str
    reason: str
    is_copy: bool = False  # its id is that of another row too, which still has its text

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


def is_from_page(table: Table) -> bool:
    return {REASON, BY, TIME} <= table.columns.keys()


def read_corrections(
    path: Path, text: list[str], label: str, warnings: list[str]
) -> Iterator[Correction]:
    """The rows that have an answer. The columns may also have the names of the data's own.

    Whatever else was typed there is named in a warning.
    """
    tables = read_file(path, path.name, DataConfig(header=True))
    tables, unusable = [table for table in tables if table.cells.num_columns], []
    for table in tables:
        if not (sides := _texts(table, text)) or (answers := _answers(table, label)) is None:
            unusable.append(table)
            continue
        for line, reason, content in table.malformed:
            raise UserError(f"{table.place(line)}: {reason}: {quoted(content)}. Mend the row.")
        if ID in table.columns and ANSWER in table.columns:
            warnings += _passed_over(table, answers)
        yield from _corrections_in(table, list(map(list, zip(*sides, strict=True))), answers)
    wanted = f"lacks the columns {' and '.join(map(quoted, (*TEXTS[: len(text)], ANSWER)))}"
    if tables and len(unusable) == len(tables):
        raise UserError(
            f"{tables[0].name} is given as data.corrections, but {wanted}. "
            f"Give a file that `finetide review` wrote.\n{columns.overview(tables[0])}"
        )
    warnings += [f"{table.name} is not used: it {wanted}." for table in unusable]


def _corrections_in(
    table: Table, texts: list[list[str]], answers: list[str]
) -> Iterator[Correction]:
    """An answer is about the text beside it, though a sort may have left its id behind."""
    ids = list(map(RowId.read, _cells(table, ID)))
    notes = list(zip(*(_typed(table, name) for name in (PRESENT, SUGGESTION, REASON)), strict=True))
    places = {one.hash: at for at, one in enumerate(ids) if one}
    found: list[tuple[list[str], int | None]] = []
    is_exact = is_from_page(table) and table.file.endswith(".jsonl")
    for cells in texts:
        forms = (cells, list(map(as_typed, cells)))  # an apostrophe may be the text's own
        homes = ((form, places.get(of(form))) for form in forms for of in (ordered_hash, hash_row))
        found.append(next((h for h in homes if h[1] is not None), (forms[not is_exact], None)))
    taken = {home for _, home in found}
    for at, (line, (cells, home)) in enumerate(zip(table.lines.to_pylist(), found, strict=True)):
        if not (answer := as_typed(answers[at].strip())):
            continue
        sent, said = ids[at], notes[at]
        if home is not None and not (sent and sent.hash in (ordered_hash(cells), hash_row(cells))):
            sent = ids[home]
            have_moved = sent and sent.seal == _seal(table, at)
            said = said if have_moved else notes[home]
        present, suggestion, reason = said
        is_copy = home is None and sent is not None and places[sent.hash] in taken
        yield Correction(table, line, cells, sent, answer, present, suggestion, reason, is_copy)


def _seal(table: Table, at: int) -> str:
    names = [name for name in table.columns if name.startswith(CONTEXT)]
    names = [name for name in (PRESENT, SUGGESTION, REASON, *names) if name in table.columns]
    return seal_of([str(table.columns[name][at].as_py() or "") for name in names])


def _passed_over(table: Table, answers: list[str]) -> list[str]:
    """What was typed in a review file, but not where answers go."""
    ours = {*TEXTS, ANSWER, PRESENT, SUGGESTION, REASON, ID, "file", "line"}
    lines, places = table.lines.to_pylist(), []
    for name in table.columns:
        if name not in ours and not name.startswith(CONTEXT):
            marks = columns.MARKS if name.startswith(TICK) else {""}
            typed = zip(lines, _typed(table, name), strict=True)
            if line := next((n for n, cell in typed if cell.casefold() not in marks), None):
                places.append(f"the column {quoted(name)}, first in {table.place(line)}")
    ids = list(map(RowId.read, _cells(table, ID)))
    places += [
        f"{table.place(lines[at])}, which has no answer but other cells changed"
        for at, sent in enumerate(ids)
        if sent and sent.seal and not answers[at].strip() and sent.seal != _seal(table, at)
    ]
    remedy = f"Answers count in the column {quoted(ANSWER)}, and an x under a label's name"
    return [f"Not used: {listed(places, 3)}. {remedy}."] * bool(places)


def _typed(table: Table, name: str) -> list[str]:
    return [as_typed(cell.strip()) for cell in _cells(table, name)]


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
    if is_from_page(table) and "labels" in table.columns:
        return [NO_LABEL if cell == "[]" else cell for cell in _cells(table, "labels")]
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
    typed = next((_cells(table, name) for name in wanted if _column(table, name)), None)
    ticks = {n.removeprefix(TICK): _typed(table, n) for n in table.columns if n.startswith(TICK)}
    for at, cell in enumerate(typed or ()):
        if typed and (on := [name for name in ticks if ticks[name][at].casefold() in columns.YES]):
            typed[at] = cell_of([*on, cell])
    return typed
