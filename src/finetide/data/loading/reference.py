"""The table that the others must be like, and its columns of texts and labels."""

import shlex
from dataclasses import dataclass

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.columns import Columns
from finetide.data.labels import multilabel
from finetide.data.labels.multilabel import Form
from finetide.data.loading import label_columns
from finetide.data.readers.table import Table
from finetide.data.review_format import TEXTS, is_from_page
from finetide.errors import UserError
from finetide.system.text import listed, quoted

NO_CLASSES = (
    "If no row has a label, tell the LLM the classes: --set 'data.classes=[billing, login]'."
)


@dataclass(frozen=True)
class Reference:
    table: Table
    columns: Columns


def choose_reference(
    tables: list[Table], data: DataConfig, *, labelled: bool, has_machine: bool
) -> Reference:
    if has_machine:
        reference = _beside_a_machine(tables, data)
    else:
        reference = _largest_clear(tables, data, labelled=labelled)
    label_columns.require_one_role_each(reference.table, reference.columns, data)
    return reference


def _largest_clear(tables: list[Table], data: DataConfig, *, labelled: bool) -> Reference:
    """The largest table whose columns are clear. One for training comes first."""
    candidates = [table for table in tables if table.cells.num_rows]
    if not candidates:
        raise _no_rows(tables)
    candidates.sort(key=lambda table: (table.split != "train", -table.cells.nbytes))

    failures = []
    for table in candidates:
        try:
            return Reference(table, _choose_columns(table, data, labelled=labelled))
        except UserError as error:
            failures.append((table.is_plain_text, error))
    _, failure = min(failures, key=lambda pair: pair[0])  # a table's says more than plain text's
    raise failure


def _beside_a_machine(tables: list[Table], data: DataConfig) -> Reference:
    """As `_largest_clear`, where people's labels may be in any one table, or in none."""
    if data.label or data.levels or any(map(is_from_page, tables)):
        return _largest_clear(tables, data, labelled=True)
    if not (data.machine_label or data.classes):  # only labels can give the classes
        try:
            return _largest_clear(tables, data, labelled=True)
        except UserError as error:
            raise UserError(f"{error}\n{NO_CLASSES}") from error

    label = label_columns.of_people(tables, data)
    data = data.model_copy(update={"label": label})
    return _largest_clear(tables, data, labelled=bool(label))


def _choose_columns(table: Table, data: DataConfig, *, labelled: bool) -> Columns:
    if not labelled:
        return Columns(columns.choose_text(table, data), [])
    if is_from_page(table):
        label = "labels" if "labels" in table.columns else "label"
        return Columns([name for name in TEXTS if name in table.columns], [label])
    return columns.choose_columns(table, data)


def _no_rows(tables: list[Table]) -> UserError:
    for table in tables:
        if table.malformed:
            row = table.malformed[0]
            return UserError(
                f"No row can be read ({', '.join(table.how)}). The first is "
                f"{table.place(row.line)}: {row.reason}: {quoted(row.content)}. "
                "Mend the file, or set a reader option."
            )
    cause = f": {tables[0].advice}" if tables[0].advice else ""
    return UserError(f"{listed(table.name for table in tables)} holds no rows{cause}. Add some.")


def label_form(table: Table, chosen: Columns, data: DataConfig) -> Form | None:
    """How several columns hold a row's labels together, if they do."""
    if len(chosen.label) < 2 or data.levels:
        return None
    form = multilabel.form_of(table, chosen.label)
    if form == "words" and data.task != "multilabel":
        label_columns.require_no_levels(table, chosen.label)
    return form


def require_one_label_column(table: Table, chosen: Columns, data: DataConfig) -> None:
    """Stop at an inferred tag1 beside tag2: it may be the class, or the first of several labels."""
    if data.label or len(chosen.label) != 1 or chosen.label[0] == table.label:
        return
    first = chosen.label[0]
    second = columns.find(table, f"{first.removesuffix('1')}2")
    if second:
        first_flag = f"--label {shlex.quote(first)}"
        raise UserError(
            f"{table.name} has both {quoted(first)} and {quoted(second)}. The label may be:\n"
            f"  the first alone, with {first_flag}\n"
            f"  all such columns together, with {first_flag} --label {shlex.quote(second)}"
        )


def declared_classes(table: Table, chosen: Columns, form: Form | None) -> list[str]:
    """The classes, if the file names them."""
    if form == "marks":
        return multilabel.marked_names(table, chosen.label)
    return table.class_names.get(chosen.label[0], []) if chosen.label else []
