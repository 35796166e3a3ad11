"""Finds the row that a correction is about, and gives it the texts that the model reads."""

from collections import defaultdict
from dataclasses import replace

import polars as pl

from finetide.data.corrections.corrected_cells import with_their_cells
from finetide.data.corrections.correction_files import IdCell, LabelCorrection, is_id_of
from finetide.data.frames import IN_USE, ROW_ID, beside_columns, text_columns
from finetide.data.hashes import hash_row, ordered_hash
from finetide.data.loading.loaded import Loaded
from finetide.data.loading.table_rows import WRITTEN
from finetide.data.markup import visible_text
from finetide.data.row_ids import is_damaged
from finetide.data.texts import RowTexts
from finetide.errors import UserError
from finetide.system.text import listed, quoted

Content = tuple[RowTexts, tuple[str, ...]]  # a row's texts, and the cells beside them


def with_their_rows(
    corrections: list[LabelCorrection], loaded: Loaded, warnings: list[str]
) -> list[LabelCorrection]:
    """The corrections, each with the texts and cells of its row as the data has them."""
    rows = loaded.in_use
    html_rows = _html_rows(rows)
    corrections = _with_texts_for_ids(corrections, loaded)
    corrections = _with_damage_undone(corrections, rows, list(html_rows), warnings)

    visible_by_hash = {ordered_hash(written): texts for written, texts in html_rows.items()}
    data_hashes = set(rows["ordered"])

    def without_html(correction: LabelCorrection) -> LabelCorrection:
        row_hash = ordered_hash(correction.texts)
        if row_hash in data_hashes:  # what is visible of HTML may look like HTML again
            return correction
        texts = visible_by_hash.get(row_hash) or map(visible_text, correction.texts)
        return replace(correction, texts=list(texts))

    return with_their_cells(list(map(without_html, corrections)), loaded, warnings)


def _html_rows(rows: pl.DataFrame) -> dict[RowTexts, RowTexts]:
    """The visible texts by the written ones, which stored review files may hold."""
    if WRITTEN[0] not in rows.columns:
        return {}
    sides = text_columns(rows)
    written_sides = WRITTEN[: len(sides)]
    rows = rows.drop_nulls([*written_sides, *sides])
    pairs = zip(rows.select(written_sides).rows(), rows.select(sides).rows(), strict=True)
    return {written: visible for written, visible in pairs if written != visible}


def _with_texts_for_ids(
    corrections: list[LabelCorrection], loaded: Loaded
) -> list[LabelCorrection]:
    id_columns = {correction.by_id.column for correction in corrections if correction.by_id}
    rows_by_column = {column: _rows_by_id(loaded, column) for column in id_columns}

    completed = []
    for correction in corrections:
        cell = correction.by_id
        if not cell:
            completed.append(correction)
            continue
        for texts, cells in _look_up(cell, rows_by_column[cell.column], correction.place):
            beside = dict(zip(loaded.beside_names, cells, strict=True))
            completed.append(replace(correction, texts=list(texts), beside=beside))
    return completed


def _rows_by_id(loaded: Loaded, column: str) -> dict[str, set[Content]]:
    """Of the rows with one id, those in use count, if there are any."""
    rows = loaded.rows.with_columns(id=loaded.source_cells(loaded.rows, column))
    rows = rows.with_columns(ROW_ID).filter(pl.col("id") != "")
    rows = rows.filter(IN_USE | ~IN_USE.any().over("id"))

    sides = text_columns(rows)
    cells = pl.col(*sides, *beside_columns(rows)).fill_null("")
    contents = defaultdict(set)
    for row_id, *row in rows.select("id", cells).iter_rows():
        contents[row_id].add((tuple(row[: len(sides)]), tuple(row[len(sides) :])))
    return contents


def _look_up(cell: IdCell, rows_by_id: dict[str, set[Content]], place: str) -> list[Content]:
    row_id = cell.value.strip()
    matches = rows_by_id.get(row_id) or rows_by_id.get(row_id.removesuffix(".0"))
    described = f"{quoted(cell.value)} under {quoted(cell.column)}"
    if not matches:
        raise UserError(
            f"{place}: no row of the data has {described}. Mend or delete it, or give the text "
            "beside the label, which adds the row."
        )
    if len({ordered_hash(texts) for texts, _ in matches}) > 1:
        raise UserError(
            f"{place}: several texts have {described}. Give the text beside the label, or set "
            "data.id to a column that tells the rows apart."
        )
    return sorted(matches)


def _with_damage_undone(
    corrections: list[LabelCorrection],
    rows: pl.DataFrame,
    html_texts: list[RowTexts],
    warnings: list[str],
) -> list[LabelCorrection]:
    """Put back the texts that a spreadsheet has cut or changed. A person's changes stay."""
    originals = _originals_by_hash(corrections, rows, html_texts)
    restored = []
    rewritten_places = []
    for correction in corrections:
        if correction.sent and not is_id_of(correction.sent, correction.texts):
            original = _damaged_original(correction, originals.get(correction.sent.hash, []))
            if original:
                correction = replace(correction, texts=original)
            else:
                correction = replace(correction, sent=None, present="", suggestion="", reason="")
                rewritten_places.append(correction.place)
        restored.append(correction)

    if rewritten_places:
        warnings.append(
            "Rows have another text than was sent out, and the answer is for that text: "
            f"{listed(rewritten_places, 3)}."
        )
    return restored


def _originals_by_hash(
    corrections: list[LabelCorrection], rows: pl.DataFrame, html_texts: list[RowTexts]
) -> dict[int, list[list[str]]]:
    """The texts of the data that each id in the corrections may stand for."""
    hashes = [correction.sent.hash for correction in corrections if correction.sent]
    sent = pl.Series(hashes, dtype=pl.UInt64).implode()
    sent_rows = rows.filter(pl.col("hash").is_in(sent) | pl.col("ordered").is_in(sent))
    sent_texts = sent_rows.select(text_columns(rows)).fill_null("").rows()

    originals = {}
    for texts in map(list, [*html_texts, *sent_texts]):
        originals[hash_row(texts)] = [texts, texts[::-1]]  # a stored id may have no order
        originals[ordered_hash(texts)] = [texts]
    return originals


def _damaged_original(correction: LabelCorrection, originals: list[list[str]]) -> list[str] | None:
    """The texts that a spreadsheet has made into the correction's, if it has."""
    if correction.is_copy:
        return None
    if not originals and correction.sent and correction.sent.texts:
        originals = [correction.sent.texts]

    for texts in originals:
        if all(map(is_damaged, correction.texts, texts)):
            return texts
    if not originals and any(map(is_damaged, correction.texts)):
        raise UserError(
            f"{correction.place}: a spreadsheet seems to have changed the text to "
            f"{quoted(correction.texts[0])}. Put the text back, or delete the row. If the text is "
            "right as it is, clear its row id."
        )
    return None
