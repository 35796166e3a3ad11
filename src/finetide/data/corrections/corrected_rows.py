"""The row that a correction is about, as the texts that the model reads."""

from collections import defaultdict
from dataclasses import replace

import polars as pl

from finetide.data import columns, splits
from finetide.data.corrections.reading import Correction
from finetide.data.corrections.row_ids import is_damaged
from finetide.data.loading import WRITTEN, Loaded
from finetide.data.markup import visible_text
from finetide.data.splits import IN_USE, ROW_ID, hash_row, ordered_hash
from finetide.errors import UserError
from finetide.system.text import listed, quoted

Texts = tuple[str, ...]


def with_their_rows(
    given: list[Correction], found: Loaded, warnings: list[str]
) -> list[Correction]:
    id_columns = {one.by_id[0] for one in given if one.by_id}
    by_id = {name: _texts_by_id(found, name) for name in id_columns}
    given = [_named_by_id(one, by_id[one.by_id[0]]) if one.by_id else one for one in given]
    rows = found.rows.filter(IN_USE)
    html = _html_rows(rows)
    given = _as_sent(given, rows, list(html), warnings)
    visible = {ordered_hash(written): texts for written, texts in html.items()}
    exported = set(rows["ordered"])

    def as_read(one: Correction) -> Correction:
        # What is visible of HTML may look like HTML, so it is not read twice.
        if (key := ordered_hash(one.texts)) in exported:
            return one
        return replace(one, texts=list(visible.get(key) or map(visible_text, one.texts)))

    return list(map(as_read, given))


def _html_rows(rows: pl.DataFrame) -> dict[Texts, Texts]:
    """The visible texts by the written ones, which release 0.3.0 sent out for review."""
    if WRITTEN[0] not in rows.columns:
        return {}
    sides = splits.sides_of(rows)
    both = rows.select(*WRITTEN[: len(sides)], *sides).drop_nulls().rows()
    pairs = ((row[: len(sides)], row[len(sides) :]) for row in both)
    return {written: texts for written, texts in pairs if written != texts}


def _texts_by_id(found: Loaded, column: str) -> dict[str, set[Texts]]:
    """Of the rows with an id, those in use count, if there are any."""
    ids = pl.concat(
        pl.DataFrame({"line": table.lines, "id": columns.series(table, column)}).with_columns(
            table=pl.lit(number)
        )
        for number, table in enumerate(found.tables)
    )
    sides = splits.sides_of(found.rows)
    rows = found.rows.filter(~pl.col("is_malformed")).select("table", "line", "reason", *sides)
    rows = rows.join(ids, on=["table", "line"]).with_columns(ROW_ID).filter(pl.col("id") != "")
    rows = rows.filter(IN_USE | ~IN_USE.any().over("id"))
    texts = defaultdict(set)
    for row_id, *cells in rows.select("id", pl.col(sides).fill_null("")).iter_rows():
        texts[row_id].add(tuple(cells))
    return texts


def _named_by_id(one: Correction, texts: dict[str, set[Texts]]) -> Correction:
    column, cell = one.by_id or ("", "")
    row_id = cell.strip()
    named = texts.get(row_id) or texts.get(row_id.removesuffix(".0")) or set()
    about = f"{quoted(cell)} under {quoted(column)}"
    if not named:
        raise UserError(
            f"{one.place}: no row of the data has {about}. Mend it, or delete the line."
        )
    if len(set(map(ordered_hash, named))) > 1:
        raise UserError(
            f"{one.place}: several texts have {about}. Give the text beside the label, or set "
            "data.id to a column that tells the rows apart."
        )
    return replace(one, texts=list(min(named)))


def _as_sent(
    given: list[Correction], rows: pl.DataFrame, html: list[Texts], warnings: list[str]
) -> list[Correction]:
    """With the texts that a spreadsheet has cut or changed put back. Other texts stand."""
    ids = pl.Series([one.sent.hash for one in given if one.sent], dtype=pl.UInt64).implode()
    named = rows.filter(pl.col("hash").is_in(ids) | pl.col("ordered").is_in(ids))
    exported: dict[int, list[list[str]]] = {}
    for texts in map(list, [*html, *named.select(splits.sides_of(rows)).fill_null("").rows()]):
        exported[hash_row(texts)] = [texts, texts[::-1]]  # release 0.2.0's ids have no order
        exported[ordered_hash(texts)] = [texts]
    kept, rewritten = [], []
    for one in given:
        sent = one.sent
        if not sent or sent.hash in (ordered_hash(one.texts), hash_row(one.texts)):
            kept.append(one)
            continue
        originals = exported.get(sent.hash) or ([sent.texts] if sent.texts else [])
        fitting = [texts for texts in originals if all(map(is_damaged, one.texts, texts))]
        if fitting and not one.is_copy:
            kept.append(replace(one, texts=fitting[0]))
        elif not originals and not one.is_copy and any(map(is_damaged, one.texts)):
            raise UserError(
                f"{one.place}: a spreadsheet seems to have changed the text to "
                f"{quoted(one.texts[0])}. Put the text back, or delete the row. If the text is "
                "right as it is, clear its row id."
            )
        else:
            kept.append(replace(one, sent=None, present="", suggestion="", reason=""))
            rewritten.append(one.place)
    if rewritten:
        warnings.append(
            "Rows have another text than was sent out, and the answer is for that text: "
            f"{listed(rewritten, 3)}."
        )
    return kept
