"""What makes a row bad, as a pandera schema, and the other faults that stop a run."""

import math
from dataclasses import replace
from pathlib import PurePath

import pandera.polars as pandera
import polars as pl
from pandera.errors import SchemaErrors

from finetide.config.data import DataConfig
from finetide.data.column_kinds import Readings
from finetide.data.dataset import BESIDE
from finetide.data.frames import BY_MACHINE, IS_TRAIN, is_filled, set_aside, text_columns
from finetide.data.labels import outliers
from finetide.data.labels.gaps import SPREADSHEET_ERROR
from finetide.data.labels.task import Labels
from finetide.data.loading.loaded import Loaded
from finetide.data.readers.table import Table
from finetide.data.validation.splitting import MAY_BE_HELD_OUT
from finetide.errors import UserError
from finetide.system.text import counted, quoted

ROWS_LISTED = 50

# The faults that a row can have.
EMPTY = "the text is empty"
MISSING = "the label is missing"
LOST_TEXT = "a spreadsheet has put an error value in place of the text"
GAP = "the path has a gap"
NO_NUMBER = "the cell is not a number"
NO_DATE = "the date is missing or cannot be read"

_REMEDIES = {
    LOST_TEXT: "A spreadsheet takes a text that begins with =, + or - for a formula.",
    NO_DATE: "If those are dates, give their form as data.date_format, such as %b-%y.",
    GAP: "A path may end early, but each of its levels needs the one above.",
    NO_NUMBER: "A blank is fine there. If the column holds codes, end its name in 'code'.",
    MISSING: "To pass over rows not yet labelled, use --set data.unlabelled=skip.",
}
_UNCHECKED = "\0"
_VISIBLE = r"[^\s\x00\u200b\ufeff]"
_DELIMITED = {".csv", ".tsv", ".txt"}
_FAULTS = {"row": pl.UInt32, "column": pl.String, "value": pl.String, "fault": pl.String}


def without_bad_rows(
    loaded: Loaded, labels: Labels | None, beside: Readings, data: DataConfig
) -> Loaded:
    """Set the bad rows aside with a warning, or stop if they are more than `max_bad_rows`."""
    faults = _find_faults(loaded, labels, beside, data.time)
    loaded = _set_aside_bad(loaded, faults, labels, data.max_bad_rows)
    if labels and labels.task == "regression" and "outliers" not in data.accept:
        _require_no_outliers(loaded)
    return loaded


def _find_faults(
    loaded: Loaded, labels: Labels | None, beside: Readings, time: str | None
) -> pl.DataFrame:
    """Every fault of the rows in use, with the user's names for the columns."""
    checks = _column_checks(loaded, labels, has_time=bool(time))
    for name, reading in beside.items():
        if reading.unreadable:
            checks[BESIDE + name] = [pandera.Check.notin(reading.unreadable, error=NO_NUMBER)]
    schema = pandera.DataFrameSchema(
        {name: pandera.Column(pl.String, checks[name]) for name in checks}
    )
    rows = loaded.in_use
    if labels:  # a machine's row has no label cell to check
        rows = rows.with_columns(
            cell=pl.when(BY_MACHINE).then(pl.lit(_UNCHECKED)).otherwise("cell")
        )
    rows = rows.select("row", pl.col(*checks).fill_null(""))
    try:
        schema.validate(rows, lazy=True)
    except SchemaErrors as errors:
        cases: pl.DataFrame = errors.failure_cases
    else:
        return pl.DataFrame(schema=_FAULTS)

    cases = cases.with_columns(row=rows["row"].gather(cases["index"]))
    if "placed" in loaded.rows.columns:  # a row that a review has given its split needs no date
        placed = loaded.rows.filter(pl.col("placed").is_not_null())["row"].implode()
        cases = cases.filter(~(pl.col("row").is_in(placed) & (pl.col("column") == "time")))

    titles = dict(zip(text_columns(loaded.rows), loaded.text_names, strict=True))
    titles |= {"cell": loaded.label_name, "time": time or ""}
    titles |= {BESIDE + name: name for name in beside}
    title = pl.col("column").replace(titles)
    faults = cases.select("row", column=title, value="failure_case", fault="check")
    return faults.sort("row", maintain_order=True)


def _column_checks(
    loaded: Loaded, labels: Labels | None, *, has_time: bool
) -> dict[str, list[pandera.Check]]:
    sides = text_columns(loaded.rows)
    checks = {side: [pandera.Check.str_contains(_VISIBLE, error=EMPTY)] for side in sides}
    if labels:
        is_joined = len(loaded.columns.text) > len(sides)
        for side in sides:
            checks[side].append(_has_no_error_value(is_joined=is_joined))
        wrong = "is not a number" if labels.task == "regression" else "cannot be read as a class"
        explained = ["", _UNCHECKED, *labels.missing, *labels.broken_paths, *labels.values]
        checks["cell"] = [
            pandera.Check.notin(["", *labels.missing], error=MISSING),
            pandera.Check.isin(explained, error=f"the label {wrong}"),
        ]
        if labels.broken_paths:
            checks["cell"].append(pandera.Check.notin(list(labels.broken_paths), error=GAP))
    if has_time:
        # Only training rows are split by their dates, so only those need one.
        dates = loaded.rows.filter(pl.col("moment").is_not_null() | ~IS_TRAIN)["time"]
        checks["time"] = [pandera.Check.isin(dates.fill_null("").unique().to_list(), error=NO_DATE)]
    return checks


def _has_no_error_value(*, is_joined: bool) -> pandera.Check:
    each_line = "(?m)" if is_joined else ""  # a joined column begins a line
    pattern = rf"{each_line}^\s*(?:{SPREADSHEET_ERROR})\s*$"
    return pandera.Check(
        lambda data: data.lazyframe.select(~pl.col(data.key).str.contains(pattern)), error=LOST_TEXT
    )


def _set_aside_bad(
    loaded: Loaded, faults: pl.DataFrame, labels: Labels | None, max_share: float
) -> Loaded:
    description = pl.format("{} (column '{}')", "fault", "column")
    reasons = faults.group_by("row").agg(faults=description.str.join("; "))
    rows = loaded.rows.join(reasons, on="row", how="left", maintain_order="left")
    has_faults = pl.col("faults").is_not_null()
    bad = rows.filter(has_faults | pl.col("is_malformed"))
    if bad.is_empty():
        return loaded

    lines = _describe(bad.head(ROWS_LISTED), faults, loaded)
    reader_advice = [table.advice for table in loaded.tables if table.advice]
    advice = reader_advice[:1] + (labels.advice if labels else [])
    if len(bad) / len(rows) <= max_share:
        rows = set_aside(rows, has_faults, pl.col("faults")).drop("faults")
        warning = f"Set aside {counted(len(bad), 'bad row')}, such as {lines[0]}."
        return replace(loaded, rows=rows).with_warnings(" ".join([warning, *advice]))

    if len(bad) > ROWS_LISTED:
        lines.append(f"and {counted(len(bad) - ROWS_LISTED, 'more row')}")
    if not reader_advice:  # which would mend the rows, and lose none
        enough = math.ceil(1000 * len(bad) / len(rows)) / 1000
        advice.append(f"Mend them, or set them aside with --set data.max_bad_rows={enough:g}.")
    advice += _remedies(faults, loaded.tables)
    heading = f"Found {counted(len(bad), 'bad row')} among {len(rows):,}:"
    raise UserError("\n  ".join([heading, *lines]) + "\n" + " ".join(advice))


def _describe(bad: pl.DataFrame, faults: pl.DataFrame, loaded: Loaded) -> list[str]:
    """A line for each fault of each row."""
    lines = []
    for row in bad.iter_rows(named=True):
        place = loaded.place(row)
        if row["is_malformed"]:
            lines.append(f"{place}: {row['reason']}: {quoted(row['sentence1'])}")
        for _, column, value, fault in faults.filter(row=row["row"]).iter_rows():
            lines.append(f"{place}, column {quoted(column)}: {fault}: {quoted(value)}")
    return lines


def _remedies(faults: pl.DataFrame, tables: list[Table]) -> list[str]:
    remedies = []
    broken_files = [PurePath(table.file.lower()) for table in tables if table.malformed]
    if any(_DELIMITED.intersection(file.suffixes) for file in broken_files):
        remedies.append("A text that holds the separator or a line break must be in quotes.")
    return remedies + [remedy for fault, remedy in _REMEDIES.items() if fault in faults["fault"]]


def _require_no_outliers(loaded: Loaded) -> None:
    rows = loaded.in_use
    far = rows[outliers.find(rows["label"].cast(pl.Float64).to_numpy())]
    if far.is_empty():
        return

    others = rows.join(far, on="row", how="anti")["label"].to_numpy()
    lines = [f"{loaded.place(row)}: {quoted(row['cell'])}" for row in far[:ROWS_LISTED].to_dicts()]
    heading = (
        f"Nearly all of the variance of {quoted(loaded.columns.label[0])} lies in "
        f"{counted(len(far), 'row')}, which would decide the fit alone. The other values are "
        f"between {others.min():g} and {others.max():g}."
    )
    raise UserError(
        "\n  ".join([heading, *lines])
        + "\nMend or remove them. If they are meant, use --set 'data.accept=[outliers]'."
    )


def require_whole_groups(loaded: Loaded, column: str) -> None:
    """Stop if the splits that the files give divide a group."""
    grouped = loaded.in_use.filter(is_filled("group"), MAY_BE_HELD_OUT)
    divided = grouped.filter(pl.col("split").n_unique().over("group") > 1)
    if divided.is_empty():
        return

    group = divided["group"][0]
    firsts = divided.filter(group=group).unique("split", keep="first", maintain_order=True)
    places = " and ".join(f"{row['split']} ({loaded.place(row)})" for row in firsts.to_dicts())
    raise UserError(
        f"The given splits divide {counted(divided['group'].n_unique(), 'group')} of "
        f"{quoted(column)}: {quoted(group)} is in {places}. To keep those splits, use "
        "--set data.group=null. To keep the groups whole, give the rows without their splits."
    )
