"""The format of review files and of the labelling page's file, and the answers that they hold."""

from finetide.data import columns
from finetide.data.column_guesses import YES
from finetide.data.readers.lists import cell_of
from finetide.data.readers.table import Table
from finetide.data.row_ids import RowId
from finetide.data.tools import label_studio
from finetide.data.tools.export import ToolExport
from finetide.errors import UserError
from finetide.system.text import as_typed, listed, quoted

# Filled files hold all of these words, so they never change. First, the columns.
TEXTS = ("text", "text pair")
ANSWER = "your label"
PRESENT = "present label"
SUGGESTION = "suggestion"
REASON = "reason"
ID = "row id"
TICK = "is: "  # before a label's name
CONTEXT = "about: "  # before a column of the source
BY = "labelled by"  # in the page's file
TIME = "labelled at"  # in the page's file

# Why a row was chosen for review.
SUSPECT = "label looks wrong"
UNDECIDED = "model is undecided"
UNFAMILIAR = "unlike anything known"
AT_RANDOM = "chosen at random"
RARE = "may be of a rare class"
DISPUTED = "model and machine disagree"
FOUND = "found by a search"

BETWEEN = ";"  # the labels of one row
NO_LABEL = "(none)"
EDITOR = "the answers file"  # under BY, for what was typed there and not given in the page

_CORRECTED = ("corrected", "correct", "new", "revised")  # beside the label column's name


def as_cell(label: str | list[str] | float | None) -> str:
    if isinstance(label, list):
        return f"{BETWEEN} ".join(label) or NO_LABEL
    return "" if label is None else str(label)


def id_of(row_hash: int) -> str:
    return f"r{row_hash:016x}"  # with a letter, or a spreadsheet might take it for a number


def is_review(table: Table) -> bool:
    return has_columns(table, ID, REASON, SUGGESTION)


def is_from_page(table: Table) -> bool:
    return {REASON, BY, TIME} <= table.columns.keys()


def is_sent_out(table: Table) -> bool:
    """Whether this was a review file, though a person may have deleted some of its columns."""
    return any(map(RowId.read, read_cells(table, ID)))


def has_answers(review: Table) -> bool:
    return any(answer.strip() for answer in read_answer_cells(review, None) or ())


def has_columns(table: Table, *names: str) -> bool:
    return all(_find_column(table, name) for name in names)


def read_cells(table: Table, name: str) -> list[str]:
    """A column's cells, which are blank if the table lacks it."""
    column = _find_column(table, name)
    if not column:
        return [""] * table.cells.num_rows
    return [cell or "" for cell in columns.as_text(table, column).to_pylist()]


def read_typed(table: Table, name: str) -> list[str]:
    """A column's cells, without the apostrophe that keeps a spreadsheet from running them."""
    return [as_typed(cell.strip()) for cell in read_cells(table, name)]


def read_answer_cells(table: Table, label_column: str | None) -> list[str] | None:
    """Each row's answer, or None if no column holds answers. `label_column` is the data's."""
    if is_from_page(table):
        if "labels" in table.columns:
            return [NO_LABEL if cell == "[]" else cell for cell in read_cells(table, "labels")]
        label_column = None
    candidates = _answer_columns(label_column)

    tasks = label_studio.read_tasks(table)
    if tasks and (tasks.questions or columns.find(table, f"data.{ID}")):
        return _label_studio_answers(tasks, candidates)

    table = label_studio.with_plain_answers(table)
    for name in candidates:
        if has_columns(table, name):
            return _with_ticks(read_cells(table, name), table)
    return None


def _answer_columns(label_column: str | None) -> list[str]:
    """The names that the answers may stand under, best first."""
    if not label_column:
        return [ANSWER, "label"]
    # Beside `corrected label`, `label` is the one that was wrong.
    corrected = []
    for word in _CORRECTED:
        for name in (label_column, "label"):
            corrected += [f"{word} {name}", f"{name} {word}"]
    return [ANSWER, *corrected, label_column, "label"]


def _label_studio_answers(tasks: ToolExport, candidates: list[str]) -> list[str]:
    questions = tasks.questions
    question = next((name for name in candidates if name in questions), None)
    if not question and len(questions) > 1:
        asked = listed(map(quoted, questions))
        raise UserError(f"{tasks.table.name} answers {asked}. Name the labels' question 'label'.")

    answers = [""] * tasks.table.cells.num_rows
    for annotation in tasks.annotations:
        if annotation.cell and question in (None, annotation.question):
            answers[annotation.row] = annotation.cell  # a later one wins
    return answers


def _with_ticks(typed: list[str], table: Table) -> list[str]:
    """Each row's typed answer, together with the labels that are ticked beside it."""
    ticks = {
        name.removeprefix(TICK): read_typed(table, name)
        for name in table.columns
        if name.startswith(TICK)
    }
    answers = []
    for row, cell in enumerate(typed):
        ticked = [label for label, marks in ticks.items() if marks[row].casefold() in YES]
        answers.append(cell_of([*ticked, cell]) if ticked else cell)
    return answers


def _find_column(table: Table, name: str) -> str | None:
    """Label Studio keeps a task's fields below `data`."""
    return columns.find(table, name) or columns.find(table, f"data.{name}")
