"""Warnings about rows that are usable, but may not be what the user thinks."""

from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from finetide.data.splits import sides_of
from finetide.text import counted, listed, quoted

RARE_BELOW = 5
IMBALANCE = 10
LONG_CHARACTERS = 600  # about the 128 tokens of the default tokenize.max_length
# What UTF-8 looks like after it was opened as cp1252 and saved again, and what a lost letter does.
_GARBLED = "Ã[\u0080-¿ŸœƒˆŠ–—‰]|â€|Â[\u00a0-¿]|ðŸ|\ufffd"
_SPREADSHEET_ERROR = r"^#(NAME\?|REF!|VALUE!|N/A|ERROR!)$"

Place = Callable[[dict[str, Any]], str]


def examples(rows: pl.DataFrame, place: Place) -> str:
    shown = rows.head(2).iter_rows(named=True)
    return " and ".join(f"{quoted(row['sentence1'], 40)} ({place(row)})" for row in shown)


def text_warnings(rows: pl.DataFrame, place: Place, *, labelled: bool) -> Iterator[str]:
    repeated = rows.filter(pl.col("hash").is_duplicated())
    for found, what in _findings(rows, repeated, labelled):
        if not found.is_empty():
            yield f"{what}: {counted(len(found), 'row')}, such as {examples(found, place)}."
    if labelled and "id" not in rows.columns and _files_disagree(repeated):
        yield (
            "Files give one text different labels. If the later ones are corrections, set "
            "data.id to a column that names the row, or data.files=latest."
        )


def _files_disagree(repeated: pl.DataFrame) -> bool:
    several = pl.col("label", "table").n_unique().over("split", "hash") > 1
    return not repeated.filter(pl.all_horizontal(several)).is_empty()


def _findings(
    rows: pl.DataFrame, repeated: pl.DataFrame, labelled: bool
) -> Iterator[tuple[pl.DataFrame, str]]:
    sides = sides_of(rows)
    is_train = pl.col("split") == "train"
    yield repeated.filter(~pl.struct("split", "hash").is_first_distinct()), "Duplicate texts"
    if labelled:
        conflicts = repeated.filter(pl.col("label").n_unique().over("hash") > 1)
        yield conflicts.sort("hash", maintain_order=True), "The same text has different labels"
    yield _shared(repeated, ["hash"], "test", "validation"), "Test rows also stand in validation"
    if len(sides) == 2:
        hashes = [f"{side}_hash" for side in sides]
        for split in ("validation", "test"):
            what = f"Pairs in {split} share one sentence with a training pair"
            yield _shared(rows, hashes, split, "train"), what
    if "group" in rows.columns:
        in_train = pl.col("group").is_in(pl.col("group").filter(is_train).implode())
        named = rows.filter(pl.col("group").str.strip_chars() != "")
        yield named.filter(~is_train, in_train), "Held-out rows are of a group that train has too"
    if labelled:  # pretraining splits long texts instead
        length = pl.sum_horizontal(pl.col(sides).str.len_chars())
        what = f"Texts of over {LONG_CHARACTERS} characters may be cut at tokenize.max_length"
        yield rows.filter(length > LONG_CHARACTERS), what
    for pattern, what in (
        (_GARBLED, "Texts look garbled by a wrong encoding before this file was saved"),
        (_SPREADSHEET_ERROR, "Texts were lost to a spreadsheet that took them for formulas"),
    ):
        yield rows.filter(pl.any_horizontal(pl.col(sides).str.contains(pattern))), what


def _shared(rows: pl.DataFrame, hashes: list[str], split: str, other: str) -> pl.DataFrame:
    theirs = rows.select("split", *hashes).filter(split=other)
    known = pl.concat([theirs[name] for name in hashes]).implode()
    return rows.filter(split=split).filter(pl.any_horizontal(pl.col(hashes).is_in(known)))


def class_warnings(in_train: dict[str, int]) -> Iterator[str]:
    if len(in_train) == 1:
        yield f"There is only one class, {quoted(next(iter(in_train)))}; training needs two."
    if rare := [f"{quoted(name)} ({n})" for name, n in in_train.items() if n < RARE_BELOW]:
        yield (
            f"Rare classes, with fewer than {RARE_BELOW} training rows: {listed(rare)}. "
            "Add rows, or merge classes with data.label_map."
        )
    present = sorted((count, name) for name, count in in_train.items() if count)
    if present and present[-1][0] >= IMBALANCE * present[0][0]:
        (least, rarest), (most, commonest) = present[0], present[-1]
        yield (
            f"The classes are imbalanced: {quoted(commonest)} has {most:,} training rows and "
            f"{quoted(rarest)} has {least:,}. Judge the model by macro-F1, not by accuracy."
        )
