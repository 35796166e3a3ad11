"""Gives each row its split, and sets aside the rows that would leak from one into another."""

import math
from dataclasses import replace

import polars as pl

from finetide.data.dataset import SIDES
from finetide.data.frames import BY_MACHINE, IN_USE, IS_TRAIN, set_aside
from finetide.data.hashes import group_hashes
from finetide.data.loading.loaded import Loaded

HELD_OUT_PERCENT = 10  # for validation, and again for test
PLAIN_TEXT_PERCENT = 5  # for validation alone
LEAST_TO_MEASURE = 10  # rows that people labelled

# Reasons to set a row aside.
DUPLICATE = "repeats an earlier row of its held-out split"
OVERLAP = "also stands in a held-out split"
ALSO_IN_TEST = "the text is also in test"
LATER = "only a machine labelled it, and it is newer than held-out rows"
SAME_GROUP = "only a machine labelled it, and its group is held out"

# People's rows and a machine's are never held out together.
MAY_BE_HELD_OUT = pl.col("may_be_held_out")
_CONTENT = pl.col("hash") ^ pl.col("beside")  # a text with other cells beside it is another row


def with_measuring_rows(loaded: Loaded) -> Loaded:
    """Mark who `may_be_held_out`: people's rows, or the machine's if those are next to none."""
    rows = loaded.in_use
    measuring = len(rows.filter(~BY_MACHINE & ~_is_picked(rows)))
    by_machine = int(rows["by_machine"].sum())
    if measuring >= min(LEAST_TO_MEASURE, by_machine):
        return replace(loaded, rows=loaded.rows.with_columns(may_be_held_out=~BY_MACHINE))

    if by_machine == len(rows):
        cause = "No person has labelled a row"
    else:
        cause = f"People have labelled fewer than {LEAST_TO_MEASURE} rows that no model picked"
    warning = f"{cause}, so the figures measure agreement with the machine, and not accuracy."
    rows = loaded.rows.with_columns(may_be_held_out=BY_MACHINE | ~IN_USE)
    return replace(loaded, rows=rows).with_warnings(warning)


def _is_picked(rows: pl.DataFrame) -> pl.Expr:
    """Whether a model chose the row for labelling."""
    return pl.col("picked").fill_null(False) if "picked" in rows else pl.lit(False)


def split_rows(rows: pl.DataFrame, *, is_plain_text: bool, with_test: bool = True) -> pl.DataFrame:
    """Carve from train each held-out split that the files do not give."""
    rows = rows.with_columns(
        split=pl.when(MAY_BE_HELD_OUT).then("split").otherwise(pl.lit("train"))
    )
    # An unlabelled test split counts as given: validation stands in, and train keeps its rows.
    present = set(rows.filter(IN_USE | (pl.col("split") == "test"))["split"].unique())
    wanted = ["validation", "test"] if with_test and not is_plain_text else ["validation"]
    missing = [split for split in wanted if split not in present]
    percent = PLAIN_TEXT_PERCENT if is_plain_text else HELD_OUT_PERCENT

    rows = _without_overlap(rows)
    rows = _carve(rows, missing, percent)
    if not rows["may_be_held_out"].all():
        rows = _without_later_rows(_with_some_validation(rows), missing)
        rows = _without_held_out_groups(rows)
    rows = _without_overlap(rows)  # one text may be of two groups, of two days, or a machine's too
    rows = _without_held_out_repeats(rows)

    # Validation rows choose, and a ridge learns from them, so none may be a test row too.
    in_test = _CONTENT.filter(IN_USE, split="test").implode()
    leaks = (pl.col("split") == "validation") & _CONTENT.is_in(in_test)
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
        moved = (
            pl.when(is_member & IS_TRAIN & MAY_BE_HELD_OUT).then(pl.lit(split)).otherwise("split")
        )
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
    usable = IS_TRAIN & IN_USE & MAY_BE_HELD_OUT & is_dated
    rank = pl.when(usable).then(pl.struct("moment", "hash")).rank("ordinal", descending=True)
    return 100 * (rank - 1) / usable.sum()


def _with_some_validation(rows: pl.DataFrame) -> pl.DataFrame:
    """People's rows may be few, or all in a given test file. Validation then takes some of them."""
    measuring = rows.filter(IN_USE, MAY_BE_HELD_OUT, ~_is_picked(rows))
    if measuring.is_empty() or "validation" in measuring["split"]:
        return rows

    donor = "train" if "train" in measuring["split"] else "test"
    share = HELD_OUT_PERCENT / 100 if donor == "train" else 0.5
    rows = rows.with_columns(block=pl.coalesce(group_hashes(rows), "hash"))
    blocks = rows.join(measuring.filter(split=donor), on="row", how="semi")["block"].unique().sort()
    taken = blocks.head(math.ceil(share * len(blocks))).implode()
    is_taken = MAY_BE_HELD_OUT & (pl.col("split") == donor) & pl.col("block").is_in(taken)
    return rows.with_columns(split=pl.when(is_taken).then(pl.lit("validation")).otherwise("split"))


def _without_later_rows(rows: pl.DataFrame, carved: list[str]) -> pl.DataFrame:
    """A model that is judged on the newest rows must not learn from a machine's of that time."""
    if "moment" not in rows:
        return rows
    is_held_out_by_age = IN_USE & pl.col("split").is_in(carved)
    if "placed" in rows:
        is_held_out_by_age &= pl.col("placed").is_null()
    is_later = pl.col("moment") > pl.col("moment").filter(is_held_out_by_age).min()
    return set_aside(rows, BY_MACHINE & ~MAY_BE_HELD_OUT & is_later, LATER)


def _without_held_out_groups(rows: pl.DataFrame) -> pl.DataFrame:
    if "group" not in rows:
        return rows
    group = group_hashes(rows)
    is_held_out = group.is_in(group.filter(IN_USE, ~IS_TRAIN).drop_nulls().implode())
    return set_aside(rows, BY_MACHINE & ~MAY_BE_HELD_OUT & is_held_out, SAME_GROUP)


def _without_overlap(rows: pl.DataFrame) -> pl.DataFrame:
    held_out = _CONTENT.filter(IN_USE, ~IS_TRAIN).implode()
    return set_aside(rows, IS_TRAIN & _CONTENT.is_in(held_out), OVERLAP)


def _without_held_out_repeats(rows: pl.DataFrame) -> pl.DataFrame:
    content = [name for name in ("split", *SIDES, "beside", "label") if name in rows.columns]
    candidates = rows.filter(IN_USE, ~IS_TRAIN).filter(pl.col("hash").is_duplicated())
    repeats = candidates.filter(pl.int_range(pl.len()).over(content) > 0)
    return set_aside(rows, pl.col("row").is_in(repeats["row"].implode()), DUPLICATE)
