"""Small helpers for the polars frame that holds the rows while they are validated.

No row is ever dropped from that frame. One that is not to be used gets a `reason`.
"""

from collections.abc import Mapping
from typing import Any

import polars as pl

from finetide.data.dataset import BESIDE, SIDES

IN_USE = pl.col("reason").is_null()
IS_TRAIN = pl.col("split") == "train"
# Whether only a machine has labelled the row. Validation marks them all before it splits them.
BY_MACHINE = pl.col("by_machine")
ROW_ID = pl.col("id").str.strip_chars().str.replace(r"^(\d+)\.0$", "$1")  # 7.0 is 7


def text_columns(rows: pl.DataFrame) -> list[str]:
    return [side for side in SIDES if side in rows.columns]


def beside_columns(rows: pl.DataFrame) -> list[str]:
    return [name for name in rows.columns if name.startswith(BESIDE)]


def is_filled(column: str) -> pl.Expr:
    return pl.col(column).str.strip_chars() != ""


def looked_up(column: str, values: Mapping[int, Any], dtype: Any = pl.String) -> pl.Expr:
    """The value that a mapping has for each row's cell, or null if it has none."""
    old = pl.Series(values.keys(), dtype=pl.UInt64)
    new = pl.Series(values.values(), dtype=dtype)
    return pl.col(column).cast(pl.UInt64).replace_strict(old, new, default=None, return_dtype=dtype)


def set_aside(rows: pl.DataFrame, condition: pl.Expr, reason: str | pl.Expr) -> pl.DataFrame:
    """Give a reason to the rows that meet the condition and have no reason yet."""
    if isinstance(reason, str):
        reason = pl.lit(reason)
    return rows.with_columns(reason=pl.coalesce("reason", pl.when(condition).then(reason)))
