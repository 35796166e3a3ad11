"""Gives each row its split, from hashes that never change: old models carry them."""

import hashlib
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from finetide.data.dataset import SIDES
from finetide.data.readers.table import BATCH_ROWS

DUPLICATE = "repeats an earlier row of its held-out split"
OVERLAP = "also stands in a held-out split"
ROW_ID = pl.col("id").str.strip_chars().str.replace(r"^(\d+)\.0$", "$1")  # 7.0 is 7
IN_USE = pl.col("reason").is_null()
_MIXER = 0x9E3779B97F4A7C16  # even, or a pair of two equal texts would always have an even hash
_ORDERED_MIXER = 0xC2B2AE3D27D4EB4F  # another, so that the two hashes of a pair are never confused


def hash_text(text: str) -> bytes:
    """Eight bytes that stand for a text, whatever its case, spacing and Unicode form."""
    normal = unicodedata.normalize("NFKC", text).casefold().strip()
    if "  " in normal or not normal.isprintable():  # else this slow part would change nothing
        normal = " ".join(normal.split())
    return hashlib.blake2b(normal.encode(), digest_size=8).digest()


def hash_row(texts: Sequence[str]) -> int:
    """One row's `hash`, as `with_hashes` gives it to many."""
    sides = [int.from_bytes(hash_text(text), "little") for text in texts]
    return sides[0] if len(sides) == 1 else (min(sides) * _MIXER + max(sides)) % 2**64


def ordered_hash(texts: Sequence[str]) -> int:
    """What a label is about. Unlike `hash_row`, it tells the pair (a, b) from (b, a)."""
    first, *second = (hash_row([text]) for text in texts)
    return (first * _ORDERED_MIXER + second[0]) % 2**64 if second else first


def hash_column(texts: pl.Series) -> pl.Series:
    digests = b"".join(
        b"".join(map(hash_text, texts.slice(start, BATCH_ROWS).fill_null("").to_list()))
        for start in range(0, len(texts), BATCH_ROWS)
    )
    return pl.Series(np.frombuffer(digests, "<u8"))


def sides_of(rows: pl.DataFrame) -> list[str]:
    return [side for side in SIDES if side in rows.columns]


def with_hashes(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds `hash` and `ordered`, and for pairs `sentence1_hash` and `sentence2_hash`."""
    if "sentence2" not in rows.columns:
        return rows.with_columns(hash=hash_column(rows["sentence1"])).with_columns(ordered="hash")
    sides = {f"{side}_hash": hash_column(rows[side]) for side in SIDES}
    # The same in either order. Unsigned arithmetic wraps.
    pair = (pl.min_horizontal(*sides) * pl.lit(_MIXER, pl.UInt64)) + pl.max_horizontal(*sides)
    ordered = pl.col("sentence1_hash") * pl.lit(_ORDERED_MIXER, pl.UInt64) + pl.col(
        "sentence2_hash"
    )
    return rows.with_columns(**sides).with_columns(hash=pair, ordered=ordered)


def looked_up(column: str, values: Mapping[int, Any], kind: Any = pl.String) -> pl.Expr:
    """Null for the rows that `values` does not have."""
    keys = pl.Series(values.keys(), dtype=pl.UInt64)
    found = pl.Series(values.values(), dtype=kind)
    return (
        pl.col(column).cast(pl.UInt64).replace_strict(keys, found, default=None, return_dtype=kind)
    )


def id_hashes(rows: pl.DataFrame) -> pl.Expr:
    """Null for a row that has no id."""
    if "id" not in rows.columns:
        return pl.lit(None, pl.UInt64)
    return pl.when(ROW_ID != "").then(hash_column(rows.select(ROW_ID).to_series()))


def group_hashes(rows: pl.DataFrame) -> pl.Expr:
    """Null for a row that is of no group."""
    if "group" not in rows.columns:
        return pl.lit(None, pl.UInt64)
    return pl.when(pl.col("group").str.strip_chars() != "").then(hash_column(rows["group"]))


def set_aside(rows: pl.DataFrame, which: pl.Expr, reason: str | pl.Expr) -> pl.DataFrame:
    """Gives a reason to those of the rows that have none yet."""
    why = pl.lit(reason) if isinstance(reason, str) else reason
    return rows.with_columns(reason=pl.coalesce("reason", pl.when(which).then(why)))


def assign(rows: pl.DataFrame, carve: list[str], percent: int) -> pl.DataFrame:
    """Carves the missing splits from train, and sets aside what would leak between splits."""
    # Each split has its own range, so carving one never depends on whether the other is given.
    bucket = pl.coalesce(group_hashes(rows), "hash") % 100
    ranges = {"validation": bucket < percent, "test": bucket >= 100 - percent}
    rows = _without_overlap(rows)
    if "moment" in rows.columns:
        ranges = _newest(carve, percent)
        rows = rows.with_columns(age=_age_rank())
    for split in carve:
        is_carved = ranges[split]
        if "placed" in rows.columns:  # by the review that chose the row
            is_carved = pl.coalesce(pl.col("placed") == split, is_carved)
        is_carved &= pl.col("split") == "train"
        rows = rows.with_columns(split=pl.when(is_carved).then(pl.lit(split)).otherwise("split"))
    if {"group", "moment"} & set(rows.columns):  # one text may be of two groups, or two days
        rows = _without_overlap(rows)

    same = [name for name in ("split", *SIDES, "label") if name in rows.columns]
    held_out = rows.filter(IN_USE, pl.col("split") != "train")
    suspects = held_out.filter(pl.col("hash").is_duplicated())
    repeats = suspects.filter(pl.int_range(pl.len()).over(same) > 0)
    return set_aside(rows, pl.col("row").is_in(repeats["row"].implode()), DUPLICATE)


def _age_rank() -> pl.Expr:
    """Among the training rows in use, from 0 for the newest up to 100. Hashes break ties."""
    usable = (pl.col("split") == "train") & IN_USE
    usable &= pl.col("moment").is_not_null()  # a row that a review added has none
    rank = pl.when(usable).then(pl.struct("moment", "hash")).rank("ordinal", descending=True)
    return 100 * (rank - 1) / usable.sum()


def _newest(carve: list[str], percent: int) -> dict[str, pl.Expr]:
    """Test takes the newest rows, and validation those before them."""
    return {
        split: pl.col("age").is_between(at * percent, (at + 1) * percent, closed="left")
        for at, split in enumerate(reversed(carve))
    }


def _without_overlap(rows: pl.DataFrame) -> pl.DataFrame:
    held_out = pl.col("hash").filter(IN_USE, pl.col("split") != "train")
    leaks = (pl.col("split") == "train") & pl.col("hash").is_in(held_out.implode())
    return set_aside(rows, leaks, OVERLAP)
