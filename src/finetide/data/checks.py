"""What makes a row bad, as a pandera schema, and warnings about rows that are only doubtful."""

from collections.abc import Callable, Iterator
from typing import Any

import pandera.polars as pandera
import polars as pl
from pandera.errors import SchemaErrors

from finetide.data.labels import outliers
from finetide.data.labels.gaps import SPREADSHEET_ERROR
from finetide.data.labels.task import Labels
from finetide.data.loading import Loaded
from finetide.data.splits import IN_USE, set_aside, sides_of
from finetide.errors import UserError
from finetide.system.text import counted, listed, quoted

ROWS_LISTED = 50
EMPTY, MISSING = "the text is empty", "the label is missing"
LOST_TEXT = "a spreadsheet has put an error value in place of the text"
NO_DATE = "the date is missing or cannot be read"
VISIBLE = r"[^\s\x00\u200b\ufeff]"
RARE_BELOW = 5
IMBALANCE = 10
LONG_CHARACTERS = 2400  # about the 512 tokens that most models take
# What UTF-8 looks like after it was opened as cp1252 and saved again, and what a lost letter does.
_GARBLED = "Ã[\u0080-¿ŸœƒˆŠ–—‰]|â€|Â[\u00a0-¿]|ðŸ|\ufffd"

Place = Callable[[dict[str, Any]], str]


def find_faults(
    rows: pl.DataFrame, found: Loaded, labels: Labels | None, time: str | None
) -> pl.DataFrame:
    """Every fault of the rows not yet set aside, as `row`, `column`, `value` and `fault`."""
    checks = {side: [pandera.Check.str_contains(VISIBLE, error=EMPTY)] for side in sides_of(rows)}
    titles = dict(zip(checks, found.text_names, strict=True))
    if labels:
        is_joined = len(found.columns.text) > len(titles)
        for side in sides_of(rows):
            checks[side].append(_has_no_error_value(is_joined=is_joined))
        wrong = "is not a number" if labels.task == "regression" else "cannot be read as a class"
        checks["cell"] = [
            pandera.Check.notin(["", *labels.missing], error=MISSING),
            pandera.Check.isin(["", *labels.missing, *labels.values], error=f"the label {wrong}"),
        ]
        titles["cell"] = ",".join(found.columns.label)
    if time:
        titles["time"] = time
        dates = rows.filter(pl.col("moment").is_not_null() | (pl.col("split") != "train"))["time"]
        checks["time"] = [pandera.Check.isin(dates.fill_null("").unique().to_list(), error=NO_DATE)]
    schema = pandera.DataFrameSchema(
        {name: pandera.Column(pl.String, c) for name, c in checks.items()}
    )
    open_rows = rows.filter(IN_USE).select("row", pl.col(*checks).fill_null(""))
    try:
        schema.validate(open_rows, lazy=True)
    except SchemaErrors as errors:
        cases: pl.DataFrame = errors.failure_cases
        if "placed" in rows.columns:  # a row that a review has given its split needs no date
            placed = rows.filter(pl.col("placed").is_not_null())["row"]
            is_placed = open_rows["row"].gather(cases["index"]).is_in(placed.implode())
            cases = cases.filter(~(is_placed & (cases["column"] == "time")))
        return cases.select(
            row=open_rows["row"].gather(cases["index"]),
            column=pl.col("column").replace(titles),
            value="failure_case",
            fault="check",
        ).sort("row", maintain_order=True)
    return pl.DataFrame(
        schema={"row": pl.UInt32, "column": pl.String, "value": pl.String, "fault": pl.String}
    )


def _has_no_error_value(*, is_joined: bool) -> pandera.Check:
    each_line = "(?m)" if is_joined else ""  # a joined column begins a line
    pattern = rf"{each_line}^\s*(?:{SPREADSHEET_ERROR})\s*$"
    return pandera.Check(
        lambda data: data.lazyframe.select(~pl.col(data.key).str.contains(pattern)), error=LOST_TEXT
    )


def require_no_outliers(rows: pl.DataFrame, found: Loaded) -> None:
    """For the rows in use of a regression."""
    far = rows[outliers.find(rows["label"].cast(pl.Float64).to_numpy())]
    if far.is_empty():
        return
    others = rows.join(far, on="row", how="anti")["label"].to_numpy()
    lines = [f"{found.place(row)}: {quoted(row['cell'])}" for row in far[:ROWS_LISTED].to_dicts()]
    heading = (
        f"Nearly all of the variance of {quoted(found.columns.label[0])} lies in "
        f"{counted(len(far), 'row')}, which would decide the fit alone. The other values are "
        f"between {others.min():g} and {others.max():g}."
    )
    raise UserError(
        "\n  ".join([heading, *lines])
        + "\nMend or remove them. If they are meant, use --set 'data.accept=[outliers]'."
    )


def require_whole_groups(rows: pl.DataFrame, found: Loaded, column: str) -> None:
    """For the rows in use, in the splits that their files give them."""
    named = rows.filter(pl.col("group").str.strip_chars() != "")
    divided = named.filter(pl.col("split").n_unique().over("group") > 1)
    if divided.is_empty():
        return
    group = divided["group"][0]
    firsts = divided.filter(group=group).unique("split", keep="first", maintain_order=True)
    places = " and ".join(f"{row['split']} ({found.place(row)})" for row in firsts.to_dicts())
    raise UserError(
        f"The given splits divide {counted(divided['group'].n_unique(), 'group')} of "
        f"{quoted(column)}: {quoted(group)} is in {places}. To keep those splits, use "
        "--set data.group=null. To keep the groups whole, give the rows without their splits."
    )


def set_aside_bad(
    rows: pl.DataFrame,
    faults: pl.DataFrame,
    found: Loaded,
    labels: Labels | None,
    max_bad_rows: float,
) -> tuple[pl.DataFrame, list[str]]:
    """The rows with the bad ones set aside, and a warning; or an error if they are too many."""
    reasons = faults.group_by("row").agg(
        why=pl.format("{} (column '{}')", "fault", "column").str.join("; ")
    )
    rows = rows.join(reasons, on="row", how="left", maintain_order="left")
    rows = set_aside(rows, pl.col("why").is_not_null(), pl.col("why"))
    bad = rows.filter(pl.col("why").is_not_null() | pl.col("is_malformed"))
    if bad.is_empty():
        return rows.drop("why"), []

    lines = []
    for row in bad.head(ROWS_LISTED).iter_rows(named=True):
        if row["is_malformed"]:
            lines.append(f"{found.place(row)}: {row['reason']}: {quoted(row['sentence1'])}")
        for _, column, value, fault in faults.filter(row=row["row"]).iter_rows():
            lines.append(f"{found.place(row)}, column {quoted(column)}: {fault}: {quoted(value)}")
    other_reading = next((table.advice for table in found.tables if table.advice), None)
    advice = [other_reading] if other_reading else []
    advice += labels.advice if labels else []
    if len(bad) / len(rows) <= max_bad_rows:
        warning = f"Set aside {counted(len(bad), 'bad row')}, such as {lines[0]}."
        return rows.drop("why"), [" ".join([warning, *advice])]

    if len(bad) > ROWS_LISTED:
        lines.append(f"and {counted(len(bad) - ROWS_LISTED, 'more row')}")
    enough = -(-1000 * len(bad) // len(rows)) / 1000
    remedies = [f"Mend them, or set them aside with --set data.max_bad_rows={enough:g}."]
    remedies = advice if other_reading else advice + remedies
    if any("where the table has" in line for line in lines):
        remedies.append("A text that holds the separator or a line break must be in quotes.")
    if LOST_TEXT in faults["fault"]:
        remedies.append("A spreadsheet takes a text that begins with =, + or - for a formula.")
    if NO_DATE in faults["fault"]:
        remedies.append("If those are dates, give their form as data.date_format, such as %b-%y.")
    if MISSING in faults["fault"]:
        remedies.append("To pass over rows not yet labelled, use --set data.unlabelled=skip.")
    heading = f"Found {counted(len(bad), 'bad row')} among {len(rows):,}:"
    raise UserError("\n  ".join([heading, *lines]) + "\n" + " ".join(remedies))


def examples(rows: pl.DataFrame, place: Place) -> str:
    shown = rows.head(2).iter_rows(named=True)
    return " and ".join(f"{quoted(row['sentence1'], 40)} ({place(row)})" for row in shown)


def text_warnings(rows: pl.DataFrame, place: Place, *, labelled: bool) -> Iterator[str]:
    repeated = rows.filter(pl.col("hash").is_duplicated())
    for found, what in _findings(rows, repeated, labelled):
        if not found.is_empty():
            yield f"{what}: {counted(len(found), 'row')}, such as {examples(found, place)}."
    is_disputed = pl.col("label").n_unique().over("ordered") > 1
    if labelled and "annotator" not in rows and 20 * len(repeated.filter(is_disputed)) > len(rows):
        yield "If several people labelled each text, set data.annotator to the column of names."


def _findings(
    rows: pl.DataFrame, repeated: pl.DataFrame, labelled: bool
) -> Iterator[tuple[pl.DataFrame, str]]:
    sides = sides_of(rows)
    is_train = pl.col("split") == "train"
    yield repeated.filter(~pl.struct("split", "ordered").is_first_distinct()), "Duplicate texts"
    if labelled:
        conflicts = repeated.filter(pl.col("label").n_unique().over("ordered") > 1)
        yield conflicts.sort("hash", maintain_order=True), "The same text has different labels"
    if len(sides) == 2:
        hashes = [f"{side}_hash" for side in sides]
        for split in ("validation", "test"):
            what = f"Pairs in {split} share one sentence with a training pair"
            yield _shared(rows, hashes, split, "train"), what
    if "group" in rows.columns:
        in_train = pl.col("group").is_in(pl.col("group").filter(is_train).implode())
        named = rows.filter(pl.col("group").str.strip_chars() != "")
        yield named.filter(~is_train, in_train), "Held-out rows are of a group that train has too"
    if labelled:  # pretraining splits long texts instead
        length = pl.sum_horizontal(pl.col(sides).str.len_chars())
        what = f"An encoder may read only the start of texts of over {LONG_CHARACTERS:,} characters"
        yield rows.filter(length > LONG_CHARACTERS), what
    is_garbled = pl.any_horizontal(pl.col(sides).str.contains(_GARBLED))
    what = "Texts look garbled by a wrong encoding before this file was saved"
    yield rows.filter(is_garbled), what


def _shared(rows: pl.DataFrame, hashes: list[str], split: str, other: str) -> pl.DataFrame:
    theirs = rows.select("split", *hashes).filter(split=other)
    known = pl.concat([theirs[name] for name in hashes]).implode()
    return rows.filter(split=split).filter(pl.any_horizontal(pl.col(hashes).is_in(known)))


def class_warnings(in_train: dict[str, int]) -> Iterator[str]:
    if len(in_train) == 1:
        yield f"There is only one class, {quoted(next(iter(in_train)))}; training needs two."
    if rare := [f"{quoted(name)} ({n})" for name, n in in_train.items() if n < RARE_BELOW]:
        yield (
            f"Rare classes, with fewer than {RARE_BELOW} training rows: {listed(rare)}. "
            "Add rows, or merge classes with data.label_map."
        )
    present = sorted((count, name) for name, count in in_train.items() if count)
    if present and present[-1][0] >= IMBALANCE * present[0][0]:
        (least, rarest), (most, commonest) = present[0], present[-1]
        yield (
            f"The classes are imbalanced: {quoted(commonest)} has {most:,} training rows and "
            f"{quoted(rarest)} has {least:,}. Judge the model by macro-F1, not by accuracy."
        )
