"""Warnings about rows that can be used, but that a person should look at."""

from collections.abc import Iterator

import polars as pl

from finetide.data.frames import BY_MACHINE, IS_TRAIN, is_filled, text_columns
from finetide.data.loading.loaded import Loaded
from finetide.system.text import counted, listed, quoted

RARE_BELOW = 5  # training rows of a class
IMBALANCE = 10  # the largest class, as a multiple of the smallest
LONG_CHARACTERS = 2400  # about the 512 tokens that most models take
DISPUTED_SHARE = 0.05  # of the rows; more suggest that several people labelled each text

# What UTF-8 looks like after it was opened as cp1252 and saved again, and what a lost letter does.
_GARBLED = "Ã[\u0080-¿ŸœƒˆŠ–—‰]|â€|Â[\u00a0-¿]|ðŸ|\ufffd"


def about_texts(loaded: Loaded, *, labelled: bool) -> Iterator[str]:
    rows = loaded.in_use
    sides = pl.col(text_columns(rows))
    repeated = rows.filter(pl.col("hash").is_duplicated())
    disputed = rows.clear()
    too_long = rows.clear()  # pretraining splits long texts instead
    if labelled:
        by_people = repeated.filter(~BY_MACHINE)
        disputed = by_people.filter(pl.col("label").n_unique().over("inputs") > 1)
        too_long = rows.filter(pl.sum_horizontal(sides.str.len_chars()) > LONG_CHARACTERS)
    duplicates = repeated.filter(~pl.struct("split", "inputs").is_first_distinct())
    garbled = rows.filter(pl.any_horizontal(sides.str.contains(_GARBLED)))

    findings = {
        "Duplicate texts": duplicates,
        "The same text has different labels": disputed.sort("hash", maintain_order=True),
    }
    if "sentence2" in rows.columns:
        for split in ("validation", "test"):
            finding = f"Pairs in {split} share one sentence with a training pair"
            findings[finding] = _sharing_a_sentence_with_train(rows, split)
    if "group" in rows.columns:  # a review may hold out a row of any group
        is_in_train = pl.col("group").is_in(pl.col("group").filter(IS_TRAIN).implode())
        finding = "Held-out rows are of a group that train has too"
        findings[finding] = rows.filter(is_filled("group"), ~IS_TRAIN, is_in_train)
    finding = f"An encoder may read only a part of texts of over {LONG_CHARACTERS:,} characters"
    findings[finding] = too_long
    findings["Texts look garbled by a wrong encoding before this file was saved"] = garbled

    for finding, affected in findings.items():
        if len(affected):
            count = counted(len(affected), "row")
            yield f"{finding}: {count}, such as {loaded.examples(affected)}."

    if "annotator" not in rows and len(disputed) > DISPUTED_SHARE * len(rows):
        yield "If several people labelled each text, set data.annotator to the column of names."


def _sharing_a_sentence_with_train(rows: pl.DataFrame, split: str) -> pl.DataFrame:
    hashes = ["sentence1_hash", "sentence2_hash"]
    train = rows.select("split", *hashes).filter(split="train")
    sentences = pl.concat([train[name] for name in hashes]).implode()
    return rows.filter(split=split).filter(pl.any_horizontal(pl.col(hashes).is_in(sentences)))


def about_classes(train_rows: dict[str, int]) -> Iterator[str]:
    if len(train_rows) == 1:
        yield f"There is only one class, {quoted(next(iter(train_rows)))}; training needs two."

    rare = [f"{quoted(name)} ({rows})" for name, rows in train_rows.items() if rows < RARE_BELOW]
    if rare:
        yield (
            f"Rare classes, with fewer than {RARE_BELOW} training rows: {listed(rare)}. "
            "Add rows, or merge classes with data.label_map."
        )

    sizes = [(rows, name) for name, rows in train_rows.items() if rows]
    if not sizes:
        return
    least, rarest = min(sizes)
    most, commonest = max(sizes)
    if most >= IMBALANCE * least:
        yield (
            f"The classes are imbalanced: {quoted(commonest)} has {most:,} training rows and "
            f"{quoted(rarest)} has {least:,}. Accuracy says little of the small ones, so read "
            "each class's figures."
        )


def flattery(loaded: Loaded) -> str | None:
    """A warning, if held-out labels were corrected to what a model suggested."""
    rows = loaded.in_use
    split = "test" if "test" in rows["split"] else "validation"
    followed = rows.filter("followed", split=split)
    if followed.is_empty():
        return None
    return (
        f"In {counted(len(followed), f'{split} row')}, the label was corrected to a model's "
        f"suggestion, such as {loaded.examples(followed)}. Labels that the model "
        f"agreed with were not checked, so the {split} figures flatter models like it."
    )
