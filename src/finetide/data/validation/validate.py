"""From stored files to checked, labelled and split rows, with every other row accounted for."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import polars as pl
import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.data.column_kinds import Readings, read_column
from finetide.data.dataset import BESIDE, CORRECTIONS, NOT_YET_LABELLED, REVIEWED_FILE, SUMMARY_FILE
from finetide.data.dates import moments
from finetide.data.frames import IN_USE, IS_TRAIN, is_filled, set_aside, text_columns
from finetide.data.labels import paths
from finetide.data.labels.task import Labels
from finetide.data.loading import metadata
from finetide.data.loading.load import load_rows
from finetide.data.loading.loaded import Loaded
from finetide.data.summary import Summary
from finetide.data.tools.export import JOINED
from finetide.data.validation import (
    checks,
    column_worth,
    doubts,
    machine_labels,
    pairs,
    repeats,
    splitting,
    votes,
)
from finetide.data.validation.dataset_files import write_rows
from finetide.data.validation.row_labels import UNLABELLED_SPLIT, UNWANTED, with_labels
from finetide.errors import UserError
from finetide.spec import SPLITS, ColumnKind, Spec
from finetide.system.files import write_json
from finetide.system.text import counted, quoted, set_flag

USUAL_COLUMN_SHARE = 0.95  # of the rows have a joined column that is expected of every input
NO_ANSWERS = pa.table({})
NOT_MEASURING = "only a machine labelled it"  # a reason to set a row aside


@dataclass(frozen=True)
class Checked:
    """Rows that are labelled and sound, and not yet split."""

    loaded: Loaded
    labels: Labels | None
    beside: Readings


def validate_files(
    files: list[Path],
    data: DataConfig,
    folder: Path,
    *,
    labelled: bool,
    whole: bool,
    with_test: bool = True,
    llm_answers: pa.Table | None = None,
) -> None:
    """Write the files of a `Dataset` to `folder`.

    `whole` makes every row a test row, for judging a model that exists. `llm_answers` is a table,
    though perhaps an empty one, wherever an LLM is asked.
    """
    checked = _checked(files, data, llm_answers, labelled=labelled)
    loaded = _with_splits(checked.loaded, data, whole=whole, with_test=with_test)

    spec = _spec(loaded, checked.labels, checked.beside, data)
    spec.save(folder)
    if loaded.reviewed is not None:
        flattery = doubts.flattery(loaded)
        write_json(folder / REVIEWED_FILE, {"hashes": loaded.reviewed, "flattery": flattery})
        if flattery:
            loaded = loaded.with_warnings(flattery)
    summary = _summarise(loaded, spec, data, whole=whole, with_test=with_test)
    if labelled and not whole:
        summary = _with_columns_judged(summary, loaded, spec, data)
    write_json(folder / SUMMARY_FILE, asdict(summary))
    write_rows(loaded, spec, folder)


def unanswered_rows(files: list[Path], data: DataConfig) -> tuple[list[str], pa.Table]:
    """The classes, and the distinct texts for which no machine has given one.

    People's rows come first, as they measure the machine. A hash orders the rest, so that the
    first ones are a random sample, which more rows do not reshuffle.
    """
    checked = _checked(files, data, NO_ANSWERS, labelled=True)
    rows = checked.loaded.rows
    sides = text_columns(rows)
    is_unlabelled = pl.col("reason").is_in([NOT_YET_LABELLED, machine_labels.NO_CLASS])
    rows = rows.filter(IN_USE | is_unlabelled, pl.col("machine").is_null(), *map(is_filled, sides))
    rows = rows.sort(~IN_USE, "ordered", "row").unique("ordered", keep="first", maintain_order=True)
    texts = rows.select(sides).to_arrow().cast(pa.schema(dict.fromkeys(sides, pa.string())))
    return checked.loaded.classes, texts


def _checked(
    files: list[Path], data: DataConfig, llm_answers: pa.Table | None, *, labelled: bool
) -> Checked:
    if not labelled:
        data = data.model_copy(update=dict.fromkeys(["columns", "levels", "machine_label"]))
    data_files = [path for path in files if not path.stem.endswith(CORRECTIONS)]
    loaded = load_rows(data_files, data, labelled=labelled, asks_llm=llm_answers is not None)

    if labelled:
        loaded = repeats.with_labels_joined(loaded, data)
        loaded = votes.with_majority_labels(loaded, data)
    # Before any check, so that a later row also does away with one that was bad.
    loaded = repeats.without_superseded(loaded)

    labels = None
    if labelled:
        loaded, labels = with_labels(loaded, files, data, llm_answers)
    if "by_machine" not in loaded.rows:
        loaded = replace(loaded, rows=loaded.rows.with_columns(by_machine=False))
    if data.time:
        loaded = _with_moments(loaded, data.time, data.date_format)
    beside = _read_beside(loaded, data)
    try:
        return Checked(checks.without_bad_rows(loaded, labels, beside, data), labels, beside)
    except UserError as error:
        doubt = pairs.doubt(loaded, data)  # a blank is bad in a text, and ordinary beside one
        if doubt:
            raise UserError(f"{error}\n{doubt}") from error
        raise


def _read_beside(loaded: Loaded, data: DataConfig) -> Readings:
    """What each column beside the text holds. Rows with no label yet show that too."""
    rows = loaded.rows.filter(IN_USE | (pl.col("reason") == NOT_YET_LABELLED))
    readings = {}
    for name in loaded.beside_names:
        counts = rows.group_by(BESIDE + name).len().drop_nulls().sort(BESIDE + name)
        readings[name] = read_column(name, dict(counts.rows()), data.decimal)
        if readings[name].content == "dates":
            raise UserError(
                f"{quoted(name)} holds dates, and those of new rows will be none that the model "
                "has seen. Give a column made from it, such as the weekday or an age in days. To "
                "hold out the newest rows, set data.time."
            )
        if readings[name].content in ("text", "lists"):
            content = "free text" if readings[name].content == "text" else "lists"
            raise UserError(
                f"{quoted(name)} holds {content}, not a number or a category. To read it with the "
                f"text, use {set_flag('data.join', [name, *loaded.columns.text])}"
            )
    return readings


def _with_moments(loaded: Loaded, column: str, date_format: str | None) -> Loaded:
    cells = loaded.rows["time"].drop_nulls().unique().sort().to_list()
    by_cell = moments(cells, column, date_format)
    moment = pl.col("time").replace_strict(by_cell, default=None, return_dtype=pl.Float64)
    return replace(loaded, rows=loaded.rows.with_columns(moment=moment))


def _with_splits(loaded: Loaded, data: DataConfig, *, whole: bool, with_test: bool) -> Loaded:
    loaded = splitting.with_measuring_rows(loaded)
    if whole:
        rows = set_aside(loaded.rows, ~splitting.MAY_BE_HELD_OUT, NOT_MEASURING)
        return replace(loaded, rows=rows.with_columns(split=pl.lit("test")))
    if data.group:
        checks.require_whole_groups(loaded, data.group)
    is_plain_text = loaded.tables[0].is_plain_text and "label" not in loaded.rows
    rows = splitting.split_rows(loaded.rows, is_plain_text=is_plain_text, with_test=with_test)
    return replace(loaded, rows=rows)


def _spec(loaded: Loaded, labels: Labels | None, beside: Readings, data: DataConfig) -> Spec:
    task = labels.task if labels else "mlm"
    classes = labels.names if labels else []
    spec = Spec(task, loaded.text_names, loaded.label_name or None, classes, visible_text=True)
    if data.join:
        spec = replace(spec, join=loaded.columns.text, usual_columns=_usual_columns(loaded))
    if spec.is_single_label and (data.levels or paths.are_paths(classes)):
        columns = loaded.columns.label if data.levels else []
        spec = replace(spec, levels=paths.names_of_levels(classes, columns))
    if beside:
        kinds: dict[str, ColumnKind] = {
            name: "number" if reading.content == "number" else "category"
            for name, reading in beside.items()
        }
        with_commas = [name for name, reading in beside.items() if reading.decimal_mark == ","]
        spec = replace(spec, columns=kinds, decimal_commas=with_commas or None)
    return spec


def _usual_columns(loaded: Loaded) -> list[str]:
    """The joined columns that nearly every row has."""
    filled = loaded.in_use["filled"].drop_nulls()
    return [
        name
        for position, name in enumerate(loaded.columns.text)
        if filled.list.get(position).sum() >= USUAL_COLUMN_SHARE * len(filled)
    ]


def _summarise(
    loaded: Loaded, spec: Spec, data: DataConfig, *, whole: bool, with_test: bool
) -> Summary:
    used = loaded.in_use
    sizes = {split: int((used["split"] == split).sum()) for split in SPLITS}
    train_labels = _class_counts(used.filter(IS_TRAIN), spec)
    is_labelled = spec.task != "mlm"

    warnings = loaded.warnings + _set_aside_warnings(loaded)
    if not whole and not (sizes["train"] and sizes["validation"]):
        warnings.append(f"{counted(len(used), 'row')} in use: too few to split and train on.")
    elif is_labelled and with_test and not sizes["test"]:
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
        labellers=machine_labels.labellers(loaded, data) if "machine" in loaded.rows else None,
        levels=spec.levels,
        columns=spec.columns or {},
    )


def _with_columns_judged(summary: Summary, loaded: Loaded, spec: Spec, data: DataConfig) -> Summary:
    stops = {
        "pairs": pairs.doubt(loaded, data),
        "leaking_columns": column_worth.leak(loaded, spec, data),
    }
    return replace(
        summary,
        stops={word: message for word, message in stops.items() if message},
        useful_columns=column_worth.useful_columns(loaded, spec, data),
    )


def _set_aside_warnings(loaded: Loaded) -> list[str]:
    """A warning for each reason that some row has. Bad rows have had theirs."""
    reasons = {JOINED, metadata.REJECTED, votes.TIE, votes.NONE_CHOSEN, UNWANTED}
    reasons |= {NOT_MEASURING, machine_labels.LABELLED_TWIN}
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
        splitting.LATER: "that only a machine labelled, from after the held-out rows begin",
        splitting.SAME_GROUP: "that only a machine labelled, of a group that is held out",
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
