"""Joins the tables that have the same columns into one frame of rows."""

import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from finetide.config.data import AUTO, DataConfig
from finetide.data import columns
from finetide.data.columns import Columns
from finetide.data.dataset import BESIDE
from finetide.data.frames import IN_USE, beside_columns
from finetide.data.hashes import with_hashes
from finetide.data.labels import multilabel, paths
from finetide.data.labels.multilabel import Form
from finetide.data.labels.task import CellCounts, Labels, parse_labels
from finetide.data.loading import label_columns
from finetide.data.loading.other_tables import (
    FEW_ROWS,
    is_left_out,
    own_name,
    rename_columns,
    require_unrelated,
)
from finetide.data.loading.table_rows import require_role_columns, rows_of
from finetide.data.readers.formats import read_file
from finetide.data.readers.table import Table
from finetide.data.review_format import TEXTS, has_answers, is_from_page, is_review
from finetide.data.sources.listing import IGNORED, split_in
from finetide.data.sources.split_names import require_clear_splits
from finetide.data.summary import Agreement, ignored_line
from finetide.data.tools.submitted import with_submitted_labels
from finetide.errors import UserError
from finetide.spec import SPLITS
from finetide.system.text import counted, listed, quoted

WARNINGS_KEPT = 10
NO_CLASSES = (
    "If no row has a label, tell the LLM the classes: --set 'data.classes=[billing, login]'."
)


@dataclass(frozen=True)
class Loaded:
    """The rows of all tables, and what has been learned about them so far.

    Every row has these columns:

        row                     its number in the frame
        table, position, line   an index into `tables`, its index there, and its line in the file
        idx                     GLUE's number for it, or else `row`
        split, sentence1        with the text's `hash` and `ordered`
        beside, inputs          hashes of the cells beside the text, and of those with the text
        is_malformed, reason    the reason is null unless the row is set aside

    Where they apply, there are also:

        sentence2, WRITTEN      the second text of a pair, and the texts with their HTML
        cell, votes             the label as it is written, and several people's cells
        id, group, time, annotator   the cells of the columns that those settings name
        answer                  a machine's, as it is written
        BESIDE + NAME           the cells of a column beside the text
        own_file                the row's file, if each row is one
        filled                  whether each of the joined columns has text
    """

    rows: pl.DataFrame
    tables: list[Table]
    columns: Columns
    declared: list[str]  # the classes, if the files name them
    reading: list[str]  # a line for each table
    ignored: list[str]  # those of the lines that are about tables not used
    warnings: list[str]
    agreement: Agreement | None = None
    reviewed: list[int] | None = None  # both hashes of each row that corrections answer
    classes: list[str] = field(default_factory=list)  # all that a machine's answers may name

    @property
    def in_use(self) -> pl.DataFrame:
        return self.rows.filter(IN_USE)

    @property
    def text_names(self) -> list[str]:
        """A name for each of the model's texts, of which joined columns make one."""
        return self.columns.text if "sentence2" in self.rows else [" + ".join(self.columns.text)]

    @property
    def label_name(self) -> str:
        return ",".join(self.columns.label)

    @property
    def beside_names(self) -> list[str]:
        return [name.removeprefix(BESIDE) for name in beside_columns(self.rows)]

    def with_warnings(self, *warnings: str) -> "Loaded":
        return replace(self, warnings=[*self.warnings, *warnings])

    def labels(self, counts: CellCounts, data: DataConfig) -> Labels:
        """What these label cells mean."""
        task = data.task or ("multiclass" if data.levels else self._evident_task(counts))
        data = data.model_copy(update={"task": task})
        are_paths = data.levels or paths.are_paths(counts)
        broken = set(filter(paths.has_gap, counts)) if are_paths else set()
        whole = {cell: rows for cell, rows in counts.items() if cell not in broken}
        labels = parse_labels(whole, self.label_name, self.declared, data)
        return replace(labels, broken_paths=broken)

    def _evident_task(self, counts: CellCounts) -> str | None:
        if len(self.columns.label) > 1 and "[]" in counts:
            return "multilabel"  # a row with no mark is an answer, not a gap
        if is_from_page(self.tables[0]):
            return "multilabel" if self.columns.label == ["labels"] else "multiclass"
        return None

    def source_cells(self, rows: pl.DataFrame, column: str) -> pl.Series:
        """What some of the rows hold in any column of their tables."""
        cells = pl.concat(
            pl.DataFrame({"cell": columns.series(table, column)})
            .with_row_index("position")
            .with_columns(table=pl.lit(index))
            for index, table in enumerate(self.tables)
        )
        keys = ["table", "position"]
        return rows.select(keys).join(cells, on=keys, how="left", maintain_order="left")["cell"]

    def place(self, row: dict[str, int]) -> str:
        return self.tables[row["table"]].place(row["line"])

    def examples(self, rows: pl.DataFrame) -> str:
        """The first two of some rows, for a message."""
        shown = rows.head(2).iter_rows(named=True)
        return " and ".join(f"{quoted(row['sentence1'], 40)} ({self.place(row)})" for row in shown)


@dataclass
class _Notes:
    """What is said about the tables while they are joined."""

    reading: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def use(self, table: Table, *, with_split: bool) -> None:
        size = counted(len(table.cells) + len(table.malformed), "row")
        role = f" for {table.split}" if with_split else ""
        self.reading.append(f"{table.name}: {size}{role}; {', '.join(table.how)}")
        self.warnings += [f"{table.name}: {warning}" for warning in table.warnings]

    def ignore(self, table: Table, reason: str) -> None:
        line = ignored_line(table.name, reason)
        self.reading.append(line)
        self.ignored.append(line)

    def shorten_warnings(self) -> None:
        more = len(self.warnings) - WARNINGS_KEPT
        if more > 0:
            self.warnings[WARNINGS_KEPT:] = [
                f"There are {more:,} more warnings about single files."
            ]


def load_rows(
    files: list[Path], data: DataConfig, *, labelled: bool, asks_llm: bool = False
) -> Loaded:
    """Read stored files, whose names are NUMBER-SPLIT.FORMAT."""
    tables, passed_over = _read(files, data, labelled=labelled)
    data = label_columns.with_columns_found(tables, data)
    has_machine = asks_llm or bool(data.machine_label)
    if has_machine:
        reference, chosen = _choose_beside_a_machine(tables, data)
    else:
        reference, chosen = _choose_reference(tables, data, labelled=labelled)
    label_columns.require_one_role_each(reference, chosen, data)
    form = _form_of(reference, chosen, data)
    has_splits = len({table.split for table in tables}) > 1

    notes = _Notes()
    used: list[Table] = []
    ignored: list[Table] = []
    frames = []
    for table in tables:
        needed = _needed_columns(table, chosen, data, asks_llm=asks_llm)
        if needed != chosen:
            label_columns.require_no_renamed_label(table, reference, chosen, data)
        reason = _reason_to_ignore(table, tables, reference, needed, data)
        if reason:
            ignored.append(table)
            notes.ignore(table, reason)
            if table.cells.num_rows and _has_texts(table, reference, chosen):
                warning = f"{table.name} has texts but no labels, so it is not learned from."
                notes.warnings.append(warning)
        else:
            require_role_columns(table, data)
            notes.warnings += _about_absent_columns(table, data)
            table.require_one_reading()
            frames.append(rows_of(table, chosen, form, data).with_columns(table=pl.lit(len(used))))
            used.append(table)
            notes.use(table, with_split=has_splits)
    _require_mostly_used(used, ignored)
    notes.reading += passed_over
    notes.ignored += passed_over
    notes.shorten_warnings()

    rows = with_hashes(pl.concat(frames, how="diagonal").with_row_index("row"))
    rows = rows.with_columns(idx=pl.coalesce("idx", pl.col("row").cast(pl.Int32)))
    if has_machine:
        absent = [name for name in ("cell", "answer") if name not in rows]
        rows = rows.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
    first_split = min((str(table.split) for table in used), key=SPLITS.index)
    if first_split != "train":
        rows = rows.with_columns(pl.col("split").replace(first_split, "train"))
        if len(tables) > 1:
            warning = f"No file is named train, so the {first_split} rows are trained on."
            notes.warnings.append(warning)
    rows = _with_own_splits(rows, data, notes)

    _require_one_label_column(reference, chosen, data)
    declared = [] if data.levels else _declared_classes(reference, chosen, form)
    return Loaded(rows, used, chosen, declared, notes.reading, notes.ignored, notes.warnings)


def _read(files: list[Path], data: DataConfig, *, labelled: bool) -> tuple[list[Table], list[str]]:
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
                raise _answers_among_data(table)
            else:
                passed_over.append(ignored_line(table.name, "it is a review file"))
        _assign_splits(tables_in_file, path, data)
        tables += tables_in_file

    if not tables:
        raise UserError(f"There is no data to read. {listed(passed_over)}. Give the data itself.")
    if labelled:
        tables = with_submitted_labels(tables, data)
    return tables, passed_over


def _answers_among_data(table: Table) -> UserError:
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


def _with_own_splits(rows: pl.DataFrame, data: DataConfig, notes: _Notes) -> pl.DataFrame:
    """Move the rows to the splits that a column gives them."""
    if "own_split" not in rows:
        return rows
    moved = rows.with_columns(split=pl.coalesce("own_split", "split"))
    if moved["split"].equals(rows["split"]):
        return rows

    if data.split == AUTO and (data.group or data.time):
        rival = "data.group" if data.group else "data.time"
        warning = f"A column gives splits, but {rival} decides. To use it, set data.split."
        notes.warnings.append(warning)
        return rows
    if "train" in moved["split"]:
        first_read = next(line for line in notes.reading if line not in notes.ignored)
        notes.reading[notes.reading.index(first_read)] += ", splits from a column"
        return moved
    if moved["split"].n_unique() > 1:
        raise UserError(
            "The column of splits leaves no row for training. Add some, or split the rows afresh "
            "with --set data.split=null."
        )
    return rows  # all are alike, as in a test file that is given on its own


def _require_one_label_column(table: Table, chosen: Columns, data: DataConfig) -> None:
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


def _declared_classes(table: Table, chosen: Columns, form: Form | None) -> list[str]:
    if form == "marks":
        return multilabel.marked_names(table, chosen.label)
    return table.class_names.get(chosen.label[0], []) if chosen.label else []


def _require_mostly_used(used: list[Table], ignored: list[Table]) -> None:
    """Stop where a list of classes or of authors could pass for the data that it lies beside."""
    rows = sum(table.cells.num_rows for table in used)
    others = sum(table.cells.num_rows for table in ignored)
    if rows < FEW_ROWS and others > 9 * rows:
        largest = max(ignored, key=lambda table: table.cells.num_rows)
        raise UserError(
            f"Nearly all rows would be ignored: {listed(table.name for table in used)} has "
            f"{rows:,} with a text and a label, and the {others:,} of "
            f"{listed(table.name for table in ignored)} do not have the same columns. Give the "
            f"one file to read, or --text and --label.\n{largest.name}. {columns.overview(largest)}"
        )


def _choose_reference(
    tables: list[Table], data: DataConfig, *, labelled: bool
) -> tuple[Table, Columns]:
    """The table that the others must be like: the largest whose columns are clear."""
    candidates = [table for table in tables if table.cells.num_rows]
    if not candidates:
        raise _no_rows(tables)
    candidates.sort(key=lambda table: (table.split != "train", -table.cells.nbytes))

    failures = []
    for table in candidates:
        try:
            return table, _choose_columns(table, data, labelled=labelled)
        except UserError as error:
            failures.append((table.is_plain_text, error))
    _, failure = min(failures, key=lambda pair: pair[0])  # a table's says more than plain text's
    raise failure


def _choose_beside_a_machine(tables: list[Table], data: DataConfig) -> tuple[Table, Columns]:
    """As `_choose_reference`, where people's labels may be in any one table, or in none."""
    if data.label or data.levels or any(map(is_from_page, tables)):
        return _choose_reference(tables, data, labelled=True)
    if not (data.machine_label or data.classes):  # only labels can give the classes
        try:
            return _choose_reference(tables, data, labelled=True)
        except UserError as error:
            raise UserError(f"{error}\n{NO_CLASSES}") from error

    label = label_columns.of_people(tables, data)
    data = data.model_copy(update={"label": label})
    return _choose_reference(tables, data, labelled=bool(label))


def _form_of(table: Table, chosen: Columns, data: DataConfig) -> Form | None:
    if len(chosen.label) < 2 or data.levels:
        return None
    form = multilabel.form_of(table, chosen.label)
    if form == "words" and data.task != "multilabel":
        label_columns.require_no_levels(table, chosen.label)
    return form


def _needed_columns(table: Table, chosen: Columns, data: DataConfig, *, asks_llm: bool) -> Columns:
    """What a table must have to be used. A machine's answers do in place of labels."""
    has_answers = data.machine_label and columns.find(table, data.machine_label)
    has_labels = any(columns.find(table, name) for name in chosen.label)
    if has_labels or not (asks_llm or has_answers):
        return chosen
    return Columns(chosen.text, [])


def _about_absent_columns(table: Table, data: DataConfig) -> list[str]:
    absent = [name for name in data.columns or () if not columns.find(table, name)]
    if not absent or not table.cells.num_rows:
        return []
    if table.split != "train":  # its figures would be those of another model
        columns.require(table, absent[0], "--column", by_number=False)
    return [
        f"{table.name} has no column {listed(map(quoted, absent))}, so its rows have no value "
        "there. If it has another name, set data.column_map."
    ]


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


def _reason_to_ignore(
    table: Table, tables: list[Table], reference: Table, chosen: Columns, data: DataConfig
) -> str | None:
    """Why a table is no part of the data, if it is not. Stops if it may be, under other names."""
    mismatch = _mismatch(table, reference, chosen)
    if not mismatch:
        return None
    if chosen.label and is_from_page(table) and table.cells.num_rows:
        raise _answers_among_data(table)
    require_unrelated(table, own_name(table, tables), reference, chosen, mismatch, data)

    is_unlabelled_split = table.split != "train" and _has_texts(table, reference, chosen)
    return None if is_unlabelled_split else mismatch


def _mismatch(table: Table, reference: Table, chosen: Columns) -> str | None:
    """Why a table is not one of the same columns, if it is not."""
    if not table.cells.num_columns:
        # A file of which no line could be parsed is a broken export, not a file about other things.
        return None if table.malformed else table.advice or "it is empty"
    if table.is_plain_text != reference.is_plain_text:
        return "it is not a table" if table.is_plain_text else "it is not plain text"
    if not reference.has_header and len(table.columns) != len(reference.columns):
        return f"it has {counted(len(table.columns), 'column')}, not {len(reference.columns)}"
    missing = [name for name in chosen.text + chosen.label if not columns.find(table, name)]
    if missing:
        return f"it has no column {listed(map(quoted, missing))}"
    return None


def _has_texts(table: Table, reference: Table, chosen: Columns) -> bool:
    return not _mismatch(table, reference, Columns(chosen.text, []))
