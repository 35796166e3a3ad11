"""The hashes by which rows are known. They must never change, since stored versions hold them."""

import hashlib
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from finetide.data.cell_values import category_key
from finetide.data.frames import ROW_ID, beside_columns, is_filled
from finetide.data.readers.table import BATCH_ROWS

# A pair of equal texts hashes to h · (_MIXER + 1). This is even, so that such hashes can be odd.
_MIXER = 0x9E3779B97F4A7C16
_ORDERED_MIXER = 0xC2B2AE3D27D4EB4F  # another, so that the two hashes of a pair are never confused


def hash_text(text: str) -> bytes:
    """Eight bytes that stand for a text, whatever its case, spacing and Unicode form."""
    normal = unicodedata.normalize("NFKC", text).casefold().strip()
    if "  " in normal or not normal.isprintable():  # else this slow part would change nothing
        normal = " ".join(normal.split())
    return hashlib.blake2b(normal.encode(), digest_size=8).digest()


def hash_row(texts: Sequence[str]) -> int:
    """The hash that decides a row's split. It is the same for a pair in either order."""
    sides = [int.from_bytes(hash_text(text), "little") for text in texts]
    if len(sides) == 1:
        return sides[0]
    return (min(sides) * _MIXER + max(sides)) % 2**64


def ordered_hash(texts: Sequence[str]) -> int:
    """The hash of what a label is about. It tells the pair (a, b) from (b, a)."""
    sides = [hash_row([text]) for text in texts]
    if len(sides) == 1:
        return sides[0]
    return (sides[0] * _ORDERED_MIXER + sides[1]) % 2**64


def input_hash(texts: Sequence[str], cells: Iterable[object] = ()) -> int:
    """The hash of all that a model reads of a row. With no cell filled, it is the ordered one."""
    return ordered_hash(texts) ^ _cells_hash(cells)


def _cells_hash(cells: Iterable[object]) -> int:
    keys = [category_key(cell) or "" for cell in cells]
    return hash_row([" | ".join(keys)]) if any(keys) else 0


def hash_column(texts: pl.Series) -> pl.Series:
    digests = []
    for start in range(0, len(texts), BATCH_ROWS):  # so that few Python strings exist at once
        batch = texts.slice(start, BATCH_ROWS).fill_null("").to_list()
        digests.append(b"".join(map(hash_text, batch)))
    return pl.Series(np.frombuffer(b"".join(digests), "<u8"))


def with_hashes(rows: pl.DataFrame) -> pl.DataFrame:
    """Add the texts' hashes, `beside` for the cells beside them, and `inputs` for both."""
    rows = _with_text_hashes(rows)
    beside = pl.lit(0, pl.UInt64)
    if beside_columns(rows):
        cells = rows.select(beside_columns(rows)).iter_rows()
        beside = pl.lit(pl.Series(map(_cells_hash, cells), dtype=pl.UInt64))
    return rows.with_columns(beside=beside, inputs=pl.col("ordered") ^ beside)


def _with_text_hashes(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `hash` and `ordered`, and for pairs `sentence1_hash` and `sentence2_hash`."""
    first = hash_column(rows["sentence1"])
    if "sentence2" not in rows.columns:
        return rows.with_columns(hash=first, ordered=first)

    rows = rows.with_columns(sentence1_hash=first, sentence2_hash=hash_column(rows["sentence2"]))
    sides = ["sentence1_hash", "sentence2_hash"]
    # Unsigned arithmetic wraps, as `% 2**64` does for one row.
    unordered = pl.min_horizontal(sides) * pl.lit(_MIXER, pl.UInt64) + pl.max_horizontal(sides)
    ordered = pl.col(sides[0]) * pl.lit(_ORDERED_MIXER, pl.UInt64) + pl.col(sides[1])
    return rows.with_columns(hash=unordered, ordered=ordered)


def id_hashes(rows: pl.DataFrame) -> pl.Expr:
    """The hash of each row's id, or null if it has none."""
    if "id" not in rows.columns:
        return pl.lit(None, pl.UInt64)
    return pl.when(ROW_ID != "").then(hash_column(rows.select(ROW_ID).to_series()))


def group_hashes(rows: pl.DataFrame) -> pl.Expr:
    """The hash of each row's group, or null if it has none."""
    if "group" not in rows.columns:
        return pl.lit(None, pl.UInt64)
    return pl.when(is_filled("group")).then(hash_column(rows["group"]))
