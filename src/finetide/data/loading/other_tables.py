"""Tables beside the data: ignoring them, renaming their columns, and telling if they are data too.

A table whose columns are unlike the data's is left out only if it cannot be more of the data.
"""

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
FEW_ROWS = 50  # a table of fewer may be a list of classes, or notes

Samples = dict[str, list[str]]  # some of each column's cells, by its name


def is_left_out(table: Table, data: DataConfig) -> bool:
    """Whether `data.ignore` names this sheet, list or member. Whole files never get this far."""
    names_within = filter(None, (table.part, table.file.partition("/")[2]))
    return any(is_ignored(name, data.ignore) for name in names_within)


def own_name(table: Table, tables: list[Table]) -> str:
    """The name by which `data.ignore` would leave a table out, and not the rest of its file."""
    if table.part and sum(other.file == table.file for other in tables) > 1:
        return table.part
    return table.file.partition("/")[2] or table.file


def rename_columns(table: Table, column_map: dict[str, str]) -> None:
    """Apply `data.column_map` in place. A table that has a new name already stays as it is."""
    renames = {}
    for old, new in column_map.items():
        name = columns.find(table, old)
        if name and not columns.find(table, new):
            renames[name] = new
    if not renames:
        return

    new_names = distinct_names(renames.get(name, name) for name in table.columns)
    table.cells = pa.table(list(table.columns.values()), names=new_names)
    table.class_names = {renames.get(old, old): value for old, value in table.class_names.items()}
    table.subtitles = {renames.get(old, old): value for old, value in table.subtitles.items()}
    del table.columns  # it is cached


def require_unrelated(
    table: Table, name: str, reference: Table, chosen: Columns, mismatch: str, data: DataConfig
) -> None:
    """Stop if a table may be rows like those of `reference`, with a column under another name."""
    renames = _renames(table, reference, chosen) if table.cells.num_rows else None
    if renames is None:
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
    """The likeliest new names that would make a table like the reference. None if none would."""
    if table.is_plain_text:  # notes, unless no labels are needed and it is long
        return {} if not chosen.label and table.cells.num_rows >= FEW_ROWS else None
    lacking_texts = [name for name in chosen.text if not columns.find(table, name)]
    lacking_labels = [name for name in chosen.label if not columns.find(table, name)]
    if not lacking_texts and not lacking_labels:
        return {} if not reference.has_header or reference.is_plain_text else None

    spare = _spare_columns(table, reference)
    renames = _take_texts(spare, lacking_texts, reference)
    has_text_by_name = len(lacking_texts) < len(chosen.text)
    if not has_text_by_name and not renames:
        return None
    return _with_label(renames, table, reference, chosen, spare, has_text_by_name=has_text_by_name)


def _take_texts(spare: Samples, lacking: list[str], reference: Table) -> dict[str, str]:
    """Take from the spare columns the likeliest one for each text that is lacking."""
    renames = {}
    for name in lacking:
        least_length = _mean_length(_values(reference, name)) / 3
        candidates = [column for column in spare if _are_texts(spare[column], least_length)]
        if candidates:
            longest = max(candidates, key=lambda column: _mean_length(spare[column]))
            renames[longest] = name
            del spare[longest]
    return renames


def _with_label(
    renames: dict[str, str],
    table: Table,
    reference: Table,
    chosen: Columns,
    spare: Samples,
    *,
    has_text_by_name: bool,
) -> dict[str, str] | None:
    """The renames with one for the label, if it is lacking. None if the table has no labels."""
    if not chosen.label:
        return renames
    classes = _values(reference, chosen.label[0])
    lacking = [name for name in chosen.label if not columns.find(table, name)]

    if lacking:
        column = _likeliest_label(spare, classes, needs_evidence=not has_text_by_name)
        if not column:
            return None
        labels = spare[column]
        renames = renames | {column: lacking[0]}
    else:
        labels = _values(table, chosen.label[0])
    return None if not has_text_by_name and _is_code_book(labels, classes) else renames


def _likeliest_label(spare: Samples, classes: list[str], *, needs_evidence: bool) -> str | None:
    if not spare:
        return None
    shares = {name: _share_among(values, classes) for name, values in spare.items()}
    best = max(spare, key=lambda name: (shares[name], _is_label_name(name)))
    if shares[best] > 0.5 or _is_label_name(best):
        return best
    are_dates_and_sources = all(names.NOT_A_LABEL.search(names.leaf(name)) for name in spare)
    return None if needs_evidence or are_dates_and_sources else best


def _spare_columns(table: Table, reference: Table) -> Samples:
    """The columns that the reference lacks, but for ids and empty ones."""
    spare = {}
    for name in table.columns:
        is_spare = name not in table.not_inferred and not columns.find(reference, name)
        if is_spare and (not columns.is_bookkeeping(name) or _is_label_name(name)):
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


def _is_code_book(values: list[str], known: list[str]) -> bool:
    """Whether the values are most of the classes, each once."""
    classes = set(known)
    return len(values) == len(set(values)) and 2 * len(classes & set(values)) > len(classes)
