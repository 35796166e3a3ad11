"""A table whose columns are unlike the data's is left out only if it cannot be more of the data."""

import pyarrow as pa

from finetide.config.data import DataConfig
from finetide.data import columns
from finetide.data.columns import Columns
from finetide.data.readers import names
from finetide.data.readers.table import Table, distinct_names
from finetide.data.sources.listing import ignore_setting, is_ignored
from finetide.errors import UserError
from finetide.system.text import listed, quoted, set_flag

SAMPLE_ROWS = 1000
FEW_ROWS = 50


def is_left_out(table: Table, data: DataConfig) -> bool:
    """Whether `data.ignore` names this sheet, list or member. Whole files never get this far."""
    names_within = filter(None, (table.part, table.file.partition("/")[2]))
    return any(is_ignored(name, data.ignore) for name in names_within)


def own_name(table: Table, tables: list[Table]) -> str:
    """By which `data.ignore` would leave it out, and not the rest of its file."""
    if table.part and sum(other.file == table.file for other in tables) > 1:
        return table.part
    return table.file.partition("/")[2] or table.file


def rename_columns(table: Table, column_map: dict[str, str]) -> None:
    """A table that has the new name already stays as it is."""
    wanted = {old: new for old, new in column_map.items() if not columns.find(table, new)}
    found = {name: new for old, new in wanted.items() if (name := columns.find(table, old))}
    if not found:
        return
    new_names = distinct_names(found.get(name, name) for name in table.columns)
    table.cells = pa.table(list(table.columns.values()), names=new_names)
    table.class_names = {found.get(old, old): one for old, one in table.class_names.items()}
    table.subtitles = {found.get(old, old): one for old, one in table.subtitles.items()}
    del table.columns  # it is cached


def require_other_things(
    table: Table, name: str, reference: Table, chosen: Columns, mismatch: str, data: DataConfig
) -> None:
    """Stop if a table may be rows like those of `reference`, with a column under another name."""
    if not table.cells.num_rows or (renames := _renames(table, reference, chosen)) is None:
        return
    if renames and table.has_header and reference.has_header:
        how = f"with {set_flag('data.column_map', data.column_map | renames)}"
    else:
        how = f"once it is saved with the columns {listed(map(quoted, reference.columns), 9)}"
    raise UserError(
        f"{table.name} is unlike {reference.name}: {mismatch}. It may be:\n"
        f"  more of the data, {how}\n"
        f"  about something else, with {ignore_setting(data.ignore, name)}\n"
        f"{columns.overview(table)}"
    )


def _renames(table: Table, reference: Table, chosen: Columns) -> dict[str, str] | None:
    """The likeliest new names that would make it like the reference. None if no names would."""
    if table.is_plain_text:  # notes, unless no labels are needed and it is long
        return {} if not chosen.label and table.cells.num_rows >= FEW_ROWS else None
    spare = _spare_columns(table, reference)
    lacking_texts = [name for name in chosen.text if not columns.find(table, name)]
    lacking_labels = [name for name in chosen.label if not columns.find(table, name)]
    if not lacking_texts and not lacking_labels:
        return {} if not reference.has_header or reference.is_plain_text else None
    has_text = len(lacking_texts) < len(chosen.text)
    known = _values(reference, chosen.label[0]) if chosen.label else []
    renames = {}
    for name in lacking_texts:
        least = _mean_length(_values(reference, name)) / 3
        if texts := [one for one in spare if _are_texts(spare[one], least)]:
            longest = max(texts, key=lambda one: _mean_length(spare[one]))
            renames[longest] = name
            del spare[longest]
    if not has_text and not renames:
        return None
    if not lacking_labels:
        labels = _values(table, chosen.label[0]) if chosen.label else []
        return None if not has_text and _is_list_of(labels, known) else renames
    if not spare:
        return None  # texts that have no labels
    label = max(spare, key=lambda one: (_share_among(spare[one], known), _is_label_name(one)))
    is_like_the_label = _share_among(spare[label], known) > 0.5 or _is_label_name(label)
    if not is_like_the_label and all(names.NOT_A_LABEL.search(names.leaf(one)) for one in spare):
        return None  # the same, with their dates and sources
    if not has_text and (not is_like_the_label or _is_list_of(spare[label], known)):
        return None
    return renames | {label: lacking_labels[0]}


def _spare_columns(table: Table, reference: Table) -> dict[str, list[str]]:
    """The values of the columns that the reference lacks, but for ids and empty ones."""
    spare = {}
    for name in table.columns:
        is_id = names.is_id(name) or name.startswith(("Unnamed: ", "__index"))
        is_id |= names.leaf(name) in names.BOOKKEEPING
        is_spare = name not in table.not_inferred and not columns.find(reference, name)
        if is_spare and (not is_id or _is_label_name(name)):
            spare[name] = _values(table, name)
    return {name: values for name, values in spare.items() if values}


def _values(table: Table, name: str) -> list[str]:
    """Some of a column's cells that are not blank."""
    try:
        cells = columns.series(table, name).str.strip_chars().str.to_lowercase()
    except UserError:  # such as images
        return []
    filled = cells.filter(cells.ne("").fill_null(False))
    return list(filled.gather_every(1 + len(filled) // SAMPLE_ROWS))


def _mean_length(values: list[str]) -> float:
    return sum(map(len, values)) / max(1, len(values))


def _are_texts(values: list[str], least_length: float) -> bool:
    with_letters = sum(any(map(str.isalpha, value)) for value in values)
    return 2 * with_letters > len(values) and _mean_length(values) >= min(least_length, 30)


def _share_among(values: list[str], known: list[str]) -> float:
    classes = set(known)
    return sum(value in classes for value in values) / len(values)


def _is_label_name(name: str) -> bool:
    key = names.leaf(name)
    return any(key in group for group in names.LABELS) or bool(names.LIKE_A_LABEL.search(key))


def _is_list_of(values: list[str], known: list[str]) -> bool:
    """Most of the classes, each once, as in a code book."""
    classes = set(known)
    return len(values) == len(set(values)) and 2 * len(classes & set(values)) > len(classes)
