"""A table's columns: finding one by name, and choosing those of the texts and the label."""

import difflib
import json
import re
import shlex
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from finetide.config.data import AUTO, DataConfig
from finetide.data.column_guesses import (
    ColumnSample,
    infer_label_by_name,
    infer_label_by_values,
    infer_text,
    without,
)
from finetide.data.readers import names
from finetide.data.readers.names import name_key
from finetide.data.readers.table import Table
from finetide.errors import UserError
from finetide.system.text import listed, quoted

if TYPE_CHECKING:
    import polars as pl

COLUMNS_SHOWN = 60

_MODEL_OUTPUT_COLUMN = re.compile(r"(^|\.)(predictions?|suggestions?)\.")
_SPAN_COLUMN = re.compile(r"(?i)(.+\.\d+\.)(entity|start|start_?(offset|pos|index|char))")


class NoColumn(UserError):
    """A table lacks a column that a setting names."""


def find(table: Table, wanted: str) -> str | None:
    """A column by its name however spelled, its path with or without zeros, or its subtitle."""
    if wanted in table.columns:
        return wanted
    key = name_key(re.sub(r"\[(\d+)\]", r".\1", wanted))
    spellings = chain(
        ((name, name) for name in table.columns),
        ((name, name.replace(".0.", ".")) for name in table.columns),
        table.subtitles.items(),
    )
    return next((name for name, spelling in spellings if name_key(spelling) == key), None)


def require(table: Table, wanted: str, setting: str, *, by_number: bool = True) -> str:
    """The column that a setting names or numbers. The error lists those that there are."""
    name = find(table, wanted)
    fields = _object_fields(table, name or wanted)
    if fields:
        raise NoColumn(
            f"In {table.name}, {quoted(wanted)} holds objects. Give one of their fields as "
            f"{setting}: {listed(map(quoted, fields), 10)}."
        )
    if name:
        return name
    if by_number and wanted.isdecimal() and int(wanted) < len(table.columns):
        return list(table.columns)[int(wanted)]

    nearest = difflib.get_close_matches(wanted, table.columns, n=1)
    hint = f"Did you mean {quoted(nearest[0])}?" if nearest else f"Give one of these as {setting}."
    raise NoColumn(f"{table.name} has no column {quoted(wanted)}. {hint}\n{overview(table)}")


def _object_fields(table: Table, name: str) -> list[str]:
    """If a column holds nothing but objects and blanks, the paths of the objects' fields."""
    paths = [_without_positions(path) for path in table.columns if path.startswith(f"{name}.")]
    fields = [path for path in dict.fromkeys(paths) if not re.fullmatch(r".*\.\d+", path)]
    if fields and name in table.columns and any(table.columns[name].to_pylist()):
        return []
    return fields


def _without_positions(path: str) -> str:
    return re.sub(r"\.\d+(?=\.)", "", path)


def as_text(table: Table, name: str) -> pa.ChunkedArray:
    """A column as strings, with declared classes by name and a list as JSON."""
    column = table.columns[name]
    classes = dict(enumerate(table.class_names.get(name, ())))
    if pa.types.is_nested(column.type) or classes:
        spell = partial(_spelled, classes=classes)
        chunks = [map(spell, chunk.to_pylist()) for chunk in column.chunks]
        return pa.chunked_array(chunks, pa.string())

    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    try:
        return column.cast(pa.string())
    except pa.ArrowException as error:
        raise UserError(
            f"{table.name}: the column {quoted(name)} holds {column.type}, not text. Give another."
        ) from error


def _spelled(value: object, classes: dict[int, str]) -> str | None:
    if isinstance(value, list):
        return json.dumps([_spelled(item, classes) for item in value], ensure_ascii=False)
    if classes and isinstance(value, int):
        return classes.get(value)  # -1 is no label
    return None if value is None else str(value)


def series(table: Table, wanted: str) -> "pl.Series":
    """A column as strings, all null if the table lacks it."""
    import polars as pl  # answering a text needs this module, and not polars

    name = find(table, wanted)
    return pl.Series(as_text(table, name) if name else [None] * len(table.cells), dtype=pl.String)


def overview(table: Table) -> str:
    """A line for each column, with its first value, for an error message."""

    def example(column: pa.ChunkedArray) -> str:
        values = (value for value in column[:100].to_pylist() if value not in (None, ""))
        return quoted(next(values, ""))

    shown = [name for name in table.columns if name not in table.not_inferred][:COLUMNS_SHOWN]
    lines = [f"  {name}: {example(table.columns[name])}" for name in shown]
    if len(table.columns) > len(lines):
        lines.append(f"  and {len(table.columns) - len(lines):,} more")
    return "\n".join([f"Its columns ({listed(table.how, 9)}):", *lines])


@dataclass(frozen=True)
class Columns:
    text: list[str]
    label: list[str]  # one; none for unlabelled text; or several that together hold the labels


def choose_columns(table: Table, data: DataConfig) -> Columns:
    """The text and label columns of a labelled table: as given, or inferred if that is clear."""
    samples = samples_of(table, data)
    given_text = _given_text(table, data)
    label_setting = data.label or table.label
    if data.levels:
        given_label = [require(table, name, "--level") for name in data.levels]
    else:
        given_label = _given_label(table, label_setting) if label_setting else []

    label = given_label or infer_label_by_name(without(samples, given_text))
    text = given_text or infer_text(without(samples, label), None, has_header=table.has_header)
    if text and not label:
        label = infer_label_by_values(without(samples, text))
    chosen = Columns(text, label)
    if not text or not label:
        raise _unclear(table, samples, chosen)

    _require_distinct(text + label)
    inferred = set(text + label) - set(given_text + given_label)
    if any(f"{name} (2)" in table.columns for name in inferred):  # two columns have its name
        raise _unclear(table, samples, Columns([], []))
    if not (table.label or data.levels or names_a_position(label_setting or "")):
        for name in label:
            _require_no_siblings(table, name)
    return chosen


def _require_distinct(chosen: list[str]) -> None:
    for name in chosen:
        if chosen.count(name) > 1:
            raise UserError(
                f"The column {quoted(name)} is given twice. Give each --text and --label its own."
            )


def names_a_position(path: str) -> bool:
    """Whether a path picks one item of a list, as `tags.0.name` and `tags[0].name` do."""
    return re.search(r"[.\[]\d+[.\]]", path) is not None


def _require_no_siblings(table: Table, name: str) -> None:
    path = _without_positions(name)
    if name != path and sum(_without_positions(other) == path for other in table.columns) > 1:
        raise UserError(
            f"In {table.name}, {quoted(name)} is one of a list. For all of them, give only "
            f"--label {shlex.quote(path)}. For this one alone, give --label {shlex.quote(name)}."
        )


def choose_text(table: Table, data: DataConfig, count: int | None = None) -> list[str]:
    """The text columns of a table that need not have labels. A model may need `count` of them."""
    if table.is_plain_text and count != 2:
        return ["text"]
    text = _given_text(table, data)
    if text:
        return text

    samples = samples_of(table, data)
    label = [find(table, data.label) or data.label] if data.label else infer_label_by_name(samples)
    text = infer_text(without(samples, label), count, has_header=table.has_header)
    if text:
        return text

    remedies = {
        None: "Give --text COL, twice for pairs.",
        1: "Give --text COL.",
        2: "Give --text COL --text COL: the model reads pairs.",
    }
    raise UserError(
        f"It is not clear which columns of {table.name} hold the text.\n{overview(table)}\n"
        f"{remedies[count]}"
    )


def _given_text(table: Table, data: DataConfig) -> list[str]:
    setting = "data.join" if data.join else "--text"
    return [require(table, name, setting) for name in data.join or data.text or ()]


def samples_of(table: Table, data: DataConfig) -> list[ColumnSample]:
    """A sample of each column that could hold the text or the label."""
    with_roles = [data.id, data.group, data.time, data.annotator, data.machine_label]
    with_roles += [*(data.columns or ()), *(data.levels or ())]
    if data.split != AUTO:
        with_roles.append(data.split)
    reserved = {find(table, name) for name in with_roles if name}
    reserved.update(table.not_inferred)
    if table.has_header and "1" not in table.columns:
        reserved.add("0")  # pandas' index, which has no name

    spans = tuple({match[1] for match in map(_SPAN_COLUMN.fullmatch, table.columns) if match})
    samples = []
    for name, column in table.columns.items():
        is_annotation = name.startswith(spans) or _MODEL_OUTPUT_COLUMN.search(name)
        if not (name in reserved or is_bookkeeping(name) or is_annotation):
            samples.append(ColumnSample.take(name, column))
    return samples


def is_bookkeeping(name: str) -> bool:
    """Whether a column's name says that it holds ids, row numbers or splits."""
    is_index = name.startswith(("Unnamed: ", "__index"))
    return is_index or names.is_id(name) or names.leaf(name) in names.BOOKKEEPING


def _given_label(table: Table, label: str) -> list[str]:
    """The columns of `--label a,b`. A comma stands between names, unless one name has it."""
    parts = label.split(",")
    label_columns = []
    while parts:
        count = len(parts)
        while count > 1 and not find(table, ",".join(parts[:count])):
            count -= 1
        label_columns.append(require(table, ",".join(parts[:count]).strip(), "--label"))
        parts = parts[count:]
    return label_columns


def _unclear(table: Table, samples: list[ColumnSample], chosen: Columns) -> UserError:
    """The error that lists the columns, with the likeliest as an example of the flags to give."""
    if table.unit == "message":
        return UserError(
            f"{table.name} is mail, and nothing gives its classes. Give a folder with a subfolder "
            "or an mbox file for each class, or name a header, as in --label to."
        )
    if len(table.columns) < 2:
        return UserError(
            f"{table.name} has one column, and training needs a text and a label.\n"
            f"{overview(table)}\nIf it has more, set data.separator. If each line is a label, a "
            "space and the text, use --set data.separator=space. Texts and labels in files side "
            "by side are read if they are named like train_text.txt and train_labels.txt."
        )

    roles = {"text": chosen.text, "label": chosen.label}
    missing = " and ".join(role for role in roles if not roles[role])
    lines = [f"It is not clear which columns of {table.name} hold the {missing}.", overview(table)]
    lines += _suggestion(samples, chosen)
    if not chosen.text:
        lines.append(
            "Give --text twice for pairs, or --set 'data.join=[subject, body]' for one text."
        )
    return UserError("\n".join(lines))


def _suggestion(samples: list[ColumnSample], chosen: Columns) -> list[str]:
    """The lines that offer flags for the columns that are not chosen yet."""
    text = chosen.text or _likeliest_text(without(samples, chosen.label))
    likeliest = [] if chosen.label else _likeliest_labels(samples, text)
    label = chosen.label or [sample.name for sample in likeliest]
    flags = [f"--text {shlex.quote(name)}" for name in text or ["COL"]]
    flags += [f"--label {shlex.quote(_without_positions(name))}" for name in label or ["COL"]]

    lines = []
    if len(likeliest) == 1:
        [sample] = likeliest
        commonest = [quoted(value, 30) for value, _ in Counter(sample.values).most_common()]
        line = f"The likeliest label is {quoted(sample.name)}. It has {listed(commonest, 4)}"
        if sample.blank_share:
            line += f", and is blank in {sample.blank_share:.0%} of rows"
            flags.append("--set data.unlabelled=skip")
        lines.append(f"{line}.")
    return [*lines, f"Name them, for example: {' '.join(flags)}"]


def _is_worth_suggesting(sample: ColumnSample) -> bool:
    repeats_a_name = re.search(r" \(\d+\)$", sample.name)
    return sample.distinct > 1 and not repeats_a_name


def _likeliest_text(samples: list[ColumnSample]) -> list[str]:
    def text_rank(sample: ColumnSample) -> tuple[bool, float]:
        return sample.is_prose, sample.mean_length * (1 - sample.blank_share)

    best = max(filter(_is_worth_suggesting, samples), key=text_rank, default=None)
    return [best.name] if best else []


def _likeliest_labels(samples: list[ColumnSample], text: list[str]) -> list[ColumnSample]:
    """One column, or else one for each annotator or for each label."""
    others = without(samples, text)
    candidates = list(filter(_is_worth_suggesting, others))
    if not candidates:
        return []
    best = max(reversed(candidates), key=lambda sample: sample.label_rank)  # the last among equals
    is_named = best.label_name_score > 0

    people = [
        sample for sample in samples if names.is_vote_column(sample.name) and not sample.is_metadata
    ]
    if len(people) > 1 and not is_named:
        return people
    flags = [sample for sample in others if sample.is_flag]
    if len(flags) > 2 and (best.is_flag or not is_named):
        return flags
    return [best]
