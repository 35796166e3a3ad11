"""Joins the tables that have the same columns into one frame of rows."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pyarrow as pa

from finetide.config.data import AUTO, DataConfig
from finetide.data import columns, metadata
from finetide.data.columns import Columns
from finetide.data.corrections.reading import TEXTS, has_answers, is_from_page, is_review
from finetide.data.dataset import SIDES, SPLIT_COLUMN
from finetide.data.labels import multilabel
from finetide.data.labels.lists import FASTTEXT
from finetide.data.labels.multilabel import Form
from finetide.data.labels.task import Counts, Labels, parse_labels
from finetide.data.markup import visible_text
from finetide.data.other_tables import (
    FEW_ROWS,
    is_left_out,
    own_name,
    rename_columns,
    require_other_things,
)
from finetide.data.readers.formats import read_file
from finetide.data.readers.table import Table
from finetide.data.sources.listing import IGNORED, split_in
from finetide.data.sources.split_names import require_clear_splits
from finetide.data.splits import looked_up, set_aside, with_hashes
from finetide.data.tools.answers import with_submitted_labels
from finetide.errors import UserError
from finetide.spec import SPLITS
from finetide.system.text import as_typed, counted, listed, quoted

WARNINGS_KEPT = 10
WRITTEN = ("written1", "written2")


@dataclass(frozen=True)
class Loaded:
    # The rows have `row` (their number), `table` (an index into `tables`), `line`, `idx`, `split`,
    # `sentence1`, their hashes, `is_malformed` and `reason` (why one is set aside). Where they
    # apply, also `sentence2`, `cell` (the label as it is written), `id`, `group`, `time`,
    # `own_file`, `annotator`, `votes` (several people's cells), `filled` (whether each of the
    # joined columns has text) and WRITTEN (the texts with their HTML).
    rows: pl.DataFrame
    tables: list[Table]
    columns: Columns
    declared: list[str]  # the classes, if the files name them
    reading: list[str]
    warnings: list[str]

    @property
    def text_names(self) -> list[str]:
        """One for each of the model's texts, of which joined columns make one."""
        return self.columns.text if "sentence2" in self.rows else [" + ".join(self.columns.text)]

    def labels(self, counts: Counts, data: DataConfig) -> Labels:
        if len(self.columns.label) > 1 and "[]" in counts and not data.task:
            data = data.model_copy(update={"task": "multilabel"})  # all 0 is an answer, not a gap
        if is_from_page(self.tables[0]) and not data.task:
            task = "multilabel" if self.columns.label == ["labels"] else "multiclass"
            data = data.model_copy(update={"task": task})
        return parse_labels(counts, ",".join(self.columns.label), self.declared, data)

    def place(self, row: dict[str, int]) -> str:
        return self.tables[row["table"]].place(row["line"])


def load_rows(paths: list[Path], data: DataConfig, *, labelled: bool) -> Loaded:
    """Reads stored files, whose names are NUMBER-SPLIT.FORMAT."""
    tables, passed_over = _read(paths, data, labelled)
    reference, chosen = _choose_reference(tables, data, labelled)
    form = multilabel.form_of(reference, chosen.label) if len(chosen.label) > 1 else None
    has_splits = len({table.split for table in tables}) > 1
    used: list[Table] = []
    ignored, reading, frames, warnings = [], [], [], []
    for table in tables:
        if mismatch := _mismatch(table, reference, chosen):
            if labelled and is_from_page(table) and table.cells.num_rows:
                raise _answers_among_data(table)
            require_other_things(table, own_name(table, tables), reference, chosen, mismatch, data)
        if mismatch and not _lacks_only_labels(table, reference, chosen):
            reading.append(f"{table.name}: ignored, {mismatch}")
            if table.cells.num_rows and not _mismatch(table, reference, Columns(chosen.text, [])):
                warnings.append(f"{table.name} has texts but no labels, so it is not learned from.")
            ignored.append(table)
            continue
        _require_extras(table, data)
        table.require_one_reading()
        frames.append(_frame(table, chosen, form, data).with_columns(table=pl.lit(len(used))))
        used.append(table)
        size = counted(len(table.cells) + len(table.malformed), "row")
        role = f" for {table.split}" if has_splits else ""
        reading.append(f"{table.name}: {size}{role}; {', '.join(table.how)}")
        warnings += [f"{table.name}: {warning}" for warning in table.warnings]
    _require_mostly_used(used, ignored)
    reading += passed_over
    if (more := len(warnings) - WARNINGS_KEPT) > 0:
        warnings[WARNINGS_KEPT:] = [f"There are {more:,} more warnings about single files."]
    rows = with_hashes(pl.concat(frames, how="diagonal").with_row_index("row"))
    rows = rows.with_columns(idx=pl.coalesce("idx", pl.col("row").cast(pl.Int32)))
    if (first := min((str(table.split) for table in used), key=SPLITS.index)) != "train":
        rows = rows.with_columns(pl.col("split").replace(first, "train"))
        if len(tables) > 1:
            warnings.append(f"No file is named train, so the {first} rows are trained on.")
    rows = _with_own_splits(rows, data, reading, warnings) if "own_split" in rows else rows
    if len(chosen.label) == 1 and not data.label and chosen.label[0] != reference.label:
        _require_one_label_column(reference, chosen.label[0])
    declared = multilabel.marked_names(reference, chosen.label) if form == "marks" else []
    declared = declared or next((reference.class_names.get(name, []) for name in chosen.label), [])
    return Loaded(rows, used, chosen, declared, reading, warnings)


def _read(paths: list[Path], data: DataConfig, labelled: bool) -> tuple[list[Table], list[str]]:
    """The tables, each with its split, and a line about each one that is passed over."""
    tables, passed_over = [], []
    for path in paths:
        own = []
        for table in read_file(path, path.name, data, labelled=labelled):
            if is_left_out(table, data):
                passed_over.append(f"{table.name}: ignored, {IGNORED}")
            elif not is_review(table):  # whose suggestions would else be taken for labels
                rename_columns(table, data.column_map)
                own.append(table)
            elif labelled and has_answers(table):
                raise _answers_among_data(table)
            else:
                passed_over.append(f"{table.name}: ignored, it is a review file")
        _place(own, path, data)
        tables += own
    if not tables:
        raise UserError(f"There is no data to read. {listed(passed_over)}. Give the data itself.")
    return with_submitted_labels(tables, data) if labelled else tables, passed_over


def _answers_among_data(table: Table) -> UserError:
    return UserError(
        f"{table.name} is a review file or holds the page's answers, and they would not be used. "
        "Give it as data.corrections, beside the data that was reviewed."
    )


def _place(tables: list[Table], path: Path, data: DataConfig) -> None:
    """Gives each table of one stored file its split."""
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


def _with_own_splits(
    rows: pl.DataFrame, data: DataConfig, reading: list[str], warnings: list[str]
) -> pl.DataFrame:
    moved = rows.with_columns(split=pl.coalesce("own_split", "split"))
    if moved["split"].equals(rows["split"]):
        return rows
    if data.split == AUTO and (data.group or data.time):
        rival = "data.group" if data.group else "data.time"
        warnings.append(f"A column gives splits, but {rival} decides. To use it, set data.split.")
        return rows
    if "train" in moved["split"]:
        reading[0] += SPLIT_COLUMN
        return moved
    if moved["split"].n_unique() > 1:
        raise UserError(
            "The column of splits leaves no row for training. Add some, or split the rows afresh "
            "with --set data.split=null."
        )
    return rows  # all are alike, as in a test file that is given on its own


def _require_one_label_column(table: Table, label: str) -> None:
    """tag1 beside tag2 may be the class, or the first of several labels."""
    if second := columns.find(table, f"{label.removesuffix('1')}2"):
        first_flag, second_flag = (f"--label {shlex.quote(name)}" for name in (label, second))
        raise UserError(
            f"{table.name} has both {quoted(label)} and {quoted(second)}. The label may be:\n"
            f"  the first alone, with {first_flag}\n"
            f"  all such columns together, with {first_flag} {second_flag}"
        )


def _require_mostly_used(used: list[Table], ignored: list[Table]) -> None:
    """Else a list of classes or of authors could pass for the data that it lies beside."""
    rows, others = (sum(table.cells.num_rows for table in tables) for tables in (used, ignored))
    if rows < FEW_ROWS and others > 9 * rows:
        largest = max(ignored, key=lambda table: table.cells.num_rows)
        raise UserError(
            f"Nearly all rows would be ignored: {listed(table.name for table in used)} has "
            f"{rows:,} with a text and a label, and the {others:,} of "
            f"{listed(table.name for table in ignored)} do not have the same columns. Give the "
            f"one file to read, or --text and --label.\n{largest.name}. {columns.overview(largest)}"
        )


def _choose_reference(
    tables: list[Table], data: DataConfig, labelled: bool
) -> tuple[Table, Columns]:
    """The table that the others must be like: the largest whose columns are clear."""
    failures = []
    for table in sorted(tables, key=lambda one: (one.split != "train", -one.cells.nbytes)):
        if not table.cells.num_rows:
            continue
        if labelled and is_from_page(table):
            label = "labels" if "labels" in table.columns else "label"
            return table, Columns([name for name in TEXTS if name in table.columns], [label])
        try:
            if labelled:
                return table, columns.choose_columns(table, data)
            return table, Columns(columns.choose_text(table, data), [])
        except UserError as error:
            failures.append((table.is_plain_text, error))
    if failures:
        raise min(failures, key=lambda failure: failure[0])[1]
    for table in tables:
        for line, reason, content in table.malformed:
            raise UserError(
                f"No row can be read ({', '.join(table.how)}). The first is {table.place(line)}: "
                f"{reason}: {quoted(content)}. Mend the file, or set a reader option."
            )
    cause = f": {tables[0].advice}" if tables[0].advice else ""
    raise UserError(f"{listed(table.name for table in tables)} holds no rows{cause}. Add some.")


def _mismatch(table: Table, reference: Table, chosen: Columns) -> str | None:
    """Why a table is not one of the same columns, if it is not."""
    if not table.cells.num_columns:
        # A file of which no line could be parsed is a broken export, not a file about other things.
        return None if table.malformed else table.advice or "it is empty"
    if table.is_plain_text != reference.is_plain_text:
        return "it is not a table" if table.is_plain_text else "it is not plain text"
    if not reference.has_header and len(table.columns) != len(reference.columns):
        return f"it has {counted(len(table.columns), 'column')}, not {len(reference.columns)}"
    if missing := [name for name in chosen.text + chosen.label if not columns.find(table, name)]:
        return f"it has no column {listed(map(quoted, missing))}"
    return None


def _lacks_only_labels(table: Table, reference: Table, chosen: Columns) -> bool:
    """A held-out file may come without them."""
    return table.split != "train" and not _mismatch(table, reference, Columns(chosen.text, []))


def _require_extras(table: Table, data: DataConfig) -> None:
    for setting, name in _extras(data).items():
        if name and table.split == "train" and table.columns:
            columns.require(table, name, f"data.{setting}", by_number=False)


def _extras(data: DataConfig) -> dict[str, str | None]:
    return {"id": data.id, "group": data.group, "time": data.time, "annotator": data.annotator}


def _has_tags(cells: pl.Series) -> bool:
    return cells.str.contains("<", literal=True).any()


def _visible(cells: pl.Series) -> pl.Series:
    return cells.map_elements(visible_text, return_dtype=pl.String) if _has_tags(cells) else cells


def _texts(cells: list[pl.Series], data: DataConfig) -> list[pl.Series]:
    if data.join:
        cells = [pl.Series(map(columns.joined, zip(*cells, strict=True)), dtype=pl.String)]
    return [text.str.replace(rf"^({FASTTEXT}\S+\s+)+", "") for text in cells]


def _frame(table: Table, chosen: Columns, form: Form | None, data: DataConfig) -> pl.DataFrame:
    cells = [columns.series(table, name) for name in chosen.text]
    if is_from_page(table) and table.file.endswith(".csv"):
        cells = [pl.Series(map(as_typed, one.fill_null("")), dtype=pl.String) for one in cells]
    visible = [_visible(one) for one in cells]
    texts = _texts(visible, data)
    series: dict[str, pl.Series | None] = dict(zip(SIDES, texts, strict=False))
    if data.corrections and any(map(_has_tags, cells)):
        series |= dict(zip(WRITTEN, _texts(cells, data), strict=False))
    if data.join:
        has_text = [one.fill_null("").str.strip_chars() != "" for one in visible]
        series["filled"] = pl.select(pl.concat_list(has_text)).to_series()
    series |= {role: columns.series(table, name) for role, name in _extras(data).items() if name}
    taken = {*table.not_inferred, *(columns.find(table, n) for n in chosen.text + chosen.label)}
    others = [name for name in table.columns if name not in taken]
    if form:
        series |= multilabel.combined(table, chosen.label, form, data)
    elif chosen.label:
        series["cell"] = columns.series(table, chosen.label[0])
    if table.answers:
        series["votes"] = pl.Series(table.answers, dtype=pl.List(pl.String))
    if table.split == "train" and table.columns:
        series["own_split"] = metadata.splits(table, others, data)
    if table.row_files:
        series["own_file"] = pl.Series(table.row_files)
    # GLUE's `idx`, so that a row can be looked up in other people's results.
    has_idx = "idx" in table.columns and table.columns["idx"].type == pa.int32()
    rows = pl.DataFrame({role: one for role, one in series.items() if one is not None})
    rows = rows.with_columns(line=pl.Series(table.lines), is_malformed=False).with_columns(
        idx=pl.Series(table.columns["idx"]) if has_idx else pl.lit(None, pl.Int32),
        reason=looked_up("line", table.set_aside),
    )
    if chosen.label and (annotator := metadata.annotator(table, others, data)):
        rows = rows.with_columns(annotator=columns.series(table, annotator))
        rows = set_aside(rows, pl.lit(metadata.is_rejected(table, others)), metadata.REJECTED)
    if table.malformed:
        schema = {"line": pl.Int32, "reason": pl.String, "sentence1": pl.String}
        broken = pl.DataFrame(table.malformed, schema, orient="row").with_columns(is_malformed=True)
        rows = pl.concat([rows, broken], how="diagonal").sort("line")
    return rows.with_columns(split=pl.lit(table.split))
