"""From stored files to checked, labelled and split rows, with every other row accounted for."""

import csv
from dataclasses import asdict, replace
from pathlib import Path

import polars as pl
import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.data import checks, doubts, metadata, repeats, splitting, votes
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
from finetide.data.frames import IN_USE, IS_TRAIN, set_aside, text_columns
from finetide.data.hashes import group_hashes, id_hashes
from finetide.data.labels.task import Labels
from finetide.data.loading import Loaded, load_rows
from finetide.data.readers.table import BATCH_ROWS
from finetide.data.review_format import is_from_page
from finetide.data.tools.export import JOINED
from finetide.spec import SPLITS, Spec
from finetide.store import shards
from finetide.system.files import write_json
from finetide.system.text import counted, inert

USUAL_COLUMN_SHARE = 0.95  # of the rows have a joined column that is expected of every input

# Reasons to set a row aside.
UNWANTED = "data.label_map gives its label null"
UNLABELLED_SPLIT = "its held-out file has no labels"

_ORIGIN = pa.schema({"hash": pa.uint64(), "file": pa.string(), "line": pa.int32()})
_CONTEXT = pa.schema(
    {
        "id": pa.uint64(),
        "group": pa.uint64(),
        "moment": pa.float64(),
        "picked": pa.bool_(),
        "followed": pa.bool_(),
        "machine": pa.int64(),
        "by_machine": pa.bool_(),
    }
)


def validate_files(
    paths: list[Path], data: DataConfig, folder: Path, *, labelled: bool, whole: bool
) -> None:
    """Write the files of a `Dataset` to `folder`.

    `whole` makes every row a test row, for judging a model that exists.
    """
    data_paths = [path for path in paths if not path.stem.endswith(CORRECTIONS)]
    loaded = load_rows(data_paths, data, labelled=labelled)

    if labelled:
        loaded = repeats.with_labels_joined(loaded, data)
        loaded = votes.with_majority_labels(loaded, data)
    # Before any check, so that a later row also does away with one that was bad.
    loaded = repeats.without_superseded(loaded)

    labels = None
    if labelled:
        loaded, labels = _labelled(loaded, paths, data)
    if data.time:
        loaded = _with_moments(loaded, data.time, data.date_format)
    loaded = checks.without_bad_rows(loaded, labels, data)
    loaded = _with_splits(loaded, data, whole=whole)

    spec = _spec(loaded, labels, data)
    spec.save(folder)
    if loaded.reviewed is not None:
        flattery = doubts.flattery(loaded)
        write_json(folder / REVIEWED_FILE, {"hashes": loaded.reviewed, "flattery": flattery})
        if flattery:
            loaded = loaded.with_warnings(flattery)
    write_json(folder / SUMMARY_FILE, asdict(_summarise(loaded, spec, whole=whole)))
    _write_splits(loaded, spec, folder)
    _write_set_aside(loaded, folder / SET_ASIDE_FILE)


def _labelled(loaded: Loaded, paths: list[Path], data: DataConfig) -> tuple[Loaded, Labels]:
    """Read the label cells, apply the corrections, and give each row its `label`."""
    rows = _without_unlabelled_files(loaded.rows).with_columns(pl.col("cell").fill_null(""))
    loaded = replace(loaded, rows=rows)
    counts = loaded.in_use.group_by("cell").len().sort("cell")
    labels = loaded.labels(dict(counts.rows()), data)

    corrections = [path for path in paths if path.stem.endswith(CORRECTIONS)]
    # As data, too, the page's file says which rows a model picked.
    page_files = {table.file for table in loaded.tables if is_from_page(table)}
    corrections += [path for path in paths if path.name in page_files]
    if corrections:
        loaded, labels = relabel(loaded, labels, corrections, data)

    loaded = replace(loaded, rows=_with_label_column(loaded.rows, labels, data))
    return loaded.with_warnings(*labels.warnings), labels


def _without_unlabelled_files(rows: pl.DataFrame) -> pl.DataFrame:
    """Set aside a held-out file with no label column, no labels in it, or GLUE's -1 throughout."""
    cell = pl.col("cell").fill_null("").str.strip_chars()
    is_minus_one = cell.is_in(["-1", "-1.0"])
    minus_one_is_class = (IS_TRAIN & is_minus_one).any()
    rows = rows.with_columns(is_blank=(cell == "") | (is_minus_one & ~minus_one_is_class))

    file_is_blank = pl.col("is_blank").all().over("table", "split")
    return set_aside(rows, ~IS_TRAIN & file_is_blank, UNLABELLED_SPLIT)


def _with_label_column(rows: pl.DataFrame, labels: Labels, data: DataConfig) -> pl.DataFrame:
    rows = set_aside(rows, pl.col("cell").is_in(list(labels.unwanted)), UNWANTED)
    if data.unlabelled == "skip":
        rows = set_aside(rows, pl.col("cell").is_in(list(labels.missing)), NOT_YET_LABELLED)

    dtypes = {"regression": pl.Float32(), "multilabel": pl.List(pl.Int32)}
    label_by_cell = pl.DataFrame(
        {"cell": list(labels.values), "label": list(labels.values.values())},
        schema={"cell": pl.String, "label": dtypes.get(labels.task, pl.Int64())},
    )
    return rows.join(label_by_cell, on="cell", how="left", maintain_order="left")


def _with_moments(loaded: Loaded, column: str, date_format: str | None) -> Loaded:
    cells = loaded.rows["time"].drop_nulls().unique().sort().to_list()
    by_cell = moments(cells, column, date_format)
    moment = pl.col("time").replace_strict(by_cell, default=None, return_dtype=pl.Float64)
    return replace(loaded, rows=loaded.rows.with_columns(moment=moment))


def _with_splits(loaded: Loaded, data: DataConfig, *, whole: bool) -> Loaded:
    if whole:
        return replace(loaded, rows=loaded.rows.with_columns(split=pl.lit("test")))
    if data.group:
        checks.require_whole_groups(loaded, data.group)
    rows = splitting.split_rows(loaded.rows, is_plain_text=loaded.tables[0].is_plain_text)
    return replace(loaded, rows=rows)


def _spec(loaded: Loaded, labels: Labels | None, data: DataConfig) -> Spec:
    task = labels.task if labels else "mlm"
    classes = labels.names if labels else []
    spec = Spec(task, loaded.text_names, loaded.label_name or None, classes, visible_text=True)
    if data.join:
        return replace(spec, join=loaded.columns.text, usual_columns=_usual_columns(loaded))
    return spec


def _usual_columns(loaded: Loaded) -> list[str]:
    """The joined columns that nearly every row has."""
    filled = loaded.in_use["filled"].drop_nulls()
    return [
        name
        for position, name in enumerate(loaded.columns.text)
        if filled.list.get(position).sum() >= USUAL_COLUMN_SHARE * len(filled)
    ]


def _summarise(loaded: Loaded, spec: Spec, *, whole: bool) -> Summary:
    used = loaded.in_use
    sizes = {split: int((used["split"] == split).sum()) for split in SPLITS}
    train_labels = _class_counts(used.filter(IS_TRAIN), spec)
    is_labelled = spec.task != "mlm"

    warnings = loaded.warnings + _set_aside_warnings(loaded)
    if not whole and not (sizes["train"] and sizes["validation"]):
        warnings.append(f"{counted(len(used), 'row')} in use: too few to split and train on.")
    elif is_labelled and not sizes["test"]:
        warnings.append("There are no labelled test rows, so validation stands in for test.")
    warnings += doubts.about_texts(loaded, labelled=is_labelled)
    if not whole:
        warnings += doubts.about_classes(train_labels)

    return Summary(
        rows_read=len(loaded.rows),
        rows=sizes,
        set_aside=len(loaded.rows) - len(used),
        task=spec.task,
        text=spec.text,
        label=spec.label,
        labels=_class_counts(used, spec),
        train_labels=train_labels,
        warnings=warnings,
        reading=loaded.reading,
        ignored=loaded.ignored,
        agreement=loaded.agreement,
    )


def _set_aside_warnings(loaded: Loaded) -> list[str]:
    """A warning for each reason that some row has. Bad rows have had theirs."""
    reasons = {JOINED, metadata.REJECTED, votes.TIE, votes.NONE_CHOSEN, UNWANTED}
    for table in loaded.tables:
        reasons.update(table.set_aside.values())
    wordings = {reason: f"because {reason}" for reason in sorted(reasons - {NOT_YET_LABELLED})}
    wordings |= {
        repeats.SUPERSEDED: "that a later row with the same id replaces",
        NOT_YET_LABELLED: "not yet labelled",
        UNLABELLED_SPLIT: "of an unlabelled held-out file",
        splitting.OVERLAP: "of train that a held-out split has too",
        splitting.ALSO_IN_TEST: "of validation that test has too",
        splitting.DUPLICATE: "that a held-out split has twice",
    }

    warnings = []
    for reason, wording in wordings.items():
        rows = loaded.rows.filter(reason=reason)
        if len(rows):
            count = counted(len(rows), "row")
            warnings.append(f"Set aside {count} {wording}, such as {loaded.examples(rows)}.")
    return warnings


def _class_counts(rows: pl.DataFrame, spec: Spec) -> dict[str, int]:
    if not spec.labels:
        return {}
    indexes = rows["label"].explode() if spec.task == "multilabel" else rows["label"]
    counts = dict(indexes.value_counts().iter_rows())
    return {name: counts.get(index, 0) for index, name in enumerate(spec.labels)}


def _write_splits(loaded: Loaded, spec: Spec, folder: Path) -> None:
    """Write each split's texts and labels, and apart from them its origins and its context."""
    rows = _with_origins(_with_context(loaded.in_use), loaded)

    fields = dict.fromkeys(text_columns(rows), pa.string())
    if spec.task != "mlm":
        label_types = {"regression": pa.float32(), "multilabel": pa.list_(pa.int32())}
        fields["label"] = label_types.get(spec.task, pa.int64())
    fields["idx"] = pa.int32()

    schemas = {folder: pa.schema(fields), folder / "rows": _ORIGIN, folder / "context": _CONTEXT}
    for split in SPLITS:
        part = rows.filter(split=split)
        for place, schema in schemas.items():
            place.mkdir(exist_ok=True)
            _write_arrow(part, schema, place / f"{split}.arrow")


def _with_context(rows: pl.DataFrame) -> pl.DataFrame:
    absent = {name: pl.lit(None) for name in _CONTEXT.names if name not in rows.columns}
    hashed = {"id": id_hashes(rows), "group": group_hashes(rows)}
    rows = rows.with_columns(**absent | hashed)
    marks = pl.col("picked", "followed", "by_machine")
    return rows.with_columns(marks.cast(pl.Boolean).fill_null(False))


def _with_origins(rows: pl.DataFrame, loaded: Loaded) -> pl.DataFrame:
    files = pl.Series([table.file for table in loaded.tables])
    rows = rows.with_columns(file=files.gather(rows["table"]))
    if "own_file" not in rows.columns:
        return rows
    line = pl.when(pl.col("own_file").is_null()).then("line").otherwise(1)
    return rows.with_columns(file=pl.coalesce("own_file", "file"), line=line)


def _write_arrow(rows: pl.DataFrame, schema: pa.Schema, path: Path) -> None:
    for file, span in shards.laid_out(path, len(rows), shards.ROWS):
        with pa.ipc.new_stream(str(file), schema) as writer:
            for batch in rows[span.start : span.stop].select(schema.names).iter_slices(BATCH_ROWS):
                # Concatenating copies each column afresh, so no trace of its past is in the bytes.
                table = batch.to_arrow().cast(schema)
                columns = [pa.concat_arrays(column.chunks) for column in table.columns]
                writer.write_batch(pa.record_batch(columns, schema=schema))


def _write_set_aside(loaded: Loaded, path: Path) -> None:
    columns = text_columns(loaded.rows)
    titles = list(loaded.text_names)
    if loaded.columns.label:
        columns.append("cell")
        titles.append(loaded.label_name)
    rows = loaded.rows.filter(~IN_USE).select("table", "line", "reason", *columns)

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "line", "reason", *map(inert, titles)])
        for table_index, line, reason, *cells in rows.iter_rows():
            table = loaded.tables[table_index]
            place = (table.place(line), 1) if table.row_files else (table.name, line)
            writer.writerow([*place, reason, *(inert(cell or "") for cell in cells)])
