"""Reads the files that a run has stored, and gives each of their tables its split."""

from pathlib import Path

from finetide.config.data import DataConfig
from finetide.data.loading.other_tables import is_left_out, rename_columns
from finetide.data.readers.formats import read_file
from finetide.data.readers.table import Table
from finetide.data.review_format import has_answers, is_review
from finetide.data.sources.listing import IGNORED, split_in
from finetide.data.sources.split_names import require_clear_splits
from finetide.data.summary import ignored_line
from finetide.data.tools.submitted import with_submitted_labels
from finetide.errors import UserError
from finetide.system.text import listed


def read_tables(
    files: list[Path], data: DataConfig, *, labelled: bool
) -> tuple[list[Table], list[str]]:
    """The tables, each with its split, and a line about each one that is passed over."""
    tables = []
    passed_over = []
    for path in files:
        tables_in_file = []
        for table in read_file(path, path.name, data, labelled=labelled):
            if is_left_out(table, data):
                passed_over.append(ignored_line(table.name, IGNORED))
            elif not is_review(table):  # whose suggestions would else be taken for labels
                rename_columns(table, data.column_map)
                tables_in_file.append(table)
            elif labelled and has_answers(table):
                raise answers_among_data(table)
            else:
                passed_over.append(ignored_line(table.name, "it is a review file"))
        _assign_splits(tables_in_file, path, data)
        tables += tables_in_file

    if not tables:
        raise UserError(f"There is no data to read. {listed(passed_over)}. Give the data itself.")
    if labelled:
        tables = with_submitted_labels(tables, data)
    return tables, passed_over


def answers_among_data(table: Table) -> UserError:
    return UserError(
        f"{table.name} is a review file or holds the page's answers, and they would not be used. "
        "Give it as data.corrections, beside the data that was reviewed."
    )


def _assign_splits(tables: list[Table], path: Path, data: DataConfig) -> None:
    """Give each table of one stored file its split."""
    split = path.stem.partition("-")[2]
    for table in tables:
        if data.split_by_name is False:
            table.split = None
        table.place_in(split)
    if data.split_by_name is None:
        splits = {_name_within(table): str(table.split) for table in tables}
        require_clear_splits(splits, f"In {path.name}, ")


def _name_within(table: Table) -> str:
    """The name that gave a table its split: a folder's, a sheet's, a list's or a member's."""
    if table.row_files:
        folders = table.row_files[0].split("/")[1:]
        return next((name for name in folders if split_in(name) == table.part), "")
    member = table.file.partition("/")[2]
    return member if split_in(member) == table.split else table.part or member
