"""Gives each row its label: from its cell, from a correction, or else from a machine."""

from dataclasses import replace
from pathlib import Path

import polars as pl
import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.data.corrections.relabelling import relabel
from finetide.data.dataset import CORRECTIONS, NOT_YET_LABELLED
from finetide.data.frames import BY_MACHINE, IS_TRAIN, set_aside
from finetide.data.labels import paths
from finetide.data.labels.task import Labels
from finetide.data.loading.loaded import Loaded
from finetide.data.review_format import is_from_page
from finetide.data.validation import machine_classes, machine_labels

# Reasons to set a row aside.
UNWANTED = "data.label_map gives its label null"
UNLABELLED_SPLIT = "its held-out file has no labels"


def with_labels(
    loaded: Loaded, files: list[Path], data: DataConfig, llm_answers: pa.Table | None
) -> tuple[Loaded, Labels]:
    """Read the label cells, apply the corrections, and give each row its `label`."""
    has_machine = "answer" in loaded.rows
    rows = loaded.rows.with_columns(pl.col("cell").fill_null(""))
    if has_machine:  # which may label the rows that a labelling tool has no answer for
        rows = rows.with_columns(pl.col("reason").replace(NOT_YET_LABELLED, None))
    else:
        rows = _without_unlabelled_files(rows)
    loaded = replace(loaded, rows=rows)
    counts = loaded.in_use.group_by("cell").len().sort("cell")
    labels = loaded.labels(dict(counts.rows()), data)

    if has_machine:
        loaded, known = machine_classes.with_known_classes(loaded, labels, data)
        data = data.model_copy(update={"classes": dict.fromkeys(known, "") | data.classes})
    if llm_answers:
        loaded = machine_labels.with_asked_texts(loaded, llm_answers)
    loaded, labels = _corrected(loaded, labels, files, data)
    labels = _with_paths_respelled(labels, data)
    if has_machine:
        loaded, labels = machine_labels.with_answers(loaded, labels, llm_answers, data)

    loaded = replace(loaded, rows=_with_label_column(loaded.rows, labels, data))
    return loaded.with_warnings(*labels.warnings), labels


def _corrected(
    loaded: Loaded, labels: Labels, files: list[Path], data: DataConfig
) -> tuple[Loaded, Labels]:
    corrections = [path for path in files if path.stem.endswith(CORRECTIONS)]
    # As data, too, the page's file says which rows a model picked.
    page_files = {table.file for table in loaded.tables if is_from_page(table)}
    corrections += [path for path in files if path.name in page_files]
    return relabel(loaded, labels, corrections, data) if corrections else (loaded, labels)


def _with_paths_respelled(labels: Labels, data: DataConfig) -> Labels:
    if not labels.is_single_label or not (data.levels or paths.are_paths(labels.names)):
        return labels
    spelled = paths.respelled(labels.names)
    by_cell = {cell: [spelled[name]] for cell, [name] in labels.classes_by_cell().items()}
    return labels.with_classes(list(dict.fromkeys(spelled.values())), by_cell)


def _without_unlabelled_files(rows: pl.DataFrame) -> pl.DataFrame:
    """Set aside a held-out file with no label column, no labels in it, or GLUE's -1 throughout."""
    cell = pl.col("cell").str.strip_chars()
    is_minus_one = cell.is_in(["-1", "-1.0"])
    minus_one_is_class = (IS_TRAIN & is_minus_one).any()
    rows = rows.with_columns(is_blank=(cell == "") | (is_minus_one & ~minus_one_is_class))

    file_is_blank = pl.col("is_blank").all().over("table", "split")
    return set_aside(rows, ~IS_TRAIN & file_is_blank, UNLABELLED_SPLIT)


def _with_label_column(rows: pl.DataFrame, labels: Labels, data: DataConfig) -> pl.DataFrame:
    rows = set_aside(rows, pl.col("cell").is_in(list(labels.unwanted)), UNWANTED)
    has_machine = "machine" in rows
    if data.unlabelled == "skip" and not has_machine:
        rows = set_aside(rows, pl.col("cell").is_in(list(labels.missing)), NOT_YET_LABELLED)

    dtypes = {"regression": pl.Float32(), "multilabel": pl.List(pl.Int32)}
    label_by_cell = pl.DataFrame(
        {"cell": list(labels.values), "label": list(labels.values.values())},
        schema={"cell": pl.String, "label": dtypes.get(labels.task, pl.Int64())},
    )
    rows = rows.join(label_by_cell, on="cell", how="left", maintain_order="left")
    if has_machine:
        return rows.with_columns(label=pl.when(BY_MACHINE).then("machine").otherwise("label"))
    return rows
