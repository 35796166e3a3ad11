"""Which of the rows with one text a correction is about, by the cells beside that text."""

import math
from collections import defaultdict
from dataclasses import replace

import polars as pl

from finetide.data.cell_values import category_key, number_in
from finetide.data.corrections.correction_files import LabelCorrection
from finetide.data.frames import beside_columns
from finetide.data.hashes import ordered_hash
from finetide.data.loading.loaded import Loaded
from finetide.system.text import listed

SPREADSHEET_PRECISION = 1e-9  # it saves a number as it shows it, to about ten digits

RowCells = dict[str, str]  # by the column's name


def with_their_cells(
    corrections: list[LabelCorrection], loaded: Loaded, warnings: list[str]
) -> list[LabelCorrection]:
    """A correction for each row that one is about, with that row's cells."""
    names = loaded.beside_names
    if not names:
        return corrections
    rows_by_text = _cells_by_text(corrections, loaded)

    completed = []
    broad = []
    for correction in corrections:
        rows = _rows_meant(correction, rows_by_text[ordered_hash(correction.texts)])
        if len(rows) > 1:
            broad.append(correction.place)
        as_added = dict.fromkeys(names, "") | correction.beside
        completed += [replace(correction, beside=cells) for cells in rows or [as_added]]

    if broad:
        warnings.append(
            "Corrections count for several rows that have one text and other cells beside it: "
            f"{listed(broad, 3)}. To correct one of them, give its id or its cells."
        )
    return completed


def _cells_by_text(corrections: list[LabelCorrection], loaded: Loaded) -> dict[int, list[RowCells]]:
    """The distinct cells of the rows that have a corrected text, by its ordered hash."""
    hashes = pl.Series([ordered_hash(answer.texts) for answer in corrections], dtype=pl.UInt64)
    rows = loaded.in_use.filter(pl.col("ordered").is_in(hashes.implode()))
    rows = rows.unique("inputs", keep="first", maintain_order=True)

    by_text = defaultdict(list)
    for text, *cells in rows.select("ordered", pl.col(beside_columns(rows)).fill_null("")).rows():
        by_text[text].append(dict(zip(loaded.beside_names, cells, strict=True)))
    return by_text


def _rows_meant(correction: LabelCorrection, rows: list[RowCells]) -> list[RowCells]:
    """Of the rows with its text, those that have its cells. If none has, it adds a row."""
    given = correction.beside
    for is_same in (_is_same_value, _is_same_in_a_spreadsheet):
        fitting = [row for row in rows if all(is_same(given[name], row[name]) for name in given)]
        if fitting:
            return fitting

    has_no_cells = not any(map(category_key, given.values()))
    was_updated = bool(correction.present) and len(rows) == 1  # since it was sent out
    return rows if has_no_cells or was_updated else []


def _is_same_value(given: str, cell: str) -> bool:
    return category_key(given) == category_key(cell)


def _is_same_in_a_spreadsheet(given: str, cell: str) -> bool:
    """A spreadsheet drops leading zeros and currency signs, and may write a decimal comma."""
    return _is_same_value(given, cell) or any(
        math.isclose(first, second, rel_tol=SPREADSHEET_PRECISION)
        for first in _readings(given)
        for second in _readings(cell)
    )


def _readings(cell: str) -> list[float]:
    numbers = (number_in(cell, mark) for mark in ".,")
    return [number for number in numbers if number is not None]
