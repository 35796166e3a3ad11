"""Reads the files of `data.corrections`: each answer, and what it says of its row."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.column_guesses import MARKS
from finetide.data.hashes import hash_row, input_hash, ordered_hash
from finetide.data.labels.spelling import class_named
from finetide.data.loading import label_columns
from finetide.data.loading.other_tables import is_left_out, own_name, rename_columns
from finetide.data.markup import visible_text
from finetide.data.readers import database, names
from finetide.data.readers.formats import read_file
from finetide.data.readers.table import Table
from finetide.data.review_format import (
    ANSWER,
    BETWEEN,
    BY,
    CONTEXT,
    EDITOR,
    ID,
    PRESENT,
    REASON,
    SUGGESTION,
    TEXTS,
    TICK,
    has_columns,
    is_from_page,
    is_sent_out,
    read_answer_cells,
    read_cells,
    read_typed,
)
from finetide.data.row_ids import RowId, seal_of
from finetide.data.sources.listing import ignore_setting
from finetide.data.texts import joined
from finetide.errors import UserError
from finetide.system.text import as_typed, listed, quoted

_REVIEW_COLUMNS = {*TEXTS, ANSWER, PRESENT, SUGGESTION, REASON, ID, "file", "line"}


@dataclass(frozen=True)
class IdCell:
    """Names a row of the data by its id."""

    column: str  # the data's
    value: str


@dataclass(frozen=True)
class LabelCorrection:
    """One answer in a corrections file."""

    table: Table
    line: int
    texts: list[str]
    answer: str
    by_id: IdCell | None = None  # in place of the texts
    is_from_page: bool = False  # given in the page itself, which confirms each new class
    beside: dict[str, str] = field(default_factory=dict)  # the cells beside the text, by name

    # What was sent out for review. A file that finetide did not write has none of it.
    sent: RowId | None = None
    present: str = ""
    suggestion: str = ""
    reason: str = ""
    is_copy: bool = False  # its id is that of another row too, which still has its text

    @property
    def place(self) -> str:
        return self.table.place(self.line)

    @property
    def key(self) -> int:
        """The `inputs` of the row that it is about, once it has that row's cells."""
        return input_hash(self.texts, self.beside.values())


@dataclass(frozen=True)
class ReviewedData:
    """The data that corrections have to fit."""

    table: Table  # one with the data's columns
    columns: columns.Columns
    classes: list[str]
    config: DataConfig
    beside: list[str]  # the names of the columns beside the text

    @property
    def sides(self) -> tuple[str, ...]:
        """The columns in which a review file has the texts."""
        count = 1 if self.config.join else len(self.columns.text)
        return TEXTS[:count]


def read_corrections(path: Path, data: ReviewedData, warnings: list[str]) -> list[LabelCorrection]:
    """The rows of a file that have an answer. Its columns may also be named like the data's."""
    tables = read_file(path, path.name, DataConfig(header=True))
    tables = [table for table in tables if table.columns and not is_left_out(table, data.config)]

    corrections = []
    unusable = []
    for table in tables:
        in_table = _read_table(table, data, warnings)
        if in_table is None:
            unusable.append(table)
        else:
            corrections += in_table

    for table in unusable:
        may_hold_answers = len(table.columns) > 1 and table.cells.num_rows
        if may_hold_answers or len(unusable) == len(tables):
            raise _unusable(table, own_name(table, tables), data)
    return corrections


def _read_table(
    table: Table, data: ReviewedData, warnings: list[str]
) -> list[LabelCorrection] | None:
    """A table's corrections, or None if it lacks the columns for any."""
    is_finetides = is_sent_out(table) or is_from_page(table)
    if not is_finetides:
        rename_columns(table, data.config.column_map)
    answers = _answer_cells(table, data)
    ids = None if is_finetides else _id_cells(table, data)
    texts = _texts(table, data, is_finetides=is_finetides)
    if ids is not None and data.config.join and not has_columns(table, *data.columns.text):
        texts = None  # `text` may be just one of the joined columns
    if answers is None or (texts is None and ids is None):
        return None

    if table.malformed:
        bad = table.malformed[0]
        raise UserError(
            f"{table.place(bad.line)}: {bad.reason}: {quoted(bad.content)}. Mend the row."
        )
    if {ID, ANSWER} <= table.columns.keys():
        warnings += _check_other_cells(table, answers, data.classes)

    texts = texts or [[""] * len(data.sides)] * len(answers)
    beside = _beside_cells(table, data.beside)
    corrections = []
    for row, correction in _answered_rows(table, texts, answers):
        correction = replace(correction, beside={name: beside[name][row] for name in beside})
        if ids and not "".join(correction.texts).strip():
            correction = replace(correction, by_id=ids[row])
        corrections.append(correction)
    return corrections


def _answer_cells(table: Table, data: ReviewedData) -> list[str] | None:
    label = data.columns.label
    has_levels = data.config.levels and all(columns.find(table, name) for name in label)
    if has_levels and not is_from_page(table) and not has_columns(table, ANSWER):
        return label_columns.path_cells(table, label).fill_null("").to_list()
    return read_answer_cells(table, ",".join(label))


def _beside_cells(table: Table, wanted: list[str]) -> dict[str, list[str]]:
    """The cells of those columns beside the text that the table has."""
    cells = {}
    for name in wanted:
        titles = [CONTEXT + name] if is_sent_out(table) else [CONTEXT + name, name]
        title = next((title for title in titles if has_columns(table, title)), None)
        if title:
            cells[name] = read_typed(table, title)
    return cells


def _unusable(table: Table, name: str, data: ReviewedData) -> UserError:
    review_columns = " and ".join(map(quoted, (*data.sides, ANSWER)))
    data_columns = listed(map(quoted, data.columns.text + data.columns.label), 9)
    remedy = f"If it holds no answers, use {ignore_setting(data.config.ignore, name)}"
    if table.unit == database.UNIT:
        remedy = "A data.corrections_query can name them so, with AS."
    return UserError(
        f"{table.name} is given as data.corrections, but lacks the columns {review_columns}. The "
        f"data's own will do too ({data_columns}), or its id and the label. {remedy}\n"
        f"{columns.overview(table)}"
    )


def _id_cells(table: Table, data: ReviewedData) -> list[IdCell] | None:
    """Each row's id in the data, if the table has a column of them."""
    if data.config.id:
        column = columns.find(table, data.config.id) or columns.find(table, "id")
    else:
        column = _shared_id_column(table, data)
    if not column:
        return None
    if table.unit == database.UNIT:
        _require_no_other_id(table, column, data)
    return [IdCell(data.config.id or column, value) for value in read_cells(table, column)]


def _require_no_other_id(table: Table, column: str, data: ReviewedData) -> None:
    """In a database, `id` may number the corrections, while `ticket_id` names the data's rows."""
    data_column = columns.find(data.table, data.config.id or column)
    if names.leaf(column) != "id" or not data_column or has_columns(table, *data.columns.text):
        return

    data_ids = set(read_cells(data.table, data_column))
    for other in filter(names.may_name_a_row, table.columns):
        is_own = other != column and not columns.find(data.table, other)
        if is_own and data_ids.intersection(filter(None, read_cells(table, other))):
            raise UserError(
                f"In {table.name}, either {quoted(column)} or {quoted(other)} may name the row "
                "that is corrected. Give a data.corrections_query that selects only the right "
                f"one, AS {data_column}, and the label."
            )


def _shared_id_column(table: Table, data: ReviewedData) -> str | None:
    """Of the other columns that the data has too, the only one that is like an id."""
    named = [*data.columns.text, *data.columns.label, *data.beside, data.config.machine_label]
    taken = {columns.find(table, name) for name in named if name}
    shared = [
        name for name in table.columns if name not in taken and columns.find(data.table, name)
    ]
    called_id = [name for name in shared if names.leaf(name) == "id"]
    candidates = called_id or list(filter(names.is_id, shared)) or shared
    return candidates[0] if len(candidates) == 1 else None


def _texts(table: Table, data: ReviewedData, *, is_finetides: bool) -> list[list[str]] | None:
    """Each row's texts, from a review file's columns or from the data's own."""
    has_data_columns = has_columns(table, *data.columns.text)
    if has_columns(table, *data.sides) and (is_finetides or not has_data_columns):
        text_columns = list(data.sides)
    elif has_data_columns:
        text_columns = data.columns.text
    else:
        return None

    rows = zip(*(read_cells(table, name) for name in text_columns), strict=True)
    if len(text_columns) > len(data.sides):
        return [[joined(map(visible_text, cells))] for cells in rows]
    return list(map(list, rows))


def _answered_rows(
    table: Table, texts: list[list[str]], answers: list[str]
) -> Iterator[tuple[int, LabelCorrection]]:
    """Each row that has an answer, with its index.

    An answer is about the text beside it. Sorting only some columns parts a text from its id, so
    each text looks for its home: the row whose id was made of it.
    """
    ids = list(map(RowId.read, read_cells(table, ID)))
    row_by_hash = {row_id.hash: row for row, row_id in enumerate(ids) if row_id}
    is_page = is_from_page(table)
    is_escaped = not (is_page and table.file.endswith(".jsonl"))
    located = [_find_home(cells, row_by_hash, is_escaped=is_escaped) for cells in texts]
    homes = {home for _, home in located}

    notes = {name: read_typed(table, name) for name in (PRESENT, SUGGESTION, REASON)}
    people = read_typed(table, BY)
    for row, line in enumerate(table.lines.to_pylist()):
        answer = as_typed(answers[row].strip())
        if not answer:
            continue

        cells, home = located[row]
        sent = ids[row]
        notes_row = row
        if home is not None and not is_id_of(sent, cells):
            sent = ids[home]
            notes_moved_too = sent and sent.seal == _seal(table, row)
            notes_row = row if notes_moved_too else home

        correction = LabelCorrection(
            table,
            line,
            cells,
            answer,
            is_from_page=is_page and people[row] not in ("", EDITOR),
            sent=sent,
            present=notes[PRESENT][notes_row],
            suggestion=notes[SUGGESTION][notes_row],
            reason=notes[REASON][notes_row],
            is_copy=home is None and sent is not None and row_by_hash[sent.hash] in homes,
        )
        yield row, correction


def is_id_of(row_id: RowId | None, texts: list[str]) -> bool:
    return row_id is not None and row_id.hash in (ordered_hash(texts), hash_row(texts))


def _find_home(
    cells: list[str], row_by_hash: dict[int, int], *, is_escaped: bool
) -> tuple[list[str], int | None]:
    """A row's texts, and the row that has their id, if any does."""
    unescaped = list(map(as_typed, cells))
    for texts in (cells, unescaped):  # an apostrophe may be the text's own
        for row_hash in (ordered_hash(texts), hash_row(texts)):
            if row_hash in row_by_hash:
                return texts, row_by_hash[row_hash]
    return (unescaped if is_escaped else cells), None


def _sealed_cells(table: Table, row: int) -> dict[str, str]:
    return {
        name: str(column[row].as_py() or "")
        for name, column in table.columns.items()
        if name in (PRESENT, SUGGESTION, REASON) or name.startswith(CONTEXT)
    }


def _seal(table: Table, row: int) -> str:
    return seal_of(list(_sealed_cells(table, row).values()))


def _check_other_cells(table: Table, answers: list[str], classes: list[str]) -> list[str]:
    """Stop at a label that was typed where answers do not go. Other words get a warning."""
    other_columns = {
        name: read_typed(table, name)
        for name in table.columns
        if name not in _REVIEW_COLUMNS and not name.startswith(CONTEXT)
    }
    ids = list(map(RowId.read, read_cells(table, ID)))

    places = []
    for row, line in enumerate(table.lines.to_pylist()):
        typed = {name: cells[row] for name, cells in other_columns.items() if cells[row]}
        is_answered = bool(answers[row].strip())
        misplaced = _misplaced_labels(typed, classes, is_answered=is_answered)
        if not is_answered:
            seal = _broken_seal(table, row, ids[row])
            if seal:
                misplaced += _written_over(_sealed_cells(table, row), seal, classes)
            if seal or not all(name.startswith(TICK) for name in typed):
                places.append(table.place(line))
        if misplaced:
            raise UserError(
                f"{table.place(line)}: what was typed under {quoted(misplaced[0])} would not be "
                f"used. Move it to {quoted(ANSWER)}, or delete it. A label is ticked with an x."
            )

    if not places:
        return []
    return [f"Rows have notes or changed cells, but no answer: {listed(places, 3)}."]


def _misplaced_labels(typed: dict[str, str], classes: list[str], *, is_answered: bool) -> list[str]:
    """The columns that hold a word in place of a tick, or a label in place of an answer."""
    ticks = [name for name in typed if name.startswith(TICK)]
    misplaced = [name for name in ticks if typed[name].casefold() not in MARKS]
    if not is_answered:
        misplaced += [
            name for name in typed if name not in ticks and _is_label(typed[name], classes)
        ]
    return misplaced


def _broken_seal(table: Table, row: int, sent: RowId | None) -> str | None:
    """The seal that a row was sent out with, if its cells no longer fit it."""
    if sent and sent.seal and sent.seal != _seal(table, row):
        return sent.seal
    return None


def _is_label(cell: str, classes: list[str]) -> bool:
    if not classes:  # a regression
        return names.NUMBER.fullmatch(cell) is not None
    return all(class_named(part.strip(), classes) for part in cell.split(BETWEEN))


def _written_over(cells: dict[str, str], seal: str, classes: list[str]) -> list[str]:
    """The columns that hold a label now, where the seal shows that they held another or none."""

    def held_another(name: str) -> bool:
        earlier_rows = (cells | {name: label} for label in ("", *classes))
        return any(seal_of(list(row.values())) == seal for row in earlier_rows)

    labelled = [name for name in (PRESENT, SUGGESTION) if _is_label(cells.get(name, ""), classes)]
    return list(filter(held_another, labelled))
