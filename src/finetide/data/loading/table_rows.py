"""One table as a frame of rows: its texts, label cells, columns and metadata."""

import polars as pl
import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.columns import Columns
from finetide.data.dataset import BESIDE, SIDES
from finetide.data.frames import looked_up, set_aside
from finetide.data.labels import multilabel
from finetide.data.labels.multilabel import Form
from finetide.data.loading import label_columns, metadata
from finetide.data.markup import visible_text
from finetide.data.readers.lists import FASTTEXT
from finetide.data.readers.table import Table
from finetide.data.review_format import is_from_page
from finetide.data.texts import joined
from finetide.system.text import as_typed

WRITTEN = ("written1", "written2")  # the columns of the texts with their HTML


def require_role_columns(table: Table, data: DataConfig) -> None:
    if table.split == "train" and table.columns:
        for role, name in _role_columns(data).items():
            columns.require(table, name, f"data.{role}", by_number=False)


def _role_columns(data: DataConfig) -> dict[str, str]:
    """The columns beside text and label that settings name, by the setting."""
    roles = {"id": data.id, "group": data.group, "time": data.time, "annotator": data.annotator}
    return {role: name for role, name in roles.items() if name}


def _has_tags(cells: pl.Series) -> bool:
    return cells.str.contains("<", literal=True).any()


def _visible(cells: pl.Series) -> pl.Series:
    return cells.map_elements(visible_text, return_dtype=pl.String) if _has_tags(cells) else cells


def _texts(cells: list[pl.Series], data: DataConfig) -> list[pl.Series]:
    """The model's texts: joined if the config says so, and without fastText's labels."""
    if data.join:
        cells = [pl.Series(map(joined, zip(*cells, strict=True)), dtype=pl.String)]
    return [text.str.replace(rf"^({FASTTEXT}\S+\s+)+", "") for text in cells]


def rows_of(table: Table, chosen: Columns, form: Form | None, data: DataConfig) -> pl.DataFrame:
    """One table's rows, in the columns that `Loaded` describes."""
    series = _text_series(table, chosen, data)
    for role, name in _role_columns(data).items():
        series[role] = columns.series(table, name)
    series |= _label_series(table, chosen, form, data)
    for name in data.columns or ():
        series[BESIDE + name] = _as_typed(table, name)
    if table.row_files:
        series["own_file"] = pl.Series(table.row_files)

    # GLUE's `idx`, so that a row can be looked up in other people's results.
    has_idx = "idx" in table.columns and table.columns["idx"].type == pa.int32()
    rows = pl.DataFrame(series).with_row_index("position")
    rows = rows.with_columns(line=pl.Series(table.lines), is_malformed=False)
    rows = rows.with_columns(
        idx=pl.Series(table.columns["idx"]) if has_idx else pl.lit(None, pl.Int32),
        reason=looked_up("line", table.set_aside),
    )
    rows = _with_metadata(rows, table, chosen, data)

    if table.malformed:
        schema = {"line": pl.Int32, "reason": pl.String, "sentence1": pl.String}
        cells = [(row.line, row.reason, row.content) for row in table.malformed]
        malformed = pl.DataFrame(cells, schema, orient="row").with_columns(is_malformed=True)
        rows = pl.concat([rows, malformed], how="diagonal").sort("line")
    return rows.with_columns(split=pl.lit(table.split))


def _as_typed(table: Table, name: str) -> pl.Series:
    """A column without the apostrophes that the page puts before what looks like a formula."""
    cells = columns.series(table, name)
    if is_from_page(table) and table.file.endswith(".csv"):
        return pl.Series(map(as_typed, cells.fill_null("")), dtype=pl.String)
    return cells


def _text_series(table: Table, chosen: Columns, data: DataConfig) -> dict[str, pl.Series]:
    written = [_as_typed(table, name) for name in chosen.text]
    visible = [_visible(cells) for cells in written]

    series = dict(zip(SIDES, _texts(visible, data), strict=False))
    if data.corrections and any(map(_has_tags, written)):
        series |= dict(zip(WRITTEN, _texts(written, data), strict=False))
    if data.join:
        has_text = [cells.fill_null("").str.strip_chars() != "" for cells in visible]
        series["filled"] = pl.select(pl.concat_list(has_text)).to_series()
    return series


def _label_series(
    table: Table, chosen: Columns, form: Form | None, data: DataConfig
) -> dict[str, pl.Series]:
    series = {}
    if form:
        series = multilabel.combined(table, chosen.label, form, data)
    elif data.levels:
        series["cell"] = label_columns.path_cells(table, chosen.label)
    elif chosen.label:
        series["cell"] = columns.series(table, chosen.label[0])
    if data.machine_label:
        series["answer"] = columns.series(table, data.machine_label)
    if table.answers:
        series["votes"] = pl.Series(table.answers, dtype=pl.List(pl.String))
    return series


def _with_metadata(
    rows: pl.DataFrame, table: Table, chosen: Columns, data: DataConfig
) -> pl.DataFrame:
    """Add the splits and annotators that other columns give, and set rejected work aside."""
    named = [*chosen.text, *chosen.label, *(data.columns or ()), data.machine_label]
    taken = {columns.find(table, name) for name in named if name}
    taken.update(table.not_inferred)
    others = [name for name in table.columns if name not in taken]

    if table.split == "train" and table.columns:
        own_splits = metadata.splits(table, others, data)
        if own_splits is not None:
            rows = rows.with_columns(own_split=own_splits)

    annotator = metadata.annotator(table, others, data)
    if chosen.label and annotator:
        rows = rows.with_columns(annotator=columns.series(table, annotator))
        is_rejected = metadata.is_rejected(table, others, data)
        rows = set_aside(rows, pl.lit(is_rejected), metadata.REJECTED)
    return rows
