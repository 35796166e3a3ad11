"""Reading review files, the page's answers and other corrections: each answer, and its row."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.corrections.row_ids import RowId, seal_of
from finetide.data.labels.lists import cell_of
from finetide.data.labels.spelling import class_named
from finetide.data.markup import visible_text
from finetide.data.other_tables import is_left_out, own_name, rename_columns
from finetide.data.readers import names
from finetide.data.readers.formats import read_file
from finetide.data.readers.table import Table
from finetide.data.sources.listing import ignore_setting
from finetide.data.splits import hash_row, ordered_hash
from finetide.data.tools import label_studio
from finetide.errors import UserError
from finetide.system.text import as_typed, listed, quoted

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
EDITOR = "the answers file"  # under BY, for what was typed there and not given in the page
_CORRECTED = ("corrected", "correct", "new", "revised")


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
    is_from_page: bool = False  # and given there, where a new class has to be confirmed
    by_id: tuple[str, str] | None = None  # a column of the data and its cell, in place of texts

    @property
    def place(self) -> str:
        return self.table.place(self.line)


@dataclass(frozen=True)
class Export:
    """What corrections have to fit."""

    table: Table  # one with the data's columns
    columns: columns.Columns
    classes: list[str]
    data: DataConfig

    @property
    def sides(self) -> tuple[str, ...]:
        return TEXTS[: 1 if self.data.join else len(self.columns.text)]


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


def is_sent_out(table: Table) -> bool:
    """A review file, from which a person may have deleted columns."""
    return any(map(RowId.read, _cells(table, ID)))


def has_answers(review: Table) -> bool:
    return any(answer.strip() for answer in _answers(review, None) or ())


def read_corrections(path: Path, export: Export, warnings: list[str]) -> Iterator[Correction]:
    """The rows that have an answer. The columns may also have the names of the data's own."""
    tables = read_file(path, path.name, DataConfig(header=True))
    tables = [one for one in tables if one.columns and not is_left_out(one, export.data)]
    unusable = []
    for table in tables:
        if not is_sent_out(table) and not is_from_page(table):
            rename_columns(table, export.data.column_map)
        answers = _answers(table, ",".join(export.columns.label))
        texts, id_column = _texts(table, export), _id_column(table, export)
        if id_column and not all(_column(table, name) for name in export.columns.text):
            texts = None if export.data.join else texts  # `text` may be just one of the joined
        if answers is None or (texts is None and not id_column):
            unusable.append(table)
            continue
        for line, reason, content in table.malformed:
            raise UserError(f"{table.place(line)}: {reason}: {quoted(content)}. Mend the row.")
        if ID in table.columns and ANSWER in table.columns:
            warnings += _passed_over(table, answers, export.classes)
        texts = texts or [[""] * len(export.sides)] * len(answers)
        ids = _cells(table, id_column[0]) if id_column else []
        for at, one in _corrections_in(table, texts, answers):
            has_only_id = id_column and not "".join(one.texts).strip()
            yield replace(one, by_id=(id_column[1], ids[at])) if id_column and has_only_id else one
    for table in unusable:
        may_hold_answers = len(table.columns) > 1 and table.cells.num_rows
        if may_hold_answers or len(unusable) == len(tables):
            raise _unusable(table, own_name(table, tables), export)


def _unusable(table: Table, name: str, export: Export) -> UserError:
    ours = " and ".join(map(quoted, (*export.sides, ANSWER)))
    own = listed(map(quoted, export.columns.text + export.columns.label), 9)
    return UserError(
        f"{table.name} is given as data.corrections, but lacks the columns {ours}. The data's own "
        f"will do too ({own}), or its id and the label. If it holds no answers, use "
        f"{ignore_setting(export.data.ignore, name)}\n{columns.overview(table)}"
    )


def _id_column(table: Table, export: Export) -> tuple[str, str] | None:
    """The table's column of ids, and the data's name for it."""
    if is_sent_out(table) or is_from_page(table):
        return None
    if export.data.id:
        own = columns.find(table, export.data.id) or columns.find(table, "id")
        return (own, export.data.id) if own else None
    taken = {columns.find(table, name) for name in export.columns.text + export.columns.label}
    shared = [n for n in table.columns if n not in taken and columns.find(export.table, n)]
    named = [name for name in shared if names.leaf(name) == "id"]
    candidates = named or list(filter(names.is_id, shared)) or shared
    return (candidates[0], candidates[0]) if len(candidates) == 1 else None


def _corrections_in(
    table: Table, texts: list[list[str]], answers: list[str]
) -> Iterator[tuple[int, Correction]]:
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
    people = _typed(table, BY)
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
        one = Correction(table, line, cells, sent, answer, present, suggestion, reason, is_copy)
        yield at, replace(one, is_from_page=is_from_page(table) and people[at] not in ("", EDITOR))


def _sealed_cells(table: Table, at: int) -> dict[str, str]:
    sealed = [
        n for n in table.columns if n in (PRESENT, SUGGESTION, REASON) or n.startswith(CONTEXT)
    ]
    return {name: str(table.columns[name][at].as_py() or "") for name in sealed}


def _seal(table: Table, at: int) -> str:
    return seal_of(list(_sealed_cells(table, at).values()))


def _passed_over(table: Table, answers: list[str], classes: list[str]) -> list[str]:
    """A label that was typed where answers do not go stops the run. Other words get a warning."""
    ours = {*TEXTS, ANSWER, PRESENT, SUGGESTION, REASON, ID, "file", "line"}
    others = [name for name in table.columns if name not in ours and not name.startswith(CONTEXT)]
    typed = {name: _typed(table, name) for name in others}
    ids = list(map(RowId.read, _cells(table, ID)))
    places = []
    for at, line in enumerate(table.lines.to_pylist()):
        cells = {name: typed[name][at] for name in others if typed[name][at]}
        ticks = [name for name in cells if name.startswith(TICK)]
        misplaced = [name for name in ticks if cells[name].casefold() not in columns.MARKS]
        if not answers[at].strip():
            notes = [name for name in cells if name not in ticks]
            misplaced += [name for name in notes if _is_label(cells[name], classes)]
            is_changed = (sent := ids[at]) and sent.seal and sent.seal != _seal(table, at)
            if sent and is_changed:
                misplaced += _written_over(_sealed_cells(table, at), sent, classes)
            if notes or is_changed:
                places.append(table.place(line))
        if misplaced:
            raise UserError(
                f"{table.place(line)}: what was typed under {quoted(misplaced[0])} would not be "
                f"used. Move it to {quoted(ANSWER)}, or delete it. A label is ticked with an x."
            )
    warning = f"Rows have notes or changed cells, but no answer: {listed(places, 3)}."
    return [warning] * bool(places)


def _is_label(cell: str, classes: list[str]) -> bool:
    if not classes:  # a regression
        return names.NUMBER.fullmatch(cell) is not None
    return all(class_named(part.strip(), classes) for part in cell.split(BETWEEN))


def _written_over(cells: dict[str, str], sent: RowId, classes: list[str]) -> list[str]:
    """The columns that hold a label now, where the seal shows that they held another or none."""
    return [
        name
        for name in (PRESENT, SUGGESTION)
        if _is_label(cells.get(name, ""), classes)
        and any(
            seal_of(list((cells | {name: old}).values())) == sent.seal for old in ("", *classes)
        )
    ]


def _typed(table: Table, name: str) -> list[str]:
    return [as_typed(cell.strip()) for cell in _cells(table, name)]


def _column(table: Table, name: str) -> str | None:
    """Label Studio keeps a task's fields below `data`."""
    return columns.find(table, name) or columns.find(table, f"data.{name}")


def _cells(table: Table, name: str) -> list[str]:
    if not (column := _column(table, name)):
        return [""] * table.cells.num_rows
    return [cell or "" for cell in columns.as_text(table, column).to_pylist()]


def _texts(table: Table, export: Export) -> list[list[str]] | None:
    """Each row's."""
    own = export.columns.text
    has_own = all(_column(table, name) for name in own)
    has_ours = all(_column(table, name) for name in export.sides)
    if has_ours and (is_sent_out(table) or is_from_page(table) or not has_own):
        own = list(export.sides)
    elif not has_own:
        return None
    rows = zip(*(_cells(table, name) for name in own), strict=True)
    if len(own) > len(export.sides):
        return [[columns.joined(map(visible_text, cells))] for cells in rows]
    return list(map(list, rows))


def _answers(table: Table, own: str | None) -> list[str] | None:
    if is_from_page(table):
        own = None
    if is_from_page(table) and "labels" in table.columns:
        return [NO_LABEL if cell == "[]" else cell for cell in _cells(table, "labels")]
    labels = list(filter(None, (own, "label")))
    # Beside `corrected label`, `label` is the one that was wrong.
    pairs = [(word, name) for word in _CORRECTED for name in labels] if own else []
    corrected = [" ".join(words) for pair in pairs for words in (pair, pair[::-1])]
    wanted = [ANSWER, *corrected, *labels]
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
