"""From stored files to checked, labelled and split rows, with every other row accounted for."""

import csv
from dataclasses import asdict, replace
from pathlib import Path

import polars as pl
import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.data import checks, metadata, splits
from finetide.data.corrections.reading import is_from_page
from finetide.data.corrections.relabelling import relabel
from finetide.data.dataset import (
    CORRECTIONS,
    NOT_YET_LABELLED,
    REVIEWED_FILE,
    SET_ASIDE_FILE,
    SUMMARY_FILE,
    Summary,
)
from finetide.data.dates import moments
from finetide.data.labels import votes
from finetide.data.labels.task import Labels
from finetide.data.loading import Loaded, load_rows
from finetide.data.readers.table import BATCH_ROWS
from finetide.data.splits import IN_USE, set_aside
from finetide.data.tools.export import JOINED
from finetide.errors import UserError
from finetide.spec import SPLITS, Spec
from finetide.store import shards
from finetide.system.files import write_json
from finetide.system.text import counted, inert, quoted

HELD_OUT_PERCENT, PLAIN_TEXT_PERCENT = 10, 5
USUAL_SHARE = 0.95
SUPERSEDED = "a later row has the same id"
UNWANTED = "data.label_map gives its label null"
ALSO_IN_TEST = "the text is also in test"
UNLABELLED_SPLIT = "its held-out file has no labels"


def validate_files(
    paths: list[Path], data: DataConfig, folder: Path, *, labelled: bool, whole: bool
) -> None:
    """With `whole`, every row is a test row: they are to judge a model that exists."""
    corrections = [path for path in paths if path.stem.endswith(CORRECTIONS)]
    found = load_rows([path for path in paths if path not in corrections], data, labelled=labelled)
    found, agreement = votes.settle(found, data) if labelled else (found, None)
    rows, labels, reviewed = _without_superseded(found), None, None
    if labelled:
        rows = _without_unlabelled_files(rows).with_columns(pl.col("cell").fill_null(""))
        counts = rows.filter(IN_USE).group_by("cell").len().sort("cell")
        labels = found.labels(dict(counts.rows()), data)
        # As data, too, the page's file says which rows a model picked.
        from_page = {table.file for table in found.tables if is_from_page(table)}
        if corrections := corrections + [path for path in paths if path.name in from_page]:
            found, labels, reviewed = relabel(replace(found, rows=rows), labels, corrections, data)
            rows = found.rows
        rows = _with_labels(rows, labels, data)
    if data.time:
        known = moments(
            rows["time"].drop_nulls().unique().sort().to_list(), data.time, data.date_format
        )
        moment = pl.col("time").replace_strict(known, default=None, return_dtype=pl.Float64)
        rows = rows.with_columns(moment=moment)
    faults = checks.find_faults(rows, found, labels, data.time)
    rows, about_bad_rows = checks.set_aside_bad(rows, faults, found, labels, data.max_bad_rows)
    if labels and labels.task == "regression" and "outliers" not in data.accept:
        checks.require_no_outliers(rows.filter(IN_USE), found)
    if whole:
        rows = rows.with_columns(split=pl.lit("test"))
    else:
        if data.group:
            checks.require_whole_groups(rows.filter(IN_USE), found, data.group)
        rows = _split(rows, is_plain_text=found.tables[0].is_plain_text)

    label = ",".join(found.columns.label) or None
    task, names = (labels.task, labels.names) if labels else ("mlm", [])
    spec = Spec(task, found.text_names, label, names, visible_text=True)
    if data.join:
        spec = replace(spec, join=found.columns.text, usual_columns=_usual_columns(rows, found))
    warnings = [*found.warnings, *(labels.warnings if labels else ()), *about_bad_rows]
    spec.save(folder)
    if reviewed is not None:
        flattery = _flattery(rows.filter(IN_USE), found)
        write_json(folder / REVIEWED_FILE, {"hashes": reviewed, "flattery": flattery})
        warnings += [flattery] if flattery else []
    summary = replace(_summarise(rows, found, spec, warnings, whole), agreement=agreement)
    write_json(folder / SUMMARY_FILE, asdict(summary))
    _write_splits(rows.filter(IN_USE), found, spec, folder)
    _write_set_aside(rows.filter(~IN_USE), found, folder / SET_ASIDE_FILE)


def _usual_columns(rows: pl.DataFrame, found: Loaded) -> list[str]:
    """The joined columns that nearly every row has."""
    filled = rows.filter(IN_USE)["filled"].drop_nulls()
    return [
        name
        for position, name in enumerate(found.columns.text)
        if filled.list.get(position).sum() >= USUAL_SHARE * len(filled)
    ]


def _without_superseded(found: Loaded) -> pl.DataFrame:
    """First of all, so that a correction also does away with a row that was bad."""
    if "id" not in (rows := found.rows).columns:
        return rows
    rounded = rows.filter(pl.col("id").str.contains(r"^\d([.,]\d+)?[eE]\+\d+$|^[1-9]\d{14}0+$"))
    for row in rounded.filter(pl.col("sentence1").n_unique().over("table", "id") > 1).to_dicts():
        raise UserError(
            f"{found.place(row)}: other texts have the id {quoted(row['id'])} too. A spreadsheet "
            "keeps only 15 digits of a number. Export the ids as text, or do not set data.id."
        )
    # Given splits often number their rows each from the start, so ids count within a split.
    row_id = splits.ROW_ID
    counts = ~pl.col("reason").is_in([JOINED, metadata.REJECTED]).fill_null(False)
    is_older = (row_id != "") & ~pl.struct("split", row_id, counts).is_last_distinct()
    return set_aside(rows, is_older, SUPERSEDED)


def _without_unlabelled_files(rows: pl.DataFrame) -> pl.DataFrame:
    """A held-out file with no label column, no labels in it, or GLUE's -1 throughout."""
    cell = pl.col("cell").fill_null("").str.strip_chars()
    is_train, is_minus_one = pl.col("split") == "train", cell.is_in(["-1", "-1.0"])
    is_blank = (cell == "") | (is_minus_one & ~(is_train & is_minus_one).any())
    rows = rows.with_columns(is_blank=is_blank)
    return set_aside(
        rows, ~is_train & pl.col("is_blank").all().over("table", "split"), UNLABELLED_SPLIT
    )


def _with_labels(rows: pl.DataFrame, labels: Labels, data: DataConfig) -> pl.DataFrame:
    rows = set_aside(rows, pl.col("cell").is_in(list(labels.unwanted)), UNWANTED)
    if data.unlabelled == "skip":
        rows = set_aside(rows, pl.col("cell").is_in(list(labels.missing)), NOT_YET_LABELLED)
    kinds = {"regression": pl.Float32(), "multilabel": pl.List(pl.Int32)}
    known = pl.DataFrame(
        {"cell": list(labels.values), "label": list(labels.values.values())},
        schema={"cell": pl.String, "label": kinds.get(labels.task, pl.Int64())},
    )
    return rows.join(known, on="cell", how="left", maintain_order="left")


def _flattery(rows: pl.DataFrame, found: Loaded) -> str | None:
    judging = "test" if "test" in rows["split"] else "validation"
    if (followed := rows.filter("followed", split=judging)).is_empty():
        return None
    return (
        f"In {counted(len(followed), f'{judging} row')}, the label was corrected to a model's "
        f"suggestion, such as {checks.examples(followed, found.place)}. Labels that the model "
        f"agreed with were not checked, so the {judging} figures flatter models like it."
    )


def _split(rows: pl.DataFrame, *, is_plain_text: bool) -> pl.DataFrame:
    # An unlabelled test split counts as given: validation stands in, and train keeps its rows.
    given = set(rows.filter(IN_USE | (pl.col("split") == "test"))["split"].unique())
    wanted = ["validation"] if is_plain_text else ["validation", "test"]
    carve = [split for split in wanted if split not in given]
    rows = splits.assign(rows, carve, PLAIN_TEXT_PERCENT if is_plain_text else HELD_OUT_PERCENT)
    # Validation rows choose, and a ridge learns from them, so none may be a test row too.
    in_test = pl.col("hash").is_in(pl.col("hash").filter(IN_USE, split="test").implode())
    return set_aside(rows, (pl.col("split") == "validation") & in_test, ALSO_IN_TEST)


def _summarise(
    rows: pl.DataFrame, found: Loaded, spec: Spec, warnings: list[str], whole: bool
) -> Summary:
    used = rows.filter(IN_USE)
    sizes = {split: int((used["split"] == split).sum()) for split in SPLITS}
    of_tools = {reason for table in found.tables for reason in table.set_aside.values()}
    of_tools |= {JOINED, metadata.REJECTED, votes.TIE, votes.NONE_CHOSEN}
    for reason, what in (
        *((one, f"because {one}") for one in sorted({*of_tools, UNWANTED} - {NOT_YET_LABELLED})),
        (SUPERSEDED, "that a later row with the same id replaces"),
        (NOT_YET_LABELLED, "not yet labelled"),
        (UNLABELLED_SPLIT, "of an unlabelled held-out file"),
        (splits.OVERLAP, "of train that a held-out split has too"),
        (ALSO_IN_TEST, "of validation that test has too"),
        (splits.DUPLICATE, "that a held-out split has twice"),
    ):
        if count := len(aside := rows.filter(reason=reason)):
            examples = checks.examples(aside, found.place)
            warnings.append(f"Set aside {counted(count, 'row')} {what}, such as {examples}.")
    if not whole and not (sizes["train"] and sizes["validation"]):
        warnings.append(f"{counted(len(used), 'row')} in use: too few to split and train on.")
    elif not sizes["test"] and spec.task != "mlm":
        warnings.append("There are no labelled test rows, so validation stands in for test.")
    warnings += checks.text_warnings(used, found.place, labelled=spec.task != "mlm")
    in_train = _class_counts(used.filter(split="train"), spec)
    warnings += () if whole else checks.class_warnings(in_train)
    return Summary(
        rows_read=len(rows),
        rows=sizes,
        set_aside=len(rows) - len(used),
        task=spec.task,
        text=spec.text,
        label=spec.label,
        labels=_class_counts(used, spec),
        train_labels=in_train,
        warnings=warnings,
        reading=found.reading,
    )


def _class_counts(rows: pl.DataFrame, spec: Spec) -> dict[str, int]:
    if not spec.labels:
        return {}
    indexes = rows["label"].explode() if spec.task == "multilabel" else rows["label"]
    counts = dict(indexes.value_counts().iter_rows())
    return {name: counts.get(index, 0) for index, name in enumerate(spec.labels)}


def _write_splits(rows: pl.DataFrame, found: Loaded, spec: Spec, folder: Path) -> None:
    kinds = {"regression": pa.float32(), "multilabel": pa.list_(pa.int32())}
    main = dict.fromkeys(splits.sides_of(rows), pa.string())
    main |= {} if spec.task == "mlm" else {"label": kinds.get(spec.task, pa.int64())}
    main |= {"idx": pa.int32()}
    origin = {"hash": pa.uint64(), "file": pa.string(), "line": pa.int32()}
    files = pl.Series([table.file for table in found.tables])
    context = {"id": pa.uint64(), "group": pa.uint64(), "moment": pa.float64()}
    context |= dict.fromkeys(("picked", "followed"), pa.bool_())
    absent = {name: pl.lit(None) for name in context if name not in rows.columns}
    hashed = {"id": splits.id_hashes(rows), "group": splits.group_hashes(rows)}
    rows = rows.with_columns(**absent | hashed)
    rows = rows.with_columns(pl.col("picked", "followed").cast(pl.Boolean).fill_null(False))
    for split in SPLITS:
        part = rows.filter(split=split)
        part = part.with_columns(file=files.gather(part["table"]))
        if "own_file" in part.columns:
            line = pl.when(pl.col("own_file").is_null()).then("line").otherwise(1)
            part = part.with_columns(file=pl.coalesce("own_file", "file"), line=line)
        for below, fields in {"": main, "rows": origin, "context": context}.items():
            (folder / below).mkdir(exist_ok=True)
            _write_arrow(part, pa.schema(fields), folder / below / f"{split}.arrow")


def _write_arrow(rows: pl.DataFrame, fields: pa.Schema, path: Path) -> None:
    for file, span in shards.laid_out(path, len(rows), shards.ROWS):
        with pa.ipc.new_stream(str(file), fields) as writer:
            for batch in rows[span.start : span.stop].select(fields.names).iter_slices(BATCH_ROWS):
                # Concatenating copies each column afresh, so no trace of its past is in the bytes.
                table = batch.to_arrow().cast(fields)
                columns = [pa.concat_arrays(column.chunks) for column in table.columns]
                writer.write_batch(pa.record_batch(columns, schema=fields))


def _write_set_aside(rows: pl.DataFrame, found: Loaded, path: Path) -> None:
    cells = splits.sides_of(rows) + (["cell"] if found.columns.label else [])
    titles = found.text_names + [",".join(found.columns.label)][: len(found.columns.label)]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "line", "reason", *map(inert, titles)])
        for at, line, reason, *values in rows.select("table", "line", "reason", *cells).iter_rows():
            table = found.tables[at]
            place = (table.place(line), 1) if table.row_files else (table.name, line)
            writer.writerow([*place, reason, *(inert(value or "") for value in values)])
