"""What makes a row bad, as a pandera schema, and the error that lists all such rows."""

import pandera.polars as pandera
import polars as pl
from pandera.errors import SchemaErrors

from finetide.data.gathering import Gathered
from finetide.data.labels import Labels
from finetide.data.splits import set_aside, sides_of
from finetide.errors import UserError
from finetide.text import counted, quoted

ROWS_LISTED = 50
EMPTY, MISSING = "the text is empty", "the label is missing"
VISIBLE = r"[^\s\x00\u200b\ufeff]"


def find_faults(rows: pl.DataFrame, found: Gathered, labels: Labels | None) -> pl.DataFrame:
    """Every fault of the rows not yet set aside, as `row`, `column`, `value` and `fault`."""
    checks = {side: [pandera.Check.str_contains(VISIBLE, error=EMPTY)] for side in sides_of(rows)}
    titles = dict(zip(checks, found.columns.text, strict=True))
    if labels:
        wrong = "is not a number" if labels.task == "regression" else "cannot be read as a class"
        checks["cell"] = [
            pandera.Check.notin(["", *labels.missing], error=MISSING),
            pandera.Check.isin(["", *labels.missing, *labels.values], error=f"the label {wrong}"),
        ]
        titles["cell"] = ",".join(found.columns.label)
    schema = pandera.DataFrameSchema(
        {name: pandera.Column(pl.String, c) for name, c in checks.items()}
    )
    open_rows = rows.filter(pl.col("reason").is_null()).select("row", pl.col(*checks).fill_null(""))
    try:
        schema.validate(open_rows, lazy=True)
    except SchemaErrors as errors:
        cases: pl.DataFrame = errors.failure_cases
        return cases.select(
            row=open_rows["row"].gather(cases["index"]),
            column=pl.col("column").replace(titles),
            value="failure_case",
            fault="check",
        ).sort("row", maintain_order=True)
    return pl.DataFrame(
        schema={"row": pl.UInt32, "column": pl.String, "value": pl.String, "fault": pl.String}
    )


def set_aside_bad(
    rows: pl.DataFrame, faults: pl.DataFrame, found: Gathered, max_bad_rows: float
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
    if len(bad) / len(rows) <= max_bad_rows:
        return rows.drop("why"), [f"Set aside {counted(len(bad), 'bad row')}, such as {lines[0]}."]

    if len(bad) > ROWS_LISTED:
        lines.append(f"and {counted(len(bad) - ROWS_LISTED, 'more row')}")
    enough = -(-1000 * len(bad) // len(rows)) / 1000
    remedies = [f"Mend them, or set them aside with --set data.max_bad_rows={enough:g}."]
    if any("where the table has" in line for line in lines):
        remedies.append("A text that holds the separator or a line break must be in quotes.")
    if MISSING in faults["fault"]:
        remedies.append("To pass over rows not yet labelled, use --set data.unlabelled=skip.")
    heading = f"Found {counted(len(bad), 'bad row')} among {len(rows):,}:"
    raise UserError("\n  ".join([heading, *lines]) + "\n" + " ".join(remedies))
