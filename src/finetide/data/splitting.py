"""Gives each row its split, and sets aside the rows that would leak from one into another."""

import polars as pl

from finetide.data.dataset import SIDES
from finetide.data.frames import IN_USE, IS_TRAIN, set_aside
from finetide.data.hashes import group_hashes

HELD_OUT_PERCENT = 10  # for validation, and again for test
PLAIN_TEXT_PERCENT = 5  # for validation alone

# Reasons to set a row aside.
DUPLICATE = "repeats an earlier row of its held-out split"
OVERLAP = "also stands in a held-out split"
ALSO_IN_TEST = "the text is also in test"


def split_rows(rows: pl.DataFrame, *, is_plain_text: bool) -> pl.DataFrame:
    """Carve from train each held-out split that the files do not give."""
    # An unlabelled test split counts as given: validation stands in, and train keeps its rows.
    present = set(rows.filter(IN_USE | (pl.col("split") == "test"))["split"].unique())
    wanted = ["validation"] if is_plain_text else ["validation", "test"]
    missing = [split for split in wanted if split not in present]
    percent = PLAIN_TEXT_PERCENT if is_plain_text else HELD_OUT_PERCENT

    rows = _without_overlap(rows)
    rows = _carve(rows, missing, percent)
    if {"group", "moment"} & set(rows.columns):  # one text may be of two groups, or two days
        rows = _without_overlap(rows)
    rows = _without_held_out_repeats(rows)

    # Validation rows choose, and a ridge learns from them, so none may be a test row too.
    test_hashes = pl.col("hash").filter(IN_USE, split="test").implode()
    leaks = (pl.col("split") == "validation") & pl.col("hash").is_in(test_hashes)
    return set_aside(rows, leaks, ALSO_IN_TEST)


def _carve(rows: pl.DataFrame, splits: list[str], percent: int) -> pl.DataFrame:
    if "moment" in rows.columns:
        rows = rows.with_columns(age=_age_percentile())
        members = _by_age(splits, percent)
    else:
        members = _by_hash(rows, percent)

    for split in splits:
        is_member = members[split]
        if "placed" in rows.columns:  # by the review that chose the row
            is_member = pl.coalesce(pl.col("placed") == split, is_member)
        moved = pl.when(is_member & IS_TRAIN).then(pl.lit(split)).otherwise("split")
        rows = rows.with_columns(split=moved)
    return rows


def _by_hash(rows: pl.DataFrame, percent: int) -> dict[str, pl.Expr]:
    """Each split has its own buckets, so carving one never depends on the other."""
    bucket = pl.coalesce(group_hashes(rows), "hash") % 100
    return {"validation": bucket < percent, "test": bucket >= 100 - percent}


def _by_age(splits: list[str], percent: int) -> dict[str, pl.Expr]:
    """Test takes the newest rows, and validation those before them."""
    return {
        split: pl.col("age").is_between(index * percent, (index + 1) * percent, closed="left")
        for index, split in enumerate(reversed(splits))
    }


def _age_percentile() -> pl.Expr:
    """Each training row's age, from 0 for the newest up to 100. Hashes break ties."""
    is_dated = pl.col("moment").is_not_null()  # a row that a review added is not
    usable = IS_TRAIN & IN_USE & is_dated
    rank = pl.when(usable).then(pl.struct("moment", "hash")).rank("ordinal", descending=True)
    return 100 * (rank - 1) / usable.sum()


def _without_overlap(rows: pl.DataFrame) -> pl.DataFrame:
    held_out_hashes = pl.col("hash").filter(IN_USE, ~IS_TRAIN).implode()
    return set_aside(rows, IS_TRAIN & pl.col("hash").is_in(held_out_hashes), OVERLAP)


def _without_held_out_repeats(rows: pl.DataFrame) -> pl.DataFrame:
    content = [name for name in ("split", *SIDES, "label") if name in rows.columns]
    candidates = rows.filter(IN_USE, ~IS_TRAIN).filter(pl.col("hash").is_duplicated())
    repeats = candidates.filter(pl.int_range(pl.len()).over(content) > 0)
    return set_aside(rows, pl.col("row").is_in(repeats["row"].implode()), DUPLICATE)
